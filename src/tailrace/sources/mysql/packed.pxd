from libc.stdint cimport int64_t, uint64_t

from tailrace.sources.native.cells cimport Buffer
from tailrace.sources.native.reader cimport Reader
from tailrace.sources.native.text cimport Date

cdef int print_json(Reader document, Buffer* out) except -1


cdef inline int64_t unpack_clock(uint64_t packed) noexcept:
    """Microseconds, from hours, six bits of minutes and six of seconds."""
    return ((packed >> 12) * 3600 + (packed >> 6 & 63) * 60 + (packed & 63)) * 1000000


cdef inline int64_t unpack_datetime(uint64_t packed, Date* date) noexcept:
    cdef uint64_t months = packed >> 22 & 0x1FFFF
    date.year = months // 13
    date.month = months % 13
    date.day = packed >> 17 & 31
    return unpack_clock(packed & 0x1FFFF)
