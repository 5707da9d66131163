cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from tailrace.sources.native.cells cimport Cells
from tailrace.sources.native.reader cimport Reader

ctypedef struct DomainGtid:
    uint32_t domain
    uint32_t server
    uint64_t number


@cython.final
cdef class Progress:
    cdef str server
    cdef bytes file
    cdef uint32_t created
    cdef readonly bint described  # a file's header has been seen
    cdef uint64_t offset  # after the last event
    cdef uint64_t boundary  # after the last whole transaction
    cdef uint64_t resumed  # where an earlier run left this file
    cdef object gtids
    cdef bint complete  # `gtids` has all that came before
    cdef bint numbered  # the latest transaction has a GTID

    # The GTIDs from `first` to before `next` are yet to be added to `gtids`, which has none up to `limit`.
    cdef uint8_t[16] uuid
    cdef bytes tag
    cdef bytes source
    cdef int64_t first, next, limit

    # MariaDB's: the last of each domain, but for the `latest`, which is yet to be added if it `is_new`.
    cdef dict domains  # None on MySQL
    cdef dict awaited
    cdef DomainGtid current, latest
    cdef bint is_new

    cdef bint seen  # the open transaction was read before
    cdef readonly int64_t commit_time

    cdef int rotate(self, bytes file, uint64_t offset) except -1
    cdef int describe(self, uint32_t created) except -1
    cdef void advance(self, uint32_t end) noexcept
    cdef int absorb(self, object previous) except -1
    cdef int begin(self, Reader event, bint numbered) except -1
    cdef int begin_tagged(self, Reader event) except -1
    cdef int begin_in_domain(self, DomainGtid gtid, uint32_t seconds) except -1
    cdef int number(self, const uint8_t* uuid, bytes tag, int64_t number) except -1
    cdef int finish(self) except -1
    cdef int put_id(self, Cells* cells) except -1
    cdef int store(self) except -1
