# cython: boundscheck=False, wraparound=False, cdivision=True
"""Growable columns whose memory passes to pyarrow without a copy."""

from libc.stdint cimport uintptr_t
from libc.stdlib cimport free, realloc
from libc.string cimport memset

from tailrace.sources.native.reader cimport damaged

import pyarrow as pa

from tailrace.model.errors import TailraceError


cdef class _Owner:
    cdef void* memory

    def __dealloc__(self):
        free(self.memory)


cdef object _hand_over(uint8_t** memory, size_t size):
    cdef _Owner owner = _Owner.__new__(_Owner)
    if memory[0] == NULL:
        return pa.py_buffer(bytes(size))
    owner.memory, memory[0] = memory[0], NULL
    return pa.foreign_buffer(<uintptr_t>owner.memory, size, owner)


cdef int _resize(uint8_t** memory, size_t size) except -1:
    cdef void* moved = realloc(memory[0], size)
    if moved == NULL:
        raise MemoryError
    memory[0] = <uint8_t*>moved
    return 0


cdef int grow_buffer(Buffer* buffer, size_t extra) except -1:
    if extra > <size_t>1 << 40:
        raise MemoryError
    cdef size_t capacity = max(buffer.size + extra + 64, buffer.capacity * 2)
    _resize(&buffer.data, capacity)
    buffer.capacity = capacity
    return 0


cdef void free_buffer(Buffer* buffer) noexcept:
    free(buffer.data)
    memset(buffer, 0, sizeof(Buffer))


cdef int open_cells(Cells* cells, object arrow_type, int64_t* tally) except -1:
    memset(cells, 0, sizeof(Cells))
    cells.tally = tally
    if not (pa.types.is_string(arrow_type) or pa.types.is_binary(arrow_type)):
        cells.width = max(1, arrow_type.bit_width // 8)
    cells.beyond = 1
    for _ in range(getattr(arrow_type, "precision", 0)):
        cells.beyond *= 10
    return 0


cdef void free_cells(Cells* cells) noexcept:
    free(cells.values)
    free(cells.validity)
    free_buffer(&cells.heap)
    cells.values = cells.validity = NULL
    cells.length = cells.capacity = 0


cdef int grow_cells(Cells* cells) except -1:
    cdef size_t capacity = max(<size_t>16, cells.capacity * 2)
    if capacity == 1024 and cells.usual > capacity:  # a busy table is spared the copies of doubling
        capacity = (cells.usual + cells.usual // 8 + 8) & ~<size_t>7
        if cells.heap.size:
            reserve(&cells.heap, min(cells.heap.size * (capacity // cells.length), <size_t>16 << 20))
    _resize(&cells.values, capacity * cells.width if cells.width else (capacity + 1) * 4)
    if not cells.capacity:
        memset(cells.values, 0, 4)
    if cells.validity != NULL:
        _resize(&cells.validity, capacity // 8)
        memset(cells.validity + cells.capacity // 8, 0xFF, (capacity - cells.capacity) // 8)
    cells.capacity = capacity
    return 0


cdef int put_null(Cells* cells) except -1:
    cdef size_t row = cells.length
    if row == cells.capacity:
        grow_cells(cells)
    if cells.validity == NULL:
        _resize(&cells.validity, cells.capacity // 8)
        memset(cells.validity, 0xFF, cells.capacity // 8)
    cells.validity[row >> 3] &= ~(1 << (row & 7))
    if cells.width:
        memset(cells.values + row * cells.width, 0, cells.width)
    else:
        cells.heap.size = (<int32_t*>cells.values)[row]
        (<int32_t*>cells.values)[row + 1] = <int32_t>cells.heap.size
    cells.length += 1
    return 0


cdef int too_wide() except -1:
    return damaged("a decimal has more digits than its column")


cdef int too_long() except -1:
    raise TailraceError("One column of one batch holds more than 2 GB", "Leave that table out.")


cdef void truncate_cells(Cells* cells, size_t length) noexcept:
    cdef size_t row
    if length > cells.length:
        return
    if cells.validity != NULL:
        for row in range(length, cells.length):
            cells.validity[row >> 3] |= 1 << (row & 7)
    if not cells.width:
        cells.heap.size = (<int32_t*>cells.values)[length] if length else 0
    cells.length = length


cdef object take_cells(Cells* cells, size_t count, object arrow_type):
    cdef Cells whole = cells[0]
    cdef int32_t* offsets = <int32_t*>whole.values
    cdef size_t row
    if count > whole.length:
        raise ValueError("a column is shorter than its batch")
    cells.usual = count
    cells.values = cells.validity = cells.heap.data = NULL
    cells.length = cells.capacity = cells.heap.size = cells.heap.capacity = 0
    try:
        for row in range(count, whole.length):
            if whole.validity != NULL and not whole.validity[row >> 3] >> (row & 7) & 1:
                put_null(cells)
            elif whole.width:
                put_fixed(cells, whole.values + row * whole.width, whole.width)
            else:
                put_bytes(cells, whole.heap.data + offsets[row], offsets[row + 1] - offsets[row])
        buffers = [_hand_over(&whole.validity, (count + 7) // 8) if whole.validity != NULL else None]
        if whole.width:
            buffers.append(_hand_over(&whole.values, count * whole.width))
        else:
            heap = _hand_over(&whole.heap.data, offsets[count] if count else 0)
            buffers += [_hand_over(&whole.values, (count + 1) * 4), heap]
    finally:
        free_cells(&whole)
    if whole.width == 1 and pa.types.is_boolean(arrow_type):
        return pa.Array.from_buffers(pa.uint8(), count, buffers).cast(arrow_type)
    return pa.Array.from_buffers(arrow_type, count, buffers)
