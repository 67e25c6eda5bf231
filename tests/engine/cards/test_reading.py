import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuplan_engine.api.cards import compare, validate
from gpuplan_engine.cards.naming import find_target
from gpuplan_engine.core.errors import InputError
from gpuplan_engine.schema.cards import CompareRequest, ValidateRequest
from support import HOSTILE, codes

from .handmade_cards import MIB, UUID, VRAMCARD, WHEN, card, edited, gpu, write

OURS = card(gpu(bandwidth={"measured_at": WHEN, "h2d_pinned_bytes_per_second": 2e10}))


def issues(data):
    report = validate(ValidateRequest(card=write(data)))
    assert report.valid == all(issue.level == "warning" for issue in report.issues)
    return [f"{issue.level} {issue.field}" for issue in report.issues]


def comparison(left, right):
    return compare(CompareRequest(left=write(left, "a.json"), right=write(right, "b.json")))


def changes(left, right):
    return [(row.section, row.field) for row in comparison(left, right).rows if row.changed]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"device": ..., "probe": None, "risk_estimate": ..., "gpu.major": None}, []),
        ({"schema": "other@1"}, ["error schema"]),
        ({"schema": "vramcard@9"}, ["warning schema"]),
        ({"generated_at": "Tuesday"}, ["error generated_at"]),
        ({"generated_at": ...}, ["error generated_at"]),
        ({"generated_at": "2999-01-01T00:00:00"}, ["warning generated_at"]),
        ({"gpu": ...}, ["error gpu"]),
        ({"environment": None, "stack": 3}, ["error environment", "error stack"]),
        ({"gpu.total_vram_mb": True}, ["error gpu.total_vram_mb"]),
        ({"gpu.name": 5, "known_issues": {}}, ["error gpu.name", "error known_issues"]),
        ({"gpu.minor": 1}, ["error gpu.compute_capability"]),
        ({"memory.safety_margin_mb": -1}, ["error memory.safety_margin_mb"]),
        ({"memory.cuda_runtime_free_mb": 17000}, ["error memory.cuda_runtime_free_mb"]),
        (
            {"memory.driver_free_at_scan_mb": 17000},
            ["error memory.driver_free_at_scan_mb", "warning memory"],
        ),
        (
            {"memory.driver_used_at_scan_mb": 17000},
            ["error memory.driver_used_at_scan_mb", "warning memory"],
        ),
        ({"memory.process_allocatable_mb": 100}, ["error memory.safe_allocatable_mb"]),
        ({"probe.safe_allocatable_mb": 1}, ["error memory.safe_allocatable_mb"]),
        ({"risk_estimate.risk_level": "dire"}, ["error risk_estimate.risk_level"]),
        ({"gpu.name": None}, ["warning gpu.name"]),
        ({"memory.driver_used_at_scan_mb": 10800}, ["warning memory"]),
        ({"gpu.total_vram_mb": 16100}, ["warning gpu.total_vram_mb"]),
        ({"memory.process_allocatable_mb": 6000}, ["warning memory.process_allocatable_mb"]),
    ],
)
def test_each_rule_of_a_vramcard(change, expected):
    assert issues(edited(VRAMCARD, change)) == expected


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"later": 1, "gpus.0.later": 1, "gpus.0.memory_bus_bits": 384.0}, []),
        ({"schema": "gpuplan.card/2"}, ["error schema"]),
        ({"host": ..., "gpus": {}}, ["error host", "error gpus"]),
        ({"gpus": []}, ["warning gpus"]),
        ({"gpus": [gpu(), gpu()]}, ["error gpus"]),
        ({"gpus.0.state": "fine"}, ["error gpus[0].state"]),
        ({"gpus.0.compute_capability": "sm_89"}, ["error gpus[0].compute_capability"]),
        ({"gpus.0.memory_total_bytes": "24 GB"}, ["error gpus[0].memory_total_bytes"]),
        ({"gpus.0.memory_used_bytes": 0}, ["warning gpus[0]"]),
        ({"gpus.0.probe_allocated_bytes": 17000 * MIB}, ["warning gpus[0].probe_allocated_bytes"]),
        (
            {"gpus.0.bandwidth.h2d_pinned_bytes_per_second": 24.5},
            ["error gpus[0].bandwidth.h2d_pinned_bytes_per_second"],
        ),
    ],
)
def test_each_rule_of_our_card(change, expected):
    assert issues(edited(OURS, change)) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_a_card_reads_the_same_however_it_was_saved(encoding):
    Path("w.json").write_bytes(json.dumps(OURS, indent=1).replace("\n", "\r\n").encode(encoding))
    assert not compare(CompareRequest(left="w.json", right=write(OURS))).changed


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ('{\n"schema": ', "line 2"),
        ('{"a": NaN}', "not a number"),
        ('{"a": 1, "a": 2}', "two values"),
        ("[" * 10**5, "32 deep"),
        (" " * (5 * MIB), "4 MiB"),
        ("[]", "JSON object"),
    ],
    ids=range(7),
)
def test_a_broken_file_is_invalid_with_its_cause(text, cause):
    Path("x.json").write_text(text)
    report = validate(ValidateRequest(card="x.json"))
    assert not report.valid and cause in report.issues[0].message


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        ({"schema": "workflow_profile@0.3"}, "workflow profile"),
        ({"results": []}, "benchmark result"),
        ({"benchmark": {}, "advisor": {}}, "benchmark result"),
        ({"3": {"class_type": "KSampler"}}, "ComfyUI workflow"),
        ({"schema": "gpuplan.doctor/1", "ok": True}, "output of a gpuplan command"),
    ],
)
def test_other_kinds_of_file_are_named(data, kind):
    with pytest.raises(InputError, match=kind):
        comparison(data, OURS)
    with pytest.raises(InputError, match=kind):
        issues(data)


