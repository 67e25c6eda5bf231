import csv
import io
import json
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from gpuplan_engine.api.monitoring import processes
from gpuplan_engine.core.cancel import CancelToken
from gpuplan_engine.core.errors import InputError, MissingError
from gpuplan_engine.monitor import exports
from gpuplan_engine.schema.monitor import ProcessesRequest
from rigging import rig
from scripted import PID, Scripted, card
from support import MIB, codes, run, run_json

FOR_EVER = "sleep *GetUtilizationRates = 600000"


def listed(scenario, extra="", *args):
    with rig(scenario, extra) as r:
        status, answer = run_json("processes", *args, env=r.variables)
    assert status == 0, answer
    return answer["result"], [notice["code"] for notice in answer["notices"]]


def sizes(rows):
    return [row["memory_bytes"] and row["memory_bytes"] // MIB for row in rows]


def test_a_desktop_is_read_without_loading_cuda():
    with rig("desktop") as r:
        done = run("processes", env=r.variables | {"LD_DEBUG": "files"})
    result = json.loads(done.stdout)["result"]
    assert sizes(result["processes"] + result["unowned"]) == [6500, 412, 236, 12]
    assert result["processes"][0]["command"].startswith("python train.py --rank 2")
    assert "libnvidia-ml" in done.stderr and "libcuda" not in done.stderr


def test_a_container_keeps_the_memory_and_withholds_the_names():
    result, said = listed("mig-container")
    rows = result["processes"]
    assert sizes(rows + result["unowned"]) == [14200, 3100, 37, 12] and "foreign-pids" in said
    assert [(r["origin"], r["command"]) for r in rows] == [("absent", None), ("unverified", None)]


def test_wddm_sizes_are_unknown_and_unified_memory_is_said():
    result, said = listed("wddm")
    assert sizes(result["processes"]) == [None] * 4 and result["unowned"] == []
    assert [row["origin"] for row in result["processes"]] == ["local"] * 3 + ["absent"]
    assert result["processes"][3]["name"] == r"C:\Games\game.exe"
    assert {"process-memory-unknown", "gpu-throttled"} <= {*said}
    result, said = listed("gb10")
    assert (result["unowned"], said) == ([], ["unified-memory"])


def test_faults_hide_nothing_and_a_hang_holds_nothing_up():
    result, said = listed("faults", FOR_EVER)
    states = [gpu["state"] for gpu in result["gpus"]]
    assert states == ["ok", "lost", "ok", "ok", "ok", "not-responding"]
    assert [row["state"] for row in result["processes"]] == ["running", "stale"]
    assert {"gpu-lost", "gpu-not-responding", "processes-unlisted"} <= {*said}


def test_one_gpu_of_eight():
    result, _ = listed("server8", "", "--gpu", "7")
    assert {row["gpu"] for row in result["processes"]} == {7} and len(result["processes"]) == 25


@pytest.mark.parametrize(
    ("failure", "code"),
    [("LIB_RM_VERSION_MISMATCH", "driver-mismatch"), ("DRIVER_NOT_LOADED", "no-driver")],
)
def test_no_driver_is_exit_3(failure, code):
    with rig("mismatch", f"fail nvmlInit* = {failure}") as r:
        status, answer = run_json("processes", "--watch", "600", env=r.variables)
    assert (status, answer["error"]["code"]) == (3, code)


@pytest.mark.parametrize(
    "fields",
    [
        *({"watch_seconds": value} for value in (0, -1, float("nan"), "5")),
        *({"interval_seconds": value} for value in (0, float("inf"), float("nan"))),
        *({"gpu": value} for value in (-1, 3, "0")),
    ],
)
def test_bad_requests_are_refused(fields):
    with pytest.raises(InputError):
        processes(ProcessesRequest(simulated=True, **fields))


def test_a_watch_ends_by_itself_or_when_cancelled():
    seen, cancel = [], CancelToken()
    request = ProcessesRequest(simulated=True, watch_seconds=0.1, interval_seconds=0.05)
    assert processes(request, each=seen.append) is seen[-1] and len(seen) >= 2
    endless = ProcessesRequest(simulated=True, watch_seconds=float("inf"))
    report = processes(endless, each=lambda _: cancel.cancel(), cancel=cancel)
    assert {"watch-stopped", "simulated"} <= {*codes(report)} and report.simulated
    assert "ignored" in codes(processes(ProcessesRequest(simulated=True, interval_seconds=1)))


@contextmanager
def watching(r, *args):
    command = [sys.executable, "-m", "gpuplan_tui", "processes", "--watch=inf", "--interval=0.05"]
    with subprocess.Popen([*command, *args], env=r.env, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child
        finally:
            child.kill()


def test_ctrl_c_keeps_the_peaks():
    with rig("desktop") as r, watching(r, "--format=csv") as child:
        rows = csv.DictReader(child.stdout)
        assert next(rows)["row"] == "gpu"
        r.write(r.path.read_text().replace("proc = C  @2 6500", ""))
        next(row for row in rows if row["memory_bytes"] == str(660 * MIB))
        child.send_signal(signal.SIGINT)
        *_, last = rows
        assert child.wait() == 0
    assert (last["state"], last["peak_memory_bytes"]) == ("exited", str(6500 * MIB))


def test_a_json_watch_is_a_document_a_line_and_ends_when_its_reader_leaves():
    with rig("desktop") as r, watching(r, "--json") as child:
        assert [json.loads(next(child.stdout))["result"]["samples"] for _ in range(3)] == [1, 2, 3]
        child.stdout.close()
        assert child.wait(60) == 0


def test_a_hostile_name_is_text():
    extra = "proc = C 5000900 9000\n[system]\nname 5000900 = [/b]\\x1b[2J\\xff"
    with rig("desktop", extra) as r:
        done = run("processes", "--details", module="gpuplan_tui", env=r.variables)
    assert r"[/b]\x1b[2J\udcff" in done.stdout and "\x1b" not in done.stdout
    assert "16160 used, 455 reserved, 7949 free" in done.stdout


def test_csv_holds_no_formula():
    pretend = Scripted()
    pretend.commands[PID] = '=HYPERLINK("x"),a;@b'
    text = exports.CSV_HEADER + exports.csv_rows(pretend.step(card({PID: None})))
    _, row = csv.DictReader(io.StringIO(text))
    assert (row["command"], row["memory_bytes"]) == ("'=HYPERLINK(\"x\"),a;'@b", "")


def test_prometheus_is_escaped_and_has_no_stale_or_repeated_series():
    pretend = Scripted()
    pretend.step(card({PID: 900}))
    pretend.started[PID] = 2.0
    hung = card({PID + 1: 5}, 1, state="not-responding")
    text = exports.prometheus(pretend.step(card({PID: 7}, name='a"b\\'), hung))
    lines = [line for line in text.splitlines() if not line.startswith("#")]
    sample = r'gpuplan_\w+\{(\w+="([^"\\]|\\["\\n])*",?)+\} [0-9.]+'
    assert all(re.fullmatch(sample, line) for line in lines)
    assert len({line.rpartition(" ")[0] for line in lines}) == len(lines)
    assert r'name="a\"b\\"' in text and 'gpuplan_gpu_up{gpu="1"} 0' in lines
    assert 'used_bytes{gpu="1"' not in text and 'process_memory_bytes{gpu="1"' not in text


@pytest.mark.gpu
def test_a_real_gpu_adds_up():
    try:
        report = processes(ProcessesRequest(watch_seconds=1))
    except MissingError as missing:
        pytest.skip(missing.message)
    for gpu in report.gpus:
        assert gpu.state == "ok" and 0 <= gpu.memory_used_bytes <= gpu.memory_total_bytes
    assert all(row.name for row in report.processes if row.origin == "local")


def test_a_gpu_is_also_named_as_for_an_estimate():
    result, _ = listed("desktop", "", "--gpu", "local:0")
    assert [gpu["index"] for gpu in result["gpus"]] == [0]
    for command in ("processes", "doctor"):
        status, answer = run_json(command, "--gpu", "h100")
        assert status == 2 and "such as 0 or local:0" in answer["error"]["message"]
