# cython: boundscheck=False, wraparound=False, cdivision=True
"""A query's result set as READ images. No I/O: bytes go into `window`."""

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from tailrace.sources.mysql cimport values
from tailrace.sources.mysql.packets cimport Window, raise_error, take_packed
from tailrace.sources.mysql.values cimport Codec, codecs_of
from tailrace.sources.native.batches cimport READ, Gatherer, TableBuilder
from tailrace.sources.native.cells cimport put_ascii, put_float32, put_float64, put_int64, put_null
from tailrace.sources.native.reader cimport (
    Reader, damaged, expect_end, left, skip_if, take, take_byte, take_le, take_reader,
)
from tailrace.sources.native.text cimport Date

cdef enum:  # how the binary protocol has a value, beside 1 to 8 for an integer of that many bytes
    TEXT = 0, DOUBLE = 9, MOMENT = 10, CLOCK = 11

# By the protocol's type. A FLOAT is selected as a DOUBLE.
cdef dict _FORMS = {1: 1, 2: 2, 13: 2, 3: 4, 9: 4, 8: 8, 5: DOUBLE, 7: MOMENT, 10: MOMENT, 12: MOMENT, 11: CLOCK}


@cython.final
cdef class ResultDecoder:
    """With the id of a prepared `statement`, the answer is in the binary protocol."""

    cdef readonly Window window
    cdef readonly bint started  # the server has accepted the query
    cdef readonly bint finished
    cdef readonly bytes statement
    cdef Gatherer gatherer
    cdef TableBuilder table
    cdef list codecs
    cdef bytearray forms  # of each column; None in the text protocol
    cdef bint in_rows

    def __init__(self, table, schema, bytes statement=b""):
        self.statement = statement
        self.forms = bytearray() if statement else None
        self.window = Window()
        self.gatherer = Gatherer()
        self.table = TableBuilder(self.gatherer, table, schema)
        self.codecs = codecs_of(schema)

    def run(self, long long limit):
        """Decode what has arrived. True if it stopped because `limit` bytes of rows have gathered."""
        cdef Reader packet
        while not self.finished and self.window.next_packet(&packet):
            if not left(&packet):
                damaged("a packet is empty")
            if packet.at[0] == 0xFF:
                raise_error(packet)
            if not self.started:
                if take_packed(&packet) != self.table.width:
                    damaged("a result has the wrong number of columns")
                self.started = True
            elif packet.at[0] == 0xFE and left(&packet) < 9:
                self.finished = self.in_rows
                self.in_rows = True
                if self.forms is not None and <size_t>len(self.forms) != self.table.width:
                    damaged("a result does not describe its columns")
            elif self.in_rows:
                self.row(packet) if self.forms is None else self.binary_row(packet)
                if self.gatherer.size >= limit:
                    return True
            elif self.forms is not None:
                self.describe(packet)
        return False

    def take(self):
        return self.gatherer.take_fragment()

    cdef int row(self, Reader packet) except -1:
        cdef Reader cell
        cdef size_t i
        self.table.begin(READ)
        for i in range(self.table.width):
            if skip_if(&packet, 0xFB):
                put_null(&self.table.columns[i])
            else:
                take_reader(&packet, take_packed(&packet), &cell)
                (<Codec>self.codecs[i]).put_text(self.table, cell)
        expect_end(&packet)
        return self.table.end()

    cdef int describe(self, Reader packet) except -1:
        for _ in range(6):  # names
            take(&packet, take_packed(&packet))
        take(&packet, 7)
        self.forms.append(_FORMS.get(take_byte(&packet), TEXT))
        return 0

    cdef int binary_row(self, Reader packet) except -1:
        cdef size_t i, width = self.table.width
        cdef const uint8_t* forms = <const uint8_t*><char*>self.forms
        cdef const uint8_t* nulls = take(&packet, 1 + (width + 9) // 8) + 1
        cdef Reader cell
        self.table.begin(READ)
        for i in range(width):
            if nulls[(i + 2) >> 3] >> ((i + 2) & 7) & 1:
                put_null(&self.table.columns[i])
            elif forms[i] != TEXT:
                _put_binary(<Codec>self.codecs[i], self.table, forms[i], &packet)
            else:
                take_reader(&packet, take_packed(&packet), &cell)
                if not ((<Codec>self.codecs[i]).keeps_ascii and put_ascii(&self.table.columns[i], cell.at, left(&cell))):
                    (<Codec>self.codecs[i]).put_text(self.table, cell)
        expect_end(&packet)
        return self.table.end()


cdef inline int _put_binary(Codec codec, TableBuilder table, int form, Reader* r) except -1:
    cdef int64_t number
    cdef double real
    cdef Reader cell
    cdef Date date = Date(0, 0, 0)
    if form <= 8 and codec.kind <= values.BIT:
        number = take_le(r, form)
        if not codec.is_unsigned:
            number = <int64_t>(<unsigned long long>number << (64 - 8 * form)) >> (64 - 8 * form)
        return codec.put_integer(table, number % 100 if codec.kind == values.YEAR and codec.size == 2 else number)
    if form == DOUBLE and codec.kind in (values.FLOAT, values.DOUBLE):
        memcpy(&real, take(r, 8), 8)
        if codec.kind == values.FLOAT:
            return put_float32(&table.columns[codec.index], <float>real)
        return put_float64(&table.columns[codec.index], real)
    take_reader(r, take_byte(r), &cell)  # what is zero at the end is left out
    if form == MOMENT and values.DATE <= codec.kind <= values.TIMESTAMP:
        if left(&cell):
            date.year, date.month, date.day = take_le(&cell, 2), take_byte(&cell), take_byte(&cell)
        return codec.put_moment(table, date, _take_clock(&cell, 0))
    if form == CLOCK and codec.kind == values.TIME:
        number = -1 if left(&cell) and take_byte(&cell) else 1
        number *= _take_clock(&cell, take_le(&cell, 4) & 0xFFFF if left(&cell) else 0)
        return put_int64(&table.columns[codec.index], number)
    return damaged(f"a result has another type for its column {codec.column.name}")


cdef inline int64_t _take_clock(Reader* r, int64_t days) except -1:
    if not left(r):
        return 0
    cdef const uint8_t* clock = take(r, 3)
    cdef int64_t fraction = take_le(r, 4) if left(r) else 0
    expect_end(r)
    return (((days * 24 + clock[0]) * 60 + clock[1]) * 60 + clock[2]) * 1000000 + fraction
