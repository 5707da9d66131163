# cython: boundscheck=False, wraparound=False, cdivision=True
"""Parsers of the numbers, dates and times that servers print. See `text.pxd`."""

from libc.math cimport INFINITY, NAN
from libc.stdio cimport snprintf
from libc.stdlib cimport strtod, strtof
from libc.string cimport memcmp, memcpy

from tailrace.sources.native.cells cimport append, reserve
from tailrace.sources.native.reader cimport damaged, left, skip_if

cdef enum:
    MOST_DIGITS = 400  # the widest double in fixed notation has 309 before the point

cdef double[23] POWERS
POWERS[0] = 1
for _power in range(1, 23):
    POWERS[_power] = POWERS[_power - 1] * 10

ctypedef struct Number:
    char[MOST_DIGITS + 32] digits
    int count
    int exponent
    uint64_t mantissa  # meaningful up to 19 digits
    bint negative


cdef int _not_a(str kind) except -1:
    return damaged(f"a value is not {kind}")  # the value itself may be confidential


cdef inline bint _at_digit(const Reader* text) noexcept:
    return text.at < text.end and 48 <= text.at[0] <= 57


cdef int64_t take_digits(Reader* text) except -1:
    cdef const uint8_t* start = text.at
    cdef uint64_t value = 0
    while _at_digit(text):
        value = value * 10 + (text.at[0] - 48)
        text.at += 1
    if not 0 < text.at - start <= 18:
        _not_a("a number")
    return value


cdef int64_t parse_int(Reader text) except? -2:
    cdef bint negative = skip_if(&text, b"-")
    cdef uint64_t value = 0
    while left(&text) > 1 and text.at[0] == 48:
        text.at += 1
    if not 0 < left(&text) <= 19:
        _not_a("a 64-bit integer")
    while _at_digit(&text):
        value = value * 10 + (text.at[0] - 48)
        text.at += 1
    if left(&text) or value > <uint64_t>0x7FFFFFFFFFFFFFFF + negative:
        _not_a("a 64-bit integer")
    return <int64_t>(0 - value if negative else value)


cdef int parse_decimal(Reader text, int scale, int128* value) except -1:
    cdef bint negative = skip_if(&text, b"-"), fraction = False, empty = True
    cdef int128 total = 0
    cdef int digits = 0
    while True:
        if not fraction and skip_if(&text, b"."):
            fraction = True
        if not _at_digit(&text):
            break
        empty = False
        if fraction and scale == 0:
            if text.at[0] != 48:
                break
        else:
            digits += digits > 0 or text.at[0] != 48
            if digits > 38:
                break
            total = total * 10 + (text.at[0] - 48)
            scale -= fraction
        text.at += 1
    if empty or left(&text) or digits + scale > 38:
        _not_a("a decimal of its column's size")
    for _ in range(scale):
        total *= 10
    value[0] = -total if negative else total
    return 0


cdef int _scan(Reader text, Number* number) except -1:
    """1 for a finite number. Otherwise 0, with NaN as no digits and infinity as one."""
    cdef bint fraction = False, empty = True, below
    cdef int64_t exponent
    number.negative = skip_if(&text, b"-")
    number.count = number.exponent = number.mantissa = 0
    while True:
        if not fraction and skip_if(&text, b"."):
            fraction = True
        if not _at_digit(&text) or number.count == MOST_DIGITS:
            break
        empty = False
        if number.count or text.at[0] != 48:
            number.digits[number.count] = text.at[0]
            number.count += 1
            number.mantissa = number.mantissa * 10 + (text.at[0] - 48)
        number.exponent -= fraction
        text.at += 1
    if empty and not fraction:
        number.count = left(&text) == 8 and memcmp(text.at, b"Infinity", 8) == 0
        if number.count or (left(&text) == 3 and memcmp(text.at, b"NaN", 3) == 0):
            return 0
    if skip_if(&text, b"e") or skip_if(&text, b"E"):
        below = not skip_if(&text, b"+") and skip_if(&text, b"-")
        exponent = min(take_digits(&text), 100000)
        number.exponent += -exponent if below else exponent
    if empty or left(&text):
        _not_a("a floating-point number")
    return 1


cdef inline const char* _spelled(Number* number) noexcept:
    # With no decimal point, the C library reads it alike in every locale.
    snprintf(number.digits + number.count, 32, "e%d", number.exponent)
    return number.digits


