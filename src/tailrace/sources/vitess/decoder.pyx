# cython: boundscheck=False, wraparound=False, cdivision=True
"""VStream's bytes into change batches, without I/O and with no Python object per row or transaction.

vtgate never interleaves transactions, and sends each one's VGTID after its rows and before its end.
The rare events that need judgement are handed to the caller. Field numbers are those of `vtgate.proto`.
"""

cimport cython
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcmp, memmove

from tailrace.sources.native.batches cimport AFTER, BEFORE, DELETE, INSERT, Gatherer
from tailrace.sources.native.cells cimport (
    Buffer, Cells, append, append_byte, free_buffer, put_bytes, put_int64, put_null,
)
from tailrace.sources.native.reader cimport (
    Reader, damaged, left, reader, reader_of, take_be, take_byte, take_bytes,
)
from tailrace.sources.native.text cimport is_utf8
from tailrace.sources.vitess.proto cimport Field, next_field
from tailrace.sources.vitess.rows cimport RowReader

import pyarrow as pa

from tailrace.model.changes import TRANSACTIONS
from tailrace.model.errors import TailraceError

cdef enum:  # types of event
    BEGIN = 2
    COMMIT = 3
    ROLLBACK = 4
    DDL = 5
    FIRST_STATEMENT = 6
    LAST_STATEMENT = 9
    OTHER = 11
    ROW = 12
    FIELD = 13
    VGTID = 15

cdef enum:
    PREFIX = 5
    LARGEST_MESSAGE = 0x7FFFFFFF
    SLOTS = 1024

ctypedef struct Event:
    uint64_t kind
    uint64_t timestamp
    uint64_t current_time
    Reader body
    Reader shard
    Reader gtid

SHARD_TRANSACTIONS = TRANSACTIONS.append(pa.field("shard", pa.string()))


@cython.final
cdef class Route:
    cdef bytes shard
    cdef bytes table
    cdef RowReader rows
    cdef str fault


