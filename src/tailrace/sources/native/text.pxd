# Values from text. `parse_` functions use all of their input; `take_` functions leave the reader after
# what they read. All raise `Damaged` for text that is not of their form.

from libc.stdint cimport int64_t, uint8_t, uint64_t

from tailrace.sources.native.cells cimport Buffer, int128
from tailrace.sources.native.reader cimport Reader

ctypedef struct Date:
    int64_t year
    int month
    int day

cdef int64_t parse_int(Reader text) except? -2
# [-]digits[.digits] times 10**scale, of at most 38 digits. Only zeros may lie past the scale.
cdef int parse_decimal(Reader text, int scale, int128* value) except -1
# Correctly rounded, in any locale. NaN, Infinity and -Infinity are understood.
cdef double parse_float64(Reader text) except? -2
cdef float parse_float32(Reader text) except? -2

cdef int64_t take_digits(Reader* text) except -1  # from 1 to 18 of them
cdef int take_date(Reader* text, Date* date) except -1  # Y-M-D, which may not exist: see `is_date`
cdef int64_t take_clock(Reader* text) except -1  # H:M:S[.fraction] in microseconds; hours may pass 24

cdef bint is_utf8(const uint8_t* data, size_t size) noexcept
cdef int utf8_length(const uint8_t* data, size_t size) noexcept  # of the first character; 0 if not valid
cdef int append_utf8(Buffer* buffer, unsigned int code) except -1
cdef int append_digits(Buffer* buffer, uint64_t value, int at_least) except -1  # zero-padded, up to 20


cdef inline bint is_date(Date date) noexcept:
    """In the proleptic Gregorian calendar, where the year before 1 is 0."""
    if date.month < 1 or date.month > 12 or date.day < 1:
        return False
    if date.month == 2:
        return date.day <= 28 or (
            date.day == 29 and date.year & 3 == 0 and (date.year % 100 != 0 or date.year % 400 == 0)
        )
    return date.day <= 30 + ((date.month + (date.month >> 3)) & 1)


cdef inline int64_t epoch_days(Date date) noexcept:
    # Years start in March, so that the leap day is last, and are shifted by whole eras to be positive.
    cdef uint64_t year = date.year + 400 * 100000 - (date.month < 3)
    cdef uint64_t month = date.month + 9 if date.month < 3 else date.month - 3
    cdef uint64_t days = year * 365 + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5
    return <int64_t>days + date.day - 719469 - <int64_t>146097 * 100000