cdef double parse_float64(Reader text) except? -2:
    cdef Number number
    cdef double value
    if not _scan(text, &number):
        value = INFINITY if number.count else NAN
    elif not number.count:
        value = 0
    elif number.count <= 19 and number.mantissa <= <uint64_t>1 << 53 and -22 <= number.exponent <= 22:
        value = <double>number.mantissa  # both operands are exact, so one operation rounds correctly
        value = value / POWERS[-number.exponent] if number.exponent < 0 else value * POWERS[number.exponent]
    else:
        value = strtod(_spelled(&number), NULL)
    return -value if number.negative else value


cdef float parse_float32(Reader text) except? -2:
    cdef Number number
    cdef float value, power
    if not _scan(text, &number):
        value = INFINITY if number.count else NAN
    elif not number.count:
        value = 0
    elif number.count <= 7 and -10 <= number.exponent <= 10:
        value, power = <float>number.mantissa, <float>POWERS[abs(number.exponent)]
        value = value / power if number.exponent < 0 else value * power
    else:
        value = strtof(_spelled(&number), NULL)
    return -value if number.negative else value


cdef inline int _take_part(Reader* text, uint8_t separator) except -1:
    if not skip_if(text, separator):
        _not_a("a date or a time")
    cdef int64_t value = take_digits(text)
    if value > 99:
        _not_a("a date or a time")
    return <int>value


cdef int take_date(Reader* text, Date* date) except -1:
    date.year = take_digits(text)
    if date.year > 9999999:
        _not_a("a date")
    date.month = _take_part(text, b"-")
    date.day = _take_part(text, b"-")
    return 0


cdef int64_t take_clock(Reader* text) except -1:
    cdef int64_t value = take_digits(text), fraction = 0
    cdef const uint8_t* start
    if value > 2000000000:
        _not_a("a time")
    value = value * 60 + _take_part(text, b":")
    value = value * 60 + _take_part(text, b":")
    if skip_if(text, b"."):
        start = text.at
        fraction = take_digits(text)
        if text.at - start > 6:
            _not_a("a time in microseconds")
        for _ in range(6 - (text.at - start)):
            fraction *= 10
    return value * 1000000 + fraction


cdef int utf8_length(const uint8_t* data, size_t size) noexcept:
    if not size:
        return 0
    cdef uint8_t first = data[0]
    if first < 0x80:
        return 1
    cdef size_t i, length = 2 if first < 0xE0 else 3 if first < 0xF0 else 4
    if first < 0xC2 or first > 0xF4 or size < length:
        return 0
    for i in range(1, length):
        if data[i] & 0xC0 != 0x80:
            return 0
    if (first == 0xE0 and data[1] < 0xA0) or (first == 0xF0 and data[1] < 0x90):
        return 0  # too long a form
    if (first == 0xED and data[1] > 0x9F) or (first == 0xF4 and data[1] > 0x8F):
        return 0  # a surrogate, or past the last character
    return <int>length


cdef bint is_utf8(const uint8_t* data, size_t size) noexcept:
    cdef uint64_t word
    cdef int length
    while size:
        if size >= 8:
            memcpy(&word, data, 8)
            if not word & <uint64_t>0x8080808080808080:
                data += 8
                size -= 8
                continue
        length = 1 if data[0] < 0x80 else utf8_length(data, size)
        if not length:
            return False
        data += length
        size -= length
    return True


cdef int append_utf8(Buffer* buffer, unsigned int code) except -1:
    cdef uint8_t* out = reserve(buffer, 4)
    cdef int i, length = 1 if code < 0x80 else 2 if code < 0x800 else 3 if code < 0x10000 else 4
    for i in range(length - 1, 0, -1):
        out[i] = 0x80 | (code & 0x3F)
        code >>= 6
    out[0] = code if length == 1 else (0xFF00 >> length) | code
    buffer.size += length
    return 0


cdef int append_digits(Buffer* buffer, uint64_t value, int at_least) except -1:
    cdef uint8_t[20] digits
    cdef int count = 0
    while count < 20 and (value or count < at_least):
        count += 1
        digits[20 - count] = 48 + value % 10
        value //= 10
    return append(buffer, &digits[20 - count], count)
