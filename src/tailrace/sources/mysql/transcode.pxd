cimport cython
from libc.stdint cimport int32_t, uint8_t

from tailrace.sources.native.cells cimport Buffer
from tailrace.sources.native.reader cimport Reader


@cython.final
cdef class Transcoder:
    cdef readonly str charset
    cdef int form
    cdef int32_t* known  # characters by their code of one or two bytes, filled as they are met

    # Appends valid UTF-8. Returns 1 if some character had to become `?`.
    cdef int convert(self, Reader text, Buffer* out) except -1
    cdef int next_character(self, Reader* text) except -2

cpdef Transcoder transcoder(str charset)
