# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Arrays of the journal's values as arrays of Debezium's. A value that has no such form is `Unfit`."""

from libc.math cimport fabs
from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memset

from tailrace.formats._parts cimport (
    BYTES, Output, Values, address, claim, fixed, present, put, put_char, put_clock, put_decimal,
    put_timestamp, put_word, shortest, start_of,
)

import pyarrow as pa

cdef int64_t SECOND = 1000000, DAY = 86400 * SECOND
cdef object BINARY = pa.large_binary(), STRING = pa.large_string()

# Writes one value's new form, or returns False. `setting` is the caller's.
ctypedef bint (*Step)(const uint8_t* data, int64_t count, int64_t setting, Output out) except -1


class Unfit(Exception):
    def __init__(self, row):
        self.row = row


cdef object mapped(array, Step step, int64_t setting, kind):
    cdef Values values = Values(array)
    cdef Output out = Output()
    cdef int64_t row, start, width = 0 if kind is BINARY or kind is STRING else kind.byte_width
    cdef bint fits = True
    offsets = pa.allocate_buffer(8 * (1 if width else values.length + 1))
    cdef int64_t* ends = <int64_t*>address(offsets)
    ends[0] = 0
    for row in range(values.length):
        if not present(values, row):
            memset(claim(out, width), 0, width)
        elif values.layout == BYTES:
            start = start_of(values, row)
            fits = step(values.data + start, start_of(values, row + 1) - start, setting, out)
        else:
            fits = step(fixed(values, row), values.width, setting, out)
        if not fits:
            raise Unfit(row)
        if not width:
            ends[row + 1] = out.size
    valid = None if values.valid == NULL else array.is_valid().buffers()[1]
    buffers = [valid, out.finish()] if width else [valid, offsets, out.finish()]
    return pa.Array.from_buffers(kind, values.length, buffers)


cdef inline bint is_digit(uint8_t c) noexcept:
    return 48 <= c <= 57


cdef object checked(decimals):
    if not (isinstance(decimals, pa.Decimal128Array) and 0 <= decimals.type.scale <= 38):
        raise TypeError(f"{decimals.type} is no decimal of a column")
    return decimals


def unscaled(decimals):
    """As Java's BigInteger gives its bytes."""
    return mapped(checked(decimals), put_unscaled, 0, BINARY)


cdef bint put_unscaled(const uint8_t* data, int64_t count, int64_t setting, Output out) except -1:
    cdef uint8_t big_endian[16]
    put(out, big_endian, shortest(data, big_endian))
    return True


def decimal_text(decimals):
    return mapped(checked(decimals), put_decimal_text, decimals.type.scale, STRING)


cdef bint put_decimal_text(const uint8_t* data, int64_t count, int64_t scale, Output out) except -1:
    put_decimal(out, data, scale)
    return True


def least_scale(texts):
    """How many fraction digits each number needs."""
    return mapped(texts, put_least_scale, 0, pa.int32())


cdef int64_t point_of(const uint8_t* text, int64_t count) noexcept:
    cdef int64_t point = 0
    while point < count and text[point] != b".":
        point += 1
    return point


cdef int64_t needed(const uint8_t* text, int64_t count) noexcept:
    cdef int64_t point = point_of(text, count)
    while count > point + 1 and text[count - 1] == b"0":
        count -= 1
    return max(0, count - point - 1)


cdef bint put_least_scale(const uint8_t* text, int64_t count, int64_t setting, Output out) except -1:
    cdef int32_t scale = needed(text, count)
    put(out, &scale, 4)
    return True


def unscaled_text(texts, int64_t scale=-1):
    """`unscaled` for numbers of any length, at `scale` or else at their `least_scale`."""
    return mapped(texts, put_unscaled_text, scale, BINARY)


