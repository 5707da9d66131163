# cython: boundscheck=False, wraparound=False, cdivision=True
"""The row images of one table's events. Its table map has been checked against its schema."""

cimport cython
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport calloc, free

from tailrace.sources.mysql cimport values
from tailrace.sources.mysql.decimals cimport print_decimal, take_decimal
from tailrace.sources.mysql.mariadb cimport inflate, take_old_datetime, take_old_time, take_old_timestamp
from tailrace.sources.mysql.packed cimport print_json, unpack_clock, unpack_datetime
from tailrace.sources.mysql.packets cimport take_packed
from tailrace.sources.native.batches cimport AFTER, BEFORE, INSERT
from tailrace.sources.native.cells cimport (
    Cells, end_bytes, free_buffer, int128, put_ascii, put_decimal, put_fixed, put_int32, put_int64, put_null,
)
from tailrace.sources.native.reader cimport (
    damaged, left, reader, reader_of, take, take_be, take_byte, take_bytes, take_le, take_reader,
)
from tailrace.sources.native.text cimport Date

from tailrace.sources.mysql.json_diff import apply_diffs
from tailrace.sources.mysql.layout import Undecodable
from tailrace.sources.mysql.packed import json_text

cdef int[4] FRACTION_UNIT = [0, 10000, 100, 1]  # microseconds, by the bytes of the fraction


cdef inline bint _bit(const uint8_t* bits, size_t index) noexcept:
    return bits[index >> 3] >> (index & 7) & 1


cdef size_t count_bits(const uint8_t* bits, size_t width) noexcept:
    cdef size_t i, count = 0
    for i in range(width):
        count += _bit(bits, i)
    return count


cdef Way _way(Codec codec, size_t size, size_t width):
    if codec.kind in (values.FLOAT, values.DOUBLE) or (codec.kind == values.INTEGER and size == width):
        return COPY_8 if width == 8 else COPY_4
    return SHORT_TEXT if codec.keeps_ascii and not codec.is_compressed else GENERAL


