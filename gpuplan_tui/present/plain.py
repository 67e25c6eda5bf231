"""ASCII for a terminal that draws nothing else: when it is needed, and what stands for a sign."""

import locale
import os
import sys
import unicodedata

from rich.cells import cell_len

_STAND_INS = {
    " ": "\xa0▂▃▄▅▆▇🔎",  # the part blocks are the ends of a scrollbar
    "-": "─━┄╌╸╺═▔▁▀\u2013—",
    "|": "│┃║▏▎▍▌▋▊▉▐▕",
    "#": "█▓▒■",
    ".": "·░",
    "~": "…⋯",
    "*": "•●◆★",
    "o": "○°",
    "x": "\xd7✗",
    "+": "✓",
    ">": "→▶▸»↪",
    "<": "←◀◂⏎",
    "^": "↑▲▴△",
    "v": "↓▼▾▽",
    "u": "\xb5",
}
_SIGNS = {sign: plain for plain, signs in _STAND_INS.items() for sign in signs}
_COERCED = ("C.UTF-8", "C.utf8", "UTF-8")  # what Python puts in place of the C locale (PEP 538)


def _stand_in(char: str) -> str:
    if char in _SIGNS:
        return _SIGNS[char].ljust(cell_len(char))
    return "+" if unicodedata.name(char, "").startswith("BOX DRAWINGS") else "?" * cell_len(char)


def in_cells(text: str) -> str:
    """ASCII that fills the same cells. A letter that has no stand-in is `?`."""
    if text.isascii():
        return text
    cells = cell_len(text)  # a joined emoji is narrower than its parts
    return "".join(char if char.isascii() else _stand_in(char) for char in text)[:cells].ljust(
        cells
    )


def escaped(text: str) -> str:
    """ASCII that loses nothing, for text that may be copied or piped."""
    return text.encode("ascii", "backslashreplace").decode()


def locale_lacks_unicode() -> bool:
    """No locale at all, as in most containers, says nothing, and counts as UTF-8."""
    if sys.platform == "win32":
        return False
    characters = os.environ.get("LC_CTYPE")
    coerced = bool(sys.flags.utf8_mode) and characters in _COERCED
    name = os.environ.get("LC_ALL") or (None if coerced else characters) or os.environ.get("LANG")
    if not name or "utf" in name.lower():
        return False
    return coerced or name in ("C", "POSIX") or "utf" not in locale.getencoding().lower()


def terminal_lacks_unicode() -> bool:
    """The Linux console's fonts have few of our signs, and a serial terminal has none."""
    return locale_lacks_unicode() or os.environ.get("TERM", "").startswith(("linux", "vt", "dumb"))
