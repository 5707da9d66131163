# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Messages as trees of parts, each of which can write any of its rows. `render` copies every byte once.

The leaves are Arrow arrays in one syntax, from `_json` or `_avro`.
"""

cimport cython
from libc.stdint cimport INT64_MAX, uint32_t, uintptr_t
from libc.string cimport memcmp

import numpy as np
import pyarrow as pa

cdef enum:
    SAMPLE = 32  # rows from which a rendering's size is guessed
    LARGEST_GUESS = 1 << 25

cdef object LARGE_BINARY = pa.large_binary()
cdef dict VARIABLE = {
    pa.string().id: (BYTES, 4), pa.binary().id: (BYTES, 4), pa.large_string().id: (BYTES, 8),
    pa.large_binary().id: (BYTES, 8), pa.list_(pa.null()).id: (ITEMS, 4), pa.struct([]).id: (FIELDS, 0),
    pa.bool_().id: (BITS, 0),
}
cdef bytes PAIRS = b"".join([b"%02d" % n for n in range(100)])


cdef uint8_t* address(buffer) except? NULL:
    return NULL if buffer is None else <uint8_t*><uintptr_t>buffer.address


@cython.final
cdef class Output:
    """A growing buffer."""

    def __init__(self):
        self.buffer = pa.allocate_buffer(0, resizable=True)
        self.reserve(16384)

    cdef int reserve(self, int64_t capacity) except -1:
        if capacity > self.capacity:
            self.buffer.resize(capacity)
            self.capacity, self.data = capacity, address(self.buffer)
        return 0

    cdef object finish(self):
        """What was written. Nothing more may be."""
        if self.size < self.capacity - self.capacity // 4:
            self.buffer.resize(self.size, shrink_to_fit=True)
        return self.buffer.slice(0, self.size)


cdef class Part:
    cdef int write(self, int64_t row, Output out) except -1:
        """The caller has checked that `row` is below `length`."""
        raise NotImplementedError


@cython.final
cdef class Joined(Part):
    """Parts, and bytes that are the same in every row, one after another."""

    cdef list parts
    cdef list between

    def __init__(self, pieces):
        self.parts, self.between, self.length = [], [b""], INT64_MAX
        for piece in pieces:
            if isinstance(piece, bytes):
                self.between[len(self.parts)] += piece
            else:
                self.length = min(self.length, (<Part?>piece).length)
                self.parts.append(piece)
                self.between.append(b"")

    cdef int write(self, int64_t row, Output out) except -1:
        cdef Py_ssize_t i, count = len(self.parts)
        for i in range(count + 1):
            put(out, <const char*><bytes>self.between[i], len(<bytes>self.between[i]))
            if i < count:
                (<Part>self.parts[i]).write(row, out)
        return 0


@cython.final
cdef class Taken(Part):
    """The given `rows` of a part, and `otherwise` for a negative one."""

    cdef Part part
    cdef const int64_t[::1] rows
    cdef bytes otherwise

    def __init__(self, Part part not None, const int64_t[::1] rows not None, bytes otherwise not None=b""):
        check(rows, part.length)
        self.part, self.rows, self.otherwise, self.length = part, rows, otherwise, rows.shape[0]

    cdef int write(self, int64_t row, Output out) except -1:
        if self.rows[row] < 0:
            return put(out, <const char*>self.otherwise, len(self.otherwise))
        return self.part.write(self.rows[row], out)


cdef class Values(Part):
    """The buffers of an Arrow array. A subclass that takes lists or structs gives it `children`."""

    def __init__(self, array):
        self.view(array)

    cdef int view(self, array) except -1:
        kind = array.type
        self.layout, self.width = VARIABLE.get(kind.id) or (FIXED, kind.byte_width)
        buffers = array.buffers()
        self.array, self.offset, self.length = array, array.offset, len(array)
        self.valid = address(buffers[0]) if array.null_count else NULL
        if self.layout == BYTES or self.layout == ITEMS:
            self.offsets = address(buffers[1])
        if self.layout <= BYTES:
            self.data = address(buffers[2 if self.layout == BYTES else 1])
        return 0

    cdef bint same(self, int64_t a, int64_t b) noexcept:
        """Bit for bit, so NaN is itself."""
        cdef int64_t i, count
        if not (present(self, a) and present(self, b)):
            return present(self, a) == present(self, b)
        if self.layout == BITS:
            return bit(self.data, a + self.offset) == bit(self.data, b + self.offset)
        if self.layout == FIXED:
            return memcmp(fixed(self, a), fixed(self, b), self.width) == 0
        if self.layout == FIELDS:
            for i in range(len(self.children)):
                if not (<Values>self.children[i]).same(a, b):
                    return False
            return True
        count = start_of(self, a + 1) - start_of(self, a)
        if count != start_of(self, b + 1) - start_of(self, b):
            return False
        a, b = start_of(self, a), start_of(self, b)
        if self.layout == BYTES:
            return count == 0 or memcmp(self.data + a, self.data + b, count) == 0
        for i in range(count):
            if not (<Values>self.children[0]).same(a + i, b + i):
                return False
        return True


@cython.final
cdef class Verbatim(Values):
    """Bytes that are encoded already. NULL is none."""

    def __init__(self, array):
        self.view(array)
        if self.layout != BYTES:
            raise TypeError(f"{array.type} is not bytes")

    cdef int write(self, int64_t row, Output out) except -1:
        cdef int64_t start = start_of(self, row)
        return put(out, self.data + start, start_of(self, row + 1) - start) if present(self, row) else 0


cdef int check(const int64_t[::1] rows, int64_t length) except -1:
    cdef Py_ssize_t i
    for i in range(rows.shape[0]):
        if rows[i] >= length:
            raise IndexError("no such row")
    return 0


def render(Part part not None, const int64_t[::1] rows not None):
    """A large_binary for each of `rows`, and NULL for a negative one."""
    cdef int64_t i, count = rows.shape[0], nulls = 0
    cdef Output out = Output()
    check(rows, part.length)
    offsets = pa.allocate_buffer(8 * (count + 1))
    cdef int64_t* ends = <int64_t*>address(offsets)
    ends[0] = 0
    for i in range(count):
        if i == SAMPLE:
            out.reserve(min(out.size * count // (SAMPLE * 7 // 8), LARGEST_GUESS))
        if rows[i] < 0:
            nulls += 1
        else:
            part.write(rows[i], out)
        ends[i + 1] = out.size
    valid = pa.py_buffer(np.packbits(np.asarray(rows) >= 0, bitorder="little")) if nulls else None
    return pa.Array.from_buffers(LARGE_BINARY, count, [valid, offsets, out.finish()], nulls)


def changed(columns, const int64_t[::1] rows not None):
    """For each of `rows`, whether any of some `Values` is different in the row after it."""
    cdef Values values
    cdef Py_ssize_t i
    result = np.zeros(rows.shape[0], np.uint8)
    cdef uint8_t[::1] differs = result
    for values in columns:
        for i in range(rows.shape[0]):
            if not 0 <= rows[i] < values.length - 1:
                raise IndexError("no such row")
            differs[i] |= not values.same(rows[i], rows[i] + 1)
    return result.view(np.bool_)


cdef int put_digits(Output out, uint64_t value, int width) except -1:
    """At least `width` digits, which is at most 20."""
    cdef uint8_t text[20]
    cdef const char* pairs = PAIRS
    cdef int start = 20
    while value >= 10:
        start -= 2
        memcpy(text + start, pairs + 2 * (value % 100), 2)
        value //= 100
    while value or 20 - start < width:
        start -= 1
        text[start], value = 48 + value, 0
    return put(out, text + start, 20 - start)


cdef int put_decimal(Output out, const uint8_t* value, int scale) except -1:
    """A decimal128 whose `scale` is from 0 to 38."""
    cdef uint32_t limbs[4]
    cdef uint8_t text[45]
    cdef uint64_t carry = 1
    cdef int i, start = 45
    memcpy(limbs, value, 16)
    if limbs[3] >> 31:
        put_char(out, b"-")
        for i in range(4):
            carry += <uint32_t>~limbs[i]
            limbs[i] = <uint32_t>carry
            carry >>= 32
    while limbs[0] | limbs[1] | limbs[2] | limbs[3] or 45 - start <= scale:
        carry = 0
        for i in range(3, -1, -1):
            carry = carry << 32 | limbs[i]
            limbs[i] = carry // 1000000000
            carry %= 1000000000
        for i in range(9):
            start -= 1
            text[start] = 48 + carry % 10
            carry //= 10
    while text[start] == 48 and 45 - start > scale + 1:
        start += 1
    put(out, text + start, 45 - start - scale)
    if scale:
        put_char(out, b".")
    return put(out, text + 45 - scale, scale)


cdef int shortest(const uint8_t* value, uint8_t* big_endian) noexcept:
    """A decimal128's integer in as few bytes of two's complement as hold it. Gives their count."""
    cdef int i, count = 16
    while count > 1 and value[count - 1] == (255 if value[count - 2] >> 7 else 0):
        count -= 1
    for i in range(count):
        big_endian[i] = value[count - 1 - i]
    return count


cdef inline int64_t floor_div(int64_t a, int64_t b) noexcept:
    return a // b - (a % b < 0)


cdef int put_date(Output out, int64_t days) except -1:
    # Counted in 400-year cycles from 0000-03-01, so that a leap day ends its year.
    cdef int64_t cycle = floor_div(days + 719468, 146097), day = days + 719468 - cycle * 146097
    cdef int64_t year = (day - day // 1460 + day // 36524 - day // 146096) // 365
    day -= 365 * year + year // 4 - year // 100
    cdef int64_t month = (5 * day + 2) // 153
    put_digits(out, put_sign(out, cycle * 400 + year + (month >= 10)), 4)
    put_char(out, b"-")
    put_digits(out, (month + 2) % 12 + 1, 2)
    put_char(out, b"-")
    return put_digits(out, day - (153 * month + 2) // 5 + 1, 2)


cdef int put_clock(Output out, uint64_t micros, int digits) except -1:
    """With `digits` fraction digits, or all six if those would not hold the value. -1 is as few as do."""
    cdef uint64_t seconds = micros // 1000000, fraction = micros % 1000000
    cdef int shown = 6
    put_digits(out, seconds // 3600, 2)
    put_char(out, b":")
    put_digits(out, seconds // 60 % 60, 2)
    put_char(out, b":")
    put_digits(out, seconds % 60, 2)
    while shown > max(digits, 0) and fraction % 10 == 0:
        fraction //= 10
        shown -= 1
    if shown > digits >= 0:
        fraction, shown = micros % 1000000, 6
    if shown:
        put_char(out, b".")
    return put_digits(out, fraction, shown)


cdef int put_timestamp(Output out, int64_t micros, uint8_t between, int digits) except -1:
    cdef int64_t days = floor_div(micros, 86400000000)
    put_date(out, days)
    put_char(out, between)
    return put_clock(out, <uint64_t>micros - <uint64_t>days * 86400000000ULL, digits)
