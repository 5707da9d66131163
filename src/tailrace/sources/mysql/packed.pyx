# cython: boundscheck=False, wraparound=False, cdivision=True
"""MySQL's binary form of JSON, printed exactly as SELECT prints it."""

from cpython.conversion cimport PyOS_double_to_string
from cpython.mem cimport PyMem_Free
from libc.math cimport fabs, isfinite, signbit
from libc.stdint cimport int16_t, int32_t, uint8_t, uint32_t
from libc.stdlib cimport atoi
from libc.string cimport memcpy, strlen

from tailrace.sources.mysql.decimals cimport print_decimal
from tailrace.sources.native.cells cimport append, append_byte, free_buffer
from tailrace.sources.native.reader cimport (
    damaged, left, reader_of, take, take_be, take_byte, take_bytes, take_le, take_reader,
)
from tailrace.sources.native.text cimport append_digits

from base64 import encodebytes

cdef enum:
    SMALL_OBJECT, LARGE_OBJECT, SMALL_ARRAY, LARGE_ARRAY, LITERAL, INT16, UINT16, INT32, UINT32, INT64, UINT64
    DOUBLE, STRING
    OPAQUE = 15
    DEEPEST = 150  # the server allows 100


def json_text(bytes document):
    cdef Buffer out = Buffer(NULL, 0, 0)
    try:
        print_json(reader_of(document), &out)
        return (<char*>out.data)[:out.size].decode(errors="replace")
    finally:
        free_buffer(&out)


cdef int print_json(Reader document, Buffer* out) except -1:
    if not left(&document):  # what a NOT NULL column holds when it was given no value
        return _print(out, b"null")
    # Offsets in a damaged document could share values, and so make it print without end.
    cdef size_t limit = out.size + 64 * left(&document)
    cdef int kind = take_byte(&document)
    return _value(kind, document, out, 0, limit)


cdef inline int _print(Buffer* out, const char* text) except -1:
    return append(out, text, strlen(text))


cdef int _value(int kind, Reader r, Buffer* out, int depth, size_t limit) except -1:
    cdef Reader part
    cdef uint64_t bits
    cdef double number
    if depth >= DEEPEST:
        damaged("a JSON document is nested more than 150 levels deep")
    if out.size > limit:
        damaged("a JSON document is malformed")
    if kind <= LARGE_ARRAY:
        return _container(kind, r, out, depth, limit)
    if kind == LITERAL:
        kind = take_byte(&r)
        if kind > 2:
            damaged("a JSON literal is unknown")
        return _print(out, b"null") if kind == 0 else _print(out, b"true") if kind == 1 else _print(out, b"false")
    if kind <= UINT64:
        bits = take_le(&r, 2 if kind <= UINT16 else 4 if kind <= UINT32 else 8)
        if kind == INT16:
            bits = <int16_t>bits
        elif kind == INT32:
            bits = <int32_t>bits
        if kind != UINT64 and bits >> 63:
            append_byte(out, b"-")
            bits = 0 - bits
        return append_digits(out, bits, 1)
    if kind == DOUBLE:
        memcpy(&number, take(&r, 8), 8)
        return _double(number, out)
    if kind == STRING:
        _take_sized(&r, &part)
        return _quoted(part, out)
    if kind != OPAQUE:
        damaged("a JSON value's type is unknown")
    kind = take_byte(&r)
    _take_sized(&r, &part)
    return _opaque(kind, part, out)


cdef int _container(int kind, Reader r, Buffer* out, int depth, size_t limit) except -1:
    cdef bint is_object = kind <= LARGE_OBJECT
    cdef size_t i, width = 4 if kind & 1 else 2
    cdef Reader whole, keys, key, entry, value, header = r
    cdef size_t count = take_le(&header, width)
    take_reader(&r, take_le(&header, width), &whole)
    take_reader(&header, count * (width + 2) * is_object, &keys)
    append_byte(out, 123 if is_object else 91)
    for i in range(count):
        if i:
            _print(out, b", ")
        if is_object:
            value = whole
            take(&value, take_le(&keys, width))
            take_reader(&value, take_le(&keys, 2), &key)
            _quoted(key, out)
            _print(out, b": ")
        kind = take_byte(&header)
        take_reader(&header, width, &entry)
        if LITERAL <= kind <= (UINT32 if width == 4 else UINT16):
            value = entry
        else:
            value = whole
            take(&value, take_le(&entry, width))
        _value(kind, value, out, depth + 1, limit)
    return append_byte(out, 125 if is_object else 93)


