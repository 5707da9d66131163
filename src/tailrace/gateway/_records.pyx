# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Columns of keys, values and headers as the records of a Kafka batch."""

import numpy as np

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy


cdef class Cells:
    """Byte strings inside `data`. A length of -1 is NULL."""

    cdef const int64_t[::1] starts
    cdef const int64_t[::1] lengths
    cdef const uint8_t[::1] data

    def __cinit__(self, const int64_t[::1] starts, const int64_t[::1] lengths, const uint8_t[::1] data):
        cdef Py_ssize_t i
        if starts.shape[0] != lengths.shape[0]:
            raise ValueError("starts and lengths differ in number")
        for i in range(starts.shape[0]):
            if starts[i] < 0 or lengths[i] < -1 or lengths[i] > data.shape[0] - starts[i]:
                raise ValueError("a cell lies outside its data")
        self.starts, self.lengths, self.data = starts, lengths, data


cdef inline int64_t put_varint(uint8_t* out, int64_t at, int64_t number) noexcept nogil:
    """Like `put_cell`, gives the place after it, and only measures if `out` is NULL."""
    cdef uint64_t rest = (<uint64_t>number << 1) ^ <uint64_t>(number >> 63)
    while rest >= 0x80:
        if out:
            out[at] = <uint8_t>(rest | 0x80)
        rest >>= 7
        at += 1
    if out:
        out[at] = <uint8_t>rest
    return at + 1


cdef inline int64_t put_cell(uint8_t* out, int64_t at, Cells cells, Py_ssize_t i) noexcept nogil:
    cdef int64_t length = cells.lengths[i]
    at = put_varint(out, at, length)
    if length <= 0:
        return at
    if out:
        memcpy(out + at, &cells.data[cells.starts[i]], length)
    return at + length


def frame(
    const int64_t[::1] deltas,
    Cells keys not None,
    Cells values not None,
    const int64_t[::1] headers,
    Cells names not None,
    Cells contents not None,
):
    """The records' bytes, and their bounds in those. Record i has the headers from headers[i] to the next."""
    cdef Py_ssize_t count = deltas.shape[0], i, h
    cdef int64_t most = min(names.starts.shape[0], contents.starts.shape[0])
    if not count == keys.starts.shape[0] == values.starts.shape[0] == headers.shape[0] - 1:
        raise ValueError("the columns differ in length")
    for i in range(count):
        if not (0 <= headers[i] <= headers[i + 1] <= most and 0 <= deltas[i] < 1 << 31):
            raise ValueError("an offset or a header is out of range")
    bounds_array, data = np.zeros(count + 1, np.int64), None
    cdef int64_t[::1] bounds = bounds_array, sizes = np.empty(count, np.int64)
    cdef uint8_t* out = NULL
    cdef int64_t at
    for _ in range(2):  # measure, then write
        with nogil:
            for i in range(count):
                at = put_varint(out, bounds[i], sizes[i]) if out else 0
                at = put_varint(out, at, 0)  # the attributes
                at = put_varint(out, at, 0)  # all have the batch's time
                at = put_varint(out, at, deltas[i])
                at = put_cell(out, put_cell(out, at, keys, i), values, i)
                at = put_varint(out, at, headers[i + 1] - headers[i])
                for h in range(headers[i], headers[i + 1]):
                    at = put_cell(out, put_cell(out, at, names, h), contents, h)
                if not out:
                    sizes[i] = at
                    bounds[i + 1] = put_varint(NULL, bounds[i], at) + at
        if data is None:
            data = PyBytes_FromStringAndSize(NULL, bounds[count])
            out = <uint8_t*>PyBytes_AS_STRING(data)
    return data, bounds_array
