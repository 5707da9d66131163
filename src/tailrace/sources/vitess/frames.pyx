# cython: boundscheck=False, wraparound=False
"""HTTP/2 framing, with no Python object per DATA frame."""

from libc.stdint cimport uint8_t

from tailrace.sources.native.cells cimport Buffer, append, free_buffer
from tailrace.sources.native.reader cimport (
    Reader, damaged, left, reader, take, take_be, take_byte, take_bytes, take_reader,
)

cdef enum:
    HEADER = 9
    DATA = 0
    PADDED = 8


def split_frames(const uint8_t[::1] received, size_t largest):
    """The whole frames' data joined, the other frames, the bytes used, and those that flow control counts."""
    cdef Reader rest = reader(&received[0] if len(received) else NULL, len(received)), ahead, payload
    cdef Buffer data = Buffer(NULL, 0, 0)
    cdef size_t size, padding, flow = 0
    cdef int kind, flags
    cdef unsigned int stream
    cdef list control = []
    try:
        while left(&rest) >= HEADER:
            ahead = rest
            size = take_be(&ahead, 3)
            kind = take_byte(&ahead)
            flags = take_byte(&ahead)
            stream = take_be(&ahead, 4) & 0x7FFFFFFF
            if size > largest:
                damaged("the server does not speak HTTP/2")
            if size > left(&ahead):
                break
            take_reader(&ahead, size, &payload)
            rest = ahead
            if kind != DATA:
                control.append((kind, flags, stream, take_bytes(&payload, size)))
                continue
            flow += size
            padding = take_byte(&payload) if flags & PADDED else 0
            if padding > left(&payload):
                damaged("an HTTP/2 frame is shorter than its padding")
            size = left(&payload) - padding
            append(&data, take(&payload, size), size)
        joined = (<char*>data.data)[:data.size] if data.size else b""
        return joined, control, len(received) - left(&rest), flow
    finally:
        free_buffer(&data)
