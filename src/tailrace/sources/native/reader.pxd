# The one way to take bytes. Every function raises `Damaged` rather than pass the end.

from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy

cdef extern from *:
    """
    #if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
    #error "Tailrace needs a little-endian machine"
    #endif
    """
    uint64_t bswap64 "__builtin_bswap64"(uint64_t value) noexcept

ctypedef struct Reader:
    const uint8_t* at
    const uint8_t* end

cdef int damaged(str cause) except -1  # always raises
cdef int overrun(size_t wanted, size_t left) except -1


cdef inline Reader reader(const uint8_t* start, size_t size) noexcept:
    cdef Reader r
    r.at = start if start != NULL else <const uint8_t*>b""
    r.end = r.at + size
    return r


cdef inline Reader reader_of(bytes data) noexcept:
    """The caller keeps `data` alive."""
    return reader(<const uint8_t*><const char*>data, len(data))


cdef inline size_t left(const Reader* r) noexcept:
    return <size_t>(r.end - r.at)


cdef inline const uint8_t* take(Reader* r, size_t size) except NULL:
    cdef const uint8_t* start = r.at
    if size > left(r):
        overrun(size, left(r))
    r.at += size
    return start


cdef inline int take_reader(Reader* r, size_t size, Reader* part) except -1:
    part.at = take(r, size)
    part.end = part.at + size
    return 0


cdef inline bytes take_bytes(Reader* r, size_t size):
    return (<const char*>take(r, size))[:size]


cdef inline int take_byte(Reader* r) except -1:
    return take(r, 1)[0]


cdef inline uint64_t take_le(Reader* r, size_t size) except? 0xFFFFFFFFFFFFFFFE:
    """An unsigned little-endian integer of at most 8 bytes."""
    cdef const uint8_t* p = take(r, size)
    cdef uint64_t value = 0
    cdef size_t i
    if size == 8:
        memcpy(&value, p, 8)
    elif size == 4:
        memcpy(&value, p, 4)
    elif size == 2:
        memcpy(&value, p, 2)
    elif size == 1:
        value = p[0]
    else:
        for i in range(size):
            value = value << 8 | p[size - 1 - i]
    return value


cdef inline uint64_t take_be(Reader* r, size_t size) except? 0xFFFFFFFFFFFFFFFE:
    """An unsigned big-endian integer of at most 8 bytes."""
    cdef const uint8_t* p = take(r, size)
    cdef uint64_t value = 0
    cdef size_t i
    if size and left(r) >= 8:
        memcpy(&value, p, 8)
        return bswap64(value) >> (64 - 8 * size)
    for i in range(size):
        value = value << 8 | p[i]
    return value


cdef inline bint skip_if(Reader* r, uint8_t byte) noexcept:
    """Take the next byte if it is `byte`."""
    if r.at < r.end and r.at[0] == byte:
        r.at += 1
        return True
    return False


cdef inline int expect_end(const Reader* r) except -1:
    if r.at != r.end:
        damaged(f"{left(r)} bytes are left over")
    return 0
