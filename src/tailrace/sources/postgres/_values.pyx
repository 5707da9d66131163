# cython: boundscheck=False, wraparound=False, cdivision=True
"""PostgreSQL's values as Arrow cells: from the log's text, and from binary COPY.

COPY sends as text whatever has no fixed binary form here, so both paths share one parser for those.
"""

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint32_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp

from tailrace.sources.native.batches cimport Gatherer
from tailrace.sources.native.cells cimport (
    append_byte, end_bytes, free_buffer, free_cells, int128, open_cells, put_bool, put_bytes, put_decimal,
    put_float32, put_float64, put_int32, put_int64, put_null, reserve, take_cells,
)
from tailrace.sources.native.reader cimport (
    damaged, expect_end, left, reader, skip_if, take, take_be, take_byte,
)
from tailrace.sources.native.text cimport (
    Date, epoch_days, is_date, is_utf8, parse_decimal, parse_float32, parse_float64, parse_int, take_clock,
    take_date,
)

from functools import partial

import pyarrow as pa

cdef enum:  # `types.Kind`
    BOOLEAN, INT16, INT32, INT64, OID, FLOAT32, FLOAT64, DECIMAL, MONEY, DATE, TIMESTAMP, BYTES, TEXT

cdef enum:  # in days from 1970
    FIRST_DAY = -719162  # 0001-01-01
    LAST_DAY = 2932896  # 9999-12-31
    POSTGRES_EPOCH = 10957  # 2000-01-01

cdef int64_t DAY = 86400000000


cdef inline int _nibble(uint8_t digit) except -1:
    if 48 <= digit <= 57:
        return digit - 48
    if 97 <= digit <= 102:
        return digit - 87
    return damaged("a bytea value is not hexadecimal")


cdef int _put_hex(Cells* cells, Reader text) except -1:
    if not (skip_if(&text, b"\\") and skip_if(&text, b"x")) or left(&text) & 1:
        damaged("a bytea value is not hexadecimal")
    cdef size_t i, size = left(&text) // 2
    cdef const uint8_t* digits = take(&text, size * 2)
    cdef uint8_t* out = reserve(&cells.heap, size)
    for i in range(size):
        out[i] = _nibble(digits[2 * i]) << 4 | _nibble(digits[2 * i + 1])
    cells.heap.size += size
    return end_bytes(cells)


cdef int _put_money(Cells* cells, Reader text) except -1:
    cdef bint negative = skip_if(&text, b"-")
    cdef int128 total = 0
    cdef int byte
    if not skip_if(&text, b"$") or left(&text) > 26:
        damaged("a money value is not in the C locale")
    while left(&text):
        byte = take_byte(&text)
        if 48 <= byte <= 57:
            total = total * 10 + (byte - 48)
        elif byte != b"," and byte != b".":
            damaged("a money value is not in the C locale")
    return put_decimal(cells, -total if negative else total)


cdef int _put_moment(Cells* cells, int kind, Reader text) except -1:
    cdef Date date
    cdef int64_t clock
    if left(&text) and text.at[left(&text) - 1] in b"yC":  # infinity, BC
        return 0
    take_date(&text, &date)
    if date.year > 9999:
        return 0
    if not is_date(date):
        damaged("a date does not exist")
    if kind == DATE:
        expect_end(&text)
        put_int32(cells, <int32_t>epoch_days(date))
        return 1
    take(&text, 1)
    clock = take_clock(&text)
    if left(&text) and (left(&text) != 3 or memcmp(text.at, b"+00", 3)):
        damaged("a timestamp is not in UTC")
    put_int64(cells, epoch_days(date) * DAY + clock)
    return 1


cdef inline int _put_scalar(Cells* cells, int kind, int scale, Reader text) except -1:
    """0, with nothing put, for a value that the column cannot hold."""
    cdef int128 unscaled
    if kind == TEXT:
        if not is_utf8(text.at, left(&text)):
            damaged("text is not UTF-8")
        put_bytes(cells, text.at, left(&text))
    elif kind == INT64 or kind == OID:
        put_int64(cells, parse_int(text))
    elif kind == INT32 or kind == INT16:
        put_int32(cells, <int32_t>parse_int(text))
    elif kind == DATE or kind == TIMESTAMP:
        return _put_moment(cells, kind, text)
    elif kind == DECIMAL:
        if left(&text) and text.at[0] == b"N":  # NaN. A numeric with a precision cannot be infinite
            return 0
        parse_decimal(text, scale, &unscaled)
        put_decimal(cells, unscaled)
    elif kind == FLOAT64:
        put_float64(cells, parse_float64(text))
    elif kind == FLOAT32:
        put_float32(cells, parse_float32(text))
    elif kind == BOOLEAN:
        put_bool(cells, take_byte(&text) == b"t")
    elif kind == BYTES:
        _put_hex(cells, text)
    else:
        _put_money(cells, text)
    return 1


cdef int64_t _put_elements(Cells* cells, int kind, int scale, Reader text, Buffer* scratch) except -1:
    """The elements of a one-dimensional array. Gives the number that had to be replaced by NULL."""
    cdef Reader element
    cdef int byte
    cdef int64_t replaced = 0
    if not skip_if(&text, b"{"):
        damaged("an array does not start with a brace")
    while not skip_if(&text, b"}"):
        if skip_if(&text, b'"'):
            scratch.size = 0
            while not skip_if(&text, b'"'):
                skip_if(&text, b"\\")
                append_byte(scratch, take_byte(&text))
            element = reader(scratch.data, scratch.size)
        else:
            element.at = text.at
            take(&text, 1)
            while left(&text) and text.at[0] != b"," and text.at[0] != b"}":
                take(&text, 1)
            element.end = text.at
            if left(&element) == 4 and memcmp(element.at, b"NULL", 4) == 0:
                element.at = NULL
        if element.at == NULL:
            put_null(cells)
        elif not _put_scalar(cells, kind, scale, element):
            put_null(cells)
            replaced += 1
        skip_if(&text, b",")
    expect_end(&text)
    return replaced


