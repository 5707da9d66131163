# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Arrow rows as JSON objects, each on one line, with no Python object per row."""

from cpython.conversion cimport PyOS_double_to_string
from cpython.mem cimport PyMem_Free
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memchr, memcmp, memcpy, strlen

import json

import pyarrow as pa

cdef enum Kind:
    BOOLEAN, INT32, INT64, DECIMAL, DATE, TIMESTAMP, CLOCK, LIST,
    TEXT, FLOAT, NUMBER, JSON, SET, BASE64, WKT  # these are stored as bytes

cdef enum:
    MAX_GEOMETRY_DEPTH = 64

cdef const char* HEX = b"0123456789ABCDEF"
cdef const char* ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
cdef const char* SHORT_ESCAPES = b"        btn fr                  "  # by control character
cdef tuple SHAPES = (
    b"POINT ", b"LINESTRING ", b"POLYGON ", b"MULTIPOINT ", b"MULTILINESTRING ", b"MULTIPOLYGON ",
    b"GEOMETRYCOLLECTION ",
)
cdef dict KINDS = {
    pa.bool_(): BOOLEAN, pa.int32(): INT32, pa.int64(): INT64, pa.date32(): DATE, pa.string(): TEXT,
    pa.binary(): BASE64, pa.float32(): FLOAT, pa.float64(): FLOAT,
    pa.timestamp("us"): TIMESTAMP, pa.timestamp("us", "UTC"): TIMESTAMP,
}
cdef dict STYLES = {
    (TEXT, "number"): NUMBER, (TEXT, "json"): JSON, (TEXT, "set"): SET, (INT64, "clock"): CLOCK,
    (BASE64, "wkt"): WKT,
}


cdef inline uint8_t* address(buffer):
    return NULL if buffer is None else <uint8_t*><uintptr_t>buffer.address


cdef inline int64_t floor_div(int64_t a, int64_t b) noexcept:
    return a // b - (a % b < 0)


