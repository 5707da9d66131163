# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Arrow rows as JSON objects, each on one line, with no Python object per row."""

cimport cython
from cpython.conversion cimport PyOS_double_to_string
from cpython.mem cimport PyMem_Free
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memchr, memcpy

from tailrace.formats._parts cimport (
    BYTES, Output, Values, address, bit, claim, fixed, integer, present, put, put_char, put_clock, put_date,
    put_decimal, put_digits, put_sign, put_timestamp, put_word, start_of,
)

import json

import pyarrow as pa

cdef enum Kind:
    BOOLEAN, INTEGER, DECIMAL, DATE, TIMESTAMP, ISO, CLOCK, LIST, STRUCT,
    TEXT, JAVA_TEXT, FLOAT, JAVA_FLOAT, NUMBER, JSON, SET, BASE64, WKT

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
    pa.bool_().id: BOOLEAN, pa.int32().id: INTEGER, pa.int64().id: INTEGER, pa.decimal128(1).id: DECIMAL,
    pa.date32().id: DATE, pa.timestamp("us").id: TIMESTAMP, pa.float32().id: FLOAT, pa.float64().id: FLOAT,
    pa.string().id: TEXT, pa.large_string().id: TEXT, pa.binary().id: BASE64, pa.large_binary().id: BASE64,
    pa.list_(pa.null()).id: LIST, pa.struct([]).id: STRUCT,
}
cdef dict STYLES = {
    (TEXT, "number"): NUMBER, (TEXT, "json"): JSON, (TEXT, "set"): SET, (INTEGER, "clock"): CLOCK,
    (BASE64, "wkt"): WKT, (TIMESTAMP, "iso"): ISO, (TEXT, "java"): JAVA_TEXT, (FLOAT, "java"): JAVA_FLOAT,
}

# By byte, whether a string cannot have it as it is. Java also escapes what takes two UTF-16 units.
cdef uint8_t ESCAPED[256]
cdef uint8_t JAVA_ESCAPED[256]
for code in range(256):
    ESCAPED[code] = code < 32 or code in b'"\\'
    JAVA_ESCAPED[code] = ESCAPED[code] or code >= 0xF0


cdef int put_unit(Output out, uint32_t unit) except -1:
    cdef int i
    put_word(out, b"\\u")
    for i in range(4):
        put_char(out, HEX[unit >> 12 - 4 * i & 15])
    return 0


cdef int put_string(Output out, const uint8_t* text, int64_t count, const uint8_t* escaped) except -1:
    cdef int64_t i, start = 0
    cdef uint32_t c
    put_char(out, b'"')
    for i in range(count):
        c = text[i]
        if not escaped[c] or i < start or (c >= 0xF0 and i + 3 >= count):
            continue
        put(out, text + start, i - start)
        start = i + 1
        if c >= 0xF0:
            c = (c & 7) << 18 | (text[i + 1] & 63) << 12 | (text[i + 2] & 63) << 6 | text[i + 3] & 63
            put_unit(out, 0xD7C0 + (c >> 10))
            put_unit(out, 0xDC00 | c & 1023)
            start += 3
        elif c < 32 and SHORT_ESCAPES[c] == b" ":
            put_unit(out, c)
        else:
            put_char(out, b"\\")
            put_char(out, c if c >= 32 else SHORT_ESCAPES[c])
    put(out, text + start, count - start)
    return put_char(out, b'"')


