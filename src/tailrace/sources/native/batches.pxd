# Gathering change batches. A decoder does, for each image and then for each transaction:
#
#   table.begin(INSERT);  put_...(&table.columns[i], ...) once for each column;  table.end()
#   put_...(&gatherer.transactions.columns[i], ...) once for each column;  gatherer.commit()
#
# and now and then `take_changes()`. What is not committed stays behind, for `take_fragment()` or `roll_back()`.

cimport cython
from libc.stdint cimport int64_t

from tailrace.sources.native.cells cimport Buffer, Cells

cdef enum:  # `model.changes.Op`
    DELETE = -2
    BEFORE = -1
    INSERT = 1
    AFTER = 2
    READ = 3


@cython.final
cdef class BatchBuilder:
    cdef Cells* columns
    cdef readonly object schema
    cdef readonly size_t width
    cdef list types
    cdef dict converters
    cdef int64_t own_tally

    cdef void count_in(self, int64_t* tally) noexcept
    cdef void truncate(self, size_t length) noexcept
    cdef object take(self, size_t count)


@cython.final
cdef class Gatherer:
    cdef readonly BatchBuilder transactions
    cdef readonly int64_t count  # of committed transactions
    cdef readonly int64_t size  # about how many bytes have gathered
    cdef int64_t order  # of the next image
    cdef int64_t settled  # the order of the open transaction's first image
    cdef list touched

    # Ends the open transaction, whose row must have been put in `transactions`.
    cdef int commit(self) except -1
    # How many images the open transaction has, taken fragments included: a mark for `roll_back`.
    cpdef int64_t mark(self) noexcept
    cpdef roll_back(self, int64_t mark=*)
    cpdef object take_changes(self)
    cpdef list take_fragment(self)
    cpdef object take_transaction(self)
    cdef list take_rows(self, int64_t before)


@cython.final
cdef class TableBuilder:
    cdef Cells* columns  # those of the schema, in order
    cdef readonly size_t width
    cdef readonly object table
    cdef readonly object schema
    cdef Gatherer gatherer
    cdef BatchBuilder batch
    cdef Cells* meta
    cdef size_t length  # of ended images
    cdef size_t row_size
    cdef bint listed
    cdef Buffer absent
    cdef Buffer substitutions  # the row of each

    cdef int begin(self, int op) except -1
    # Instead of a `put_`: the log left the column out.
    cdef int put_absent(self, size_t column) except -1
    # Instead of a `put_`: NULL for a value that the column cannot hold, counted.
    cdef int put_substitute(self, size_t column) except -1
    # Beside a `put_` of something other than the source's value.
    cdef int count_substitute(self) except -1
    cdef int end(self) except -1
    cdef size_t rows_before(self, int64_t order) noexcept
    cdef size_t substitutions_before(self, size_t row) noexcept
    cdef void truncate(self, size_t length) noexcept
    cdef object take(self, size_t count, int64_t rebase)
