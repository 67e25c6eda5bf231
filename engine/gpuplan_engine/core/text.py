"""Text: reading it however it was saved, making it safe to show, and wording counts."""

import codecs
import re
import unicodedata
from collections.abc import Sequence

_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_INVISIBLE = ("Cc", "Cf", "Cs", "Zl", "Zp")
# Where the list separator is a semicolon, a spreadsheet starts a new cell after one.
_FORMULA = re.compile(r"(^|;)(?=[ \"]*[-=+@\uff0d\uff1d\uff0b\uff20])")


def clean(text: str) -> str:
    """One line, with control, direction and undecodable characters written as visible escapes."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _INVISIBLE else char for char in text
    )


def no_formula(cell: str) -> str:
    """For CSV: a spreadsheet runs text that starts like a formula."""
    return _FORMULA.sub(r"\1'", cell)


def decode(data: bytes) -> str:
    """What a byte order mark says; with none, UTF-8 or UTF-16, else Windows-1252."""
    if marked := next((name for mark, name in _MARKS if data.startswith(mark)), None):
        return data.decode(marked, "replace")  # a log may be cut in the middle of a character
    encoding = "utf-8"
    if b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def counted(count: int, noun: str) -> str:
    """Such as "1 run", "1,200 runs" or "2 fixes"."""
    return f"{count:,} {noun}{('es' if noun.endswith('x') else 's') * (count != 1)}"


def first_few(names: Sequence[str], most: int, separator: str = ", ") -> str:
    """Such as "a, b and 3 more"."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return separator.join(names[:most]) + more
