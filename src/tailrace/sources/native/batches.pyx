# cython: boundscheck=False, wraparound=False, cdivision=True
"""Builders of change batches, with no Python object per image or per transaction. See `batches.pxd`."""

cimport cython
from libc.stdint cimport int32_t, uint8_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from tailrace.sources.native.cells cimport (
    append, free_buffer, free_cells, open_cells, put_bool, put_bytes, put_int32, put_int64, put_null,
    reserve, take_cells, truncate_cells,
)

import pyarrow as pa

from tailrace.model.changes import TRANSACTIONS, batch_schema
from tailrace.model.events import Changes, Rows

cdef enum:
    OP, TRANSACTION, ORDER, ABSENT, META_WIDTH


@cython.final
cdef class BatchBuilder:
    """Columns of any Arrow schema. One with a converter is gathered as binary, and converted when taken."""

    def __cinit__(self, schema, dict converters=None):
        self.schema = schema
        self.converters = converters or {}
        self.types = [pa.binary() if i in self.converters else t for i, t in enumerate(schema.types)]
        self.columns = <Cells*>calloc(len(self.types) + 1, sizeof(Cells))
        if self.columns == NULL:
            raise MemoryError
        self.width = len(self.types)
        for i in range(self.width):
            open_cells(&self.columns[i], self.types[i], &self.own_tally)

    def __dealloc__(self):
        for i in range(self.width):
            free_cells(&self.columns[i])
        free(self.columns)

    cdef void count_in(self, int64_t* tally) noexcept:
        for i in range(self.width):
            self.columns[i].tally = tally

    cdef void truncate(self, size_t length) noexcept:
        for i in range(self.width):
            truncate_cells(&self.columns[i], length)

    cdef object take(self, size_t count):
        arrays = [take_cells(&self.columns[i], count, self.types[i]) for i in range(self.width)]
        for index, convert in self.converters.items():
            arrays[index] = convert(arrays[index])
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)


@cython.final
cdef class Gatherer:
    """The images of many tables in one order: committed transactions, then at most one that is open."""

    def __cinit__(self, transactions=TRANSACTIONS):
        self.transactions = BatchBuilder(transactions)
        self.transactions.count_in(&self.size)
        self.touched = []

    cdef int commit(self) except -1:
        self.count += 1
        self.size += 8 * self.transactions.width
        self.settled = self.order
        return 0

    cpdef int64_t mark(self) noexcept:
        return self.order - self.settled

    cpdef roll_back(self, int64_t mark=0):
        """Forget the open transaction's images from `mark` on, and any that was begun and not ended."""
        cdef TableBuilder table
        self.order = self.settled + mark
        for table in self.touched:
            table.truncate(table.rows_before(self.order))

    cpdef object take_changes(self):
        """The committed transactions as `Changes`, or None if there are none."""
        if not self.count:
            return None
        rows = self.take_rows(self.settled)
        transactions = self.transactions.take(self.count)
        self.order -= self.settled
        self.count = self.settled = 0
        return Changes(rows, transactions)

    cpdef list take_fragment(self):
        """The open transaction's `Rows` so far; later ones go on from their order. `take_changes` comes first."""
        if self.count:
            raise ValueError("committed transactions must be taken before a fragment")
        return self.take_rows(self.order)

    cpdef object take_transaction(self):
        """Ends a transaction whose fragments were all taken: the one row put in `transactions`."""
        if self.count or self.touched:
            raise ValueError("changes and fragments must be taken first")
        self.order = 0
        return self.transactions.take(1)

    cdef list take_rows(self, int64_t before):
        cdef TableBuilder table
        cdef size_t count
        cdef list taken = [], touched = self.touched
        self.touched = []
        self.size = 0
        for table in touched:
            count = table.rows_before(before)
            rows = table.take(count, self.settled)
            if count:
                taken.append(rows)
            table.listed = table.length > 0
            if table.listed:
                self.touched.append(table)
                self.size += table.length * table.row_size
        return taken


@cython.final
cdef class TableBuilder:
    """One version of one table in a `Gatherer`. Holds no memory while it has no images.

    A list column needs a converter, by its index in the schema, from a binary array to its own type.
    """

    def __cinit__(self, Gatherer gatherer not None, table, schema, dict converters=None):
        self.gatherer = gatherer
        self.table = table
        self.schema = schema
        shifted = {i + <int>META_WIDTH: convert for i, convert in (converters or {}).items()}
        self.batch = BatchBuilder(batch_schema(schema), shifted)
        self.batch.count_in(&gatherer.size)
        self.meta = self.batch.columns
        self.columns = self.meta + <int>META_WIDTH
        self.width = len(schema.columns)
        for i in range(self.batch.width):
            self.row_size += self.meta[i].width or 4

    def __dealloc__(self):
        free_buffer(&self.absent)
        free_buffer(&self.substitutions)

    cdef int begin(self, int op) except -1:
        if not self.listed:
            self.gatherer.touched.append(self)
            self.listed = True
        self.absent.size = 0
        put_bool(&self.meta[<int>OP], <uint8_t>op)
        put_int32(&self.meta[<int>TRANSACTION], <int32_t>self.gatherer.count)
        return put_int64(&self.meta[<int>ORDER], self.gatherer.order)

    cdef int put_absent(self, size_t column) except -1:
        cdef size_t size = (self.width + 7) // 8
        if not self.absent.size:
            memset(reserve(&self.absent, size), 0, size)
            self.absent.size = size
        self.absent.data[column >> 3] |= 1 << (column & 7)
        return put_null(&self.columns[column])

    cdef int put_substitute(self, size_t column) except -1:
        self.count_substitute()
        return put_null(&self.columns[column])

    cdef int count_substitute(self) except -1:
        return append(&self.substitutions, &self.length, sizeof(size_t))

    cdef int end(self) except -1:
        if self.absent.size:
            put_bytes(&self.meta[<int>ABSENT], self.absent.data, self.absent.size)
        else:
            put_null(&self.meta[<int>ABSENT])
        self.length += 1
        self.gatherer.order += 1
        self.gatherer.size += self.row_size
        return 0

    cdef size_t rows_before(self, int64_t order) noexcept:
        cdef size_t count = self.length
        while count and (<int64_t*>self.meta[<int>ORDER].values)[count - 1] >= order:
            count -= 1
        return count

    cdef size_t substitutions_before(self, size_t row) noexcept:
        cdef size_t count = self.substitutions.size // sizeof(size_t)
        while count and (<size_t*>self.substitutions.data)[count - 1] >= row:
            count -= 1
        return count

    cdef void truncate(self, size_t length) noexcept:
        self.batch.truncate(length)
        self.substitutions.size = self.substitutions_before(length) * sizeof(size_t)
        self.length = length

    cdef object take(self, size_t count, int64_t rebase):
        cdef size_t* rows = <size_t*>self.substitutions.data
        cdef size_t i, substituted = self.substitutions_before(count)
        self.substitutions.size -= substituted * sizeof(size_t)
        for i in range(self.substitutions.size // sizeof(size_t)):
            rows[i] = rows[i + substituted] - count
        batch = self.batch.take(count) if count or not self.length else None
        self.length -= count
        for i in range(self.length):  # what stays is the open transaction, which is now the first
            (<int32_t*>self.meta[<int>TRANSACTION].values)[i] = 0
            (<int64_t*>self.meta[<int>ORDER].values)[i] -= rebase
        if batch is None:
            for i in range(self.width):
                self.gatherer.size += self.columns[i].heap.size
        return Rows(self.table, self.schema, batch, substituted)
