# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Arrow values in Avro's binary encoding, with no Python object per row."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t

from tailrace.formats._parts cimport (
    BITS, BYTES, FIELDS, ITEMS, Output, Values, bit, claim, fixed, integer, present, put, put_char, shortest,
    start_of,
)

import pyarrow as pa

cdef enum Kind:
    OTHER, LONG, REAL, DECIMAL

cdef dict KINDS = {
    **{kind.id: LONG for kind in (pa.int32(), pa.int64(), pa.date32(), pa.timestamp("us"))},
    pa.float32().id: REAL, pa.float64().id: REAL, pa.decimal128(1).id: DECIMAL,
}


cdef inline int put_long(Output out, int64_t value) except -1:
    cdef uint64_t zigzag = <uint64_t>value << 1 ^ <uint64_t>(value >> 63)
    cdef uint8_t* at = claim(out, 10)
    while zigzag >= 128:
        at[0] = zigzag & 127 | 128
        at += 1
        zigzag >>= 7
    at[0] = zigzag
    out.size = at + 1 - out.data
    return 0


@cython.final
cdef class Cells(Values):
    """An array, as the union of null and its type if it is `nullable`. Its Arrow fields say so of theirs.

    Dates and timestamps are their numbers, and a decimal is the bytes of its unscaled integer.
    """

    cdef Kind kind
    cdef bint nullable

    def __init__(self, array, bint nullable=True):
        self.view(array)
        self.nullable = nullable
        if self.layout == ITEMS:
            self.children = [Cells(array.values, array.type.value_field.nullable)]
        elif self.layout == FIELDS:
            self.children = [Cells(array.field(i), field.nullable) for i, field in enumerate(array.type)]
        elif self.layout != BITS and self.layout != BYTES:
            self.kind = KINDS[array.type.id]

    cdef int write(self, int64_t row, Output out) except -1:
        cdef uint8_t unscaled[16]
        cdef int64_t i, start, count
        if not present(self, row):
            if not self.nullable:
                raise ValueError("NULL in a field that has no place for it")
            return put_char(out, 0)
        if self.nullable:
            put_char(out, 2)
        if self.kind == LONG:
            return put_long(out, integer(self, row))
        if self.kind == REAL:
            return put(out, fixed(self, row), self.width)
        if self.kind == DECIMAL:
            count = shortest(fixed(self, row), unscaled)
            put_long(out, count)
            return put(out, unscaled, count)
        if self.layout == BITS:
            return put_char(out, bit(self.data, row + self.offset))
        if self.layout == FIELDS:
            for i in range(len(self.children)):
                (<Cells>self.children[i]).write(row, out)
            return 0
        start = start_of(self, row)
        count = start_of(self, row + 1) - start
        put_long(out, count)
        if self.layout == BYTES:
            return put(out, self.data + start, count)
        for i in range(start, start + count):
            (<Cells>self.children[0]).write(i, out)
        return put_char(out, 0) if count else 0  # an empty block ends an array
