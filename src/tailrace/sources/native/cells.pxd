# A growable Arrow column. Use the `put_` function that fits the column's type:
#   put_bool: boolean    put_int32: int32, date    put_int64: int64, timestamp, timestamptz
#   put_float32, put_float64    put_decimal: the unscaled value    put_bytes: string (valid UTF-8), binary

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

cdef extern from *:
    ctypedef long long int128 "__int128"

ctypedef struct Buffer:
    uint8_t* data
    size_t size
    size_t capacity

ctypedef struct Cells:
    size_t width  # of a value; 0 for string and binary
    size_t length
    size_t capacity
    size_t usual  # the length at which it was last taken
    uint8_t* values  # or, where `width` is 0, `length + 1` offsets into `heap`
    uint8_t* validity  # NULL until there is a NULL; bits past `length` are set
    Buffer heap
    int64_t* tally  # counts the bytes put in `heap`
    int128 beyond  # the least decimal that has too many digits

cdef int grow_buffer(Buffer* buffer, size_t extra) except -1
cdef void free_buffer(Buffer* buffer) noexcept

cdef int open_cells(Cells* cells, object arrow_type, int64_t* tally) except -1
cdef void free_cells(Cells* cells) noexcept
cdef int grow_cells(Cells* cells) except -1
cdef int put_null(Cells* cells) except -1
cdef int too_long() except -1
cdef int too_wide() except -1
cdef void truncate_cells(Cells* cells, size_t length) noexcept
# The first `count` cells as a pyarrow array, which takes over their memory. The rest move to the front.
cdef object take_cells(Cells* cells, size_t count, object arrow_type)


cdef inline uint8_t* reserve(Buffer* buffer, size_t extra) except NULL:
    """Room for `extra` bytes at the end. The caller adds what it uses to `size`."""
    if extra >= buffer.capacity - buffer.size:
        grow_buffer(buffer, extra)
    return buffer.data + buffer.size


cdef inline int append(Buffer* buffer, const void* data, size_t size) except -1:
    memcpy(reserve(buffer, size), data, size)
    buffer.size += size
    return 0


cdef inline int append_byte(Buffer* buffer, uint8_t byte) except -1:
    reserve(buffer, 1)[0] = byte
    buffer.size += 1
    return 0


cdef inline int put_fixed(Cells* cells, const void* value, size_t width) except -1:
    if width != cells.width:
        raise TypeError("the value does not fit the column's type")
    if cells.length == cells.capacity:
        grow_cells(cells)
    memcpy(cells.values + cells.length * width, value, width)
    cells.length += 1
    return 0


cdef inline int put_bool(Cells* cells, uint8_t value) except -1:
    return put_fixed(cells, &value, 1)


cdef inline int put_int32(Cells* cells, int32_t value) except -1:
    return put_fixed(cells, &value, 4)


cdef inline int put_int64(Cells* cells, int64_t value) except -1:
    return put_fixed(cells, &value, 8)


cdef inline int put_float32(Cells* cells, float value) except -1:
    return put_fixed(cells, &value, 4)


cdef inline int put_float64(Cells* cells, double value) except -1:
    return put_fixed(cells, &value, 8)


cdef inline int put_decimal(Cells* cells, int128 value) except -1:
    if value >= cells.beyond or value <= -cells.beyond:
        too_wide()
    return put_fixed(cells, &value, 16)


cdef inline int end_bytes(Cells* cells) except -1:
    """Make one value of all that was appended to `cells.heap` since the last."""
    if cells.width:
        raise TypeError("the value does not fit the column's type")
    if cells.heap.size > 0x7FFFFFFF:
        too_long()
    if cells.length == cells.capacity:
        grow_cells(cells)
    cdef int32_t* offsets = <int32_t*>cells.values + cells.length
    offsets[1] = <int32_t>cells.heap.size
    cells.tally[0] += offsets[1] - offsets[0]
    cells.length += 1
    return 0


cdef inline int put_bytes(Cells* cells, const void* data, size_t size) except -1:
    append(&cells.heap, data, size)
    return end_bytes(cells)


cdef inline int put_ascii(Cells* cells, const uint8_t* data, size_t size) except -1:
    """A short way for short text, which is checked as it is copied. False, and nothing put, for any other."""
    cdef uint64_t word, seen = 0
    cdef size_t at = 0
    if size > 256:
        return False
    cdef uint8_t* out = reserve(&cells.heap, size)
    while size >= 8 and at < size:
        at = min(at, size - 8)  # the last word overlaps the one before
        memcpy(&word, data + at, 8)
        memcpy(out + at, &word, 8)
        seen |= word
        at += 8
    for at in range(at, size):
        out[at] = data[at]
        seen |= data[at]
    if seen & <uint64_t>0x8080808080808080:
        return False
    cells.heap.size += size
    end_bytes(cells)
    return True
