cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint8_t

from tailrace.sources.mysql.values cimport Codec
from tailrace.sources.native.batches cimport TableBuilder
from tailrace.sources.native.cells cimport Buffer
from tailrace.sources.native.reader cimport Reader

cdef enum Before:
    NOT_LOGGED, WAS_NULL, WAS_VALUE

cdef enum Way:  # the commonest kinds of value take no call
    GENERAL, COPY_4, COPY_8, SHORT_TEXT

ctypedef struct Field:
    PyObject* codec  # kept alive by `RowDecoder.codecs`
    int size  # of the value, or of the length before it
    Way way
    bint is_rare  # see `rare_value`
    Before before  # what the update's first image had
    Reader before_value


@cython.final
cdef class RowDecoder:
    cdef readonly TableBuilder table
    cdef readonly list codecs
    cdef Field* fields
    cdef size_t json_columns
    cdef size_t hashes  # MariaDB's hidden columns behind long unique keys, after all others
    cdef Buffer scratch

    # `event` starts at the number of columns. `op` is INSERT, DELETE or, for updates, BEFORE.
    cdef int decode(self, Reader event, int op, bint partial) except -1
    cdef int image(self, Reader* r, int op, const uint8_t* logged, size_t count, const uint8_t* diffs) except -1
    cdef int whole_image(self, Reader* r, int op) except -1
    cdef int unlogged(self, size_t column, int op) except -1
    cdef int value(self, Field* field, Reader* r) except -1
    cdef int rare_value(self, Field* field, Reader* r) except -1
    cdef int patched(self, Field* field, Reader* r) except -1
