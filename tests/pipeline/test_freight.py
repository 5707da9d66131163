import random

import pyarrow as pa

from tailrace.pipeline import freight


def test_items_of_any_size_survive_however_spark_regroups_the_rows():
    chance = random.Random(1)
    items = [(n, chance.randbytes(chance.choice([0, 9, 65_536, 700_000]))) for n in range(40)]
    rows = pa.Table.from_batches(freight.to_rows(items)).combine_chunks()
    assert max(len(row) for row in rows["data"].to_pylist()) == 64 << 10
    for kind in pa.binary(), pa.large_binary():
        batches = rows.cast(pa.schema({"data": kind})).to_batches(7)
        assert list(freight.from_rows([batches[0][:0], *batches])) == items
