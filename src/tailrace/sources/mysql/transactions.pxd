cimport cython
from libc.stdint cimport int64_t

from tailrace.sources.mysql.progress cimport Progress
from tailrace.sources.native.batches cimport BatchBuilder, Gatherer


@cython.final
cdef class Transactions:
    cdef readonly Gatherer gatherer
    cdef Progress progress
    cdef list events
    cdef int64_t taken  # bytes of rows in `events`
    cdef set held  # tables for which `events` has an `Unreadable`
    cdef str name  # of the open transaction, if it is XA or has fragments
    cdef dict savepoints
    cdef int64_t server_id, thread

    cdef int commit(self, int64_t xid) except -1
    cdef int roll_back(self) except -1
    cdef int roll_back_to(self, bytes savepoint) except -1
    cdef int prepare(self) except -1
    cdef int reset(self) except -1
    cdef int flush(self) except -1
    cdef int fragment(self) except -1
    cdef int put_row(self, BatchBuilder batch, int64_t xid) except -1
