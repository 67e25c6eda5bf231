import json
import threading

import pytest

from gpuplan_engine.schema.app_state import AppState, StoredJob
from gpuplan_engine.store import app_state


def put(data):
    app_state.path().parent.mkdir(parents=True, exist_ok=True)
    app_state.path().write_bytes(data)


def test_no_file_is_an_empty_state_and_reading_makes_none():
    assert app_state.load() == (AppState(), ())
    assert not app_state.path().parent.exists()


def test_an_update_leaves_other_fields_and_keys_of_a_later_release():
    put(json.dumps({"format": 1, "theme": "nord", "later": [1]}).encode("utf-16"))
    job = StoredJob(kind="script", names=("/data/caf\udce9.py",), settings={"steps": 3})
    assert app_state.update({"job": job}) == ()
    assert app_state.load() == (AppState(theme="nord", job=job), ())
    assert json.loads(app_state.path().read_text())["later"] == [1]


def test_writers_at_once_lose_none_of_each_others_fields():
    def write(field):
        for count in range(15):
            app_state.update({field: str(count)})

    writers = [threading.Thread(target=write, args=(f,)) for f in ("tab", "theme", "gpu")]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert app_state.load() == (AppState(tab="14", theme="14", gpu="14"), ())


@pytest.mark.parametrize(
    "data",
    [b"", b"{", b"[]", b'{"format": 1, "tab": 4}', b'{"tab": "plan"}', b"[" * 9999, b" " * 2**21],
    ids=range(7),
)
def test_a_damaged_file_is_said_and_kept(data):
    put(data)
    state, [notice] = app_state.load()
    why = "over 1 MiB" if len(data) > 2**20 else "damaged"
    assert state == AppState() and why in notice.message
    [notice] = app_state.update({"tab": "plan"})
    kept = app_state.path().with_suffix(".kept-1.json")
    assert kept.read_bytes() == data and str(kept) in notice.message
    assert app_state.load() == (AppState(tab="plan"), ())


def test_a_newer_file_is_never_written():
    put(newer := b'{"format": 2, "tab": {"name": "plan"}}')
    assert "newer" in app_state.load()[1][0].message
    assert "newer" in app_state.update({"tab": "review"})[0].message
    assert app_state.path().read_bytes() == newer


def test_a_folder_that_cannot_be_made_is_a_notice():
    app_state.path().parent.write_text("a file in the way")
    assert [n.code for n in app_state.update({"tab": "plan"})] == ["state-unwritable"]
