# cython: boundscheck=False, wraparound=False, cdivision=True
"""The encodings that only MariaDB has."""

from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy, memset

from tailrace.sources.native.cells cimport append_byte
from tailrace.sources.native.reader cimport damaged, left, take, take_be, take_byte, take_bytes, take_le
from tailrace.sources.native.text cimport append_digits

import zlib

cdef enum:
    LARGEST = 1 << 30  # as is the server's largest packet
    SECOND = 1000000

cdef const char* HEX = b"0123456789abcdef"
cdef int[7] UNITS = [1000000, 100000, 10000, 1000, 100, 10, 1]  # microseconds, by the digits after the point
cdef int[7] DATETIME_SIZES = [8, 6, 6, 7, 7, 7, 8]
cdef int[7] TIME_SIZES = [3, 4, 4, 5, 5, 5, 6]


cdef bytes inflate(Reader data):
    cdef int header = take_byte(&data) if left(&data) else 0
    if not header:
        return take_bytes(&data, left(&data))
    cdef uint64_t size = take_be(&data, header & 7)
    if header >> 4 != 8 or size > LARGEST:
        damaged("compressed data has an unknown method, or claims more than 1 GiB")
    stream = zlib.decompressobj(-15 if header & 8 else 15)
    try:
        content = stream.decompress(take_bytes(&data, left(&data)), size + 1)
    except zlib.error:
        damaged("compressed data cannot be decompressed")
    if <uint64_t>len(content) != size or not stream.eof:
        damaged("compressed data does not have the length that it states")
    return content


cdef int _pad(Reader value, uint8_t* whole, size_t size) except -1:
    cdef size_t given = left(&value)
    if given > size:
        damaged("a UUID or an address is too long")
    memset(whole, 0, size)
    if given:
        memcpy(whole, take(&value, given), given)
    return 0


cdef int print_uuid(Reader value, Buffer* out) except -1:
    cdef uint8_t[16] whole
    cdef int i
    _pad(value, whole, 16)
    for i in range(16):
        if i in (4, 6, 8, 10):
            append_byte(out, b"-")
        append_byte(out, HEX[whole[i] >> 4])
        append_byte(out, HEX[whole[i] & 15])
    return 0


cdef int _dotted(const uint8_t* parts, Buffer* out) except -1:
    cdef int i
    for i in range(4):
        if i:
            append_byte(out, b".")
        append_digits(out, parts[i], 1)
    return 0


cdef int print_inet4(Reader value, Buffer* out) except -1:
    cdef uint8_t[4] whole
    _pad(value, whole, 4)
    return _dotted(whole, out)


cdef int print_inet6(Reader value, Buffer* out) except -1:
    """As the server does. Unlike RFC 5952, it shortens even a single zero group to `::`."""
    cdef uint8_t[16] whole
    cdef int[8] groups
    cdef int i, shift, run = 0, gap = -1, longest = 0
    _pad(value, whole, 16)
    for i in range(8):
        groups[i] = whole[2 * i] << 8 | whole[2 * i + 1]
        run = 0 if groups[i] else run + 1
        if run > longest:
            gap, longest = i + 1 - run, run
    for i in range(8):
        if gap <= i < gap + longest:
            if i == 0:
                append_byte(out, b":")
            if i == gap:
                append_byte(out, b":")
        elif i == 6 and gap == 0 and (longest == 6 or (longest == 5 and groups[5] == 0xFFFF)):
            return _dotted(whole + 12, out)
        else:
            for shift in range(12, -4, -4):
                if groups[i] >> shift or not shift:
                    append_byte(out, HEX[groups[i] >> shift & 15])
            if i < 7:
                append_byte(out, b":")
    return 0


cdef inline int64_t _clock(uint64_t hhmmss) noexcept:
    return (hhmmss // 10000 * 3600 + hhmmss // 100 % 100 * 60 + hhmmss % 100) * SECOND


cdef int64_t take_old_datetime(Reader* r, int digits, Date* date) except -1:
    cdef uint64_t number, days, day = <uint64_t>86400 * SECOND
    if not digits:  # YYYYMMDDhhmmss
        number = take_le(r, 8)
        days = number // 1000000
        date[0] = Date(days // 10000, days // 100 % 100, days % 100)
        return _clock(number % 1000000)
    number = take_be(r, DATETIME_SIZES[digits]) * UNITS[digits]
    days = number // day
    date[0] = Date(days // (13 * 32), days // 32 % 13, days % 32)
    return number % day


cdef int64_t take_old_timestamp(Reader* r, int digits) except -1:
    if not digits:
        return take_le(r, 4) * SECOND
    cdef int64_t seconds = take_be(r, 4)
    return seconds * SECOND + take_be(r, (digits + 1) // 2) * UNITS[digits]


cdef int64_t take_old_time(Reader* r, int digits) except? -1:
    cdef int64_t number
    if digits:  # counted from -839 hours
        return <int64_t>take_be(r, TIME_SIZES[digits]) * UNITS[digits] - <int64_t>839 * 3600 * SECOND
    number = <int64_t>(take_le(r, 3) << 40) >> 40
    return -_clock(-number) if number < 0 else _clock(number)
