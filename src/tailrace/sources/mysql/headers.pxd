from libc.stdint cimport uint64_t

from tailrace.sources.native.reader cimport Reader

cdef tuple take_table_name(Reader* r)
cdef object take_table_map(Reader r)
cdef object make_statement(Reader status, Reader database, Reader text, bint thread_specific)
cdef uint64_t take_varint(Reader* r) except? 0xFFFFFFFFFFFFFFFE
cdef str source_name(bytes uuid, bytes tag)
cdef object take_gtid_set(Reader r)
