"""Every write of apply and rollback meets a kill, a full disk and an editor in turn."""

import errno
import functools
import itertools
import json
import os
import signal
from pathlib import Path

import pytest

from gpuplan_engine.agent import swapping
from gpuplan_engine.agent.commands import Command
from gpuplan_engine.core.cancel import CancelToken
from gpuplan_engine.review import patching
from patching_runs import (
    EDIT,
    NEW,
    OLD,
    agent,
    at_each_write,
    ended,
    files_under,
    fork,
    record_path,
    result,
)

# What comes before the command, the command, and the states that recovery may leave.
STORIES = {
    "apply": (None, ("apply",), {"approved", "applied"}),
    "failed apply": (None, ("apply", "--test", "exit 1"), {"approved", "rolled-back"}),
    "rollback": (NEW, ("rollback",), {"applied", "rolled-back"}),
    "forced rollback": (NEW + EDIT, ("rollback", "--force"), {"applied", "rolled-back"}),
}
AT_WORK = ("applying", "validating", "rolling-back")


class Story:
    """One command, with a way to start it again from the same files."""

    def __init__(self, name, script, run):
        applied, (verb, *flags), self.endings = STORIES[name]
        self.script, self.run, self.command = script, run, (verb, run, *flags)
        self.start = applied or OLD
        if applied:
            result("apply", run)
            script.write_bytes(applied)
        self._files = files_under(script.parent)
        with at_each_write(lambda number, name, call: call()) as self.writes:
            agent(*self.command)
        assert len(self.writes) > 20
        # Up to its swap, an apply that will fail is the same as one that will not.
        self.first = self.writes.index("exchange") if name == "failed apply" else 0
        self._next = itertools.cycle(
            [
                ("status", run),
                ("list",),
                ("show-plan", run),
                ("optimize", "pyproject.toml"),
                ("accept", "x"),
            ]
        )

    def steps(self, *, syncs=True):
        """A sync changes nothing that an editor, or the heir of a killed process, can see."""
        for number, name in enumerate(self.writes):
            if number < self.first or (name == "fsync" and not syncs):
                continue
            for path in Path(".gpuplan/runs", self.run).absolute().iterdir():
                if path not in self._files:
                    path.unlink()
            for path, data in self._files.items():
                if path.read_bytes() != data:
                    path.write_bytes(data)
            yield number

    def stored_state(self):
        return json.loads(record_path(self.run).read_text())["state"]

    def recover(self):
        """Any command recovers, and says so."""
        unfinished = self.stored_state() in AT_WORK
        _, answer = agent(*next(self._next))
        assert self.stored_state() not in AT_WORK
        said = answer["notices"] if answer["ok"] else [answer["error"]]
        assert unfinished == any("was interrupted" in each["message"] for each in said)
        assert sorted(os.listdir()) == [".gpuplan", "pyproject.toml", "train.py"]
        return result("status", self.run)

    def check_whole_and_recovered(self):
        assert self.script.read_bytes() in (OLD, NEW, self.start)
        status = self.recover()
        assert status["state"] in self.endings
        kept = status["state"] == "applied"
        assert self.script.read_bytes() == (
            OLD if not kept else NEW if self.start == OLD else self.start
        )
        assert status["validated"] == kept
        if kept:
            assert [check["passed"] for check in status["checks"]] == [True, True]
        if EDIT in self.start:
            self.check_kept(status, self.start)
        return status["state"]

    def check_kept(self, status, edited):
        if self.script.read_bytes() != edited:
            [copy] = [s["path"] for s in status["saved"] if Path(s["path"]).read_bytes() == edited]
            assert copy in status["notices"]["edit-saved"]


@pytest.fixture(params=STORIES)
def story(request, script, run, monkeypatch):
    """The same edits are made, and the same test fails, hundreds of times: each is done once."""
    failure = Command("exit 1", 60, False, None, CancelToken()).run(Path())
    monkeypatch.setattr(Command, "run", lambda self, folder: failure)
    once = functools.cache(patching.patched)
    monkeypatch.setattr(patching, "patched", lambda path, data, ids: once(path, data, tuple(ids)))
    return Story(request.param, script, run)


def signalled(story, step, number, *, after):
    def fault(count, name, call):
        if count == step and not after:
            signal.raise_signal(number)
        try:
            return call()
        finally:
            if count == step:
                signal.raise_signal(number)

    with at_each_write(fault):
        return agent(*story.command)


def killed(story, step):
    child = fork(lambda: signalled(story, step, signal.SIGKILL, after=True)[0])
    assert ended(child) == -signal.SIGKILL


