"""The app and `agent apply` through a real sshd, and on a terminal that goes with no signal."""

import contextlib
import os
import re
import signal
import sys
from pathlib import Path

import psutil
import pytest

import sshing
from gpuplan_engine.api import agent
from patching_runs import NEW, OLD, approved, project
from rigging import terminal
from support import WRITE_PID, is_running, wait_for, write_model, written_pids

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")

GPUPLAN = (sys.executable, "-m", "gpuplan_tui")
# It prints all the while, so that the app writes to a terminal that has gone.
CHECK = "sleep 600 & echo $! > pids; until test -e go; do echo tick $((n += 1)); sleep 0.02; done"


@pytest.fixture(scope="module")
def ssh(tmp_path_factory):
    with sshing.server(tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.fixture(autouse=True)
def nothing_outlives_a_failure(private_home):
    yield
    for process in sshing.started_here():
        with contextlib.suppress(psutil.Error):
            process.kill()


def seen(session, words, after=""):
    start = len(session.output)
    session.type(after)
    assert session.read(60, lambda: words.encode() in session.output[start:]), session.output[-900:]


def drop(session):
    assert sshing.started_here()
    session.child.kill()
    wait_for(lambda: not sshing.started_here(), 30)


def test_keys_and_sizes_arrive_and_quitting_restores_the_terminal(ssh):
    import termios

    around = {"before": "stty -g > was; COLUMNS=80 LINES=24", "after": "; echo $? `stty -g` > is"}
    with terminal(ssh.command(*GPUPLAN, "--ascii", **around), os.environ, (80, 24)) as session:
        seen(session, "FITS")
        termios.tcsetwinsize(session._master, (20, 70))
        session.child.send_signal(signal.SIGWINCH)
        seen(session, "under 80x24")
        os.write(session._master, b"\xe9\xe9")  # typed in Latin-1
        while not session.read(0.5, lambda: b"\x1b]52;c;" in session.output):
            assert session.child.poll() is None
            session.type("y")  # it is lost if it arrives with those
        seen(session, "for commands", after=":")
        seen(session, "Key: q", after="quit")
        session.type("\r")
        assert session.ends(30)
    assert Path("is").read_text() == f"0 {Path('was').read_text()}"
    assert session.output.isascii()
    modes = dict(re.findall(rb"\x1b\[\?(\d+)([hl])", bytes(session.output)))
    assert modes[b"1049"] == b"l"  # the other screen
    assert {mode for mode, last in modes.items() if last == b"h"} == {b"7", b"25"}  # wrap, cursor


def test_suspending_is_refused_where_no_shell_could_resume(ssh):
    with terminal(ssh.command(*GPUPLAN, "--tab", "review"), os.environ) as session:
        seen(session, "Path")
        seen(session, "No shell", after="\x1a")
        drop(session)


def test_a_dropped_connection_ends_a_trace_and_its_worker(ssh):
    pytest.importorskip("torch")
    model = write_model("pass", prelude=f"{WRITE_PID}; time.sleep(600)")
    with terminal(ssh.command(*GPUPLAN), os.environ) as session:
        seen(session, "FITS")
        session.type(f"e{model}\r")
        assert session.read(120, written_pids), session.output[-900:]
        assert written_pids()[0] in [process.pid for process in sshing.started_here()]
        drop(session)


def start_applying(session):
    Path("check.sh").write_text(CHECK)
    seen(session, "Path")
    seen(session, "approved", after="h")
    seen(session, "APPROVED", after="\r")
    seen(session, "tick", after="csh check.sh\ra")
    assert Path("train.py").read_bytes() == NEW


def assert_undone(run):
    assert Path("train.py").read_bytes() == OLD  # before anything could recover it
    assert agent.show_run(run).state == "approved"


@pytest.mark.parametrize("before", ["", "trap '' HUP;"], ids=["SIGHUP", "SIGHUP ignored"])
def test_a_dropped_connection_undoes_an_apply(ssh, before):
    run = approved(project("."))
    with terminal(ssh.command(*GPUPLAN, "--tab", "review", before=before), os.environ) as session:
        start_applying(session)
        drop(session)
    assert_undone(run)


@pytest.mark.skipif(sys.platform != "linux", reason="finds the terminal in /proc")
def test_a_terminal_that_stalls_and_then_ends_with_no_signal():
    """It is not the app's controlling terminal, so the kernel sends nothing."""
    import termios

    run = approved(project("."))
    with terminal([*GPUPLAN, "--tab", "review"], os.environ) as session:
        start_applying(session)
        with open(f"/proc/{session.child.pid}/fd/0", "rb", opener=_not_ours) as line:
            termios.tcflow(line, termios.TCOOFF)
        session.read(2)  # the app's queue fills
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), session._master)
        assert session.child.wait(30) == -signal.SIGHUP
    wait_for(lambda: not sshing.started_here(), 30)
    assert_undone(run)


def _not_ours(path, flags):
    return os.open(path, flags | os.O_NOCTTY)


def test_a_dropped_connection_undoes_the_commands_apply(ssh):
    run = approved(project("."))
    command = ssh.command(*GPUPLAN, "agent", "apply", run, "--test", CHECK)
    with terminal(command, os.environ) as session:
        seen(session, "tick")
        assert Path("train.py").read_bytes() == NEW
        drop(session)
    assert_undone(run)


@pytest.mark.parametrize(
    ("trap", "tty"), [("trap '' HUP;", True), ("", False)], ids=["nohup", "no terminal"]
)
def test_a_command_that_gets_no_hangup_finishes_its_apply(ssh, trap, tty):
    run = approved(project("."))
    words = (*GPUPLAN, "agent", "apply", run, "--test", CHECK)
    around = {"before": f"echo $PPID > connection; {trap}", "after": "; echo $? > status"}
    with terminal(ssh.command(*words, terminal=tty, **around), os.environ) as session:
        seen(session, "tick")
        connection = int(Path("connection").read_text())
        session.child.kill()
        wait_for(lambda: not is_running(connection), 30)
        Path("go").touch()
        wait_for(lambda: not sshing.started_here() and Path("status").exists(), 30)
    assert Path("train.py").read_bytes() == NEW and agent.show_run(run).state == "applied"
    wait_for(Path("status").read_text)
    assert Path("status").read_text() == "0\n"
