from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, strlen


cdef class Output:
    cdef object buffer
    cdef uint8_t* data
    cdef int64_t size, capacity

    cdef int reserve(self, int64_t capacity) except -1
    cdef object finish(self)


cdef class Part:
    cdef readonly int64_t length

    cdef int write(self, int64_t row, Output out) except -1


cdef enum Layout:
    BITS, FIXED, BYTES, ITEMS, FIELDS


cdef class Values(Part):
    cdef object array
    cdef Layout layout
    cdef int64_t offset, width  # of a fixed value, or else of an offset
    cdef const uint8_t* valid
    cdef const uint8_t* data
    cdef const uint8_t* offsets
    cdef list children

    cdef int view(self, array) except -1
    cdef bint same(self, int64_t a, int64_t b) noexcept


cdef uint8_t* address(buffer) except? NULL
cdef int put_digits(Output out, uint64_t value, int width) except -1
cdef int put_decimal(Output out, const uint8_t* value, int scale) except -1
cdef int put_date(Output out, int64_t days) except -1
cdef int put_clock(Output out, uint64_t micros, int digits) except -1
cdef int put_timestamp(Output out, int64_t micros, uint8_t between, int digits) except -1
cdef int shortest(const uint8_t* value, uint8_t* big_endian) noexcept


cdef inline uint8_t* claim(Output out, int64_t count) except NULL:
    """Every write goes through this."""
    if out.size + count > out.capacity:
        out.reserve(out.size + out.size // 2 + count)
    out.size += count
    return out.data + out.size - count


cdef inline int put_char(Output out, uint8_t c) except -1:
    claim(out, 1)[0] = c
    return 0


cdef inline int put(Output out, const void* data, int64_t count) except -1:
    if count:
        memcpy(claim(out, count), data, count)
    return 0


cdef inline int put_word(Output out, const char* text) except -1:
    return put(out, text, strlen(text))


cdef inline uint64_t put_sign(Output out, int64_t value) except? 0:
    """Write a minus if there is one, and give the magnitude."""
    if value >= 0:
        return value
    put_char(out, b"-")
    return -<uint64_t>value


cdef inline bint bit(const uint8_t* bits, int64_t i) noexcept:
    return bits[i >> 3] >> (i & 7) & 1


cdef inline bint present(Values values, int64_t row) noexcept:
    return values.valid == NULL or bit(values.valid, row + values.offset)


cdef inline const uint8_t* fixed(Values values, int64_t row) noexcept:
    return values.data + (row + values.offset) * values.width


cdef inline int64_t integer(Values values, int64_t row) noexcept:
    cdef const uint8_t* at = fixed(values, row)
    return (<const int32_t*>at)[0] if values.width == 4 else (<const int64_t*>at)[0]


cdef inline int64_t start_of(Values values, int64_t row) noexcept:
    """Where a row's bytes or items start, which is where those of the row before it end."""
    row += values.offset
    if values.width == 4:
        return (<const int32_t*>values.offsets)[row]
    return (<const int64_t*>values.offsets)[row]
