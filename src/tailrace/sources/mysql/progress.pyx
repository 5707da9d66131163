# cython: boundscheck=False, wraparound=False, cdivision=True
"""Where the decoder is in the log, by file and by GTID, and which transactions it has met before."""

cimport cython
from libc.string cimport memcmp, memcpy

from tailrace.sources.mysql.headers cimport source_name, take_varint
from tailrace.sources.native.cells cimport append, append_byte, end_bytes
from tailrace.sources.native.reader cimport damaged, left, take, take_bytes, take_le
from tailrace.sources.native.text cimport append_digits

from tailrace.sources.mysql import domains
from tailrace.sources.mysql.gtids import GtidSet
from tailrace.sources.mysql.position import Gap, Place


@cython.final
cdef class Progress:
    def __init__(self, start):
        self.server = start.server
        self.file = start.file.encode()
        self.created = start.created
        self.offset = self.boundary = self.resumed = start.offset
        if start.mariadb:
            self.domains, self.awaited = domains.parse(start.gtids or ""), domains.parse(start.awaited)
        else:
            self.gtids = GtidSet.parse(start.gtids or "")
        self.complete = self.numbered = start.gtids is not None
        self.tag = self.source = b""

    def place(self):
        """After the last whole transaction."""
        self.store()
        gtids = str(self.gtids) if self.domains is None else domains.render(self.domains)
        return Place(
            self.server,
            self.file.decode(),
            max(self.boundary, self.resumed),
            gtids if self.complete and self.numbered else None,
            self.created,
            domains.render(self.awaited or {}),
        )

    cdef int rotate(self, bytes file, uint64_t offset) except -1:
        if not file.isascii():
            file = file.decode(errors="replace").encode()
        if file != self.file:
            self.file, self.created, self.resumed = file, 0, 0
        self.offset = self.boundary = offset
        return 0

    cdef int describe(self, uint32_t created) except -1:
        if self.created and self.created != created:
            raise Gap(f"{self.file.decode()} is not the file of that name that was being read")
        self.created, self.described = created, True
        return 0

    cdef void advance(self, uint32_t end) noexcept:
        self.offset += <uint32_t>(end - <uint32_t>self.offset)  # an event has only the low 32 bits

    cdef int absorb(self, object previous) except -1:
        self.store()
        self.limit = 0
        self.gtids.update(previous)
        self.complete = True
        return 0

    cdef int begin(self, Reader event, bint numbered) except -1:
        take(&event, 1)
        cdef const uint8_t* uuid = take(&event, 16)
        cdef int64_t number = take_le(&event, 8)
        take(&event, 17)  # the logical clock
        self.commit_time = take_le(&event, 7)
        if self.commit_time >> 55:  # this is a replica, and the first server's time follows
            self.commit_time = take_le(&event, 7) or self.commit_time ^ (<int64_t>1 << 55)
        self.seen = self.boundary < self.resumed
        if numbered:
            return self.number(uuid, b"", number)
        if not self.seen:
            self.numbered = False
        return 0

    cdef int begin_tagged(self, Reader event) except -1:
        cdef uint8_t[16] uuid
        cdef int64_t number = 0
        cdef bytes tag = None
        for _ in range(3):  # the format's version, the size, and the last field that must be understood
            take_varint(&event)
        while left(&event):
            field = take_varint(&event)
            if field > 7:
                break
            if field == 1:
                for i in range(16):
                    uuid[i] = <uint8_t>take_varint(&event)
                tag = b""
            elif field == 2:
                number = take_varint(&event) >> 1
            elif field == 3 and tag is not None:
                tag = take_bytes(&event, take_varint(&event))
            elif field >= 6:
                self.commit_time = take_varint(&event) or self.commit_time
            else:
                take_varint(&event)
        if tag is None:
            damaged("a GTID has no UUID")
        self.seen = self.boundary < self.resumed
        return self.number(uuid, tag, number)

    cdef int begin_in_domain(self, DomainGtid gtid, uint32_t seconds) except -1:
        if gtid.domain != self.latest.domain:
            self.store()
        self.current = gtid
        self.commit_time = <int64_t>seconds * 1000000
        self.seen = self.boundary < self.resumed
        if self.awaited and gtid.domain in self.awaited:
            server, number = self.awaited[gtid.domain]
            if gtid.server == server and gtid.number > number:  # to skip on would be to skip for ever
                raise Gap(f"the server's log lacks the transaction {gtid.domain}-{server}-{number}")
            self.seen = True
        return 0

    cdef int number(self, const uint8_t* uuid, bytes tag, int64_t number) except -1:
        self.numbered = True
        cdef bint same = self.source and memcmp(uuid, self.uuid, 16) == 0 and tag == self.tag
        if same and number == self.next and number < self.limit:
            return 0
        if number <= 0:
            damaged("a GTID's number is not positive")
        self.store()
        if not same:
            memcpy(self.uuid, uuid, 16)
            self.tag = tag
            self.source = source_name((<const char*>uuid)[:16], tag).encode()
        self.first = self.next = number
        self.limit = self.gtids.next_member(self.source.decode(), number)
        self.seen |= self.limit == number
        return 0

    cdef int finish(self) except -1:
        if self.domains is None:
            if self.numbered and self.next < self.limit and not self.seen:
                self.next += 1
        elif not self.seen:
            self.latest, self.is_new = self.current, True
        elif self.awaited.get(self.current.domain) == (self.current.server, self.current.number):
            del self.awaited[self.current.domain]
        self.boundary = self.offset
        return 0

    cdef int put_id(self, Cells* cells) except -1:
        cdef bytes prefix = self.source if self.numbered else self.file
        if self.domains is not None:
            append_digits(&cells.heap, self.current.domain, 1)
            append_byte(&cells.heap, b"-")
            append_digits(&cells.heap, self.current.server, 1)
            append_byte(&cells.heap, b"-")
            append_digits(&cells.heap, self.current.number, 1)
            return end_bytes(cells)
        append(&cells.heap, <const char*>prefix, len(prefix))
        append_byte(&cells.heap, b":")
        append_digits(&cells.heap, self.next if self.numbered else self.boundary, 1)
        return end_bytes(cells)

    cdef int store(self) except -1:
        if self.is_new:
            self.domains[self.latest.domain], self.is_new = (self.latest.server, self.latest.number), False
        if self.first < self.next:
            self.gtids.add(self.source.decode(), self.first, self.next)
            self.first = self.next
        return 0
