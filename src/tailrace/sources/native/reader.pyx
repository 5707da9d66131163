"""The errors of the bounds-checked reader, whose inline functions are in `reader.pxd`."""

from tailrace.model.errors import Damaged


cdef int damaged(str cause) except -1:
    raise Damaged(
        f"The source sent data that does not follow its format: {cause}",
        "Nothing was skipped. If it happens again at the same place, check the server's log files.",
    )


cdef int overrun(size_t wanted, size_t left) except -1:
    return damaged(f"{wanted} bytes were expected and {left} are left")
