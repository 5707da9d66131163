from libc.stdint cimport int64_t

from tailrace.sources.native.batches cimport TableBuilder
from tailrace.sources.native.cells cimport Buffer, Cells
from tailrace.sources.native.reader cimport Reader

ctypedef struct Codec:
    int kind  # a `types.Kind`; of the elements, for an array
    int scale
    bint array
    bint key
    Cells elements  # of an array: always empty, and copied to try a value's elements on


cdef class Target:
    cdef readonly TableBuilder builder
    cdef Codec* codecs
    cdef Buffer scratch
    cdef int64_t uncounted

    # Both give 0, and leave the image unfinished, for a key value that its column cannot hold.
    cdef int put_text(self, size_t column, Reader text) except -1
    cdef int put_binary(self, size_t column, Reader value) except -1
    cdef int put_unfit(self, size_t column) except -1
    cdef int put_array(self, size_t column, Reader text) except -1
