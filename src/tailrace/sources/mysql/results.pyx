# cython: boundscheck=False, wraparound=False, cdivision=True
"""A query's result set as READ images. No I/O: bytes go into `window`."""

from tailrace.sources.mysql.packets cimport Window, raise_error, take_packed
from tailrace.sources.mysql.values cimport Codec, codecs_of
from tailrace.sources.native.batches cimport READ, Gatherer, TableBuilder
from tailrace.sources.native.cells cimport put_null
from tailrace.sources.native.reader cimport Reader, damaged, expect_end, left, skip_if, take_reader


cdef class ResultDecoder:
    cdef readonly Window window
    cdef readonly bint started  # the server has accepted the query
    cdef readonly bint finished
    cdef Gatherer gatherer
    cdef TableBuilder table
    cdef list codecs
    cdef bint in_rows

    def __init__(self, table, schema):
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
            elif self.in_rows:
                self.row(packet)
                if self.gatherer.size >= limit:
                    return True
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