def _as_lists(int kind, int scale, list_type, literals):
    """Array literals, which are gathered as they come, as an Arrow list array."""
    cdef Cells elements, offsets
    cdef Buffer scratch = Buffer(NULL, 0, 0)
    cdef int64_t tally = 0
    cdef size_t row, count = len(literals)
    validity, bounds, heap = literals.buffers()
    cdef const int32_t* starts = <const int32_t*><size_t>bounds.address
    cdef const uint8_t* data = <const uint8_t*><size_t>heap.address
    open_cells(&elements, list_type.value_type, &tally)
    open_cells(&offsets, pa.int32(), &tally)
    try:
        put_int32(&offsets, 0)
        for row in range(count):
            if starts[row + 1] > starts[row]:
                _put_elements(
                    &elements, kind, scale, reader(data + starts[row], starts[row + 1] - starts[row]), &scratch
                )
            put_int32(&offsets, <int32_t>elements.length)
        children = [take_cells(&elements, elements.length, list_type.value_type)]
        buffers = [validity, take_cells(&offsets, count + 1, pa.int32()).buffers()[1]]
        return pa.Array.from_buffers(list_type, count, buffers, children=children)
    finally:
        free_cells(&elements)
        free_cells(&offsets)
        free_buffer(&scratch)


cdef class Target:
    """Where the images of one version of a table go. `codecs` has (kind, scale) for each column."""

    def __cinit__(self, Gatherer gatherer not None, table, schema, codecs):
        cdef Codec* codec
        converters = {}
        self.codecs = <Codec*>calloc(len(schema.columns) + 1, sizeof(Codec))
        if self.codecs == NULL:
            raise MemoryError
        for i, (column, (kind, scale)) in enumerate(zip(schema.columns, codecs, strict=True)):
            codec = &self.codecs[i]
            codec.kind, codec.scale = kind, scale
            codec.array, codec.key = pa.types.is_list(column.arrow), column.id in schema.key
            if codec.array:
                open_cells(&codec.elements, column.arrow.value_type, &self.uncounted)
                converters[i] = partial(_as_lists, kind, scale, column.arrow)
        self.builder = TableBuilder(gatherer, table, schema, converters)

    def __dealloc__(self):
        free(self.codecs)
        free_buffer(&self.scratch)

    cdef int put_unfit(self, size_t column) except -1:
        if self.codecs[column].key:
            return 0
        self.builder.put_substitute(column)
        return 1

    cdef int put_text(self, size_t column, Reader text) except -1:
        cdef Codec* codec = &self.codecs[column]
        if codec.array:
            return self.put_array(column, text)
        return _put_scalar(&self.builder.columns[column], codec.kind, codec.scale, text) or self.put_unfit(column)

    cdef int put_array(self, size_t column, Reader text) except -1:
        cdef Codec* codec = &self.codecs[column]
        cdef Cells trial
        if left(&text) < 2:
            damaged("an array is cut short")
        if text.at[0] == b"[" or text.at[1] == b"{":  # subscripts that do not start at 1; several dimensions
            return self.put_unfit(column)
        if codec.kind == DATE or codec.kind == TIMESTAMP or codec.kind == DECIMAL:
            # Substitutions belong to an image, so they are counted now and not when the list is built.
            trial = codec.elements
            try:
                for _ in range(_put_elements(&trial, codec.kind, codec.scale, text, &self.scratch)):
                    self.builder.count_substitute()
            finally:
                free_cells(&trial)
        put_bytes(&self.builder.columns[column], text.at, left(&text))
        return 1

    cdef int put_binary(self, size_t column, Reader value) except -1:
        cdef Codec* codec = &self.codecs[column]
        cdef Cells* cells = &self.builder.columns[column]
        cdef int kind = codec.kind
        cdef int64_t number
        if codec.array or kind == TEXT or kind == DECIMAL:
            return self.put_text(column, value)
        if kind == BYTES:
            put_bytes(cells, value.at, left(&value))
            return 1
        if kind == INT64 or kind == FLOAT64:  # a float's bits pass as they are
            put_int64(cells, <int64_t>take_be(&value, 8))
        elif kind == INT32 or kind == FLOAT32:
            put_int32(cells, <int32_t>take_be(&value, 4))
        elif kind == INT16:
            put_int32(cells, <int16_t>take_be(&value, 2))
        elif kind == OID:
            put_int64(cells, <uint32_t>take_be(&value, 4))
        elif kind == BOOLEAN:
            put_bool(cells, take_byte(&value) != 0)
        elif kind == MONEY:
            put_decimal(cells, <int64_t>take_be(&value, 8))
        elif kind == DATE:
            number = <int64_t><int32_t>take_be(&value, 4) + <int64_t>POSTGRES_EPOCH
            if not <int64_t>FIRST_DAY <= number <= <int64_t>LAST_DAY:
                return self.put_unfit(column)
            put_int32(cells, <int32_t>number)
        else:
            number = <int64_t>take_be(&value, 8)
            if not (FIRST_DAY - POSTGRES_EPOCH) * DAY <= number < (LAST_DAY + 1 - POSTGRES_EPOCH) * DAY:
                return self.put_unfit(column)
            put_int64(cells, number + POSTGRES_EPOCH * DAY)
        expect_end(&value)
        return 1