@cython.final
cdef class RowDecoder:
    """`sizes` come from `layout.field_sizes`."""

    def __cinit__(self, TableBuilder table not None, list sizes, size_t hashes=0):
        cdef Codec codec
        self.table = table
        self.hashes = hashes
        self.codecs = values.codecs_of(table.schema)
        self.fields = <Field*>calloc(table.width + 1, sizeof(Field))
        if self.fields == NULL:
            raise MemoryError
        for codec, size in zip(self.codecs, sizes, strict=True):
            self.fields[codec.index].codec = <PyObject*>codec
            self.fields[codec.index].size = size
            self.fields[codec.index].is_rare = codec.is_compressed or codec.has_old_format
            self.fields[codec.index].way = _way(codec, size, table.columns[codec.index].width)
            self.json_columns += codec.kind == values.JSON

    def __dealloc__(self):
        free(self.fields)
        free_buffer(&self.scratch)

    cdef int decode(self, Reader event, int op, bint partial) except -1:
        cdef size_t width = self.table.width + self.hashes
        if take_packed(&event) != width:
            damaged("a row event does not have the columns of its table map")
        cdef const uint8_t* first = take(&event, (width + 7) // 8)
        cdef const uint8_t* second = take(&event, (width + 7) // 8) if op == BEFORE else first
        cdef size_t first_count = count_bits(first, width)
        cdef size_t second_count = count_bits(second, width) if op == BEFORE else 0
        cdef const uint8_t* diffs
        if not first_count:
            raise Undecodable("a row was logged without its columns (binlog_row_image is not FULL)")
        if first_count == self.table.width == width and (op != BEFORE or (second_count == width and not partial)):
            while left(&event):
                self.whole_image(&event, op)
                if op == BEFORE:
                    self.whole_image(&event, AFTER)
        while left(&event):
            self.image(&event, op, first, first_count, NULL)
            if op == BEFORE:
                diffs = NULL
                if partial and take_packed(&event) & 1:
                    diffs = take(&event, (self.json_columns + 7) // 8)
                self.image(&event, AFTER, second, second_count, diffs)
        return 0

    cdef int image(self, Reader* r, int op, const uint8_t* logged, size_t count, const uint8_t* diffs) except -1:
        cdef const uint8_t* nulls = take(r, (count + 7) // 8)
        cdef size_t i, seen = 0, documents = 0
        cdef bint is_diff = False
        cdef Field* field
        self.table.begin(op)
        for i in range(self.table.width):
            field = &self.fields[i]
            if diffs != NULL:
                is_diff = (<Codec>field.codec).kind == values.JSON and _bit(diffs, documents)
                documents += (<Codec>field.codec).kind == values.JSON
            if not _bit(logged, i):
                self.unlogged(i, op)
                field.before = NOT_LOGGED
                continue
            if _bit(nulls, seen):
                put_null(&self.table.columns[i])
                field.before = WAS_NULL
            elif is_diff:
                self.patched(field, r)
            else:
                field.before_value = r[0]
                field.before = WAS_VALUE
                self.value(field, r)
            seen += 1
        for i in range(self.table.width, self.table.width + self.hashes):
            if _bit(logged, i):
                take(r, 0 if _bit(nulls, seen) else 8)
                seen += 1
        return self.table.end()

    cdef int whole_image(self, Reader* r, int op) except -1:
        """As `image`, for one that has every column, and no more."""
        cdef size_t i, width = self.table.width
        cdef Field* fields = self.fields
        cdef Cells* columns = self.table.columns
        cdef Reader rest = r[0], text
        cdef const uint8_t* nulls = take(&rest, (width + 7) // 8)
        self.table.begin(op)
        for i in range(width):
            if _bit(nulls, i):
                put_null(&columns[i])
            elif fields[i].way == COPY_8:
                put_fixed(&columns[i], take(&rest, 8), 8)
            elif fields[i].way == COPY_4:
                put_fixed(&columns[i], take(&rest, 4), 4)
            elif fields[i].way == SHORT_TEXT:
                take_reader(&rest, take_le(&rest, fields[i].size), &text)
                if not put_ascii(&columns[i], text.at, left(&text)):
                    (<Codec>fields[i].codec).put_string(self.table, text)
            else:
                r[0] = rest
                self.value(&fields[i], r)
                rest = r[0]
        r[0] = rest
        return self.table.end()

    cdef int unlogged(self, size_t column, int op) except -1:
        cdef Field* field = &self.fields[column]
        if op == AFTER and field.before == WAS_NULL:
            return put_null(&self.table.columns[column])
        if op == AFTER and field.before == WAS_VALUE:
            return self.value(field, &field.before_value)
        if op == INSERT or (<Codec>field.codec).is_key or not self.table.schema.key:
            name = (<Codec>field.codec).column.name
            raise Undecodable(f"a row was logged without its column {name} (binlog_row_image is not FULL)")
        return self.table.put_absent(column)

    cdef int value(self, Field* field, Reader* r) except -1:
        cdef values.Kind kind = (<Codec>field.codec).kind
        cdef Cells* cells = &self.table.columns[(<Codec>field.codec).index]
        cdef int size = field.size
        cdef uint64_t bits
        cdef int64_t number, fraction
        cdef int128 wide
        cdef Reader part
        cdef Date date
        if kind == values.INTEGER:
            number = take_le(r, size)
            if not (<Codec>field.codec).is_unsigned:
                number = <int64_t>(<uint64_t>number << (64 - 8 * size)) >> (64 - 8 * size)
            if cells.width == 16:
                return put_decimal(cells, <int128><uint64_t>number)
            return put_int64(cells, number) if cells.width == 8 else put_int32(cells, <int>number)
        if field.is_rare:
            return self.rare_value(field, r)
        if kind == values.ENUM or kind == values.SET:
            return (<Codec>field.codec).put_labels(self.table, take_le(r, size))
        if kind >= values.CHAR:
            take_reader(r, take_le(r, size), &part)
            if kind == values.JSON:
                self.scratch.size = 0
                print_json(part, &self.scratch)
                part = reader(self.scratch.data, self.scratch.size)
            (<Codec>field.codec).put_string(self.table, part)
            if self.scratch.capacity > 1 << 16:
                free_buffer(&self.scratch)
            return 0
        if kind == values.DOUBLE:
            return put_fixed(cells, take(r, 8), 8)
        if kind == values.FLOAT:
            return put_fixed(cells, take(r, 4), 4)
        if kind == values.DECIMAL:
            take_decimal(r, (<Codec>field.codec).size, (<Codec>field.codec).scale, &wide)
            return put_decimal(cells, wide)
        if kind == values.WIDE_DECIMAL:
            print_decimal(r, (<Codec>field.codec).size, (<Codec>field.codec).scale, &cells.heap)
            return end_bytes(cells)
        if kind == values.DATETIME:
            number = unpack_datetime(take_be(r, 5), &date)
            number += take_be(r, size) * FRACTION_UNIT[size]
            return (<Codec>field.codec).put_moment(self.table, date, number)
        if kind == values.TIMESTAMP:
            number = take_be(r, 4) * 1000000
            number += take_be(r, size) * FRACTION_UNIT[size]
            if not number:
                return self.table.put_substitute((<Codec>field.codec).index)
            return put_int64(cells, number)
        if kind == values.DATE:
            bits = take_le(r, 3)
            date = Date(bits >> 9, bits >> 5 & 15, bits & 31)
            return (<Codec>field.codec).put_moment(self.table, date, 0)
        if kind == values.TIME:  # one biased number, so the sign covers the fraction too
            number = <int64_t>take_be(r, 3 + size) - (<int64_t>0x800000 << 8 * size)
            bits = -number if number < 0 else number
            fraction = (bits & ((1 << 8 * size) - 1)) * FRACTION_UNIT[size]
            fraction += unpack_clock(bits >> 8 * size)
            return put_int64(cells, -fraction if number < 0 else fraction)
        if kind == values.YEAR:
            number = take_byte(r)
            if (<Codec>field.codec).size == 2:  # as MariaDB prints a YEAR(2)
                return put_int32(cells, number % 100)
            return put_int32(cells, number + 1900 if number else 0)
        return (<Codec>field.codec).put_integer(self.table, take_be(r, size))

    cdef int rare_value(self, Field* field, Reader* r) except -1:
        cdef Codec codec = <Codec>field.codec
        cdef Cells* cells = &self.table.columns[codec.index]
        cdef Reader part
        cdef Date date
        cdef int64_t number
        cdef bytes content
        if codec.is_compressed:
            take_reader(r, take_le(r, field.size), &part)
            content = inflate(part)
            return codec.put_string(self.table, reader_of(content))
        if codec.kind == values.TIME:
            return put_int64(cells, take_old_time(r, codec.size))
        if codec.kind == values.DATETIME:
            number = take_old_datetime(r, codec.size, &date)
            return codec.put_moment(self.table, date, number)
        number = take_old_timestamp(r, codec.size)
        return put_int64(cells, number) if number else self.table.put_substitute(codec.index)

    cdef int patched(self, Field* field, Reader* r) except -1:
        cdef Codec codec = <Codec>field.codec
        cdef Reader part
        cdef bytes text
        if field.before != WAS_VALUE:
            raise Undecodable(f"column {codec.column.name} was logged as a JSON diff without its old value")
        before = json_text(take_bytes(&field.before_value, take_le(&field.before_value, field.size)))
        take_reader(r, take_le(r, field.size), &part)
        diffs = []
        while left(&part):
            operation = take_byte(&part)
            path = take_bytes(&part, take_packed(&part)).decode(errors="replace")
            value = None if operation == 2 else json_text(take_bytes(&part, take_packed(&part)))
            diffs.append((operation, path, value))
        try:
            text = apply_diffs(before, diffs).encode()
        except (LookupError, ValueError):
            raise Undecodable(f"a JSON diff does not fit the old value of column {codec.column.name}") from None
        return codec.put_string(self.table, reader_of(text))
