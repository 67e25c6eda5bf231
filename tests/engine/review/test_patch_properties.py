"""Random edits in random layouts and encodings."""

import ast
import json
import random
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuplan_engine.review import diffs, documents, edits
from gpuplan_engine.review.analysing import review_bytes
from gpuplan_engine.review.checking import nearby, proof
from gpuplan_engine.review.splicing import cuts_for, merged
from layouts import hit, notebook, random_fix, random_notebook, script

SEEDS = range(200)


def case(seed):
    rng = random.Random(seed)
    while True:
        name, data = ("a.py", script(rng)) if seed % 4 else ("a.ipynb", random_notebook(rng))
        if len(data) < 2000:
            return documents.read(name, data)


def fixes(document, seed):
    rng = random.Random(seed)
    return [random_fix(rng, document.source) for _ in range(rng.choice([1, 2, 3, 5]))]


def outcome(document, chosen):
    try:
        return proof.proven(document, [hit(fix) for fix in chosen])
    except edits.Refused as refused:
        return str(refused)


@pytest.fixture(scope="module")
def cases():
    documents = [case(seed) for seed in SEEDS]
    chosen = [fixes(document, seed) for seed, document in enumerate(documents)]
    return [(d, c, outcome(d, c)) for d, c in zip(documents, chosen, strict=True)]


@pytest.fixture(scope="module")
def made(cases):
    found = [each for each in cases if not isinstance(each[2], str)]
    assert len(found) > 0.7 * len(cases)
    return found


def test_layout_and_encoding_never_change_what_edits_do(cases):
    for seed, (document, chosen, after) in enumerate(cases):
        if after == "the statements to wrap are in different cells":
            continue
        plain = documents.read("a.py", ast.unparse(document.source.tree).encode())
        expected = outcome(plain, fixes(plain, seed))
        if isinstance(expected, str):
            assert isinstance(after, str) and len(chosen) > 1, seed
        else:
            assert ast.dump(after.source.tree) == ast.dump(expected.source.tree), seed


def test_the_quick_check_passes_what_the_proof_passes(made):
    for document, chosen, _ in made:
        splices = merged(document.source, [splice for fix in chosen for splice in fix])
        nearby.check(document.source, splices, cuts_for(document.source, splices))


def test_lines_away_from_the_edits_keep_their_bytes(made):
    for document, chosen, after in made:
        source, nodes = document.source, [splice.node for fix in chosen for splice in fix]
        nodes += [s.last for fix in chosen for s in fix if isinstance(s, edits.Wrap)]
        tops = [
            top
            for top in source.tree.body
            if any(node is inner for inner in ast.walk(top) for node in nodes)
        ]
        assert (after.mark, after.encoding) == (document.mark, document.encoding)
        if source.notebook:
            old, new = json.loads(document.data), json.loads(after.data)
            for cell in (*old["cells"][2:], *new["cells"][2:]):
                del cell["source"]
            assert new["cells"][1:] == old["cells"][1:] and new["metadata"] == old["metadata"]
            continue
        first = min(node.lineno for node in [tops[0], *getattr(tops[0], "decorator_list", ())])
        head = document.text[: source.starts[first - 1]].rstrip("\r\n")
        assert after.text.startswith(head)
        assert after.text.endswith(document.text[source.starts[tops[-1].end_lineno] :])
        if "\r" not in document.text:
            assert "\r" not in after.text
        elif document.text.count("\r\n") == document.text.count("\n"):
            assert after.text.count("\r\n") == after.text.count("\n")


@pytest.mark.parametrize("form", ["native", "binary"])
def test_git_applies_every_diff_byte_for_byte(made, form):
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "config", "core.autocrlf", "false"], check=True)  # on, in Windows' git
    patch = b""
    for number, (before, _, after) in enumerate(made):
        name = f"{number} é.py"
        Path(name).write_bytes(before.data)
        if form == "native":
            patch += diffs.for_git(name, before.data, after.data)
        else:
            patch += diffs.binary(name, before.data, after.data).encode()
    for flags, side in ([], 2), (["--reverse"], 0):
        subprocess.run(["git", "apply", "--whitespace=nowarn", *flags], input=patch, check=True)
        for number, each in enumerate(made):
            assert Path(f"{number} é.py").read_bytes() == each[side].data


PIECES = ["%", "%%", "!", "?", "time ", "x", " = ", "\\", "\n", "\r", "(", ")", '"', "#", " ", "é"]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), max_size=3))
def test_any_cells_are_read_or_reported(cells):
    review = review_bytes("a.ipynb", notebook(*cells))
    assert "bug" not in (review.problem or "")
    assert (review.state == "read") == (review.problem is None)


@given(st.binary(max_size=40), st.sampled_from([b"", b"\xff\xfe", b"# coding: ", b'{"cells":']))
def test_any_bytes_are_read_or_reported(data, start):
    for name in "a.py", "a.ipynb":
        assert "bug" not in (review_bytes(name, start + data).problem or "")
