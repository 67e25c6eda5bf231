import os
import signal
import subprocess

import msgspec
import pytest

from gpuplan_engine.core.errors import InputError
from gpuplan_engine.monitor import signals, system
from gpuplan_engine.monitor.owners import Owners
from gpuplan_engine.monitor.portable import Portable
from scripted import PID, Scripted, card

HOST, CONTAINER = "pid:[4026531836]", "pid:[4026532700]"
GPU, PLAIN, HIDDEN, MISSING = range(PID, PID + 4)


def add(root, pid, files, name=b"job", command=b"job\0--fast\0", state=b"S"):
    folder = root / str(pid)
    folder.mkdir()
    figures = b" ".join(b"%d" % number for number in range(4, 53))
    (folder / "stat").write_bytes(b"%d (%s) %s %s\n" % (pid, name, state, figures))
    (folder / "status").write_bytes(b"Name:\tx\nUid:\t4012345\t0\t0\t0\n")
    (folder / "comm").write_bytes(name + b"\n")
    (folder / "cmdline").write_bytes(command)
    if files is not None:  # None is another user's, which cannot be listed
        (folder / "fd").mkdir()
        for number, target in enumerate(files):
            (folder / "fd" / str(number)).symlink_to(target)
    return folder


def made_up_proc(root, namespace=HOST, driver_files=True, own_pid=None):
    (root / "stat").write_text("cpu 1\nbtime 1000\n")
    own = add(root, own_pid or os.getpid(), ["/dev/null", *["/dev/nvidiactl"] * driver_files])
    (own / "ns").mkdir()
    (own / "ns" / "pid").symlink_to(namespace)
    (root / "self").symlink_to(own.name)
    add(root, GPU, ["/dev/null", "/dev/nvidia0"])
    add(root, PLAIN, ["/dev/null"])
    add(root, HIDDEN, None)
    return Owners(system.Linux(str(root)), lambda pid: None)


@pytest.mark.parametrize(
    ("setting", "listed", "named"),
    [
        ({}, [GPU, PLAIN, HIDDEN, MISSING], [GPU, HIDDEN]),
        ({"namespace": CONTAINER}, [GPU, PLAIN, HIDDEN, MISSING], [GPU]),
        ({"namespace": CONTAINER}, [PLAIN], []),
        ({"namespace": CONTAINER}, [os.getpid()], []),
        ({"own_pid": PID + 9}, [GPU, HIDDEN], []),
        ({"namespace": CONTAINER, "driver_files": False}, [PLAIN], [PLAIN]),
        ({"driver_files": False}, [PLAIN, MISSING], []),
    ],
    ids=["host", "container", "lone match", "own pid", "host's /proc", "no files", "one missing"],
)
def test_a_pid_is_named_only_on_evidence(tmp_path, setting, listed, named):
    owners = made_up_proc(tmp_path, **setting).of(listed, 0)
    assert [pid for pid in listed if owners[pid].origin == "local"] == named
    withheld = [owners[pid] for pid in listed if pid not in named]
    assert not any(any(o.description) or o.started_at or o.ram_bytes for o in withheld)


def test_the_doubt_stays_when_the_missing_pid_leaves(tmp_path):
    owners = made_up_proc(tmp_path, driver_files=False)
    owners.of([PLAIN, MISSING], 0)
    assert owners.of([PLAIN], 100)[PLAIN].origin == "unverified"


def test_odd_names_are_text_and_a_stuck_command_is_not_read(tmp_path):
    owners = made_up_proc(tmp_path)
    add(tmp_path, PID + 5, ["/dev/dxg"], b"a) R 1 (\n", b"[/b]\0\x1b[2J\xff\0")
    add(tmp_path, PID + 6, ["/dev/nvidia0"], state=b"D")
    odd, stuck = owners.of([PID + 5, PID + 6], 0).values()
    assert odd.description == ("4012345", "a) R 1 (", r"[/b] \x1b[2J\udcff")
    assert odd.started_at == 1000 + 22 / os.sysconf("SC_CLK_TCK")
    assert odd.ram_bytes == 24 * os.sysconf("SC_PAGE_SIZE")
    assert stuck.description == ("4012345", "job", None)


@pytest.fixture
def child():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as started:
        yield started


def row(**fields):
    return msgspec.structs.replace(Scripted().step(card({PID: 1})).processes[0], **fields)


@pytest.mark.parametrize("make", [system.this_system, Portable])
def test_a_signal_goes_only_to_the_process_that_was_seen(make, child):
    real = make()
    vitals = real.vitals(child.pid)
    assert real.describe(child.pid, vitals).name == "cat" and real.vitals(PID) is None
    with pytest.raises(InputError, match="has exited"):
        signals.send(real, row(pid=child.pid, started_at=vitals.started_at - 1), "kill")
    seen = row(pid=child.pid, started_at=vitals.started_at)
    signals.send(real, seen, "terminate")
    assert child.wait() == -signal.SIGTERM
    with pytest.raises(InputError, match="has exited"):
        signals.send(real, seen, "terminate")


@pytest.mark.parametrize(
    "fields",
    [
        *({"origin": origin} for origin in ("absent", "unverified", "simulated")),
        {"state": "exited"},
        {"started_at": None},
        {"pid": 1},
        {"pid": os.getpid()},
    ],
)
def test_what_may_not_be_signalled_is_refused(fields):
    pretend = Scripted()
    with pytest.raises(InputError, match="cannot be signalled"):
        signals.send(pretend, row(**fields), "kill")
    assert pretend.sent == []
