# cython: boundscheck=False, wraparound=False, cdivision=True
"""The binary log, from packets to events of the model. No I/O: bytes go into `window`.

Whatever needs the catalog is asked of a `Listener` (see `binlog.pyi`): once per table, and for statements.
"""

cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcmp

from tailrace.sources.mysql.headers cimport make_statement, take_gtid_set, take_table_map, take_table_name
from tailrace.sources.mysql.mariadb cimport inflate
from tailrace.sources.mysql.packets cimport Window, crc32, raise_error, take_packed
from tailrace.sources.mysql.progress cimport DomainGtid, Progress
from tailrace.sources.mysql.rows cimport RowDecoder
from tailrace.sources.mysql.transactions cimport Transactions
from tailrace.sources.native.batches cimport BEFORE, DELETE, INSERT
from tailrace.sources.native.cells cimport Buffer, append, free_buffer
from tailrace.sources.native.reader cimport (
    Reader, damaged, left, reader_of, take, take_byte, take_bytes, take_le, take_reader,
)

from io import BytesIO
from unicodedata import combining, normalize

import zstandard

from tailrace.model.errors import Damaged, Unavailable
from tailrace.sources.mysql.layout import Undecodable
from tailrace.sources.mysql.types import UnfitKey, UnknownLabel

cdef enum:
    QUERY = 2, STOP = 3, ROTATE = 4, INTVAR = 5, APPEND_BLOCK = 9, DELETE_FILE = 11, RAND = 13, USER_VAR = 14
    FORMAT = 15, XID = 16, BEGIN_LOAD = 17, EXECUTE_LOAD = 18, TABLE_MAP = 19, WRITE_V1 = 23, UPDATE_V1 = 24
    DELETE_V1 = 25, INCIDENT = 26, HEARTBEAT = 27, IGNORABLE = 28, ROWS_QUERY = 29, WRITE_ROWS = 30
    UPDATE_ROWS = 31, DELETE_ROWS = 32, GTID = 33, ANONYMOUS = 34, PREVIOUS_GTIDS = 35, CONTEXT = 36
    VIEW_CHANGE = 37, XA_PREPARE = 38, PARTIAL_UPDATE = 39, PAYLOAD = 40, HEARTBEAT_V2 = 41, TAGGED_GTID = 42

cdef enum:  # MariaDB's
    ANNOTATE = 160, CHECKPOINT = 161, DOMAIN_GTID = 162, GTID_LIST = 163, ENCRYPTION = 164, QUERY_ZIPPED = 165
    WRITE_ZIPPED_V1 = 166, DELETE_ZIPPED_V1 = 168, WRITE_ZIPPED = 169, DELETE_ZIPPED = 171
    STANDALONE = 0x01, GROUPED = 0x02, XA_PREPARED = 0x40, XA_COMPLETED = 0x80  # flags of its GTID
    ALTER_BEGUN = 0x02, ALTER_UNDONE = 0x08  # further flags

cdef enum:
    HEADER = 19
    THREAD_SPECIFIC = 0x04, MAY_IGNORE = 0x80  # flags of an event
    STATEMENT_END = 0x01  # of a row event
    SLOTS = 1024

cdef enum State:
    BETWEEN, NUMBERED, BEGUN  # NUMBERED: after the GTID, where a statement is a transaction by itself


@cython.final
cdef class _Binding:
    """How to read the row events that follow one table map."""

    cdef bytes map  # emptied once it no longer holds
    cdef object table
    cdef RowDecoder rows  # None for a table that is not captured, or that has a `problem`
    cdef str problem
    cdef bint cascades  # changes to its rows may reach other tables

    cdef inline bint fits(self, Reader event) noexcept:
        return <size_t>len(self.map) == left(&event) > 0 and not memcmp(<char*>self.map, event.at, left(&event))


cdef inline bint _starts(Reader text, const char* prefix, size_t size) noexcept:
    return left(&text) >= size and memcmp(text.at, prefix, size) == 0


