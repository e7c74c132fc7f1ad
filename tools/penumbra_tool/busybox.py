"""Changes to the built-in guest's busybox, which has no setting for either."""

from collections.abc import Iterable

from .errors import ToolError

_FIRST_NAMES = b"[\0[[\0"


def without_cursor_query(binary: bytes) -> bytes:
    """The shell asks for the cursor's place after each prompt, which would litter every log.

    It needs no answer, so the question becomes an empty string.
    """
    return binary.replace(b"\x1b[6n\0", bytes(5))


def applets(binary: bytes) -> list[str]:
    """The names in its table, which is sorted and ends with an empty one."""
    if binary.count(_FIRST_NAMES) != 1:
        raise ToolError("the guest's busybox has no table of applets where one is expected")
    table = binary[binary.index(_FIRST_NAMES) :].partition(b"\0\0")[0]
    return table.decode().split("\0")


def without_applets(binary: bytes, unwanted: Iterable[str]) -> bytes:
    """Busybox runs its own applet in the place of any program of that name, whatever PATH says.

    Each unwanted one gets another last character, if one keeps the table in order.
    """
    names = applets(binary)
    old_table = "\0".join(names).encode()
    for name in unwanted:
        at = names.index(name)
        before, after = ["", *names, "\x7f"][at : at + 3 : 2]
        spellings = (name[:-1] + chr(code) for code in range(1, 0x7F))
        names[at] = next((new for new in spellings if before < new < after and new != name), name)
    return binary.replace(old_table, "\0".join(names).encode())
