"""Rows of `COPY ... TO STDOUT (FORMAT binary)`, which the server sends one to a message."""

from libc.stdint cimport int32_t
from libc.string cimport memcmp

from tailrace.sources.native.batches cimport READ
from tailrace.sources.native.cells cimport put_null
from tailrace.sources.native.reader cimport Reader, damaged, expect_end, take, take_be, take_reader
from tailrace.sources.postgres._inbox cimport Inbox
from tailrace.sources.postgres._values cimport Target


cdef class CopyDecoder:
    cdef Target target
    cdef bint begun

    def __cinit__(self, Target target not None):
        self.target = target

    def run(self, Inbox inbox not None):
        """Decode all of `inbox`. False if it stopped at a key value that its column cannot hold."""
        cdef Reader row, value
        cdef size_t column, width
        cdef int32_t size
        while inbox.take(&row):
            if not self.begun:
                if memcmp(take(&row, 15), b"PGCOPY\n\xff\r\n\0\0\0\0\0", 15):
                    damaged("COPY does not start with its signature")
                take(&row, take_be(&row, 4))
                self.begun = True
            width = take_be(&row, 2)
            if width != 0xFFFF:  # the trailer
                if width != self.target.builder.width:
                    damaged("a copied row has the wrong number of columns")
                self.target.builder.begin(READ)
                for column in range(width):
                    size = <int32_t>take_be(&row, 4)
                    if size == -1:
                        put_null(&self.target.builder.columns[column])
                        continue
                    take_reader(&row, <size_t>size, &value)
                    if not self.target.put_binary(column, value):
                        return False
                self.target.builder.end()
            expect_end(&row)
        return True
