# cython: boundscheck=False, wraparound=False, cdivision=True
"""Vitess's rows, which are text, into Arrow by the MySQL source's rules."""

cimport cython
from libc.stdint cimport uint8_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcmp, memcpy

from tailrace.sources.mysql.values cimport JSON, WIDE_DECIMAL, Codec
from tailrace.sources.native.batches cimport READ
from tailrace.sources.native.cells cimport append, append_byte, free_buffer, put_bytes, put_null, reserve
from tailrace.sources.native.reader cimport (
    damaged, expect_end, left, reader, reader_of, skip_if, take, take_byte, take_reader,
)
from tailrace.sources.vitess.proto cimport Field, next_field, take_varint

cdef enum:
    DEEPEST = 128  # MySQL allows 100 levels of JSON

ctypedef struct Member:
    size_t key_length
    size_t start
    size_t size


@cython.final
cdef class RowReader:
    """One shard's rows of one table.

    `cells` pairs each cell's column, as the shard has it, with its index in the builder's schema, or None
    to pass it over. `constants` pairs each index that no cell fills with its text, or None.
    """

    def __cinit__(self, TableBuilder builder not None, list cells, list constants, bint from_log):
        self.builder = builder
        columns, key = builder.schema.columns, builder.schema.key
        self.codecs = [None if i is None else Codec(column, i, columns[i].id in key) for column, i in cells]
        self.constants = constants
        self.from_log = from_log
        filled = [i for _, i in cells if i is not None]
        if sorted(filled + [index for index, _ in constants]) != list(range(builder.width)):
            raise ValueError("every column must be filled once")

    def __dealloc__(self):
        free_buffer(&self.scratch)

    def put_result(self, bytes response):
        """The rows of a `StreamExecuteResponse`."""
        cdef Reader message = reader_of(response)
        cdef Field result, row
        while next_field(&message, &result):
            while result.number == 1 and next_field(&result.body, &row):
                if row.number == 4:
                    self.put(READ, row.body)

    cdef int put(self, int op, Reader row) except -1:
        cdef Reader lengths = reader(NULL, 0), values = reader(NULL, 0), cell
        cdef Field field
        cdef Codec codec
        cdef uint64_t zigzag
        cdef size_t index
        cdef bytes text
        while next_field(&row, &field):
            if field.number == 1:
                lengths = field.body
            elif field.number == 2:
                values = field.body
        self.builder.begin(op)
        for item in self.codecs:
            codec = <Codec>item
            zigzag = take_varint(&lengths)
            if zigzag & 1:
                if codec is not None:
                    put_null(&self.builder.columns[codec.index])
                continue
            take_reader(&values, zigzag >> 1, &cell)
            if codec is None:
                continue
            if self.from_log and (codec.kind == JSON or codec.kind == WIDE_DECIMAL):
                self.scratch.size = 0
                if codec.kind == WIDE_DECIMAL:
                    rewrite_decimal(cell, &self.scratch)
                elif left(&cell):
                    rewrite_json(&cell, &self.scratch, 0)
                    expect_end(&cell)
                cell = reader(self.scratch.data, self.scratch.size)
            codec.put_text(self.builder, cell)
        expect_end(&lengths)
        expect_end(&values)
        for index, text in self.constants:
            if text is None:
                put_null(&self.builder.columns[index])
            else:
                put_bytes(&self.builder.columns[index], <const char*>text, len(text))
        return self.builder.end()


cdef int rewrite_decimal(Reader text, Buffer* out) except -1:
    """Some versions of Vitess write `-.50` and `000000123`."""
    if skip_if(&text, b"-"):
        append_byte(out, b"-")
    while skip_if(&text, b"0"):
        pass
    if not left(&text) or text.at[0] == b".":
        append_byte(out, b"0")
    return append(out, text.at, left(&text))


cdef int rewrite_json(Reader* text, Buffer* out, int depth) except -1:
    """One value as MySQL prints it, which puts an object's shorter keys first. Vitess sorts them as text."""
    cdef const uint8_t* start = text.at
    if depth > DEEPEST:
        damaged("a JSON value is nested more than 128 levels deep")
    if skip_if(text, b"{"):
        return rewrite_object(text, out, depth)
    if skip_if(text, b"["):
        append_byte(out, b"[")
        while not skip_if(text, b"]"):
            if text.at > start + 1:
                expect(text, b",")
                append(out, b", ", 2)
            rewrite_json(text, out, depth + 1)
        return append_byte(out, b"]")
    if skip_if(text, b'"'):
        pass_string(text)
        return append(out, start, text.at - start)
    while left(text) and text.at[0] not in b",]}":
        take(text, 1)
    if text.at == start:
        damaged("a JSON value is missing")
    if start[0] == b"-":
        append_byte(out, b"-")
        start += 1
    if text.at - start == 21 and start[1] == b"." and memcmp(start + 18, b"e15", 3) == 0:
        # The one kind of double for which MySQL, unlike Vitess, uses no exponent.
        append_byte(out, start[0])
        append(out, start + 2, 15)
        append_byte(out, b".")
        return append_byte(out, start[17])
    return append(out, start, text.at - start)


cdef int rewrite_object(Reader* text, Buffer* out, int depth) except -1:
    cdef Buffer members = Buffer(NULL, 0, 0)
    cdef Member member
    cdef const uint8_t* key
    cdef size_t longest = 0
    cdef bint in_order = True
    append_byte(out, b"{")
    try:
        while not skip_if(text, b"}"):
            if members.size:
                expect(text, b",")
                append(out, b", ", 2)
            key, member.start = text.at, out.size
            if not skip_if(text, b'"'):
                damaged("a JSON key is missing")
            member.key_length = pass_string(text)
            append(out, key, text.at - key)
            expect(text, b":")
            append(out, b": ", 2)
            rewrite_json(text, out, depth + 1)
            member.size = out.size - member.start
            in_order = in_order and member.key_length >= longest
            longest = member.key_length
            append(&members, &member, sizeof(Member))
        if not in_order:
            reorder(out, <Member*>members.data, members.size // sizeof(Member))
    finally:
        free_buffer(&members)
    return append_byte(out, b"}")


cdef int reorder(Buffer* out, Member* members, size_t count) except -1:
    """Sort the members, which end `out`, through the room behind it."""
    cdef size_t i, used = 0, start = members[0].start, size = out.size - start
    cdef uint8_t* room = reserve(out, size + 2)
    qsort(members, count, sizeof(Member), compare_members)
    for i in range(count):
        memcpy(room + used, out.data + members[i].start, members[i].size)
        memcpy(room + used + members[i].size, b", ", 2)
        used += members[i].size + 2
    memcpy(out.data + start, room, size)
    return 0


cdef int compare_members(const void* one, const void* other) noexcept nogil:
    cdef const Member* a = <const Member*>one
    cdef const Member* b = <const Member*>other
    if a.key_length != b.key_length:
        return -1 if a.key_length < b.key_length else 1
    return -1 if a.start < b.start else 1


cdef Py_ssize_t pass_string(Reader* text) except -1:
    """Go past the closing quote. Gives the string's length in bytes; only control characters are escaped."""
    cdef Py_ssize_t length = 0
    cdef int byte = take_byte(text)
    while byte != 34:
        if byte == 92 and take_byte(text) == 117:  # a backslash, and u
            take(text, 4)
        length += 1
        byte = take_byte(text)
    return length


cdef inline int expect(Reader* text, uint8_t separator) except -1:
    if not skip_if(text, separator):
        damaged("a JSON value is malformed")
    skip_if(text, b" ")
    return 0