@cython.final
cdef class Decoder:
    """`vgtid` is the one that the stream was asked to start at."""

    cdef readonly Gatherer gatherer
    cdef public bint fragmented  # the open transaction's end is the caller's to handle
    cdef readonly double delay  # how long the last transaction had been in the log when it was sent
    cdef Buffer received
    cdef size_t cursor
    cdef size_t message_end
    cdef Buffer position, next_position, shards, next_shards
    cdef dict routes
    cdef list recent  # routes by a hash of their names
    cdef dict faults, open_faults
    cdef list unplaced

    def __cinit__(self, bytes vgtid):
        self.gatherer = Gatherer(SHARD_TRANSACTIONS)
        self.routes, self.faults, self.open_faults, self.unplaced = {}, {}, {}, []
        self.recent = [None] * SLOTS
        append(&self.position, <const char*>vgtid, len(vgtid))
        list_shards(reader_of(vgtid), &self.shards)

    def __dealloc__(self):
        free_buffer(&self.received)
        free_buffer(&self.position)
        free_buffer(&self.next_position)
        free_buffer(&self.shards)
        free_buffer(&self.next_shards)

    @property
    def vgtid(self):
        """The position after the last whole transaction."""
        return (<char*>self.position.data)[:self.position.size]

    def route(self, bytes shard, bytes table, RowReader rows, str fault=None):
        """Give a shard's rows of `keyspace.table` to `rows`, or pass them over and report `fault`, if any."""
        cdef Route route = self.routes.setdefault((shard, table), Route())
        route.shard, route.table, route.rows, route.fault = shard, table, rows, fault

    def take_faults(self):
        """Why images of whole transactions were passed over, by `keyspace.table`."""
        faults, self.faults = self.faults, {}
        return faults

    def take_unplaced(self):
        """The shard and GTID of transactions that `vgtid` leaves out: those with no XID, such as empty ones."""
        unplaced, self.unplaced = self.unplaced, []
        return unplaced

    def feed(self, bytes data):
        """More of the responses, with their gRPC prefixes."""
        if self.cursor:
            memmove(self.received.data, self.received.data + self.cursor, self.received.size - self.cursor)
            self.received.size -= self.cursor
            self.message_end -= self.cursor
            self.cursor = 0
        append(&self.received, <const char*>data, len(data))

    def advance(self, int64_t limit):
        """Decode until input runs out or `limit` bytes have gathered, or give an event that the caller must see.

        Those are FIELD, DDL, a statement, a VGTID that names other shards, and a fragmented COMMIT.
        """
        cdef Reader rest
        cdef Field field
        cdef size_t size
        while self.gatherer.size < limit:
            if self.cursor == self.message_end:
                rest = reader(self.received.data + self.cursor, self.received.size - self.cursor)
                if left(&rest) < PREFIX:
                    break
                if take_byte(&rest):
                    damaged("vtgate sent a compressed message")
                size = take_be(&rest, 4)
                if size > LARGEST_MESSAGE:
                    damaged("vtgate sent a message of more than 2 GB")
                if size > left(&rest):
                    break
                self.cursor += PREFIX
                self.message_end = self.cursor + size
                continue
            rest = reader(self.received.data + self.cursor, self.message_end - self.cursor)
            next_field(&rest, &field)
            self.cursor = rest.at - self.received.data
            if field.number == 1 and self.take_event(field.body):
                return take_bytes(&field.body, left(&field.body))
        return None

    cdef bint take_event(self, Reader message) except -1:
        cdef Event event
        cdef Field field
        event.kind = event.timestamp = event.current_time = 0
        event.body = event.shard = event.gtid = reader(NULL, 0)
        while next_field(&message, &field):
            if field.number == 1:
                event.kind = field.value
            elif field.number == 2:
                event.timestamp = field.value
            elif field.number == 5 or field.number == 7:
                event.body = field.body
            elif field.number == 20:
                event.current_time = field.value
            elif field.number == 23:
                event.shard = field.body
            elif field.number == 28:
                event.gtid = field.body
        if event.kind == ROW:
            self.take_rows(event.body)
        elif event.kind == VGTID:
            return self.take_position(event.body)
        elif event.kind == BEGIN:
            if self.gatherer.mark() or self.open_faults:
                damaged("a transaction began inside another")
        elif event.kind == COMMIT or event.kind == OTHER or event.kind == DDL:
            self.end_transaction(&event)
            return event.kind == DDL or self.fragmented
        elif event.kind == ROLLBACK:
            damaged("the stream holds a rollback, which a row-based log never has")
        return event.kind == FIELD or FIRST_STATEMENT <= event.kind <= LAST_STATEMENT

    cdef bint take_position(self, Reader vgtid) except -1:
        self.next_position.size = 0
        append(&self.next_position, vgtid.at, left(&vgtid))
        list_shards(vgtid, &self.next_shards)
        if not self.next_shards.size:
            damaged("a VGTID names no shard")
        self.shards, self.next_shards = self.next_shards, self.shards
        return self.shards.size != self.next_shards.size or memcmp(
            self.shards.data, self.next_shards.data, self.shards.size
        ) != 0

    cdef int end_transaction(self, Event* event) except -1:
        cdef Cells* columns = self.gatherer.transactions.columns
        if self.next_position.size:
            self.position, self.next_position = self.next_position, self.position
            self.next_position.size = 0
        elif left(&event.gtid):
            self.unplaced.append((text_of(event.shard), text_of(event.gtid)))
        if event.timestamp:
            self.delay = event.current_time / 1e9 - event.timestamp
        if self.open_faults:
            self.faults.update(self.open_faults)
            self.open_faults.clear()
        if not self.gatherer.mark():
            return 0
        if not left(&event.gtid):  # before Vitess 23, all that is known is the shard's position
            event.gtid = gtids_of(reader(self.position.data, self.position.size), event.shard)
        put_text(&columns[0], event.gtid)
        if 0 < event.timestamp < <uint64_t>1 << 37:
            put_int64(&columns[1], event.timestamp * 1000000)
        else:
            put_null(&columns[1])
        put_text(&columns[2], event.shard)
        return 0 if self.fragmented else self.gatherer.commit()

    cdef int take_rows(self, Reader event) except -1:
        cdef Reader fields = event, table = reader(NULL, 0), shard = table
        cdef Field field
        while next_field(&fields, &field):
            if field.number == 1:
                table = field.body
            elif field.number == 4:
                shard = field.body
        cdef Route route = self.find_route(shard, table)
        cdef int64_t mark = self.gatherer.mark()
        if route.rows is None:
            if route.fault is not None:
                self.open_faults[route.table] = route.fault
            return 0
        try:
            while next_field(&event, &field):
                if field.number == 2:
                    take_change(route.rows, field.body)
        except TailraceError as error:
            self.gatherer.roll_back(mark)
            self.open_faults[route.table] = f"a row of shard {text_of(shard)} cannot be read: {error}"
        return 0

    cdef Route find_route(self, Reader shard, Reader table):
        cdef size_t slot = digest(digest(0, shard), table) % SLOTS
        cdef Route route = <Route>self.recent[slot]
        if route is None or not (equal(shard, reader_of(route.shard)) and equal(table, reader_of(route.table))):
            route = self.routes.get((take_bytes(&shard, left(&shard)), take_bytes(&table, left(&table))))
            if route is None:
                damaged("a table's rows came before its FIELD event")
            self.recent[slot] = route
        return route


