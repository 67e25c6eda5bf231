"""From a file's bytes to code, and from cuts in that code back to bytes."""

import ast
import codecs
import re
import tokenize
from collections.abc import Sequence
from dataclasses import dataclass

from . import notebooks
from .edits import Refused
from .source import Source, Unreadable, build
from .splicing.cuts import Cut, applied
from .splicing.saved import by_chunk

MOST_CODE = 4 * 2**20
MOST_NOTEBOOK = 128 * 2**20
_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_NOTEBOOK_START = re.compile(r'\s*\{\s*"(?:cells|metadata|nbformat|nbformat_minor)"\s*:')
_BINARY = "it holds NUL bytes, as a binary file does"
_COOKIE = re.compile(
    rb"(?:[ \t\f]*+(?:#[^\r\n]*+)?(?:\r\n?|\n))??[ \t\f]*+#[^\r\n]*?coding[:=][ \t]*([-\w.]+)"
)


@dataclass(frozen=True)
class Document:
    """`text` is the whole file after any byte order `mark`. `remarks` are codes and sentences."""

    data: bytes
    mark: bytes
    encoding: str
    text: str
    source: Source
    bad_cells: Sequence[tuple[int, Unreadable]] = ()
    remarks: Sequence[tuple[str, str]] = ()

    @property
    def is_unicode(self) -> bool:
        return self.encoding.startswith(("utf-8", "utf-16", "utf-32"))

    def check_writable(self, cuts: Sequence[Cut]) -> None:
        if self.is_unicode:
            return
        try:
            "".join(cut.text for cut in cuts).encode(self.encoding)
            faithful = self.text.encode(self.encoding) == self.data
        except UnicodeError:
            faithful = False
        if not faithful:
            raise Refused(f"the file cannot be written back as {self.encoding} byte for byte")

    def rewritten(self, cuts: Sequence[Cut]) -> bytes:
        self.check_writable(cuts)
        chunks = by_chunk(self.source, cuts)
        if self.source.notebook:
            inside = notebooks.cuts_in_json(self.text, chunks)
        else:
            inside = [cut for of_chunk in chunks.values() for cut in of_chunk]
        return self.mark + applied(self.text, inside).encode(self.encoding)

    def compile_all(self) -> None:
        """The compiler refuses more than the parser does. Raises `Unreadable`."""
        source = self.source
        if not source.notebook:
            build(source.text, 0)
            return
        for chunk in source.chunks:
            header = source.starts[chunk.first_line - 2]
            build(source.text[header : source.chunk_end(chunk)], ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


def _is_notebook_name(path: str) -> bool:
    return path[-6:].lower() == ".ipynb"


def most_bytes(path: str) -> int:
    return MOST_NOTEBOOK if _is_notebook_name(path) else MOST_CODE


def too_large(limit: int) -> Unreadable:
    return Unreadable(f"it is over the limit of {limit // 2**20} MiB")


def _declared(data: bytes) -> str | None:
    if not (cookie := _COOKIE.match(data)):
        return None
    try:
        line = iter([b"# coding: " + cookie[1]])
        return codecs.lookup(tokenize.detect_encoding(line.__next__)[0]).name
    except SyntaxError:
        name = cookie[1][:40].decode()
        raise Unreadable(f"it declares an unknown encoding: {name}") from None


def _decoded(data: bytes) -> tuple[bytes, str, str, bool]:
    """Its mark, encoding and text, and whether Python would read it that way."""
    mark, encoding = next((pair for pair in _MARKS if data.startswith(pair[0])), (b"", None))
    if not mark and len(data) > 3 and b"\0" in data[:2] and data[:4].count(0) == 2:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    if encoding is None and b"\0" in data:
        raise Unreadable(_BINARY)
    stated = encoding or _declared(data)
    encoding = stated or "utf-8"
    try:
        text = data[len(mark) :].decode(encoding)
    except LookupError:
        raise Unreadable(f"it declares {encoding}, which is not a text encoding") from None
    except UnicodeError as error:
        if stated:
            line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise Unreadable(f"it is not valid {encoding}", line) from None
        return mark, "latin-1", data.decode("latin-1"), False
    if "\0" in text:
        raise Unreadable(_BINARY)
    return mark, encoding, text, not encoding.startswith(("utf-16", "utf-32"))


def _is_data(tree: ast.Module) -> bool:
    """JSON, and much YAML, is valid Python that does nothing."""
    return bool(tree.body) and all(
        isinstance(node, ast.Expr | ast.AnnAssign)
        and isinstance(node.value, ast.Dict | ast.List | ast.Name | None)
        for node in tree.body
    )


def read(path: str, data: bytes) -> Document:
    """Raises `Unreadable`."""
    if len(data) > (limit := most_bytes(path)):
        raise too_large(limit)
    mark, encoding, text, runs = _decoded(data)
    if _is_notebook_name(path) or (_NOTEBOOK_START.match(text) and '"cell_type"' in text):
        source, bad_cells, remarks = notebooks.read(path, text, MOST_CODE)
        return Document(data, mark, encoding, text, source, bad_cells, remarks)
    source = Source(path, text)
    if not path.lower().endswith(".py") and _is_data(source.tree):
        raise Unreadable("it holds data, not Python code")
    remarks = []
    if not runs:
        how = "with no coding line" if encoding == "latin-1" else "which Python does not run"
        remarks.append(("odd-encoding", f"Read as {encoding}, {how}. Save it as UTF-8."))
    return Document(data, mark, encoding, text, source, (), remarks)
