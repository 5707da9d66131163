# cython: boundscheck=False, wraparound=False, cdivision=True
"""The parts of events that are rare enough to become Python values."""

from libc.stdint cimport uint64_t

from tailrace.sources.mysql.packets cimport take_packed
from tailrace.sources.native.reader cimport (
    left, take, take_byte, take_bytes, take_le, take_reader,
)

from uuid import UUID

from tailrace.sources.mysql.charsets import charset_of_collation
from tailrace.sources.mysql.gtids import GtidSet
from tailrace.sources.mysql.layout import META_SIZES, TableMap
from tailrace.sources.mysql.statements import Statement
from tailrace.sources.mysql.transcode import transcoder

cdef dict _STATUS_SIZES = {0: 4, 3: 4, 7: 2, 8: 2, 9: 8, 10: 4}


cdef str _take_name(Reader* r):
    return take_bytes(r, take_packed(r)).decode(errors="replace")


cdef list _take_bits(Reader* r, size_t count, bint highest_first):
    cdef bytes bits = take_bytes(r, (count + 7) // 8)
    cdef size_t i
    return [bool(bits[i >> 3] >> (7 - (i & 7) if highest_first else i & 7) & 1) for i in range(count)]


cdef tuple take_table_name(Reader* r):
    database = _take_name(r)
    take(r, 1)
    name = _take_name(r)
    take(r, 1)
    return database, name


cdef object take_table_map(Reader r):
    cdef Reader part
    types = take_bytes(&r, take_packed(&r))
    take_reader(&r, take_packed(&r), &part)
    metadata = [take_le(&part, META_SIZES.get(kind, 0)) for kind in types]
    found = TableMap(list(types), metadata, _take_bits(&r, len(types), False))
    while left(&r):
        kind = take_byte(&r)
        take_reader(&r, take_packed(&r), &part)
        if kind == 1:
            found.unsigned = _take_bits(&part, left(&part) * 8, True)
        elif kind == 2:
            found.usual_collation = take_packed(&part)
            while left(&part):
                index = take_packed(&part)
                found.collations[index] = take_packed(&part)
        elif kind == 3:
            while left(&part):
                found.collations[len(found.collations)] = take_packed(&part)
        elif kind == 4:
            while left(&part):
                found.names.append(_take_name(&part))
    return found


cdef object make_statement(Reader status, Reader database, Reader text, bint thread_specific):
    sql_mode, charset, databases = 0, None, None
    while left(&status):
        code = take_byte(&status)
        if code == 1:
            sql_mode = take_le(&status, 8)
        elif code == 4:
            charset = charset_of_collation(take_le(&status, 2))
            take(&status, 4)
        elif code in (5, 6, 11):
            for _ in range(2 if code == 11 else 1):
                take(&status, take_byte(&status))
        elif code == 12:
            count = take_byte(&status)
            if count != 254:  # too many to list
                names = take_bytes(&status, left(&status)).split(b"\0", count)
                databases = frozenset([name.decode(errors="replace") for name, _ in zip(names, range(count))])
            break
        elif code in _STATUS_SIZES:
            take(&status, _STATUS_SIZES[code])
        else:
            break  # all that matters here comes before the newer codes
    return Statement(
        transcoder(charset or "utf8mb4").decode(take_bytes(&text, left(&text))),
        take_bytes(&database, left(&database)).decode(errors="replace"),
        sql_mode,
        databases,
        thread_specific,
    )


cdef uint64_t take_varint(Reader* r) except? 0xFFFFFFFFFFFFFFFE:
    """The serialisation that came with tagged GTIDs: the low one bits count the further bytes."""
    cdef int first = take_byte(r), more = 0
    while first >> more & 1:
        more += 1
    if more == 8:
        return take_le(r, 8)
    return take_le(r, more) << (7 - more) | first >> (more + 1)


cdef str source_name(bytes uuid, bytes tag):
    return str(UUID(bytes=uuid)) + (":" + tag.decode(errors="replace") if tag else "")


cdef object take_gtid_set(Reader r):
    cdef uint64_t count = take_le(&r, 8)
    cdef bint tagged = count >> 56 == 1
    gtids = GtidSet()
    for _ in range(count >> 8 & 0xFFFFFFFFFFFFULL if tagged else count):
        uuid = take_bytes(&r, 16)
        source = source_name(uuid, take_bytes(&r, take_varint(&r)) if tagged else b"")
        for _ in range(take_le(&r, 8)):
            first = take_le(&r, 8)
            gtids.add(source, first, take_le(&r, 8))
    return gtids