@cython.final
cdef class LogDecoder:
    cdef readonly Window window
    cdef readonly Progress progress
    cdef readonly Transactions out
    cdef readonly bint idle  # the server's last word was that it has no more
    cdef object listener
    cdef State state
    cdef bint checksums
    cdef bint is_tentative  # the open statement is an ALTER that has only begun, or that failed
    cdef dict bindings  # by table
    cdef list recent  # by table id, modulo SLOTS
    cdef list mapped  # of the current statement, beside `mapped_ids`
    cdef Buffer mapped_ids
    cdef set unread  # in an XA transaction, the tables whose images were skipped
    cdef object zstd, payload
    cdef Window inflated

    def __init__(self, start, listener):
        self.window = Window()
        self.inflated = Window()
        self.progress = Progress(start)
        self.out = Transactions(self.progress)
        self.listener = listener
        self.checksums = True  # as asked of the server, until a file says otherwise
        self.bindings = {}
        self.recent = [None] * SLOTS
        self.mapped = []
        self.zstd = zstandard.ZstdDecompressor(max_window_size=1 << 27)

    def __dealloc__(self):
        free_buffer(&self.mapped_ids)

    @property
    def in_transaction(self):
        return self.state != BETWEEN

    def forget_all(self):
        for table in list(self.bindings):
            self.forget(table)

    def forget(self, table):
        """Ask the listener about the table again."""
        if table in self.bindings:
            (<_Binding>self.bindings.pop(table)).map = b""

    def run(self, int64_t limit, bint until_described=False):
        """Decode what has arrived. True if it stopped because `limit` bytes of rows have gathered."""
        cdef Reader packet
        while self.out.taken + self.out.gatherer.size < limit:
            if until_described and self.progress.described:
                return False
            if self.payload is not None:
                self.inflate()
            elif not self.window.next_packet(&packet):
                return False
            elif left(&packet) and packet.at[0] == 0xFF:
                raise_error(packet)
            elif take_byte(&packet) == 0:
                self.event(packet, False)
            elif left(&packet) < 9:
                raise Unavailable("The server ended the binary log's stream", "Check that it is running.")
            else:
                damaged("a packet holds no event")
        return True

    cdef int event(self, Reader r, bint inner) except -1:
        cdef Reader whole = r, trailer
        cdef uint32_t seconds = take_le(&r, 4)
        cdef int kind = take_byte(&r)
        cdef int64_t server_id = take_le(&r, 4)
        if take_le(&r, 4) != left(&whole):
            damaged("an event does not have the length that it states")
        cdef uint32_t end = take_le(&r, 4)
        cdef int flags = take_le(&r, 2)
        if kind == FORMAT:
            trailer = r
            take(&trailer, left(&r) - 5)
            self.checksums = take_byte(&trailer) != 0
        if self.checksums and not inner:
            trailer = r
            take_reader(&trailer, left(&r) - 4, &r)
            if take_le(&trailer, 4) != crc32(whole.at, left(&whole) - 4):
                damaged(f"the event after {self.progress.file.decode()}:{self.progress.offset} fails its CRC")
        self.idle = kind == HEARTBEAT or kind == HEARTBEAT_V2
        if self.idle:
            return 0
        if not end and self.progress.domains is not None:
            pass  # it made the event up; or, from 11.4 on, only a transaction's last event says where it ends
        elif not inner and (end or self.state != BETWEEN or kind not in (ROTATE, FORMAT)):
            self.progress.advance(end)

        if kind == TABLE_MAP:
            self.table_map(r)
        elif kind in (WRITE_ROWS, WRITE_V1):
            self.rows(r, kind, INSERT)
        elif kind in (UPDATE_ROWS, UPDATE_V1, PARTIAL_UPDATE):
            self.rows(r, kind, BEFORE)
        elif kind in (DELETE_ROWS, DELETE_V1):
            self.rows(r, kind, DELETE)
        elif kind == DOMAIN_GTID and self.progress.domains is not None:
            self.domain_gtid(r, server_id, seconds)
        elif kind in (GTID, ANONYMOUS, TAGGED_GTID) and self.progress.domains is None:
            self.expect(BETWEEN)
            self.progress.begin_tagged(r) if kind == TAGGED_GTID else self.progress.begin(r, kind == GTID)
            self.out.server_id = server_id
            self.state = NUMBERED
        elif kind in (QUERY, EXECUTE_LOAD, QUERY_ZIPPED):
            self.query(r, kind, flags)
        elif kind == XID:
            self.expect(BEGUN)
            self.out.commit(take_le(&r, 8))
            self.finish()
        else:
            self.rare_event(r, kind, flags, seconds, inner)
        return 0

    cdef int rare_event(self, Reader r, int kind, int flags, uint32_t seconds, bint inner) except -1:
        cdef uint64_t offset
        if kind == PAYLOAD and not inner:
            self.expect(NUMBERED)
            self.open_payload(r)
        elif WRITE_ZIPPED_V1 <= kind <= DELETE_ZIPPED:
            self.zipped_rows(r, kind)
        elif kind == XA_PREPARE:
            self.expect(BEGUN)
            if take_byte(&r) or self.unread is None:  # ONE PHASE, or read before
                self.out.commit(-1)
            else:
                self.listener.prepared(self.out.name, self.unread)
                self.out.prepare()
            self.finish()
        elif kind == ROTATE:
            self.expect(BETWEEN)
            offset = take_le(&r, 8)
            self.progress.rotate(take_bytes(&r, left(&r)), offset)
        elif kind == FORMAT:
            self.progress.describe(seconds)
        elif kind == PREVIOUS_GTIDS and self.progress.domains is None:
            self.progress.absorb(take_gtid_set(r))
        elif kind == INCIDENT:
            if not (self.progress.seen and self.state != BETWEEN):
                self.listener.lost("the server logged an incident: some changes are not in the log")
            if self.state == NUMBERED:
                self.finish()
        elif not flags & MAY_IGNORE and kind not in (
            STOP, INTVAR, APPEND_BLOCK, DELETE_FILE, RAND, USER_VAR, BEGIN_LOAD, IGNORABLE, ROWS_QUERY, CONTEXT,
            VIEW_CHANGE, ANNOTATE, CHECKPOINT, GTID_LIST, ENCRYPTION,
        ):
            raise Damaged(
                f"The binary log has an event of unknown type {kind} before "
                f"{self.progress.file.decode()}:{self.progress.offset}",
                "Nothing was skipped. Upgrade Tailrace.",
            )
        if self.state == BETWEEN:
            self.progress.boundary = self.progress.offset
        return 0

    cdef int domain_gtid(self, Reader r, uint32_t server_id, uint32_t seconds) except -1:
        """It stands for BEGIN or XA START too."""
        cdef DomainGtid gtid
        self.expect(BETWEEN)
        gtid.number = take_le(&r, 8)
        gtid.domain = take_le(&r, 4)
        gtid.server = server_id
        cdef int flags = take_byte(&r)
        self.progress.begin_in_domain(gtid, seconds)
        self.out.server_id, self.out.thread = server_id, 0
        self.state = NUMBERED if flags & STANDALONE else BEGUN
        take(&r, 8 if flags & GROUPED else 0)
        if flags & (XA_PREPARED | XA_COMPLETED):
            form, first, second = <int>take_le(&r, 4), take_byte(&r), take_byte(&r)
            xid = f"X'{take_bytes(&r, first).hex()}',X'{take_bytes(&r, second).hex()}',{form}"
            if flags & XA_PREPARED:
                self.xa(f"XA START {xid}")
            else:
                self.state = NUMBERED
        self.is_tentative = left(&r) and take_byte(&r) & (ALTER_BEGUN | ALTER_UNDONE)
        return 0

    cdef int zipped_rows(self, Reader r, int kind) except -1:
        """Only what follows the bitmaps of columns is compressed."""
        cdef Reader rest = r
        cdef int which = (kind - WRITE_ZIPPED_V1) % 3
        take(&rest, 8)
        if kind >= WRITE_ZIPPED:
            take(&rest, take_le(&rest, 2) - 2)
        cdef uint64_t bitmap = (take_packed(&rest) + 7) // 8
        take(&rest, 2 * bitmap if which == 1 else bitmap)
        cdef bytes event = take_bytes(&r, left(&r) - left(&rest)) + inflate(rest)
        plain = which + (WRITE_ROWS if kind >= WRITE_ZIPPED else WRITE_V1)
        return self.rows(reader_of(event), plain, (INSERT, BEFORE, DELETE)[which])

    cdef inline int expect(self, State state) except -1:
        if self.state != state:
            damaged(f"the event before {self.progress.file.decode()}:{self.progress.offset} is out of place")
        return 0

    cdef inline int finish(self) except -1:
        self.progress.finish()
        self.state = BETWEEN
        self.mapped_ids.size = 0
        self.unread = None
        return 0

    cdef int query(self, Reader r, int kind, int flags) except -1:
        cdef Reader status, database
        cdef bytes text
        if self.state == BETWEEN:
            self.expect(NUMBERED)
        self.out.thread = take_le(&r, 4)
        take(&r, 4)
        cdef size_t database_size = take_byte(&r)
        take(&r, 2)
        cdef size_t status_size = take_le(&r, 2)
        take(&r, 13 if kind == EXECUTE_LOAD else 0)
        take_reader(&r, status_size, &status)
        take_reader(&r, database_size, &database)
        take(&r, 1)
        if kind == QUERY_ZIPPED:
            text = inflate(r)
            r = reader_of(text)
        # The server writes these itself, always in the same way.
        if left(&r) == 5 and _starts(r, b"BEGIN", 5):
            self.state = BEGUN
        elif left(&r) == 6 and _starts(r, b"COMMIT", 6):
            self.out.commit(-1)
            self.finish()
        elif left(&r) == 8 and _starts(r, b"ROLLBACK", 8):
            self.out.roll_back()
            self.finish()
        elif _starts(r, b"SAVEPOINT ", 10):
            self.out.savepoints[_savepoint(r, 10)] = self.out.gatherer.mark()
        elif _starts(r, b"ROLLBACK TO ", 12):
            if not self.out.roll_back_to(_savepoint(r, 12)) and not self.progress.seen:
                self.listener.lost("a transaction was rolled back to a savepoint that is not in the log")
        elif _starts(r, b"XA ", 3):
            self.xa(take_bytes(&r, left(&r)).decode(errors="replace"))
        else:
            if not self.progress.seen and not self.is_tentative:
                self.listener.statement(make_statement(status, database, r, flags & THREAD_SPECIFIC))
            if self.state == NUMBERED:
                self.finish()
        return 0

    cdef int xa(self, str text) except -1:
        verb, _, xid = text[3:].partition(" ")
        if verb == "START":
            self.state = BEGUN
            if not self.progress.seen:
                self.out.name, self.unread = f"XA {xid}", set()
        elif verb in ("COMMIT", "ROLLBACK"):
            if self.state == BEGUN:
                self.out.commit(-1) if verb == "COMMIT" else self.out.roll_back()
            elif not self.progress.seen:
                self.listener.decided(f"XA {xid}", verb == "COMMIT")
            self.finish()
        elif verb != "END":
            damaged("an XA statement is unknown")
        return 0

    cdef int table_map(self, Reader r) except -1:
        self.expect(BEGUN)
        if self.progress.seen:
            return 0
        cdef uint64_t table_id = take_le(&r, 6)
        take(&r, 2)
        cdef _Binding binding = <_Binding>self.recent[table_id % SLOTS]
        if binding is None or not binding.fits(r):
            binding = self.recent[table_id % SLOTS] = self.bind(r)
        cdef Py_ssize_t count = self.mapped_ids.size // 8
        if count < len(self.mapped):
            self.mapped[count] = binding
        else:
            self.mapped.append(binding)
        return append(&self.mapped_ids, &table_id, 8)

    cdef _Binding bind(self, Reader event):
        cdef Reader r = event
        database, name = take_table_name(&r)
        table = self.listener.identify(database, name)
        cdef _Binding binding = self.bindings.get(table)
        if binding is not None and binding.fits(event):
            return binding
        binding = _Binding()
        binding.table = table
        if self.listener.captures(table):
            try:
                binding.rows = self.listener.bind(table, take_table_map(r))
            except Undecodable as error:
                binding.problem = str(error)
        binding.cascades = self.listener.cascades_from(table)
        self.forget(table)
        binding.map = take_bytes(&event, left(&event))
        self.bindings[table] = binding
        return binding

    cdef int rows(self, Reader r, int kind, int op) except -1:
        self.expect(BEGUN)
        if self.progress.seen:
            return 0
        cdef uint64_t table_id = take_le(&r, 6)
        cdef int flags = take_le(&r, 2)
        cdef Py_ssize_t index = self.mapped_ids.size // 8 - 1
        if kind >= WRITE_ROWS:
            take(&r, take_le(&r, 2) - 2)
        while index >= 0 and (<uint64_t*>self.mapped_ids.data)[index] != table_id:
            index -= 1
        if flags & STATEMENT_END:
            self.mapped_ids.size = 0
        if index < 0:
            if table_id == 0xFFFFFFFFFFFFULL:  # only ends the statement
                return 0
            damaged("a row event has no table map")
        cdef _Binding binding = <_Binding>self.mapped[index]
        cdef int64_t mark = self.out.gatherer.mark()
        problem = binding.problem
        if binding.rows is not None:
            try:
                return binding.rows.decode(r, op, kind == PARTIAL_UPDATE)
            except (Undecodable, UnfitKey, UnknownLabel) as error:
                self.out.gatherer.roll_back(mark)
                problem = str(error)
        if problem is not None:
            self.listener.skipped(binding.table, problem)
        if binding.cascades and op != INSERT:
            self.listener.passed(binding.table, op == DELETE)
        if self.unread is not None:
            self.unread.add(binding.table)
        return 0

    cdef int open_payload(self, Reader r) except -1:
        cdef Reader value
        cdef uint64_t field, compression = 0
        while field := take_packed(&r):
            take_reader(&r, take_packed(&r), &value)
            if field == 2:
                compression = take_packed(&value)
        # The window stays as it is until all of this has been read.
        start = r.at - self.window.data
        content = memoryview(self.window.memory)[start : start + left(&r)]
        if compression not in (0, 255):
            damaged("a transaction's compression is unknown")
        self.payload = BytesIO(content) if compression else self.zstd.stream_reader(content, read_across_frames=True)
        return 0

    cdef int inflate(self) except -1:
        """One event of a compressed transaction, or else more of its bytes."""
        cdef Reader r
        if self.inflated.peek(HEADER, &r):
            take(&r, 9)
            if self.inflated.peek(take_le(&r, 4), &r):
                self.inflated.start += left(&r)
                return self.event(r, True)
        try:
            size = self.payload.readinto(self.inflated.room())
        except zstandard.ZstdError:
            damaged("a compressed transaction cannot be decompressed")
        self.inflated.filled(size)
        if not size:
            self.payload = None
            if self.state != BETWEEN or self.inflated.start != self.inflated.end:
                damaged("a compressed transaction ends early")
        return 0


cdef bytes _savepoint(Reader text, size_t verb):
    """Names are compared without case or accents, and are quoted as each session chooses."""
    take(&text, verb)
    cdef bytes name = take_bytes(&text, left(&text))
    if name[:1] in (b"`", b'"'):
        name = name[1:len(name) - 1].replace(name[:1] * 2, name[:1])
    if name.isascii():
        return name.lower()
    return "".join([c for c in normalize("NFD", name.decode(errors="replace")) if not combining(c)]).lower().encode()