cdef int put_base64(Output out, const uint8_t* data, int64_t count) except -1:
    cdef uint8_t* at = claim(out, 2 + (count + 2) // 3 * 4)
    cdef int64_t i
    cdef uint32_t bits
    at[0] = b'"'
    for i in range(0, count, 3):
        bits = data[i] << 16 | (data[i + 1] << 8 if i + 1 < count else 0)
        bits |= data[i + 2] if i + 2 < count else 0
        at[1] = ALPHABET[bits >> 18]
        at[2] = ALPHABET[bits >> 12 & 63]
        at[3] = ALPHABET[bits >> 6 & 63] if i + 1 < count else 61  # =
        at[4] = ALPHABET[bits & 63] if i + 2 < count else 61
        at += 4
    at[1] = b'"'
    return 0


cdef int put_compact(Output out, const uint8_t* text, int64_t count) except -1:
    """A JSON document without the white space between its tokens. MySQL's empty one is null."""
    cdef int64_t i, written = 0
    cdef bint quoted = False, escaped = False
    cdef uint8_t* at = claim(out, count)
    for i in range(count):
        if quoted or text[i] > 32:
            at[written] = text[i]
            written += 1
            quoted ^= text[i] == b'"' and not escaped
            escaped = text[i] == b"\\" and not escaped
    out.size -= count - written
    return 0 if written else put_word(out, b"null")


cdef int put_members(Output out, const uint8_t* text, int64_t count) except -1:
    """An array of the parts between commas."""
    cdef int64_t i, start = 0
    put_char(out, b"[")
    for i in range(count + 1 if count else 0):
        if i == count or text[i] == b",":
            if start:
                put_char(out, b",")
            put_string(out, text + start, i - start, ESCAPED)
            start = i + 1
    return put_char(out, b"]")


cdef int put_real(Output out, const uint8_t* text, int64_t count) except -1:
    """A float as Arrow printed it. JSON has no NaN or infinity, so those are strings."""
    if text[count - 1] == b"n":
        return put_word(out, b'"NaN"')
    if text[count - 1] == b"f":
        put_word(out, b'"-' if text[0] == b"-" else b'"')
        return put_word(out, b'Infinity"')
    put(out, text, count)
    return 0 if memchr(text, b".", count) or memchr(text, b"e", count) else put_word(out, b".0")


cdef int put_java_real(Output out, const uint8_t* text, int64_t count) except -1:
    """The same digits as Java spells them: with an exponent below 0.001 and from ten million."""
    cdef uint8_t digits[40]
    cdef int64_t i, size = 0, point = 0, exponent = 0
    cdef bint whole = True
    if count > 40 or text[count - 1] > b"9":
        return put_real(out, text, count)
    for i in range(text[0] == b"-", count):
        if text[i] == b"e":
            exponent = signed_number(text + i + 1, text + count)
            break
        if text[i] == b".":
            whole = False
        elif size or text[i] != b"0":
            digits[size] = text[i]
            size += 1
            point += whole
        else:
            point -= not whole
    exponent += point - 1
    if size == 0 or -3 <= exponent < 7:
        return put_real(out, text, count)
    while digits[size - 1] == b"0":
        size -= 1
    put(out, text, text[0] == b"-")
    put_char(out, digits[0])
    put_char(out, b".")
    put(out, digits + 1, size - 1) if size > 1 else put_char(out, b"0")
    put_char(out, b"E")
    return put_digits(out, put_sign(out, exponent), 1)


cdef int64_t signed_number(const uint8_t* text, const uint8_t* end) noexcept:
    cdef int64_t value = 0, i
    for i in range(text[0] < b"0", end - text):
        value = 10 * value + text[i] - 48
    return -value if text[0] == b"-" else value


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
            return put_word(out, text)
        finally:
            PyMem_Free(text)

    cdef int geometry(self, Output out, bint named, int depth) except -1:
        self.little = self.take(1)
        cdef uint64_t code = self.take(4)
        if not 1 <= code <= 7 or depth > MAX_GEOMETRY_DEPTH:
            raise ValueError("not a geometry")
        if named:
            put_word(out, <bytes>SHAPES[code - 1])
        return self.body(out, code, depth)

    cdef int body(self, Output out, int code, int depth) except -1:
        cdef uint64_t i, count = 1 if code == 1 else self.take(4)
        if count == 0:
            return put_word(out, b"EMPTY")
        for i in range(count):
            put_word(out, b", " if i else b"(")
            if code <= 2:
                self.coordinate(out)
                put_char(out, b" ")
                self.coordinate(out)
            elif code == 3:
                self.body(out, 2, depth)
            else:
                self.geometry(out, code == 7, depth + 1)
        return put_char(out, b")")


@cython.final
cdef class Cells(Values):
    """An array, and how to write it. A style that does not fit is "plain".

    number  text that holds a decimal number         json   text to embed
    set     text with commas, as an array            clock  microseconds as [-]HH:MM:SS
    wkt     a 4-byte SRID and well-known binary      iso    a timestamp with T, and Z if it is an instant
    java    text and floats, byte for byte as Kafka Connect writes them

    `digits` are those of a clock's or a timestamp's fraction.
    """

    cdef Kind kind
    cdef int digits
    cdef bint zoned
    cdef list keys
    cdef Shape shape

    def __init__(self, array, style="plain", int digits=0):
        kind = KINDS[array.type.id]
        self.kind = STYLES.get((kind, style), kind)
        self.digits = min(max(digits, 0), 6)
        if self.kind == LIST:
            self.children = [Cells(array.values, style, digits)]
        elif self.kind == STRUCT:
            self.keys = [key_of(field.name) for field in array.type]
            self.children = [Cells(array.field(i), style, digits) for i in range(len(self.keys))]
        elif self.kind == DECIMAL:
            self.digits = array.type.scale
            if not 0 <= self.digits <= 38:
                raise TypeError(f"{array.type} is no type of a column")
        elif self.kind == FLOAT or self.kind == JAVA_FLOAT:
            array = array.cast(pa.string())  # the shortest text that reads back the same
        elif self.kind == WKT:
            self.shape = Shape()
        elif self.kind == ISO:
            self.zoned = array.type.tz is not None
        self.view(array)

    cdef int write(self, int64_t row, Output out) except -1:
        cdef int64_t i, start
        if not present(self, row):
            return put_word(out, b"null")
        if self.layout == BYTES:
            start = start_of(self, row)
            return self.write_bytes(self.data + start, start_of(self, row + 1) - start, out)
        if self.kind == INTEGER:
            return put_digits(out, put_sign(out, integer(self, row)), 1)
        if self.kind == LIST:
            put_char(out, b"[")
            for i in range(start_of(self, row), start_of(self, row + 1)):
                if i > start_of(self, row):
                    put_char(out, b",")
                (<Cells>self.children[0]).write(i, out)
            return put_char(out, b"]")
        if self.kind == STRUCT:
            return put_object(out, self.keys, self.children, row, -1)
        if self.kind == BOOLEAN:
            return put_word(out, b"true" if bit(self.data, row + self.offset) else b"false")
        if self.kind == DECIMAL:
            return put_decimal(out, fixed(self, row), self.digits)
        put_char(out, b'"')
        if self.kind == DATE:
            put_date(out, integer(self, row))
        elif self.kind == CLOCK:
            put_clock(out, put_sign(out, integer(self, row)), self.digits)
        else:
            put_timestamp(out, integer(self, row), b"T" if self.kind == ISO else b" ", self.digits)
        return put_word(out, b'Z"' if self.zoned else b'"')

    cdef int write_bytes(self, const uint8_t* data, int64_t count, Output out) except -1:
        cdef int64_t start = out.size
        if self.kind == JAVA_TEXT:
            return put_string(out, data, count, JAVA_ESCAPED)
        if self.kind == JAVA_FLOAT:
            return put_java_real(out, data, count)
        if self.kind == FLOAT:
            return put_real(out, data, count)
        if self.kind == JSON:
            return put_compact(out, data, count)
        if self.kind == SET:
            return put_members(out, data, count)
        if self.kind == NUMBER and is_decimal(data, count):
            return put(out, data, count)
        if self.kind == TEXT or self.kind == NUMBER:
            return put_string(out, data, count, ESCAPED)
        if self.kind == WKT:
            self.shape.at, self.shape.left = data, count
            try:
                put_char(out, b'"')
                self.shape.take(4)
                self.shape.geometry(out, True, 0)
                if self.shape.left == 0:
                    return put_char(out, b'"')
            except ValueError:
                pass
            out.size = start  # not a geometry after all: its bytes lose nothing
        return put_base64(out, data, count)


cdef bytes key_of(str name):
    return json.dumps(name, ensure_ascii=False).encode() + b":"


cdef int put_object(Output out, list keys, list columns, int64_t row, int64_t unlike) except -1:
    cdef int64_t i, start = out.size + 1
    put_char(out, b"{")
    for i in range(len(columns)):
        if unlike >= 0 and (<Cells>columns[i]).same(row, unlike):
            continue
        if out.size > start:
            put_char(out, b",")
        put(out, <const char*><bytes>keys[i], len(<bytes>keys[i]))
        (<Cells>columns[i]).write(row, out)
    return put_char(out, b"}")


cdef const int64_t* row_numbers(rows) except? NULL:
    if rows.type != pa.int64() or rows.null_count:
        raise ValueError("row numbers are int64 and not null")
    return <const int64_t*>address(rows.buffers()[1]) + <int64_t>rows.offset


def objects(members, rows, unlike=None):
    """A large_string for each of `rows`: an object of the `members`, which are pairs of name and `Cells`.

    With `unlike`, it has only the members whose value is different in that other row.
    """
    cdef list keys = [key_of(name) for name, _ in members]
    cdef list columns = [<Cells?>pair[1] for pair in members]
    cdef int64_t count = len(rows), i
    cdef int64_t limit = min([(<Cells>column).length for column in columns], default=2**62)
    cdef const int64_t* own = row_numbers(rows)
    cdef const int64_t* other = own if unlike is None else row_numbers(unlike)
    cdef Output out = Output()
    if unlike is not None and len(unlike) != count:
        raise ValueError("each row needs one to be compared with")
    offsets = pa.allocate_buffer(8 * (count + 1))
    cdef int64_t* ends = <int64_t*>address(offsets)
    ends[0] = 0
    for i in range(count):
        if not (0 <= own[i] < limit and 0 <= other[i] < limit):
            raise IndexError("no such row")
        put_object(out, keys, columns, own[i], -1 if unlike is None else other[i])
        ends[i + 1] = out.size
    return pa.Array.from_buffers(pa.large_string(), count, [None, offsets, out.finish()])
