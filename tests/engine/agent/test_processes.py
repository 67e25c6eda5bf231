"""Applies that meet, and test commands that will not end."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from commands import SLEEP, python
from gpuplan_engine.agent import records
from gpuplan_engine.api import AnalyzeRequest, analyze
from gpuplan_engine.api import agent as api
from gpuplan_engine.core.errors import InputError
from gpuplan_engine.schema.agent import ApplyRequest
from patching_runs import (
    FIRST,
    HALF,
    NEW,
    OLD,
    SECOND,
    agent,
    approved,
    ended,
    files_under,
    fork,
    refusal,
    result,
)
from support import codes, is_running, wait_for, written_pids

TELL = "print(os.getpid(), file=open('pids', 'a'), flush=True)"
WAIT = python(f"{TELL}; [time.sleep(0.02) for _ in iter(lambda: os.path.exists('go'), True)]")
# A child, a child in its own session, and an orphan in its own session.
DETACH = (
    f"'{sys.executable}' -S -c 'import os, time; os.setsid(); print(os.getpid()); time.sleep(60)'"
)
TREE = f"sleep 60 & echo $! >> pids; {DETACH} >> pids & ({DETACH} >> pids &)"
TREE += "; until [ $(wc -l < pids) = 3 ]; do sleep 0.02; done"


def at_once(*runs):
    gate, opener = os.pipe()

    def work(run):
        os.read(gate, 1)
        return agent("apply", run)[0]

    children = [fork(lambda run=run: work(run)) for run in runs]
    os.write(opener, b"x" * len(runs))
    statuses = [ended(child) for child in children]
    os.close(gate)
    os.close(opener)
    return statuses


def test_one_run_applied_four_times_at_once(script, run):
    assert sorted(at_once(run, run, run, run)) == [0, 2, 2, 2]
    events = [event["state"] for event in result("status", run)["events"]]
    assert (events.count("applying"), script.read_bytes()) == (1, NEW)


def test_two_runs_on_one_file_at_once(script):
    only_second = OLD.replace(b"cuda.amp.GradScaler()", b'amp.GradScaler("cuda")')
    for _ in range(4):
        runs = approved(script, FIRST), approved(script, SECOND)
        statuses = at_once(*runs)
        assert sorted(statuses) == [0, 2]
        winner = statuses.index(0)
        assert script.read_bytes() == (HALF, only_second)[winner]
        assert result("status", runs[1 - winner])["state"] == "approved"
        result("rollback", runs[winner])
        assert script.read_bytes() == OLD


def test_a_live_apply_is_neither_recovered_nor_disturbed(script, run, monkeypatch):
    monkeypatch.setattr(records, "_LOCK_SECONDS", 0.05)
    Path("other.py").write_bytes(OLD)
    rival, unrelated = approved(script), approved("other.py")
    worker = threading.Thread(target=api.apply_run, args=[ApplyRequest(run_id=run, test=WAIT)])
    worker.start()
    try:
        wait_for(written_pids)
        status = result("status", run)
        assert (status["state"], status["validated"]) == ("validating", False)
        assert refusal("apply", rival)["code"] == refusal("rollback", run)["code"] == "busy"
        assert result("apply", unrelated)["state"] == "applied"
    finally:
        Path("go").touch()
        worker.join()
    assert result("status", run)["validated"]


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGINT", "SIGHUP"])
def test_killed_while_the_test_runs(script, run, name):
    number = getattr(signal, name)

    def work():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        return agent("apply", run, "--test", WAIT)[0]

    child = fork(work)
    wait_for(written_pids)
    os.kill(child, number)
    assert ended(child) == (-number if number == signal.SIGKILL else 130)
    wait_for(lambda: not is_running(written_pids()[0]), 10)
    assert script.read_bytes() == (NEW if number == signal.SIGKILL else OLD)
    status = result("status", run)
    assert (status["state"], status["validated"], script.read_bytes()) == ("approved", False, OLD)
    assert ("recovered" in status["notices"]) == (number == signal.SIGKILL)
    assert result("rollback", run)["state"] == "rolled-back"


def test_a_killed_command_line_leaves_no_test_running_and_is_recovered(script, run):
    command = [sys.executable, "-m", "gpuplan_engine", "agent", "apply", run, "--test", WAIT]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        wait_for(written_pids)
        child.kill()
    wait_for(lambda: not is_running(written_pids()[0]), 10)
    wait_for(lambda: result("status", run)["state"] == "approved", 10)
    assert script.read_bytes() == OLD


def test_under_nohup_a_closed_terminal_stops_nothing(script, run):
    def work():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        return agent("apply", run, "--test", f"kill -s HUP {os.getpid()}")[0]

    assert (ended(fork(work)), script.read_bytes()) == (0, NEW)


def test_a_reader_can_leave_an_interrupted_run_alone(script, run):
    ended(fork(lambda: agent("apply", run, "--test", f"kill -s KILL {os.getpid()}")[0]))
    files = files_under(script.parent)
    shown, listed = api.show_run(run, recover=False), api.list_runs(recover=False)
    assert shown.state == listed.runs[0].state == "validating"
    assert [notice.code for notice in shown.notices + listed.notices] == ["not-recovered"] * 2
    assert "not-recovered" in codes(analyze(AnalyzeRequest(paths=(str(script),))))
    assert files_under(script.parent) == files


def test_an_apply_that_waited_for_one_that_died_recovers_it(script, run, monkeypatch):
    monkeypatch.setattr(records, "_LOCK_SECONDS", 30)
    rival = approved(script, FIRST)
    child = fork(lambda: agent("apply", run, "--test", WAIT)[0])
    wait_for(written_pids)

    def kill_before_locking(progress):
        if progress.stage == "Checking the plan":
            os.kill(child, signal.SIGKILL)

    report = api.apply_run(ApplyRequest(run_id=rival), progress=kill_before_locking)
    ended(child)
    assert [notice.code for notice in report.notices] == ["recovered"]
    assert (script.read_bytes(), result("status", run)["state"]) == (HALF, "approved")


def test_nothing_outlives_the_command(script, run):
    result("apply", run, "--test", TREE)
    assert len(written_pids()) == 3
    wait_for(lambda: not any(map(is_running, written_pids())), 10)


def test_the_time_limit_kills_the_tree_and_rolls_back(script, run):
    test = "sleep 60 & echo $! >> pids; trap '' TERM; while :; do echo flood; done"
    failed = result("apply", run, "--test", test, "--timeout", 0.5, "--keep-output", status=1)
    check = failed["checks"][-1]
    assert "time limit" in check["detail"] and check["exit_code"] is None
    assert len(check["output"].splitlines()) <= 200
    assert script.read_bytes() == OLD
    wait_for(lambda: not any(map(is_running, written_pids())), 10)


def test_output_is_made_safe_and_stdin_is_empty(run):
    lines = []
    printed = b"\033[31mred\033[0m\r\n\033]0;x\007[b]\n\377end"
    test = python(f"os.write(1, os.read(0, 9) + bytes.fromhex('{printed.hex()}'))")
    api.apply_run(ApplyRequest(run_id=run, test=test), output=lines.append)
    assert lines == ["red", r"\x1b]0;x\x07[b]", "ÿend"]


def test_a_listener_that_fails_does_not_leave_the_change(script, run):
    def broken(line):
        raise InputError("closed", "The screen is gone.", "")

    with pytest.raises(InputError, match="holds its original again"):
        api.apply_run(ApplyRequest(run_id=run, test=f"echo x&& {SLEEP}"), output=broken)
    assert script.read_bytes() == OLD