cdef int _take_sized(Reader* r, Reader* part) except -1:
    cdef size_t size = 0, byte
    cdef int shift
    for shift in range(0, 35, 7):
        byte = take_byte(r)
        size |= (byte & 127) << shift
        if byte < 128:
            return take_reader(r, size, part)
    return damaged("a JSON length is malformed")


cdef int _quoted(Reader text, Buffer* out) except -1:
    cdef const uint8_t* plain = text.at
    cdef const char* hexadecimal = b"0123456789abcdef"
    cdef const char* letters = b"btn.fr"
    cdef uint8_t byte
    append_byte(out, 34)
    while text.at < text.end:
        byte = text.at[0]
        text.at += 1
        if byte >= 32 and byte != 34 and byte != 92:
            continue
        append(out, plain, text.at - plain - 1)
        plain = text.at
        append_byte(out, 92)
        if byte >= 32:
            append_byte(out, byte)
        elif 8 <= byte <= 13 and byte != 11:
            append_byte(out, letters[byte - 8])
        else:
            _print(out, b"u00")
            append_byte(out, hexadecimal[byte >> 4])
            append_byte(out, hexadecimal[byte & 15])
    append(out, plain, text.at - plain)
    return append_byte(out, 34)


cdef int _double(double number, Buffer* out) except -1:
    """The shortest digits that give the number back, laid out by the server's rule."""
    cdef char[32] digits
    cdef int count = 0, point = 0, i = 0
    cdef bint fraction = False
    if not isfinite(number):
        damaged("a JSON number is not finite")
    if signbit(number):
        append_byte(out, b"-")
    if number == 0:
        return _print(out, b"0.0")
    cdef char* text = PyOS_double_to_string(fabs(number), b"r", 0, 0, NULL)
    while text[i] and text[i] != b"e":
        if text[i] == b".":
            fraction = True
        elif count or text[i] != b"0":
            digits[count] = text[i]
            count += 1
            point += not fraction
        else:
            point -= fraction
        i += 1
    if text[i]:
        point += atoi(text + i + 1)
    PyMem_Free(text)
    while digits[count - 1] == b"0":
        count -= 1
    if point < -14 or (point > 15 and count <= point):
        append_byte(out, digits[0])
        if count > 1:
            append_byte(out, b".")
            append(out, digits + 1, count - 1)
        _print(out, b"e-") if point < 1 else _print(out, b"e")
        return append_digits(out, abs(point - 1), 1)
    for i in range(min(point - 1, 0), max(count, point + 1)):
        if i == point:
            append_byte(out, b".")
        append_byte(out, digits[i] if 0 <= i < count else 48)
    return 0


cdef int _opaque(int field_type, Reader r, Buffer* out) except -1:
    cdef int precision, scale
    cdef int64_t packed, clock
    cdef Date date
    cdef bytes text
    if field_type == 246:
        precision = take_byte(&r)
        scale = take_byte(&r)
        return print_decimal(&r, precision, scale, out)
    if field_type == 253:  # VAR_STRING
        return _quoted(r, out)
    if field_type not in (7, 10, 11, 12):  # TIMESTAMP, DATE, TIME, DATETIME
        text = b"base64:type%d:%b" % (field_type, encodebytes(take_bytes(&r, left(&r))).rstrip())
        return _quoted(reader_of(text), out)
    packed = <int64_t>take_le(&r, 8)
    append_byte(out, 34)
    if packed < 0:
        append_byte(out, b"-")
        packed = -packed
    if field_type == 11:
        clock = unpack_clock(packed >> 24 & 0x3FFFFF) // 1000000
    else:
        clock = unpack_datetime(packed >> 24, &date) // 1000000
        append_digits(out, date.year, 4)
        _part(out, b"-", date.month, 2)
        _part(out, b"-", date.day, 2)
        if field_type == 10:
            return append_byte(out, 34)
        append_byte(out, b" ")
    append_digits(out, clock // 3600, 2)
    _part(out, b":", clock // 60 % 60, 2)
    _part(out, b":", clock % 60, 2)
    _part(out, b".", packed & 0xFFFFFF, 6)
    return append_byte(out, 34)


cdef inline int _part(Buffer* out, uint8_t separator, uint64_t value, int digits) except -1:
    append_byte(out, separator)
    return append_digits(out, value, digits)
