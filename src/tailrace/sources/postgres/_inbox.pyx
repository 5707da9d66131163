"""A queue of CopyData messages, filled from libpq with no Python object for each."""

cimport cython

from tailrace.sources.native.cells cimport append, free_buffer
from tailrace.sources.native.reader cimport reader, take_le, take_reader

ctypedef int (*GetCopyData)(void*, char**, int) noexcept nogil
ctypedef int (*ConsumeInput)(void*) noexcept nogil
ctypedef void (*FreeMemory)(void*) noexcept nogil


@cython.final
cdef class Inbox:
    def __dealloc__(self):
        free_buffer(&self.messages)

    def __bool__(self):
        return self.taken < self.messages.size

    def feed(self, bytes message):
        self.add(<const char*>message, len(message))

    def fill(self, size_t connection, tuple functions, size_t limit):
        """Move in what has arrived, up to about `limit` bytes, without waiting.

        `functions` are the addresses of PQgetCopyData, PQconsumeInput and PQfreemem. Gives the number of
        bytes, or -1 once the copy has ended or failed; what came before that is in the queue.
        """
        cdef GetCopyData get = <GetCopyData><size_t>functions[0]
        cdef ConsumeInput consume = <ConsumeInput><size_t>functions[1]
        cdef FreeMemory release = <FreeMemory><size_t>functions[2]
        cdef char* data
        cdef int size
        cdef size_t total = 0
        cdef bint starved = False
        while total < limit:
            size = get(<void*>connection, &data, 1)
            if size > 0:
                try:
                    self.add(data, size)
                finally:
                    release(data)
                total += size
                starved = False
            elif size == 0 and starved:
                break
            elif size < 0 or not consume(<void*>connection):
                return -1
            else:
                starved = True
        return total

    cdef int add(self, const void* data, size_t size) except -1:
        if self.taken == self.messages.size:
            self.taken = self.messages.size = 0
        append(&self.messages, &size, 4)
        return append(&self.messages, data, size)

    cdef int take(self, Reader* message) except -1:
        if self.taken == self.messages.size:
            return 0
        cdef Reader rest = reader(self.messages.data + self.taken, self.messages.size - self.taken)
        take_reader(&rest, take_le(&rest, 4), message)
        self.taken = rest.at - self.messages.data
        return 1
