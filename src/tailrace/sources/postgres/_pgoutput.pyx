# cython: boundscheck=False, wraparound=False, cdivision=True
"""The replication stream, with version 1 of pgoutput inside: whole transactions in commit order.

Rows, transactions and keepalives are handled here. The rare messages go back to the caller.
"""

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp

from tailrace.sources.native.batches cimport AFTER, BEFORE, DELETE, INSERT, Gatherer, TableBuilder
from tailrace.sources.native.cells cimport Cells, append_byte, end_bytes, put_int64, put_null
from tailrace.sources.native.reader cimport (
    Reader, damaged, expect_end, left, take, take_be, take_byte, take_bytes, take_reader,
)
from tailrace.sources.native.text cimport append_digits
from tailrace.sources.postgres._inbox cimport Inbox
from tailrace.sources.postgres._values cimport Target

import pyarrow as pa

from tailrace.model import changes

TRANSACTIONS = pa.schema([*changes.TRANSACTIONS, pa.field("xid", pa.int64()), pa.field("lsn", pa.int64())])

cdef int64_t POSTGRES_EPOCH = 946684800000000

cdef enum:
    CACHE_SIZE = 1024

ctypedef struct Value:
    uint8_t state  # as the log has it: t(ext), n(ull) or u(nchanged)
    Reader text


@cython.final
cdef class Route:
    """How to read the tuples of one relation: `places[i]` is the schema's column for the i-th value.

    With no target, rows are passed over, and the route is put in `Decoder.skipped` if it has a `cause`.
    """

    cdef readonly object table
    cdef readonly Target target
    cdef readonly str cause
    cdef public uint64_t last_commit  # of the last transaction that had an image
    cdef size_t width
    cdef size_t* places
    cdef Value* old
    cdef Value* new

    def __cinit__(self, table=None, Target target=None, places=(), str cause=""):
        self.table, self.target, self.cause, self.width = table, target, cause, len(places)
        if target is not None and sorted(places) != list(range(target.builder.width)):
            raise ValueError("each column needs one place")
        self.places = <size_t*>calloc(self.width + 1, sizeof(size_t))
        self.old = <Value*>calloc(2 * self.width + 1, sizeof(Value))
        if self.places == NULL or self.old == NULL:
            raise MemoryError
        self.new = self.old + self.width
        for i in range(self.width):
            self.places[i] = places[i]

    def __dealloc__(self):
        free(self.places)
        free(self.old)

    cdef int take_tuple(self, Reader* message, Value* values) except -1:
        cdef size_t i
        cdef Value* value
        if take_be(message, 2) != self.width:
            damaged("a row has the wrong number of columns")
        for i in range(self.width):
            value = &values[self.places[i]]
            value.state = take_byte(message)
            if value.state == b"t":
                take_reader(message, take_be(message, 4), &value.text)
            elif value.state != b"n" and value.state != b"u":
                damaged("a value is of an unknown kind")
        return 0

    cdef int put_image(self, int op, Value* values, bint key_only) except -1:
        """0 if its key is missing or cannot be held."""
        cdef TableBuilder builder = self.target.builder
        cdef size_t i
        builder.begin(op)
        for i in range(self.width):
            if values[i].state == b"u" or (key_only and not self.target.codecs[i].key):
                if self.target.codecs[i].key:
                    return 0
                builder.put_absent(i)
            elif values[i].state == b"n":
                put_null(&builder.columns[i])
            elif not self.target.put_text(i, values[i].text):
                return 0
        builder.end()
        return 1

    cdef int put_change(self, int kind, Reader* message) except -1:
        cdef int before = take_byte(message)
        cdef size_t i
        if kind != b"I" and (before == b"K" or before == b"O"):  # the old key, or the whole old row
            self.take_tuple(message, self.old)
            if kind == b"D":
                expect_end(message)
                return self.put_image(DELETE, self.old, before == b"K")
            if take_byte(message) != b"N":
                damaged("an update has no new row")
        elif kind == b"D" or before != b"N":
            damaged("a change has a row of an unknown kind")
        self.take_tuple(message, self.new)
        expect_end(message)
        if kind == b"I":
            return self.put_image(INSERT, self.new, False)
        if before != b"N":
            for i in range(self.width):
                if self.new[i].state == b"u" and (before == b"O" or self.target.codecs[i].key):
                    self.new[i] = self.old[i]
        return (
            self.put_image(BEFORE, self.new if before == b"N" else self.old, before != b"O")
            and self.put_image(AFTER, self.new, False)
        )


