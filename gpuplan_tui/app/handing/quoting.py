"""A command's words as one line for the user's shell, in which every word stays text."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from gpuplan_engine.core.errors import InputError
from gpuplan_engine.core.text import clean

ShellName = Literal["sh", "pwsh", "powershell", "cmd"]
TITLES = {"sh": "sh", "pwsh": "PowerShell 7", "powershell": "Windows PowerShell", "cmd": "cmd"}
_PROGRAMS: dict[str, ShellName] = {
    "pwsh.exe": "pwsh",
    "powershell.exe": "powershell",
    "cmd.exe": "cmd",
    "bash.exe": "sh",
}
_CONTINUES = {"sh": "\\", "pwsh": "`", "powershell": "`", "cmd": "^"}
_BARE_ON_WINDOWS = re.compile(r"--?[A-Za-z-]*|[0-9]+|[A-Za-z_./\\][\w./\\:+-]*", re.ASCII)
_NAMED_ESCAPES = {"\n": "\\n", "\t": "\\t", "\\": "\\\\"}


def users_shell() -> ShellName:
    """On Windows, the one that started the app; with none, the one that Windows always has."""
    if sys.platform != "win32":
        return "sh"
    else:
        import psutil

        try:
            names = (parent.name().lower() for parent in psutil.Process().parents())
            return next((_PROGRAMS[name] for name in names if name in _PROGRAMS), "powershell")
        except (psutil.Error, OSError):
            return "powershell"


def _for_sh(word: str) -> str:
    """A control character is written as an escape, which bash, zsh and ksh read."""
    if clean(word) == word:
        return shlex.quote(word)

    def escaped(char: str) -> str:
        if char in _NAMED_ESCAPES or (clean(char) == char and char not in "'!"):
            return _NAMED_ESCAPES.get(char, char)
        return "".join(f"\\{byte:03o}" for byte in os.fsencode(char))

    return "$'" + "".join(map(escaped, word)) + "'"


def _refused(word: str, shell: ShellName) -> InputError:
    message = f"{TITLES[shell]} cannot be given '{clean(word[:60])}' as it is."
    return InputError("unquotable", message, "W saves the report.")


def _backslashed(word: str) -> str:
    """A quote, and the backslashes before it, as a Windows program reads them."""
    return re.sub(r'(\\*)"', r'\1\1\\"', word)


def _for_powershell(word: str, shell: ShellName) -> str:
    if word == "--%":  # it is dropped even in quotes
        raise _refused(word, shell)
    if shell == "powershell":  # it passes a word on without escaping it, and drops an empty one
        if not word or (re.search(r"\s", word) and ('"' in word or word.endswith("\\"))):
            raise _refused(word, shell)
        word = _backslashed(word)
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"


def _for_cmd(word: str) -> str:
    """Quotes do not hold back `%`, so such a word has carets, and none inside a variable's name."""
    quoted = '"' + re.sub(r"(\\+)$", r"\1\1", _backslashed(word)) + '"'
    if re.search(r'["%!]', word):
        return re.sub(r'[()%!^"<>&|]|(?<=%).', r"^\g<0>", quoted)
    return quoted


def quoted(word: str, shell: ShellName) -> str:
    """Raises `InputError` for a word that the shell has no sure way to pass on."""
    if "\0" in word or (shell != "sh" and clean(word) != word):
        raise _refused(word, shell)
    if shell == "sh":
        return _for_sh(word)
    if _BARE_ON_WINDOWS.fullmatch(word):
        return word
    return _for_cmd(word) if shell == "cmd" else _for_powershell(word, shell)


def line(commands: Sequence[Sequence[str]], shell: ShellName) -> str:
    lines = (" ".join(quoted(word, shell) for word in words) for words in commands)
    return (" & " if shell == "cmd" else "; ").join(lines)


def folded(words: Sequence[str], shell: ShellName, width: int) -> str:
    """On lines that the shell joins again, for selecting on the screen."""
    lines, pieces = [""], list[str]()
    for before, word in pairwise(["", *words]):
        is_value = before.startswith("--") and not word.startswith("-")
        pieces.append(f"{pieces.pop()} {quoted(word, shell)}" if is_value else quoted(word, shell))
    for word in pieces:
        if lines[-1] and len(lines[-1]) + len(word) + 3 > width:
            lines.append(" ")
        lines[-1] = f"{lines[-1]} {word}" if lines[-1] else word
    return f" {_CONTINUES[shell]}\n".join(lines)
