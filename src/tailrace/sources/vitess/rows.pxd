cimport cython

from tailrace.sources.native.batches cimport TableBuilder
from tailrace.sources.native.cells cimport Buffer
from tailrace.sources.native.reader cimport Reader


@cython.final
cdef class RowReader:
    cdef TableBuilder builder
    cdef list codecs
    cdef list constants
    cdef bint from_log
    cdef Buffer scratch

    # One `Row` message as one image.
    cdef int put(self, int op, Reader row) except -1