def _paths(value, above=""):
    items = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    for key, item in items:
        yield f"{above}{key}"
        yield from _paths(item, f"{above}{key}.")


_VALUES = st.sampled_from(
    [..., None, True, 0, -1, 1, 0.5, 1e300, 10**400, "", HOSTILE, [], [None], {}]
)
_EDITS = st.sampled_from([(d, path) for d in (OURS, VRAMCARD) for path in _paths(d)])


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(_EDITS, _VALUES)
def test_any_one_edit_is_read_or_refused(edit, value):
    data = edited(edit[0], {edit[1]: value})
    valid = not any(issue.startswith("error") for issue in issues(data))
    try:
        found = find_target("card.json")
    except InputError as error:
        assert (error.code == "bad-card") != valid
    else:
        assert valid and found.usable_bytes > 0 and found.target.assumption.isprintable()
        assert not comparison(data, data).changed


def test_changed_rows_come_first_and_passing_ones_last_of_those():
    later = edited(card(gpu(free=1000)), {"software.driver_version": "590.1"})
    report = comparison(OURS, later)
    assert [(row.field, row.delta) for row in report.rows[:4]] == [
        ("driver_version", None),
        ("memory_used_bytes", 15000 * MIB),
        ("memory_free_bytes", -15000 * MIB),
        ("h2d_pinned_bytes_per_second", None),
    ]
    assert report.changed_rows == 3 and report.total_rows == len(report.rows)


def test_the_two_formats_agree_on_one_machine():
    same = gpu("NVIDIA GeForce RTX 5080", 16303, 5141, "12.0", pci_address="0000:01:00.0")
    same |= {"memory_reserved_bytes": 300 * MIB, "memory_used_bytes": 10861 * MIB}
    ours = card(same, gpu(index=1), host={"os": "Windows"}, software={"driver_version": "581.57"})
    report = comparison(VRAMCARD, ours)
    assert not report.changed and codes(report) == ["one-gpu"]


def test_gpus_are_paired_by_identity_and_a_missing_one_is_a_change():
    other = gpu("NVIDIA L4", 23034, uuid="GPU-other")
    before = card(other, gpu(uuid=UUID, index=1))
    assert changes(before, card(gpu(uuid=UUID))) == [("GPU 1", "index"), ("GPU 0", "state")]
