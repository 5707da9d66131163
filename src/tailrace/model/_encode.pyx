# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Rows as bytes that are equal exactly when the rows are, so that any key is one Arrow column."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcpy, memset

import pyarrow as pa

cdef enum Kind:
    FIXED, FLOAT, DOUBLE, BITS, BYTES, LIST


cdef inline uint8_t* address(buffer):
    return NULL if buffer is None else <uint8_t*><uintptr_t>buffer.address


cdef class Cells:
    """A view of one Arrow array. Arrow has validated the offsets, so they are followed unchecked."""

    cdef object array
    cdef Kind kind
    cdef int64_t offset, width
    cdef const uint8_t* valid
    cdef const uint8_t* data
    cdef const int32_t* offsets
    cdef Cells items

    def __init__(self, array):
        buffers = array.buffers()
        self.array = array
        self.offset = array.offset
        self.valid = address(buffers[0]) if array.null_count else NULL
        self.data = address(buffers[1])
        self.offsets = <const int32_t*>self.data
        if array.type in (pa.string(), pa.binary()):
            self.kind = BYTES
            self.data = address(buffers[2])
        elif pa.types.is_list(array.type):
            self.kind = LIST
            self.items = Cells(array.values)
        elif array.type == pa.bool_():
            self.kind = BITS
            self.width = 1
        else:
            self.width = array.type.byte_width
            self.kind = FLOAT if array.type == pa.float32() else DOUBLE if array.type == pa.float64() else FIXED

    cdef int64_t put(self, int64_t row, uint8_t* out) noexcept:
        """Write a cell, or only measure it if `out` is NULL. Returns its size."""
        cdef int64_t i = row + self.offset, size, item
        cdef int32_t length
        cdef double number
        cdef bint present = self.valid == NULL or (self.valid[i >> 3] >> (i & 7)) & 1
        if out != NULL:
            out[0] = present
        if not present:
            return 1
        if self.kind == BYTES or self.kind == LIST:
            length = self.offsets[i + 1] - self.offsets[i]
            if out != NULL:
                memcpy(out + 1, &length, 4)
            if self.kind == BYTES:
                if out != NULL and length:
                    memcpy(out + 5, self.data + self.offsets[i], length)
                return 5 + <int64_t>length
            size = 5
            for item in range(self.offsets[i], self.offsets[i + 1]):
                size += self.items.put(item, NULL if out == NULL else out + size)
            return size
        if self.kind == FLOAT or self.kind == DOUBLE:
            if out != NULL:
                number = (<const float*>self.data)[i] if self.kind == FLOAT else (<const double*>self.data)[i]
                if number != number:  # NaNs differ in their bits
                    number = NAN
                elif number == 0:  # so do 0.0 and -0.0
                    number = 0
                memcpy(out + 1, &number, 8)
            return 9
        if out != NULL:
            if self.kind == BITS:
                out[1] = (self.data[i >> 3] >> (i & 7)) & 1
            else:
                memcpy(out + 1, self.data + i * self.width, self.width)
        return 1 + self.width


cdef double NAN = float("nan")


def encode(batch):
    """One large_binary value per row of a record batch."""
    cdef int64_t rows = batch.num_rows, row, size, total = 0
    cdef Cells cells
    columns = [Cells(array) for array in batch.columns]
    offsets = pa.allocate_buffer(8 * (rows + 1))
    cdef int64_t* starts = <int64_t*>address(offsets)
    for row in range(rows + 1):
        starts[row] = 0
    for cells in columns:
        for row in range(rows):
            starts[row + 1] += cells.put(row, NULL)
    # starts[row + 1] is row's write cursor, and so ends as the start of the next row.
    for row in range(rows):
        size = starts[row + 1]
        starts[row + 1] = total
        total += size
    data = pa.allocate_buffer(total)
    cdef uint8_t* out = address(data)
    for cells in columns:
        for row in range(rows):
            starts[row + 1] += cells.put(row, out + starts[row + 1])
    return pa.Array.from_buffers(pa.large_binary(), rows, [None, offsets, data])


def buckets(encoded, uint32_t count):
    """A number below `count` for each value from `encode`, the same in every process."""
    cdef int64_t rows = len(encoded), row, i
    cdef uint64_t digest
    if count == 0 or encoded.type != pa.large_binary():
        raise ValueError("buckets needs encoded rows and a positive count")
    _, offsets, data = encoded.buffers()
    cdef const int64_t* starts = <const int64_t*>address(offsets) + <int64_t>encoded.offset
    cdef const uint8_t* values = address(data)
    result = pa.allocate_buffer(4 * rows)
    cdef int32_t* out = <int32_t*>address(result)
    for row in range(rows):
        digest = 0xCBF29CE484222325ULL  # FNV-1a
        for i in range(starts[row], starts[row + 1]):
            digest = (digest ^ values[i]) * 0x100000001B3ULL
        out[row] = (digest ^ (digest >> 32)) % count
    return pa.Array.from_buffers(pa.int32(), rows, [None, result])


cdef inline uint64_t mixed(uint64_t value) noexcept:
    value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9ULL
    value = (value ^ (value >> 27)) * 0x94D049BB133111EBULL
    return value ^ (value >> 31)


def digests(encoded):
    """64 well-mixed bits for each value from `encode`."""
    cdef int64_t rows = len(encoded), row, at
    cdef uint64_t digest, word
    if encoded.type != pa.large_binary():
        raise ValueError("digests needs encoded rows")
    _, offsets, data = encoded.buffers()
    cdef const int64_t* starts = <const int64_t*>address(offsets) + <int64_t>encoded.offset
    cdef const uint8_t* values = address(data)
    result = pa.allocate_buffer(8 * rows)
    cdef uint64_t* out = <uint64_t*>address(result)
    for row in range(rows):
        at = starts[row]
        digest = mixed(starts[row + 1] - at + 1)
        while at < starts[row + 1]:
            word = 0
            memcpy(&word, values + at, min(8, starts[row + 1] - at))
            digest = mixed((digest ^ word) + 0x9E3779B97F4A7C15ULL)
            at += 8
        out[row] = digest
    return pa.Array.from_buffers(pa.uint64(), rows, [None, result])


def are_last(const int64_t[::1] numbers):
    """For each number, a byte that says whether none after it is equal."""
    cdef int64_t rows = numbers.shape[0], row
    if rows >= 1 << 31:
        raise ValueError("are_last takes fewer than 2**31 numbers")
    cdef uint64_t slot, mask = (<uint64_t>2 << len(numbers).bit_length()) - 1
    table, result = pa.allocate_buffer(4 * (mask + 1)), pa.allocate_buffer(rows)
    cdef int32_t* seen = <int32_t*>address(table)
    cdef uint8_t* out = address(result)
    memset(seen, 0xFF, 4 * (mask + 1))
    for row in range(rows - 1, -1, -1):
        slot = mixed(numbers[row]) & mask
        while seen[slot] >= 0 and numbers[seen[slot]] != numbers[row]:
            slot = (slot + 1) & mask
        out[row] = seen[slot] < 0
        seen[slot] = row
    return result
