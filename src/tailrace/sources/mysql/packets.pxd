cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t

from tailrace.sources.native.reader cimport Reader, damaged, take_byte, take_le


@cython.final
cdef class Window:
    cdef bytearray memory
    cdef uint8_t* data
    cdef size_t start
    cdef size_t end
    cdef size_t wanted  # bytes from `start` that the next message is known to need
    cdef uint8_t sequence

    cpdef object room(self)
    cpdef filled(self, size_t size)
    # These give False until all has arrived. What they give is valid until the next `room`.
    cdef bint peek(self, size_t size, Reader* part) noexcept
    cdef int next_packet(self, Reader* packet) except -1

cdef int raise_error(Reader packet) except -1
cdef uint32_t crc32(const uint8_t* data, size_t size) except? 0


cdef inline uint64_t take_packed(Reader* r) except? 0xFFFFFFFFFFFFFFFE:
    """A length-encoded integer."""
    cdef int first = take_byte(r)
    if first < 251:
        return first
    if first == 251 or first == 255:
        damaged("a length is malformed")
    return take_le(r, 2 if first == 252 else 3 if first == 253 else 8)
