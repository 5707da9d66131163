# Protocol Buffers' wire format, read in place.

from libc.stdint cimport uint64_t

from tailrace.sources.native.reader cimport Reader, damaged, take, take_byte, take_reader

ctypedef struct Field:
    uint64_t number
    uint64_t value  # of a varint, else 0
    Reader body  # of a string or a message, else empty


cdef inline uint64_t take_varint(Reader* r) except? 0xFFFFFFFFFFFFFFFE:
    cdef uint64_t value = 0, byte
    cdef int shift
    for shift in range(0, 70, 7):
        byte = take_byte(r)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    damaged("a number has more than ten bytes")


cdef inline bint next_field(Reader* message, Field* field) except -1:
    if message.at == message.end:
        return False
    cdef uint64_t tag = take_varint(message)
    cdef int wire_type = tag & 7
    field.number = tag >> 3
    field.value = 0
    field.body.at = field.body.end = message.at
    if wire_type == 2:
        take_reader(message, take_varint(message), &field.body)
    elif wire_type == 0:
        field.value = take_varint(message)
    elif wire_type == 1:
        take(message, 8)
    elif wire_type == 5:
        take(message, 4)
    else:
        damaged("a field has an unknown wire type")
    return True
