# cython: boundscheck=False, wraparound=False, cdivision=True
"""MySQL's binary form of DECIMAL, as a number or printed as SELECT prints it."""

from libc.stdint cimport int64_t, uint32_t, uint64_t

from tailrace.sources.native.cells cimport append_byte
from tailrace.sources.native.reader cimport damaged, left, take_be
from tailrace.sources.native.text cimport append_digits

cdef int[10] GROUP_BYTES = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4]
cdef uint32_t[10] TENS = [1, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000, 1000000000]

# A decimal is big-endian groups of nine digits, with a shorter one at each end. The first bit is set for
# a positive number, and a negative one has every bit inverted.
ctypedef struct Groups:
    uint32_t[12] value
    int[12] digits
    int count
    int whole  # how many lie before the point
    bint negative


cdef inline int _take_groups(Reader* r, int precision, int scale, Groups* groups) except -1:
    cdef int digits, size, whole = precision - scale
    cdef uint32_t value
    if not (0 < precision <= 81 and 0 <= scale <= precision and left(r)):
        damaged("a decimal is malformed")
    groups.negative = not r.at[0] & 0x80
    groups.count = groups.whole = 0
    while whole or scale:
        if whole:
            digits = whole % 9 or 9
            whole -= digits
            groups.whole += 1
        else:
            digits = min(scale, 9)
            scale -= digits
        size = GROUP_BYTES[digits]
        value = <uint32_t>take_be(r, size)
        if not groups.count:
            value ^= 0x80U << (size - 1) * 8
        if groups.negative:
            value ^= 0xFFFFFFFFU >> (4 - size) * 8
        if value >= TENS[digits]:
            damaged("a decimal is malformed")
        groups.value[groups.count] = value
        groups.digits[groups.count] = digits
        groups.count += 1
    return 0


cdef inline int _take_short_decimal(Reader* r, int whole, int scale, int128* value) except -1:
    """The usual ones: at most two groups before the point, and one after it."""
    cdef int low = min(whole, 9), high = whole - low
    cdef int size = GROUP_BYTES[high] + GROUP_BYTES[low], after = GROUP_BYTES[scale]
    cdef uint64_t before = take_be(r, size), fraction = take_be(r, after)
    cdef bint negative = not (before >> (8 * size - 1) if size else fraction >> (8 * after - 1))
    if size:
        before ^= <uint64_t>1 << (8 * size - 1)
    else:
        fraction ^= <uint64_t>1 << (8 * after - 1)
    if negative:
        before ^= ~<uint64_t>0 >> (64 - 8 * size) if size else 0
        fraction ^= (<uint64_t>1 << 8 * after) - 1
    cdef uint64_t billions = before >> 32, units = <uint32_t>before
    if billions >= TENS[high] or units >= TENS[low] or fraction >= TENS[scale]:
        damaged("a decimal is malformed")
    cdef int64_t total = (billions * TENS[9] + units) * TENS[scale] + fraction
    value[0] = -total if negative else total
    return 0


cdef int take_decimal(Reader* r, int precision, int scale, int128* value) except -1:
    cdef Groups groups
    cdef int128 total = 0
    if 0 < precision <= 18 and 0 <= scale <= min(precision, 9):
        return _take_short_decimal(r, precision - scale, scale, value)
    _take_groups(r, precision, scale, &groups)
    for i in range(groups.count):
        total = total * TENS[groups.digits[i]] + groups.value[i]
    value[0] = -total if groups.negative else total
    return 0


cdef int print_decimal(Reader* r, int precision, int scale, Buffer* out) except -1:
    cdef Groups groups
    cdef int i, first = 0
    _take_groups(r, precision, scale, &groups)
    while first < groups.count and not groups.value[first]:
        first += 1
    if groups.negative and first < groups.count:
        append_byte(out, b"-")
    if first >= groups.whole:
        append_byte(out, b"0")
    for i in range(first, groups.whole):
        append_digits(out, groups.value[i], 1 if i == first else 9)
    if scale:
        append_byte(out, b".")
    for i in range(groups.whole, groups.count):
        append_digits(out, groups.value[i], groups.digits[i])
    return 0
