cimport cython

from tailrace.sources.native.cells cimport Buffer
from tailrace.sources.native.reader cimport Reader


@cython.final
cdef class Inbox:
    cdef Buffer messages  # each after its size
    cdef size_t taken

    cdef int add(self, const void* data, size_t size) except -1
    # 0 if there is none. The message is valid until the next `add`.
    cdef int take(self, Reader* message) except -1
