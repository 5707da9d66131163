from tailrace.capture.scribe import Scribe
from tailrace.model import events
from tailrace.model.changes import Op
from tests.memory import ABSENT, SCHEMA, TABLE, changes, step, transaction


def test_a_query_of_ones_own_gets_typed_changes_and_resumes(spark, track, tmp_path):
    scribe, seen = Scribe(track), []

    def run():
        stream = (
            spark.readStream.format("tailrace")
            .options(journal=str(track.journal.store.root), table="db.t")
            .load()
        )
        writer = stream.writeStream.option("checkpointLocation", str(tmp_path / "checkpoint"))
        query = writer.foreachBatch(lambda frame, _: seen.extend(frame.collect())).start()
        query.processAllAvailable()
        query.stop()
        return stream.schema["after"].dataType.simpleString()

    scribe.write(step(events.Found(TABLE, SCHEMA, empty=True), changes((Op.INSERT, 1, "a", 0))))
    assert run() == "struct<id:bigint,a:string,b:bigint>"
    update = changes((Op.BEFORE, 1, ABSENT, ABSENT), (Op.AFTER, 2, ABSENT, 5), (Op.DELETE, 2, ABSENT, ABSENT))
    scribe.write(step(update, events.Truncated(TABLE, transaction("7"))))
    run()
    assert [
        (r.op, r.id, r.transaction, r.before and tuple(r.before), r.after and tuple(r.after)) for r in seen
    ] == [
        ("insert", 0, "1", None, (1, "a", 0)),
        ("update", 2, "1", (1, "a", 0), (2, "a", 5)),
        ("delete", 6, "1", (2, "a", 5), None),
        ("truncate", 8, "7", None, None),
    ]