cdef int take_change(RowReader rows, Reader change) except -1:
    cdef Field field
    cdef Reader before = Reader(NULL, NULL), after = before
    while next_field(&change, &field):
        if field.number == 1:
            before = field.body
        elif field.number == 2:
            after = field.body
        elif field.number == 3 or field.number == 4:
            raise TailraceError(
                "the log holds only part of it", "Set binlog_row_image=FULL and binlog_row_value_options=''."
            )
    if before.at == NULL and after.at == NULL:
        damaged("it has no image")
    if before.at != NULL:
        rows.put(DELETE if after.at == NULL else BEFORE, before)
    if after.at != NULL:
        rows.put(INSERT if before.at == NULL else AFTER, after)
    return 0


cdef int list_shards(Reader vgtid, Buffer* names) except -1:
    cdef Field entry, field
    names.size = 0
    while next_field(&vgtid, &entry):
        while entry.number == 1 and next_field(&entry.body, &field):
            if field.number == 2:
                append(names, field.body.at, left(&field.body))
                append_byte(names, 0)
                break
    return 0


cdef Reader gtids_of(Reader vgtid, Reader shard) except *:
    cdef Field entry, field
    cdef bint found = False
    while next_field(&vgtid, &entry):
        while entry.number == 1 and next_field(&entry.body, &field):
            if field.number == 2:
                found = equal(field.body, shard)
            elif field.number == 3 and found:
                if left(&field.body) >= 8 and memcmp(field.body.at, b"MySQL56/", 8) == 0:
                    field.body.at += 8
                return field.body
    damaged("a transaction came from a shard that its VGTID does not name")


cdef inline int put_text(Cells* cells, Reader text) except -1:
    if not is_utf8(text.at, left(&text)):
        damaged("a name is not UTF-8")
    return put_bytes(cells, text.at, left(&text))


cdef str text_of(Reader text):
    return take_bytes(&text, left(&text)).decode(errors="replace")


cdef inline bint equal(Reader one, Reader other) noexcept:
    return left(&one) == left(&other) and memcmp(one.at, other.at, left(&one)) == 0


cdef inline size_t digest(size_t value, Reader text) noexcept:
    cdef size_t i
    for i in range(left(&text)):
        value = value * 31 + text.at[i]
    return value
