from tailrace.sources.native.cells cimport Buffer, int128
from tailrace.sources.native.reader cimport Reader

cdef int take_decimal(Reader* r, int precision, int scale, int128* value) except -1
cdef int print_decimal(Reader* r, int precision, int scale, Buffer* out) except -1
