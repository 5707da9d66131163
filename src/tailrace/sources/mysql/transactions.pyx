# cython: boundscheck=False, wraparound=False, cdivision=True
"""Puts images and other events in order: whole transactions where they fit, and fragments where not."""

cimport cython

from tailrace.sources.native.cells cimport Cells, put_bytes, put_int64, put_null

import pyarrow as pa

from tailrace.model.changes import TRANSACTIONS
from tailrace.model.events import Aborted, Committed, Found, Fragment, Prepared, Unreadable

# `pos` is where the transaction starts in `file`.
SCHEMA = pa.schema(
    [*TRANSACTIONS, ("xid", "int64"), ("server_id", "int64"), ("thread", "int64"), ("file", "string"), ("pos", "int64")]
)


@cython.final
cdef class Transactions:
    def __init__(self, Progress progress not None):
        self.gatherer = Gatherer(SCHEMA)
        self.progress = progress
        self.events = []
        self.held = set()
        self.savepoints = {}

    def emit(self, event):
        """Put an event after the committed transactions, and before the open one."""
        if isinstance(event, Found):
            self.held.discard(event.table)
        elif isinstance(event, Unreadable):
            if event.table in self.held and event.schema is None:
                return
            self.held.add(event.table)
        self.flush()
        self.events.append(event)
        self.taken += 1024

    def row(self):
        """The open transaction, as a batch of one row."""
        batch = BatchBuilder(SCHEMA)
        self.put_row(batch, -1)
        return batch.take(1)

    def take(self, int64_t largest):
        """The events so far. An open transaction of `largest` bytes or more gives a fragment."""
        self.flush()
        if self.gatherer.size >= largest:
            self.fragment()
        events, self.events, self.taken = self.events, [], 0
        self.held.clear()
        return events

    cdef int commit(self, int64_t xid) except -1:
        if self.name is not None:
            self.fragment()
            self.put_row(self.gatherer.transactions, xid)
            self.events.append(Committed(self.name, self.gatherer.take_transaction()))
        elif self.gatherer.mark():
            self.put_row(self.gatherer.transactions, xid)
            self.gatherer.commit()
        return self.reset()

    cdef int roll_back(self) except -1:
        self.gatherer.roll_back(0)
        if self.name is not None:
            self.emit(Aborted(self.name))
        return self.reset()

    cdef int roll_back_to(self, bytes savepoint) except -1:
        """False if there is no such savepoint."""
        if savepoint not in self.savepoints:
            return False
        mark = self.savepoints[savepoint]
        self.gatherer.roll_back(mark)
        if self.name is not None:
            self.emit(Aborted(self.name, mark))
        return True

    cdef int prepare(self) except -1:
        self.fragment()
        self.emit(Prepared(self.name))
        self.gatherer.roll_back(0)
        return self.reset()

    cdef int reset(self) except -1:
        self.name = None
        if self.savepoints:
            self.savepoints.clear()
        return 0

    cdef int flush(self) except -1:
        if self.gatherer.count:
            self.taken += self.gatherer.size
            self.events.append(self.gatherer.take_changes())
            self.taken -= self.gatherer.size
        return 0

    cdef int fragment(self) except -1:
        self.flush()
        self.taken += self.gatherer.size
        if rows := self.gatherer.take_fragment():
            self.name = self.name or f"{self.progress.file.decode()}:{self.progress.boundary}"
            self.events.append(Fragment(self.name, rows))
        return 0

    cdef int put_row(self, BatchBuilder batch, int64_t xid) except -1:
        cdef Cells* columns = batch.columns
        self.progress.put_id(&columns[0])
        put_int64(&columns[1], self.progress.commit_time)
        put_int64(&columns[2], xid) if xid >= 0 else put_null(&columns[2])
        put_int64(&columns[3], self.server_id)
        put_int64(&columns[4], self.thread)
        put_bytes(&columns[5], <const char*>self.progress.file, len(self.progress.file))
        return put_int64(&columns[6], self.progress.boundary)
