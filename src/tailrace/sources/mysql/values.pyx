# cython: boundscheck=False, wraparound=False, cdivision=True
"""The rules for MySQL's values, shared by the log and by result sets so that both give the same."""

cimport cython
from libc.string cimport memset

from tailrace.sources.mysql.mariadb cimport print_inet4, print_inet6, print_uuid
from tailrace.sources.mysql.transcode cimport transcoder
from tailrace.sources.native.cells cimport (
    Cells, append, append_byte, end_bytes, int128, put_bytes, put_decimal, put_float32, put_float64,
    put_int32, put_int64, reserve,
)
from tailrace.sources.native.reader cimport damaged, expect_end, left, skip_if, take, take_be
from tailrace.sources.native.text cimport (
    epoch_days, is_date, parse_decimal, parse_float32, parse_float64, parse_int, take_clock, take_date,
)

from tailrace.sources.mysql.types import INTEGERS, TEXTS, UnfitKey, UnknownLabel, charset_of, parse_type

cdef int64_t DAY = 86400000000  # typed, or Cython would multiply Python integers

cdef dict _KINDS = {
    **dict.fromkeys(TEXTS, TEXT),
    **dict.fromkeys(INTEGERS, INTEGER),
    "year": YEAR, "bit": BIT, "float": FLOAT, "double": DOUBLE, "decimal": DECIMAL, "date": DATE,
    "datetime": DATETIME, "timestamp": TIMESTAMP, "time": TIME, "char": CHAR, "enum": ENUM, "set": SET,
    "json": JSON, "binary": BINARY, "uuid": UUID, "inet4": INET4, "inet6": INET6,
}


cpdef list codecs_of(schema):
    return [Codec(column, index, column.id in schema.key) for index, column in enumerate(schema.columns)]


@cython.final
cdef class Codec:
    def __cinit__(self, column, size_t index, bint is_key):
        source = parse_type(column.source_type)
        self.column = column
        self.index = index
        self.is_key = is_key
        self.kind = _KINDS.get(source.name, BYTES)
        if self.kind == DECIMAL and column.type == "string":
            self.kind = WIDE_DECIMAL
        self.size = source.size
        self.scale = source.scale
        self.is_unsigned = source.unsigned or self.kind == BIT
        self.is_compressed = source.compressed
        self.has_old_format = source.old_format and source.size <= 6
        self.transcoder = transcoder(charset_of(column))
        self.keeps_ascii = self.kind == TEXT and self.transcoder.charset in ("utf8mb4", "utf8mb3", "latin1")
        self.labels = [label.encode(errors="replace") for label in source.labels]

    def doubt_labels(self, find_label):
        """The catalog prints characters such as emoji as `?`: get such labels from `find_label(index)`."""
        if self.transcoder.charset in ("utf8mb4", "utf16", "utf16le", "utf32", "gb18030"):
            self.labels = [None if label is None or b"?" in label else label for label in self.labels]
            self.find_label = find_label

    cdef bytes label(self, size_t index):
        if self.labels[index] is None:
            self.labels[index] = self.find_label(index).encode()
        return self.labels[index]

    cdef int put_text(self, TableBuilder table, Reader text) except -1:
        cdef Cells* cells = &table.columns[self.index]
        cdef int128 wide
        cdef int64_t clock = 0
        cdef Date date
        if self.kind >= CHAR:
            return self.put_string(table, text)
        if self.kind == BIT:
            if left(&text) > 8:
                damaged("a BIT value has more than 8 bytes")
            return self.put_integer(table, take_be(&text, left(&text)))
        if self.kind == WIDE_DECIMAL:
            while left(&text) > 1 and text.at[0] == b"0" and text.at[1] != b".":  # ZEROFILL
                take(&text, 1)
            return self.put_string(table, text)
        if cells.width == 16:
            parse_decimal(text, self.scale, &wide)
            return put_decimal(cells, wide)
        if self.kind <= YEAR:
            return self.put_integer(table, parse_int(text))
        if self.kind == FLOAT:
            return put_float32(cells, parse_float32(text))
        if self.kind == DOUBLE:
            return put_float64(cells, parse_float64(text))
        if self.kind == TIME:
            clock = -take_clock(&text) if skip_if(&text, b"-") else take_clock(&text)
            expect_end(&text)
            return put_int64(cells, clock)
        take_date(&text, &date)
        if skip_if(&text, b" "):
            clock = take_clock(&text)
        expect_end(&text)
        return self.put_moment(table, date, clock)

    cdef int put_integer(self, TableBuilder table, int64_t value) except -1:
        cdef Cells* cells = &table.columns[self.index]
        if cells.width == 8:
            return put_int64(cells, value)
        if cells.width == 16:
            return put_decimal(cells, <int128><uint64_t>value)
        if value != <int>value:
            damaged("an integer is too large for its column")
        return put_int32(cells, <int>value)

    cdef int put_string(self, TableBuilder table, Reader text) except -1:
        cdef Cells* cells = &table.columns[self.index]
        cdef size_t start = cells.heap.size, padding
        if self.kind < BINARY:
            if self.transcoder.convert(text, &cells.heap):
                if self.is_key:
                    self.unfit_key(table, "text that has no Unicode form")
                table.count_substitute()
            if self.kind == CHAR:
                while cells.heap.size > start and cells.heap.data[cells.heap.size - 1] == b" ":
                    cells.heap.size -= 1
            return end_bytes(cells)
        if self.kind == UUID:
            print_uuid(text, &cells.heap)
        elif self.kind == INET4:
            print_inet4(text, &cells.heap)
        elif self.kind == INET6:
            print_inet6(text, &cells.heap)
        else:
            append(&cells.heap, text.at, left(&text))
        if self.kind == BINARY and left(&text) < <size_t>self.size:
            padding = self.size - left(&text)
            memset(reserve(&cells.heap, padding), 0, padding)
            cells.heap.size += padding
        return end_bytes(cells)

    cdef int put_labels(self, TableBuilder table, uint64_t number) except -1:
        cdef Cells* cells = &table.columns[self.index]
        cdef size_t i, count = len(self.labels), start = cells.heap.size
        cdef bytes label
        if number > count if self.kind == ENUM else count < 64 and number >> count:
            raise UnknownLabel(f"Column {self.column.name} has a value that is not among its labels")
        if self.kind == ENUM:
            label = self.label(number - 1) if number else b""
            return put_bytes(cells, <const char*>label, len(label))
        for i in range(min(count, <size_t>64)):
            if number >> i & 1:
                label = self.label(i)
                if cells.heap.size > start:
                    append_byte(&cells.heap, b",")
                append(&cells.heap, <const char*>label, len(label))
        return end_bytes(cells)

    cdef int put_moment(self, TableBuilder table, Date date, int64_t clock) except -1:
        if 0 < date.year <= 9999 and is_date(date):
            if self.kind == DATE:
                return put_int32(&table.columns[self.index], <int>epoch_days(date))
            return put_int64(&table.columns[self.index], epoch_days(date) * DAY + clock)
        # NULL can stand for one key, the zero date, but not for several.
        if self.is_key and (date.year or date.month or date.day or clock):
            self.unfit_key(table, "a partial or invalid date")
        return table.put_substitute(self.index)

    cdef int unfit_key(self, TableBuilder table, str what) except -1:
        raise UnfitKey(
            f"The key column {self.column.name} of {table.table} holds {what}, so its rows cannot be told apart",
            "Correct those values, or leave the table out.",
        )