cdef class Output:
    """A growing buffer. Every write goes through `claim`."""

    cdef object buffer
    cdef uint8_t* data
    cdef int64_t size, capacity

    def __init__(self):
        self.capacity = 4096
        self.buffer = pa.allocate_buffer(self.capacity, resizable=True)
        self.data = address(self.buffer)

    cdef inline uint8_t* claim(self, int64_t count) except NULL:
        if self.size + count > self.capacity:
            self.buffer.resize(2 * (self.size + count))
            self.capacity = self.buffer.size
            self.data = address(self.buffer)
        self.size += count
        return self.data + self.size - count

    cdef inline int char(self, uint8_t c) except -1:
        self.claim(1)[0] = c
        return 0

    cdef inline int raw(self, const void* text, int64_t count) except -1:
        if count:
            memcpy(self.claim(count), text, count)
        return 0

    cdef inline int word(self, const char* text) except -1:
        return self.raw(text, strlen(text))

    cdef inline int digits(self, uint64_t value, int width) except -1:
        """At least `width` digits, which is at most 20."""
        cdef uint8_t text[20]
        cdef int start = 20
        while value or 20 - start < width:
            start -= 1
            text[start] = 48 + value % 10
            value //= 10
        return self.raw(text + start, 20 - start)

    cdef inline uint64_t sign(self, int64_t value) except? 0:
        """Write a minus if there is one, and give the magnitude."""
        if value >= 0:
            return value
        self.char(b"-")
        return -<uint64_t>value

    cdef int string(self, const uint8_t* text, int64_t count) except -1:
        cdef int64_t i, start = 0
        cdef uint8_t c
        self.char(b'"')
        for i in range(count):
            c = text[i]
            if c >= 32 and c != b'"' and c != b"\\":
                continue
            self.raw(text + start, i - start)
            start = i + 1
            self.char(b"\\")
            if c >= 32:
                self.char(c)
            elif SHORT_ESCAPES[c] != b" ":
                self.char(SHORT_ESCAPES[c])
            else:
                self.word(b"u00")
                self.char(HEX[c >> 4])
                self.char(HEX[c & 15])
        self.raw(text + start, count - start)
        return self.char(b'"')

    cdef int base64(self, const uint8_t* data, int64_t count) except -1:
        cdef uint8_t* out = self.claim(2 + (count + 2) // 3 * 4)
        cdef int64_t i
        cdef uint32_t bits
        out[0] = b'"'
        for i in range(0, count, 3):
            bits = data[i] << 16 | (data[i + 1] << 8 if i + 1 < count else 0)
            bits |= data[i + 2] if i + 2 < count else 0
            out[1] = ALPHABET[bits >> 18]
            out[2] = ALPHABET[bits >> 12 & 63]
            out[3] = ALPHABET[bits >> 6 & 63] if i + 1 < count else 61  # =
            out[4] = ALPHABET[bits & 63] if i + 2 < count else 61
            out += 4
        out[1] = b'"'
        return 0

    cdef int compact(self, const uint8_t* text, int64_t count) except -1:
        """A JSON document without the white space between its tokens. MySQL's empty one is null."""
        cdef int64_t i, written = 0
        cdef bint quoted = False, escaped = False
        cdef uint8_t* out = self.claim(count)
        for i in range(count):
            if quoted or text[i] > 32:
                out[written] = text[i]
                written += 1
                quoted ^= text[i] == b'"' and not escaped
                escaped = text[i] == b"\\" and not escaped
        self.size -= count - written
        return 0 if written else self.word(b"null")

    cdef int members(self, const uint8_t* text, int64_t count) except -1:
        """An array of the parts between commas."""
        cdef int64_t i, start = 0
        self.char(b"[")
        for i in range(count + 1 if count else 0):
            if i == count or text[i] == b",":
                if start:
                    self.char(b",")
                self.string(text + start, i - start)
                start = i + 1
        return self.char(b"]")

    cdef int real(self, const uint8_t* text, int64_t count) except -1:
        """A float as Arrow printed it. JSON has no NaN or infinity, so those are strings."""
        if text[count - 1] == b"n":
            return self.word(b'"NaN"')
        if text[count - 1] == b"f":
            self.word(b'"-' if text[0] == b"-" else b'"')
            return self.word(b'Infinity"')
        self.raw(text, count)
        return 0 if memchr(text, b".", count) or memchr(text, b"e", count) else self.word(b".0")

    cdef int decimal(self, const uint8_t* value, int scale) except -1:
        cdef uint32_t limbs[4]
        cdef uint8_t text[45]
        cdef uint64_t carry = 1
        cdef int i, start = 45
        memcpy(limbs, value, 16)
        if limbs[3] >> 31:
            self.char(b"-")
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
        self.raw(text + start, 45 - start - scale)
        if scale:
            self.char(b".")
        return self.raw(text + 45 - scale, scale)

    cdef int date(self, int64_t days) except -1:
        # Counted in 400-year cycles from 0000-03-01, so that a leap day ends its year.
        cdef int64_t cycle = floor_div(days + 719468, 146097), day = days + 719468 - cycle * 146097
        cdef int64_t year = (day - day // 1460 + day // 36524 - day // 146096) // 365
        day -= 365 * year + year // 4 - year // 100
        cdef int64_t month = (5 * day + 2) // 153
        self.digits(self.sign(cycle * 400 + year + (month >= 10)), 4)
        self.char(b"-")
        self.digits((month + 2) % 12 + 1, 2)
        self.char(b"-")
        return self.digits(day - (153 * month + 2) // 5 + 1, 2)

    cdef int clock(self, uint64_t micros, int digits) except -1:
        """With `digits` fraction digits, or all six if those would not hold the value."""
        cdef uint64_t seconds = micros // 1000000, fraction = micros % 1000000
        cdef int shown = 6
        self.digits(seconds // 3600, 2)
        self.char(b":")
        self.digits(seconds // 60 % 60, 2)
        self.char(b":")
        self.digits(seconds % 60, 2)
        while shown > digits and fraction % 10 == 0:
            fraction //= 10
            shown -= 1
        if shown > digits:
            fraction, shown = micros % 1000000, 6
        if shown:
            self.char(b".")
        return self.digits(fraction, shown)


cdef bint is_decimal(const uint8_t* text, int64_t count) noexcept:
    """Whether text is a JSON number with no exponent."""
    cdef int64_t i, start = count > 0 and text[0] == b"-", point = count
    for i in range(start, count):
        if text[i] == b"." and point == count and i + 1 < count:
            point = i
        elif not 48 <= text[i] <= 57:
            return False
    return point > start and (text[start] != 48 or point == start + 1)


cdef class Shape:
    """Reads well-known binary and writes well-known text. Raises ValueError for anything else."""

    cdef const uint8_t* at
    cdef int64_t left
    cdef bint little

    cdef uint64_t take(self, int count) except? 0:
        cdef uint64_t value = 0
        cdef int i
        if count > self.left:
            raise ValueError("the geometry is cut short")
        for i in range(count):
            value = value << 8 | self.at[count - 1 - i if self.little else i]
        self.at += count
        self.left -= count
        return value

    cdef int coordinate(self, Output out) except -1:
        cdef uint64_t bits = self.take(8)
        cdef double value
        memcpy(&value, &bits, 8)
        cdef char* text = PyOS_double_to_string(value, b"r", 0, 0, NULL)
        try:
            return out.word(text)
        finally:
            PyMem_Free(text)

    cdef int geometry(self, Output out, bint named, int depth) except -1:
        self.little = self.take(1)
        cdef uint64_t code = self.take(4)
        if not 1 <= code <= 7 or depth > MAX_GEOMETRY_DEPTH:
            raise ValueError("not a geometry")
        if named:
            out.word(<bytes>SHAPES[code - 1])
        return self.body(out, code, depth)

    cdef int body(self, Output out, int code, int depth) except -1:
        cdef uint64_t i, count = 1 if code == 1 else self.take(4)
        if count == 0:
            return out.word(b"EMPTY")
        for i in range(count):
            out.word(b", " if i else b"(")
            if code <= 2:
                self.coordinate(out)
                out.char(b" ")
                self.coordinate(out)
            elif code == 3:
                self.body(out, 2, depth)
            else:
                self.geometry(out, code == 7, depth + 1)
        return out.char(b")")


cdef class Cells:
    """An array of one of the model's types, and how to write it. A style that does not fit is "plain".

    number  text that holds a decimal number         json   text to embed
    set     text with commas, as an array            clock  microseconds as [-]HH:MM:SS
    wkt     a 4-byte SRID and well-known binary      digits of a clock's or a timestamp's fraction
    """

    cdef object array
    cdef Kind kind
    cdef int64_t offset, length, width
    cdef int digits
    cdef const uint8_t* valid
    cdef const uint8_t* data
    cdef const int32_t* offsets
    cdef Cells items
    cdef Shape shape

    def __init__(self, array, style="plain", int digits=0):
        self.digits = min(max(digits, 0), 6)
        if pa.types.is_list(array.type):
            self.kind = LIST
            self.items = Cells(array.values, style, digits)
        elif pa.types.is_decimal128(array.type) and 0 <= array.type.scale <= 38:
            self.kind = DECIMAL
            self.digits = array.type.scale
        else:
            self.kind = STYLES.get((KINDS[array.type], style), KINDS[array.type])
        if self.kind == FLOAT:
            array = array.cast(pa.string())  # the shortest text that reads back the same
        elif self.kind == WKT:
            self.shape = Shape()
        elif BOOLEAN < self.kind < LIST:
            self.width = array.type.byte_width
        buffers = array.buffers()
        self.array = array
        self.offset = array.offset
        self.length = len(array)
        self.valid = address(buffers[0]) if array.null_count else NULL
        self.offsets = <const int32_t*>address(buffers[1])
        self.data = address(buffers[2 if self.kind > LIST else 1])

    cdef inline bint present(self, int64_t i) noexcept:
        return self.valid == NULL or self.valid[i >> 3] >> (i & 7) & 1

    cdef bint same(self, int64_t a, int64_t b) noexcept:
        cdef int64_t item, count
        a += self.offset
        b += self.offset
        if not (self.present(a) and self.present(b)):
            return self.present(a) == self.present(b)
        if self.kind == BOOLEAN:
            return self.data[a >> 3] >> (a & 7) & 1 == self.data[b >> 3] >> (b & 7) & 1
        if self.kind < LIST:
            return memcmp(self.data + a * self.width, self.data + b * self.width, self.width) == 0
        count = self.offsets[a + 1] - self.offsets[a]
        if count != self.offsets[b + 1] - self.offsets[b]:
            return False
        if self.kind > LIST:
            return count == 0 or memcmp(self.data + self.offsets[a], self.data + self.offsets[b], count) == 0
        for item in range(count):
            if not self.items.same(self.offsets[a] + item, self.offsets[b] + item):
                return False
        return True

    cdef int write(self, int64_t row, Output out) except -1:
        cdef int64_t i = row + self.offset, value, days, item
        if not self.present(i):
            return out.word(b"null")
        if self.kind > LIST:
            return self.write_bytes(self.data + self.offsets[i], self.offsets[i + 1] - self.offsets[i], out)
        if self.kind == LIST:
            out.char(b"[")
            for item in range(self.offsets[i], self.offsets[i + 1]):
                if item > self.offsets[i]:
                    out.char(b",")
                self.items.write(item, out)
            return out.char(b"]")
        if self.kind == BOOLEAN:
            return out.word(b"true" if self.data[i >> 3] >> (i & 7) & 1 else b"false")
        if self.kind == DECIMAL:
            return out.decimal(self.data + 16 * i, self.digits)
        value = (<const int32_t*>self.data)[i] if self.width == 4 else (<const int64_t*>self.data)[i]
        if self.kind == INT32 or self.kind == INT64:
            return out.digits(out.sign(value), 1)
        out.char(b'"')
        if self.kind == DATE:
            out.date(value)
        elif self.kind == CLOCK:
            out.clock(out.sign(value), self.digits)
        else:
            days = floor_div(value, 86400000000)
            out.date(days)
            out.char(b" ")
            out.clock(<uint64_t>value - <uint64_t>days * 86400000000ULL, self.digits)
        return out.char(b'"')

    cdef int write_bytes(self, const uint8_t* data, int64_t count, Output out) except -1:
        cdef int64_t start = out.size
        if self.kind == FLOAT:
            return out.real(data, count)
        if self.kind == JSON:
            return out.compact(data, count)
        if self.kind == SET:
            return out.members(data, count)
        if self.kind == NUMBER and is_decimal(data, count):
            return out.raw(data, count)
        if self.kind == TEXT or self.kind == NUMBER:
            return out.string(data, count)
        if self.kind == WKT:
            self.shape.at, self.shape.left = data, count
            try:
                out.char(b'"')
                self.shape.take(4)
                self.shape.geometry(out, True, 0)
                if self.shape.left == 0:
                    return out.char(b'"')
            except ValueError:
                pass
            out.size = start  # not a geometry after all: its bytes lose nothing
        return out.base64(data, count)


cdef const int64_t* row_numbers(rows) except? NULL:
    if rows.type != pa.int64() or rows.null_count:
        raise ValueError("row numbers are int64 and not null")
    return <const int64_t*>address(rows.buffers()[1]) + <int64_t>rows.offset


def objects(members, rows, unlike=None):
    """A large_string for each of `rows`: an object of the `members`, which are pairs of name and `Cells`.

    With `unlike`, it has only the members whose value is different in that other row.
    """
    cdef list keys = [json.dumps(name, ensure_ascii=False).encode() + b":" for name, _ in members]
    cdef list columns = [<Cells?>pair[1] for pair in members]
    cdef int64_t count = len(rows), i, m, start
    cdef int64_t limit = min([(<Cells>column).length for column in columns], default=2**62)
    cdef const int64_t* own = row_numbers(rows)
    cdef const int64_t* other = own if unlike is None else row_numbers(unlike)
    cdef Cells cells
    cdef bytes key
    cdef Output out = Output()
    if unlike is not None and len(unlike) != count:
        raise ValueError("each row needs one to be compared with")
    offsets = pa.allocate_buffer(8 * (count + 1))
    cdef int64_t* ends = <int64_t*>address(offsets)
    ends[0] = 0
    for i in range(count):
        if not (0 <= own[i] < limit and 0 <= other[i] < limit):
            raise IndexError("no such row")
        out.char(b"{")
        start = out.size
        for m in range(len(columns)):
            cells = <Cells>columns[m]
            if unlike is not None and cells.same(own[i], other[i]):
                continue
            if out.size > start:
                out.char(b",")
            key = <bytes>keys[m]
            out.raw(<const char*>key, len(key))
            cells.write(own[i], out)
        out.char(b"}")
        ends[i + 1] = out.size
    return pa.Array.from_buffers(pa.large_string(), count, [None, offsets, out.buffer.slice(0, out.size)])
