import contextlib
import json
from pathlib import Path

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuplan_engine.api.comparing import compare_results, gated, save_comparison
from gpuplan_engine.cli.main import run
from gpuplan_engine.core.errors import InputError
from gpuplan_engine.measuring.results import compare_series, read
from gpuplan_engine.schema.measuring import ResultsRequest, Series
from gpuplan_engine.store import history, history_export
from support import codes


def rate(*samples, name="rate", unit="TFLOP/s", higher=True):
    return Series(name=name, unit=unit, higher_is_better=higher, samples=samples)


def write(name, data, encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(json.dumps(msgspec.to_builtins(data), indent=1), encoding, newline="\r\n")
    return name


def ours(*series, device="cpu", schema="gpuplan.benchmark/1"):
    return {"schema": schema, "ok": True, "result": {"device": device, "series": series}}


def result(name, value, status="ok"):
    metrics = [
        {"name": "samples_per_sec", "value": value, "unit": "samples/sec"},
        {"name": "pinned", "value": True, "unit": None},
    ]
    return {"name": name, "status": status, "metrics": metrics}


def suite(value):
    return {"gpu_name": "T4", "results": [result("A", value), result("B", 1, "error")]}


def workload(value):
    variant = "baseline" if value == 100 else "optimized"
    return {"metadata": {"device": "cpu"}, "results": [result(f"cnn:{variant}", value)]}


def compared(before, after, **more):
    return compare_results(ResultsRequest(before=before, after=after, **more))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("shape", [suite, workload, lambda value: {"benchmark": suite(value)}])
def test_gpuboosts_single_samples_get_a_ratio_and_no_verdict(shape, encoding):
    report = compared(write("a.json", shape(100), encoding), write("b.json", shape(900), encoding))
    (found,) = report.measurements
    assert (report.verdict, found.single_sample, found.ratio_low) == ("cannot-tell", True, None)
    assert found.ratio == pytest.approx(9) and "single-sample" in codes(report)
    assert ("results-left-out" in codes(report)) == (shape is not workload)


def test_tight_samples_of_two_runs_are_not_evidence_of_a_change():
    before, after = [rate(100, 100.1, 100.2, 99.9)], [rate(140, 140.1, 140.2, 139.9)]
    report = compare_series(before, after)
    assert (report.verdict, codes(report)) == ("cannot-tell", ["assumed-drift"])
    assert report.measurements[0].confidence is None
    assert compare_series(before, after, drift=0.1).verdict == "improved"
    assert compare_series(before, [rate(30, 31)]).verdict == "regressed"
    assert compare_series(before, before).verdict == "unchanged"


def test_folders_of_repeats_measure_the_drift():
    for side, level in (("a", 100), ("b", 80)):
        for number in range(4):
            write(f"{side}/{number}.json", suite(level + number))
    (found,) = compared("a", "b").measurements
    assert (found.verdict, found.confidence, found.single_sample) == ("regressed", 0.99, False)
    assert found.ratio_low < 0.8 < found.ratio_high


def test_copies_of_a_run_are_not_repeats():
    assert compare_series([rate(100, 101)] * 5, [rate(120, 121)] * 5).verdict == "cannot-tell"


def test_one_regression_decides_and_odd_metrics_get_no_verdict():
    odd = [rate(1, 2, name="size", higher=None), rate(0, 1, name="zero"), rate(1, 2, name="unit")]
    before = [rate(1, 1.1, name="up"), rate(1, 1.1, name="ms", higher=False), rate(1), *odd]
    after = [rate(9, 9.1, name="up"), rate(9, 9.1, name="ms", higher=False), *odd[:2]]
    report = compare_series(before, [*after, rate(90, 91, name="unit", unit="GB/s")])
    verdicts = [found.verdict for found in report.measurements]
    assert verdicts == ["improved", "regressed", *["cannot-tell"] * 3]
    assert report.verdict == "regressed" and "metrics-dropped" in codes(report)
    assert report.measurements[-1].ratio is None


def test_a_strict_gate_fails_when_a_metric_is_no_longer_measured():
    before, after = [rate(1, 1.1), rate(1, 2, name="gone")], [rate(9, 9.1)]
    assert gated(compare_series(before[:1], after), strict=True).gate.passed
    assert not gated(compare_series(before, after), strict=True).gate.passed


def test_one_busy_repeat_leaves_a_folder_no_verdict():
    for turn in range(3):
        write(f"a/{turn}.json", ours(rate(100 + turn, 101)))
        write(f"b/{turn}.json", last := ours(rate(10 + turn / 10, 11)))
    assert compared("a", "b").verdict == "regressed"
    last["result"]["undisturbed"] = False
    write("b/2.json", last)
    report = compared("a", "b")
    assert report.verdict == "cannot-tell" and "disturbed" in codes(report)


def test_devices_and_choosing_metrics():
    write("a.json", ours(rate(1, 2), rate(3, name="Loader"), device="T4"))
    write("b.json", ours(rate(1, 3), rate(4, name="Loader"), device="L4"))
    report = compared("a.json", "b.json", metric="load")
    assert "devices-differ" in codes(report) and len(report.measurements) == 1
    assert compared("a.json", "a.json").device == "T4"
    with pytest.raises(InputError, match="Loader"):
        compared("a.json", "b.json", metric="none")


def test_a_comparison_and_an_export_are_read_as_their_after_side():
    report = compared(write("a.json", ours(rate(1, 2))), write("b.json", ours(rate(3, 4))))
    write("c.json", {"schema": "gpuplan.compare/1", "ok": True, "result": report})
    save_comparison(report)
    Path("d.json").write_text(history_export.as_json(history.entries()[0], False))
    assert read("c.json").series == read("d.json").series == (rate(3, 4),)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "empty"),
        ("{", "not valid JSON"),
        ("[" * 100_000, "too deep"),
        ("[1]", "not a benchmark"),
        ('{"results": [{"metrics": 3}]}', "metrics"),
        (json.dumps(workload(float("nan"))), "not a finite number"),
        (json.dumps(ours(schema="gpuplan.benchmark/2")), "newer format"),
        ('{"schema": "gpuplan.benchmark/1", "ok": false}', "command's error"),
    ],
    ids=range(8),
)
def test_a_bad_file_names_its_fault(text, words):
    Path("a.json").write_text(text)
    with pytest.raises(InputError, match=words):
        read("a.json")


@pytest.mark.parametrize("other", [["card.json"], []])
def test_a_card_against_a_result_is_refused(other, capsys):
    write("card.json", {"schema": "vramcard@0.1.0-alpha"})
    assert run(["compare", write("a.json", suite(1)), *other], "gpuplan") == 2
    assert json.loads(capsys.readouterr().out)["error"]["code"] == "card-and-result"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.floats() | st.integers() | st.none() | st.text(), max_size=3), st.booleans())
def test_any_values_are_compared_or_refused(values, theirs):
    data = {"results": [result("A", value) for value in values]} if theirs else ours(rate(*values))
    write("a.json", data)
    with contextlib.suppress(InputError):
        series = read("a.json").series
        report = compare_series(series, [msgspec.structs.replace(series[0], samples=(1, 2))])
        assert json.dumps(msgspec.to_builtins(report), allow_nan=False)
