# cython: boundscheck=False, wraparound=False, cdivision=True
"""Text in any of MySQL's character sets to UTF-8, as the server converts it."""

cimport cython
from libc.stdlib cimport calloc, free

from tailrace.sources.native.cells cimport append, append_byte, free_buffer
from tailrace.sources.native.reader cimport left, reader_of, take, take_be, take_byte, take_le
from tailrace.sources.native.text cimport append_utf8, is_utf8, utf8_length

from tailrace.sources.mysql.charsets import CHARSETS, character
from tailrace.sources.mysql.types import UnknownType

cdef enum:
    UTF8, UCS2, UTF16, UTF16LE, UTF32, SINGLE, DOUBLE, SHIFT_JIS, EUC_JP, GB18030

cdef dict _FORMS = {
    "utf8mb4": UTF8, "utf8mb3": UTF8, "binary": UTF8, "ucs2": UCS2, "utf16": UTF16, "utf16le": UTF16LE,
    "utf32": UTF32, "big5": DOUBLE, "euckr": DOUBLE, "gb2312": DOUBLE, "gbk": DOUBLE, "sjis": SHIFT_JIS,
    "cp932": SHIFT_JIS, "ujis": EUC_JP, "eucjpms": EUC_JP, "gb18030": GB18030,
}
cdef dict _made = {}


cpdef Transcoder transcoder(str charset):
    if charset not in _made:
        if charset not in CHARSETS:
            raise UnknownType(f"The character set {charset} is unknown", "Leave out the tables that use it.")
        _made[charset] = Transcoder(charset)
    return _made[charset]


@cython.final
cdef class Transcoder:
    def __cinit__(self, str charset):
        self.charset = charset
        self.form = _FORMS.get(charset, SINGLE)
        if self.form >= SINGLE:
            self.known = <int32_t*>calloc(65536, sizeof(int32_t))
            if self.known == NULL:
                raise MemoryError

    def __dealloc__(self):
        free(self.known)

    def decode(self, bytes text):
        cdef Buffer out = Buffer(NULL, 0, 0)
        try:
            self.convert(reader_of(text), &out)
            return (<char*>out.data)[:out.size].decode() if out.size else ""
        finally:
            free_buffer(&out)

    cdef int convert(self, Reader text, Buffer* out) except -1:
        cdef int code, lossy = 0
        if self.form == UTF8 and is_utf8(text.at, left(&text)):
            return append(out, text.at, left(&text))
        while left(&text):
            code = self.next_character(&text)
            if code < 0 or 0xD800 <= code < 0xE000 or code > 0x10FFFF:
                code, lossy = 63, 1
            if code < 0x80:
                append_byte(out, code)
            else:
                append_utf8(out, code)
        return lossy

    cdef int next_character(self, Reader* text) except -2:
        cdef unsigned int code, low
        cdef size_t length = 1
        cdef uint8_t first = text.at[0]
        if self.form == UTF8:
            length = utf8_length(text.at, left(text))
            take(text, 1)
            if length < 2:
                return first if length else -1
            code = first & (0x7F >> length)
            for _ in range(length - 1):
                code = code << 6 | (take_byte(text) & 0x3F)
            return code
        if self.form < SINGLE:
            length = 4 if self.form == UTF32 else 2
        elif self.form == DOUBLE:
            length += first > 0x80
        elif self.form == SHIFT_JIS:
            length += 0x80 < first < 0xA0 or 0xE0 <= first <= 0xFC
        elif self.form == EUC_JP:
            length += (first >= 0x8E) + (first == 0x8F)
        elif self.form == GB18030 and first > 0x80:
            length = 4 if left(text) > 1 and 0x30 <= text.at[1] <= 0x39 else 2
        if self.form > SINGLE and left(text) > 1 and text.at[1] < 0x30:  # never swallow a quote
            length = 1
        if length > left(text):
            take(text, left(text))
            return -1
        code = take_le(text, 2) if self.form == UTF16LE else take_be(text, length)
        if self.form >= SINGLE:
            if length > 2:
                return character(self.charset, code)
            if not self.known[code]:
                self.known[code] = character(self.charset, code) + 2
            return self.known[code] - 2
        if self.form in (UTF16, UTF16LE) and 0xD800 <= code < 0xDC00 and left(text) >= 2:
            low = take_le(text, 2) if self.form == UTF16LE else take_be(text, 2)
            return 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF)) if 0xDC00 <= low < 0xE000 else -1
        return min(code, 0x110000)