def test_sigkill_after_each_write(story):
    endings = set()
    for step in story.steps(syncs=False):
        killed(story, step)
        endings.add(story.check_whole_and_recovered())
    assert endings == story.endings


@pytest.mark.parametrize(("number", "after"), [(signal.SIGTERM, False), (signal.SIGINT, True)])
def test_a_polite_signal_at_each_write_is_settled_before_exit(story, number, after):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for step in story.steps():
            status, answer = signalled(story, step, number, after=after)
            assert (status, answer["error"]["code"]) == (130, "cancelled")
            assert story.stored_state() not in AT_WORK
            story.check_whole_and_recovered()
    finally:
        signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize("stays_full", [False, True])
def test_a_full_disk_at_each_write(story, stays_full):
    for step in story.steps():

        def fault(count, name, call, step=step):
            if count == step or (stays_full and count > step and name != "unlink"):
                raise OSError(errno.ENOSPC, "No space left on device")
            return call()

        with at_each_write(fault):
            status, answer = agent(*story.command)
        assert (status, answer["error"]["code"]) == (2, "disk-full")
        if story.stored_state() in AT_WORK:
            assert "original.bak" in answer["error"]["message"]
        story.check_whole_and_recovered()


def edit(script, *, by_rename):
    data = script.read_bytes() + b"# typed meanwhile\n"
    if by_rename:
        script.with_name("saving").write_bytes(data)
        script.with_name("saving").rename(script)
    else:
        script.write_bytes(data)
    return data


@pytest.mark.parametrize("editor", ["in place", "by rename", "in place, with no exchange"])
def test_an_edit_before_each_write_is_never_lost(story, editor, monkeypatch):
    if "no exchange" in editor:
        monkeypatch.setattr(swapping, "exchange", lambda one, other: False)
    for step in story.steps(syncs=False):
        if editor != "in place" and story.writes[step] in ("open", "write", "ftruncate", "fchmod"):
            continue  # how it is saved matters only where names change
        edited = []

        def fault(count, name, call, step=step, edited=edited):
            if count == step:
                edited.append(edit(story.script, by_rename=editor == "by rename"))
            return call()

        with at_each_write(fault):
            agent(*story.command)
        assert story.stored_state() not in AT_WORK
        story.check_kept(story.recover(), edited[0])


def test_an_edit_at_the_swap_survives_a_kill_at_each_later_write(story):
    swap = story.writes.index("exchange")
    edited = story.start + b"# typed meanwhile\n"
    for step in story.steps(syncs=False):
        if not swap <= step < swap + 16:
            continue

        def work(step=step):
            def fault(count, name, call):
                if count == swap:
                    edit(story.script, by_rename=True)
                call_result = call()
                if count == step:
                    signal.raise_signal(signal.SIGKILL)
                return call_result

            with at_each_write(fault):
                return agent(*story.command)[0]

        ended(fork(work))
        status = story.recover()
        story.check_kept(status, edited)
        assert not status["validated"]


@pytest.mark.parametrize("story", ["apply"], indirect=True)
def test_an_edit_after_a_kill_is_left_in_the_file(story):
    for step in story.steps():
        if story.writes[step] in ("replace", "exchange", "unlink"):
            killed(story, step)
            finished = story.stored_state() == "applied"
            edited = edit(story.script, by_rename=False)
            assert story.recover()["validated"] == finished
            assert story.script.read_bytes() == edited


@pytest.mark.parametrize("story", ["apply"], indirect=True)
def test_recovery_itself_can_be_killed_at_each_write(story):
    swap, command = story.writes.index("exchange"), story.command
    for step in story.steps():
        story.command = command
        killed(story, swap)
        story.command = ("list",)
        child = fork(lambda step=step: signalled(story, step, signal.SIGKILL, after=True)[0])
        if ended(child) == 0:
            break
        assert story.check_whole_and_recovered() == "approved"
    assert 10 < step < len(story.writes) - 1
    assert result("apply", story.run)["state"] == "applied"


def test_the_backup_and_the_record_are_synced_before_the_file_changes(script, run):
    def look(count, name, call):
        if name == "exchange":
            assert Path(".gpuplan/runs", run, "original.bak").read_bytes() == OLD
            assert json.loads(record_path(run).read_text())["state"] == "applying"
        return call()

    with at_each_write(look) as writes:
        result("apply", run)
    order = [name for name in writes if name in ("fsync", "replace", "exchange")]
    assert order[:13] == ["fsync", "replace", "fsync"] * 3 + [
        "fsync",
        "replace",
        "exchange",
        "fsync",
    ]
