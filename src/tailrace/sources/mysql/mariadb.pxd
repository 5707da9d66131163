from libc.stdint cimport int64_t

from tailrace.sources.native.cells cimport Buffer
from tailrace.sources.native.reader cimport Reader
from tailrace.sources.native.text cimport Date

cdef bytes inflate(Reader data)  # the compressed part of an event, or the value of a COMPRESSED column

# From a value's bytes, of which the log leaves out the trailing zeros.
cdef int print_uuid(Reader value, Buffer* out) except -1
cdef int print_inet4(Reader value, Buffer* out) except -1
cdef int print_inet6(Reader value, Buffer* out) except -1

# Times as MariaDB 5.3 stored them, with `digits` after the point. Each gives microseconds.
cdef int64_t take_old_datetime(Reader* r, int digits, Date* date) except -1
cdef int64_t take_old_timestamp(Reader* r, int digits) except -1
cdef int64_t take_old_time(Reader* r, int digits) except? -1
