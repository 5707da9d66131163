# One cell of a MySQL column into a `TableBuilder`. Make the codecs once per schema with `codecs_of`.

cimport cython
from libc.stdint cimport int64_t, uint64_t

from tailrace.sources.mysql.transcode cimport Transcoder
from tailrace.sources.native.batches cimport TableBuilder
from tailrace.sources.native.reader cimport Reader
from tailrace.sources.native.text cimport Date

cdef enum Kind:
    INTEGER, YEAR, BIT, FLOAT, DOUBLE, DECIMAL, WIDE_DECIMAL, DATE, DATETIME, TIMESTAMP, TIME
    CHAR, TEXT, ENUM, SET, JSON, BINARY, BYTES, UUID, INET4, INET6


@cython.final
cdef class Codec:
    cdef readonly object column
    cdef Kind kind
    cdef size_t index  # of the column in its schema
    cdef int size  # see `types.SourceType`
    cdef int scale
    cdef bint is_unsigned
    cdef bint is_key
    cdef bint keeps_ascii  # such a value is its own bytes
    cdef bint is_compressed  # in the log
    cdef bint has_old_format
    cdef Transcoder transcoder
    cdef list labels  # as UTF-8; None for one that `find_label` must give
    cdef object find_label

    # A value that is not NULL, as a result set has it: in the column's own character set, a TIMESTAMP in
    # UTC, a BIT as its bytes. These functions raise `types.UnfitKey` rather than substitute a key.
    cdef int put_text(self, TableBuilder table, Reader text) except -1
    # An ENUM by its index from 1, or a SET by its bits.
    cdef int put_labels(self, TableBuilder table, uint64_t number) except -1
    cdef bytes label(self, size_t index)
    cdef int put_integer(self, TableBuilder table, int64_t value) except -1
    cdef int put_string(self, TableBuilder table, Reader text) except -1
    cdef int put_moment(self, TableBuilder table, Date date, int64_t clock) except -1
    cdef int unfit_key(self, TableBuilder table, str what) except -1

cpdef list codecs_of(schema)