cdef bint put_unscaled_text(const uint8_t* text, int64_t count, int64_t scale, Output out) except -1:
    cdef int64_t least = needed(text, count), point = point_of(text, count), i, at, used = 0
    cdef bint negative = count > 0 and text[0] == b"-"
    if point == negative or 0 <= scale < least:
        return False
    cdef int64_t end = point + 1 + max(scale, least), size = end // 2 + 9  # two digits need under a byte
    cdef uint8_t* number = claim(out, size)  # lowest byte first, until the end
    cdef uint64_t carry = 0, factor = 1
    memset(number, 0, size)
    for at in range(negative, end):
        if at != point:
            if at < count and not is_digit(text[at]):
                return False
            carry, factor = 10 * carry + (text[at] - 48 if at < count else 0), 10 * factor
        if factor == 10000000000000000ULL or at == end - 1:
            i = 0
            while i < used or carry:
                carry += number[i] * factor
                number[i] = carry & 255
                carry >>= 8
                i += 1
            used, factor = i, 1
    used += 1
    carry = 1
    for i in range(used if negative else 0):
        carry += 255 - number[i]
        number[i] = carry & 255
        carry >>= 8
    while used > 1 and number[used - 1] == (255 if number[used - 2] >> 7 else 0):
        used -= 1
    for i in range(used // 2):
        number[i], number[used - 1 - i] = number[used - 1 - i], number[i]
    out.size -= size - used
    return True


def instants(timestamps, int digits):
    return mapped(timestamps.view(pa.int64()), put_instant, digits, STRING)


cdef bint put_instant(const uint8_t* data, int64_t count, int64_t digits, Output out) except -1:
    put_timestamp(out, (<const int64_t*>data)[0], b"T", digits)
    put_char(out, b"Z")
    return True


def low_bytes(numbers, int64_t count):
    """The first bytes of little-endian integers."""
    return mapped(numbers, put_low_bytes, count, BINARY)


cdef bint put_low_bytes(const uint8_t* data, int64_t count, int64_t wanted, Output out) except -1:
    put(out, data, min(wanted, count))
    return True


def numbers_at(values, int start, kind):
    """The little-endian number of type `kind` that each value has at `start`."""
    return mapped(values, put_number_at, start << 8 | kind.byte_width, kind)


cdef bint put_number_at(const uint8_t* data, int64_t count, int64_t place, Output out) except -1:
    if (place >> 8) + (place & 255) > count:
        return False
    put(out, data + (place >> 8), place & 255)
    return True


def bit_strings(texts):
    """Binary digits as a little-endian number with no leading zero byte."""
    return mapped(texts, put_bits, 0, BINARY)


cdef bint put_bits(const uint8_t* text, int64_t count, int64_t setting, Output out) except -1:
    cdef int64_t i
    while count and text[0] == b"0":
        text, count = text + 1, count - 1
    cdef uint8_t* number = claim(out, (count + 7) // 8)
    memset(number, 0, (count + 7) // 8)
    for i in range(count):
        number[i >> 3] |= (text[count - 1 - i] & 1) << (i & 7)
    return True


def unhexed(texts):
    return mapped(texts, put_unhexed, 0, BINARY)


cdef bint put_unhexed(const uint8_t* text, int64_t count, int64_t setting, Output out) except -1:
    cdef int64_t i
    cdef uint8_t byte = 0
    for i in range(count):
        if not (is_digit(text[i]) or b"a" <= text[i] | 32 <= b"f"):
            return False
        byte = byte << 4 | (text[i] & 15) + 9 * (text[i] >> 6)
        if i & 1:
            put_char(out, byte)
    return count % 2 == 0


ctypedef struct Text:
    const uint8_t* at
    const uint8_t* end


cdef inline bint skip(Text* text, uint8_t c) noexcept:
    cdef bint found = text.at < text.end and text.at[0] == c
    text.at += found
    return found


cdef uint64_t take_whole(Text* text) noexcept:
    cdef uint64_t value = 0
    while text.at < text.end and is_digit(text.at[0]):
        value = 10 * value + text.at[0] - 48
        text.at += 1
    return value


cdef uint64_t take_fraction(Text* text) noexcept:
    """In millionths, if there is one."""
    cdef uint64_t value = 0, unit = SECOND
    if skip(text, b"."):
        while text.at < text.end and is_digit(text.at[0]):
            unit //= 10
            value += unit * (text.at[0] - 48)
            text.at += 1
    return value


cdef int64_t take_clock(Text* text) noexcept:
    """HH[:MM[:SS[.ffffff]]] in microseconds."""
    cdef uint64_t seconds = 3600 * take_whole(text)
    if skip(text, b":"):
        seconds += 60 * take_whole(text)
    if skip(text, b":"):
        seconds += take_whole(text)
    return seconds * SECOND + take_fraction(text)


def times(texts):
    """Microseconds since midnight."""
    return mapped(texts, put_time, 0, pa.int64())


cdef bint put_time(const uint8_t* data, int64_t count, int64_t setting, Output out) except -1:
    cdef Text text = Text(data, data + count)
    cdef int64_t micros = take_clock(&text)
    put(out, &micros, 8)
    return count > 0 and text.at == text.end


def zoned_times(texts):
    """Times of day with an offset, moved to UTC."""
    return mapped(texts, put_zoned_time, 0, STRING)


cdef bint put_zoned_time(const uint8_t* data, int64_t count, int64_t setting, Output out) except -1:
    cdef Text text = Text(data, data + count)
    cdef int64_t micros = take_clock(&text)
    if skip(&text, b"+"):
        micros -= take_clock(&text)
    elif skip(&text, b"-"):
        micros += take_clock(&text)
    put_clock(out, <uint64_t>(micros + DAY) % <uint64_t>DAY, -1)
    put_char(out, b"Z")
    return count > 0 and text.at == text.end


def intervals(texts):
    """ISO 8601 durations in microseconds, with months of 365.25 / 12 days. An infinity is an extreme."""
    return mapped(texts, put_interval, 0, pa.int64())


cdef bint put_interval(const uint8_t* data, int64_t count, int64_t setting, Output out) except -1:
    cdef Text text = Text(data, data + count)
    cdef uint64_t total = 0, whole, fraction, unit  # wraps, and is right if the sum fits
    cdef double roughly = 0
    cdef bint timed = False, negative
    if count >= 8 and memcmp(text.end - 8, b"infinity", 8) == 0:
        total, text.at = INT64_MIN if data[0] == b"-" else INT64_MAX, text.end
    elif not skip(&text, b"P"):
        return False
    while text.at < text.end:
        timed |= skip(&text, b"T")
        negative, whole, fraction = skip(&text, b"-"), take_whole(&text), take_fraction(&text)
        if skip(&text, b"Y"):
            unit = DAY * 1461 // 4
        elif skip(&text, b"M"):
            unit = 60 * SECOND if timed else DAY * 1461 // 48
        elif skip(&text, b"D"):
            unit = DAY
        elif skip(&text, b"H"):
            unit = 3600 * SECOND
        elif skip(&text, b"S"):
            unit = SECOND
        else:
            return False
        total += -(whole * unit + fraction) if negative else whole * unit + fraction
        roughly += (-1.0 if negative else 1.0) * whole * unit
    put(out, &total, 8)
    return fabs(roughly) < 9.2233e18


def hstores(texts):
    """As JSON objects."""
    return mapped(texts, put_hstore, 0, STRING)


cdef bint put_hstore(const uint8_t* data, int64_t count, int64_t setting, Output out) except -1:
    cdef int64_t i
    cdef bint quoted = False, escaped = False
    put_char(out, b"{")
    for i in range(count):
        if quoted and data[i] < 32:
            put_word(out, <bytes>CONTROLS[data[i]])
        elif quoted or data[i] == b'"' or data[i] == b",":
            put_char(out, data[i])
        elif data[i] == b"=":
            put_char(out, b":")
        elif data[i] == b"N":
            put_word(out, b"null")
        quoted ^= data[i] == b'"' and not escaped
        escaped = data[i] == b"\\" and not escaped
    put_char(out, b"}")
    return not quoted


cdef list CONTROLS = [
    {8: b"\\b", 9: b"\\t", 10: b"\\n", 12: b"\\f", 13: b"\\r"}.get(code, b"\\u%04X" % code)
    for code in range(32)
]