@cython.final
cdef class Decoder:
    cdef readonly Gatherer gatherer
    cdef readonly uint64_t lsn  # every transaction that commits before it has been decoded
    cdef readonly uint64_t commit_lsn  # of the open transaction, or 0 between transactions
    cdef readonly int64_t xid  # of the open transaction, with its epoch
    cdef readonly double lag  # in seconds, by the server's own clock
    cdef readonly set skipped  # routes that have lost an image
    cdef public int64_t recent_xid  # any id with its epoch, within two billion of those in the log
    cdef public bint reply_wanted
    cdef public bint halt  # leave the next commit to the caller
    cdef int64_t commit_time
    cdef dict routes
    cdef uint32_t[CACHE_SIZE] cached_oids
    cdef PyObject* cached_routes[CACHE_SIZE]  # borrowed from `routes`

    def __cinit__(self, uint64_t lsn):
        self.gatherer = Gatherer(TRANSACTIONS)
        self.lsn = lsn
        self.routes = {}
        self.skipped = set()

    def route(self, uint32_t oid, Route route not None):
        self.cached_routes[oid % CACHE_SIZE] = NULL
        self.routes[oid] = route

    def run(self, Inbox inbox not None, int64_t limit):
        """Decode until `inbox` is empty or `limit` bytes have gathered, or give the next rare message.

        Those are Relation, Truncate, our own logical Message, and a Commit if `halt` is set. For that
        Commit the caller must end the gatherer's transaction itself.
        """
        cdef Reader message, whole
        cdef int kind
        cdef int64_t sent
        while self.gatherer.size < limit and inbox.take(&message):
            kind = take_byte(&message)
            if kind == b"k":
                self.keep_alive(&message)
                continue
            if kind != b"w":
                damaged("a replication message is of an unknown kind")
            take(&message, 16)
            sent = <int64_t>take_be(&message, 8)
            whole = message
            kind = take_byte(&message)
            if kind == b"I" or kind == b"U" or kind == b"D":
                self.change(kind, &message)
            elif kind == b"B":
                self.begin(&message, sent)
            elif kind == b"C":
                take(&message, 1)
                if not self.commit_lsn or take_be(&message, 8) != self.commit_lsn:
                    damaged("a commit does not match its beginning")
                self.lsn = max(self.lsn, take_be(&message, 8))
                if self.halt:
                    return take_bytes(&whole, left(&whole))
                self.commit()
            elif kind == b"M":
                take(&message, 9)
                if not self.commit_lsn and left(&message) >= 9 and memcmp(message.at, b"tailrace", 9) == 0:
                    return take_bytes(&whole, left(&whole))
            elif kind == b"R" or kind == b"T":
                return take_bytes(&whole, left(&whole))
            elif kind != b"Y" and kind != b"O":  # a type's name and a transaction's origin
                damaged("a pgoutput message is of an unknown kind")
        return None

    cpdef commit(self):
        """End the open transaction. One with no images leaves no trace."""
        if self.gatherer.order > self.gatherer.settled:
            self.put_transaction()
            self.gatherer.commit()
        self.commit_lsn = 0

    def take_transaction(self):
        """The open transaction's row, for images that left as fragments. Later ones are numbered from 0."""
        self.put_transaction()
        return self.gatherer.take_transaction()

    cdef int put_transaction(self) except -1:
        cdef Cells* columns = self.gatherer.transactions.columns
        append_digits(&columns[0].heap, self.xid, 1)
        append_byte(&columns[0].heap, b":")
        append_digits(&columns[0].heap, self.commit_lsn, 1)
        end_bytes(&columns[0])
        put_int64(&columns[1], self.commit_time + POSTGRES_EPOCH)
        put_int64(&columns[2], self.xid)
        return put_int64(&columns[3], <int64_t>self.commit_lsn)

    cdef int begin(self, Reader* message, int64_t sent) except -1:
        if self.commit_lsn:
            damaged("a transaction begins inside another")
        self.commit_lsn = take_be(message, 8)
        self.commit_time = <int64_t>take_be(message, 8)
        self.xid = self.recent_xid + <int32_t>(<uint32_t>take_be(message, 4) - <uint32_t>self.recent_xid)
        self.lag = max(0.0, (<double>sent - self.commit_time) / 1e6)
        return expect_end(message)

    cdef int keep_alive(self, Reader* message) except -1:
        cdef uint64_t decoded = take_be(message, 8)
        take(message, 8)
        self.reply_wanted |= take_byte(message)
        if not self.commit_lsn:
            self.lsn = max(self.lsn, decoded)
        return 0

    cdef int change(self, int kind, Reader* message) except -1:
        cdef uint32_t oid = <uint32_t>take_be(message, 4)
        cdef size_t slot = oid % CACHE_SIZE
        if not self.commit_lsn:
            damaged("a change lies outside any transaction")
        if self.cached_routes[slot] == NULL or self.cached_oids[slot] != oid:
            if oid not in self.routes:
                damaged("a change comes before its table's description")
            found = self.routes[oid]
            self.cached_routes[slot] = <PyObject*>found
            self.cached_oids[slot] = oid
        cdef Route route = <Route>self.cached_routes[slot]
        cdef int64_t mark = self.gatherer.order - self.gatherer.settled
        if route.target is None:
            if route.cause:
                self.skipped.add(route)
        elif route.put_change(kind, message):
            route.last_commit = self.commit_lsn
        else:
            self.gatherer.roll_back(mark)
            self.skipped.add(route)
        return 0
