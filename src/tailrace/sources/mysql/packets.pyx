# cython: boundscheck=False, wraparound=False, cdivision=True
"""The framing of MySQL's protocol, over a buffer that a socket fills in place."""

cimport cython
from cpython.buffer cimport PyBUF_READ
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.string cimport memcpy, memmove

from tailrace.sources.native.reader cimport left, reader, skip_if, take, take_bytes

from pymysql import OperationalError
from zlib_ng.zlib_ng import crc32 as wide_crc32

cdef enum:
    USUAL = 1 << 20
    LEAST_ROOM = 1 << 16
    FULL_PACKET = 0xFFFFFF


@cython.final
cdef class Window:
    """The bytes that have arrived and are not yet used. Grows to hold one message, and shrinks after it."""

    def __cinit__(self):
        self.memory = bytearray()
        self.sequence = 1

    cpdef object room(self):
        """Where the next bytes go. Tell `filled` how many came."""
        cdef size_t held = self.end - self.start, size = len(self.memory)
        cdef size_t needed = max(self.wanted, held) + LEAST_ROOM
        cdef bytearray memory
        if needed > size or (size > 8 * USUAL and needed <= USUAL):
            # By steps, so that a damaged length claims no more memory than has really arrived.
            needed = max(<size_t>USUAL, min(needed + needed // 4, 2 * held + 2 * <size_t>FULL_PACKET))
            if needed < size // 8 or held + LEAST_ROOM > size:
                memory = bytearray(needed)
                if held:
                    memcpy(<char*>memory, self.data + self.start, held)
                self.memory, self.data = memory, <uint8_t*><char*>memory
                self.start, self.end = 0, held
        if self.start and (held < LEAST_ROOM or len(self.memory) - self.end < LEAST_ROOM):
            memmove(self.data, self.data + self.start, held)
            self.start, self.end = 0, held
        return memoryview(self.memory)[self.end:]

    cpdef filled(self, size_t size):
        if size > len(self.memory) - self.end:
            raise ValueError("more bytes than there was room for")
        self.end += size

    cdef bint peek(self, size_t size, Reader* part) noexcept:
        if size > self.end - self.start:
            self.wanted = size
            return False
        self.wanted = 0
        part[0] = reader(self.data + self.start, size)
        return True

    cdef int next_packet(self, Reader* packet) except -1:
        cdef size_t size = 0, length = FULL_PACKET, parts = 0, i
        cdef Reader whole
        while length == FULL_PACKET:
            if not self.peek(size + 4, &whole):
                return False
            take(&whole, size)
            length = take_le(&whole, 3)
            if take_byte(&whole) != <uint8_t>(self.sequence + parts):
                # A server that is closing the connection numbers its last error afresh.
                if not self.peek(size + 5, &whole):
                    return False
                if parts or whole.at[4] != 0xFF:
                    damaged("a packet is out of sequence")
            size += 4 + length
            parts += 1
        if not self.peek(size, &whole):
            return False
        cdef uint8_t* payload = self.data + self.start + 4
        for i in range(1, parts):
            memmove(
                payload + i * FULL_PACKET,
                payload + i * (FULL_PACKET + 4),
                length if i == parts - 1 else FULL_PACKET,
            )
        packet[0] = reader(payload, size - 4 * parts)
        self.start += size
        self.sequence += parts
        return True


cdef int raise_error(Reader packet) except -1:
    take(&packet, 1)
    code = take_le(&packet, 2)
    if skip_if(&packet, b"#"):
        take(&packet, 5)
    raise OperationalError(code, take_bytes(&packet, left(&packet)).decode(errors="replace"))


cdef uint32_t[16][256] SLICES


cdef void _fill_slices() noexcept:
    cdef uint32_t crc
    cdef int byte, i
    for byte in range(256):
        crc = byte
        for i in range(128):
            crc = crc >> 1 ^ (<uint32_t>0xEDB88320 if crc & 1 else 0)
            if i & 7 == 7:
                SLICES[i >> 3][byte] = crc


_fill_slices()


cdef inline uint32_t _slice(const uint8_t* data, uint32_t crc, int after) noexcept:
    """The share of four bytes that have `after` more behind them."""
    cdef uint32_t word
    memcpy(&word, data, 4)
    word ^= crc
    return (
        SLICES[after + 3][word & 255] ^ SLICES[after + 2][word >> 8 & 255]
        ^ SLICES[after + 1][word >> 16 & 255] ^ SLICES[after][word >> 24]
    )


cdef uint32_t crc32(const uint8_t* data, size_t size) except? 0:
    cdef uint32_t crc = 0xFFFFFFFFU
    if size >= 512:  # the library is ten times as fast, which from here on pays for calling it
        return wide_crc32(PyMemoryView_FromMemory(<char*>data, size, PyBUF_READ))
    while size >= 16:
        crc = _slice(data + 12, 0, 0) ^ _slice(data + 8, 0, 4) ^ _slice(data + 4, 0, 8) ^ _slice(data, crc, 12)
        data += 16
        size -= 16
    while size >= 4:
        crc = _slice(data, crc, 0)
        data += 4
        size -= 4
    for i in range(size):
        crc = crc >> 8 ^ SLICES[0][(crc ^ data[i]) & 255]
    return ~crc
