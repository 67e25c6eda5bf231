"""Writes schemas/: a JSON Schema for each `schema` name that a command prints.

    python tools/json_schemas.py

They describe output, so a field with a default is still required, which msgspec's own generator
would not say. Objects stay open, as later releases add keys.
"""

import importlib
import json
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).resolve().parents[1] / "schemas"
Node = dict[str, Any]


@dataclass(frozen=True)
class Result:
    """`struct` is in `gpuplan_engine.schema`. The others are what `Output.answer` adds to it."""

    struct: str
    always: Mapping[str, Any] = field(default_factory=dict)
    sometimes: Mapping[str, Any] = field(default_factory=dict)


_UNSETTLED = "trainable_parameters peak_allocated_bytes peak_reserved_bytes step_seconds"

# By schema, then by the command line that gives that result. These titles are promised too.
RESULTS: dict[str, dict[str, Result]] = {
    "error": {},
    "estimate": {
        "estimate MODEL": Result("estimate.EstimateReport"),
        "estimate FILES, --workflow": Result(
            "stages.StagesReport", always=dict.fromkeys(_UNSETTLED.split())
        ),
        "estimate --clear-calibration": Result(
            "common.Verbatim", always={"deleted": int, "left": int}
        ),
    },
    "dry-run": {"dry-run": Result("dry_run.DryRunReport")},
    "plan": {"plan": Result("plan.PlanReport", sometimes={"export": str})},
    "kv-cache": {"kv-cache": Result("serving.KvCacheReport")},
    "explain-oom": {"explain-oom": Result("oom.OomReport")},
    "list-gpus": {"list-gpus": Result("gpus.GpuList")},
    "prices": {"prices": Result("prices.PricesReport")},
    "prices-refresh": {"prices refresh": Result("prices.RefreshReport")},
    "prices-template": {"prices template": Result("prices.PriceTemplate")},
    "doctor": {"doctor": Result("doctor.DoctorReport", sometimes={"saved_to": str})},
    "processes": {"processes": Result("monitor.ProcessesReport", sometimes={"export": str})},
    "transfer": {"transfer": Result("bench.TransferReport")},
    "inspect": {"inspect": Result("weights.InspectReport")},
    "analyze-workflow": {"analyze-workflow": Result("workflows.WorkflowsReport")},
    "profile": {
        "profile": Result("profiles.ProfileReport"),
        "profile --list": Result("profiles.ProfilesReport"),
        "profile --import": Result("profiles.ProfileImportReport"),
    },
    "analyze": {
        "analyze": Result("review.AnalyzeReport"),
        "analyze --list-rules": Result("review.RulesReport"),
    },
    "agent": {
        "agent, on one run": Result("agent.RunReport"),
        "agent optimize, with nothing stored": Result("agent.Preview"),
        "agent list": Result("agent.RunList"),
    },
    "save-card": {"save-card": Result("cards.SaveCardReport")},
    "validate": {"validate": Result("cards.ValidateReport")},
    "compare": {
        "compare CARDS": Result("cards.CompareReport"),
        "compare RESULTS, --run": Result("measuring.ComparisonReport"),
    },
    "bundle": {"bundle": Result("cards.BundleReport")},
    "benchmark": {"benchmark": Result("benchmarks.BenchmarkReport")},
    "history": {"history": Result("history.HistoryList")},
    "history-show": {"history show": Result("history.ShownEntry")},
    "history-compare": {"history compare": Result("history.HistoryComparison")},
    "history-export": {
        "history export": Result("history.Exported", sometimes={"entries": list[dict[str, Any]]})
    },
    "history-delete": {"history delete": Result("history.Deleted")},
    "dataset": {"dataset": Result("learning.DatasetReport")},
    "model": {
        "model list, delete": Result("learning.ModelList"),
        "model evaluate, train": Result("learning.TrainingReport"),
        "model show": Result("learning.ModelReport"),
        "model validate, check, safety-check": Result("learning.CheckReport"),
        "model predict": Result("learning.PredictionReport"),
    },
    "demo": {"demo": Result("demo.DemoList"), "demo NAME": Result("demo.DemoReport")},
    "settings": {"settings": Result("settings.SettingsReport")},
    "completion": {"completion": Result("common.Verbatim")},
}

_PLAIN = {
    None: "null",
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
}


def _either(options: list[Node]) -> Node:
    """In one order, since Python's own depends on which equal union it saw first."""
    values = [value for option in options for value in option.get("enum", ())]
    options = [option for option in options if "enum" not in option]
    options += [{"enum": sorted({*values}, key=str)}] * bool(values)
    options.sort(key=lambda option: (option == {"type": "null"}, json.dumps(option)))
    if all(list(option) == ["type"] for option in options):
        return {"type": [option["type"] for option in options]}
    return {"anyOf": options} if len(options) > 1 else options[0]


def _struct(name: str) -> Any:
    module, _, struct = name.partition(".")
    return getattr(importlib.import_module(f"gpuplan_engine.schema.{module}"), struct)


class Builder:
    """Turns annotations into nodes, and gathers in `defs` the structs that they refer to."""

    def __init__(self) -> None:
        self.defs: dict[str, Node] = {}

    def of(self, hint: Any) -> Node:
        origin, args = typing.get_origin(hint), typing.get_args(hint)
        if hint is Any:
            return {}
        if origin is typing.Literal:
            return {"enum": sorted(args, key=str)}
        if origin is list or (origin is tuple and args[-1] is ...):
            return {"type": "array", "items": self.of(args[0])}
        if origin is tuple:
            return {"type": "array", "prefixItems": [*map(self.of, args)], "minItems": len(args)}
        if origin is dict:
            return {"type": "object", "additionalProperties": self.of(args[1])}
        if origin in (typing.Union, types.UnionType):
            return _either([self.of(arg) for arg in args])
        if hint in _PLAIN:
            return {"type": _PLAIN[hint]}
        name = f"{hint.__module__.rpartition('.')[2]}.{hint.__name__}"
        if name not in self.defs:
            self.defs[name] = {}  # it may refer to itself
            keys = self._keys(hint)
            self.defs[name] = {"type": "object", "required": list(keys), "properties": keys}
        return {"$ref": f"#/$defs/{name}"}

    def _keys(self, struct: Any) -> Node:
        config, hints = struct.__struct_config__, typing.get_type_hints(struct)
        if config.array_like or config.omit_defaults or config.tag:
            raise TypeError(f"{struct} is not printed as a plain object of all its fields.")
        names = zip(struct.__struct_encode_fields__, struct.__struct_fields__, strict=True)
        return {printed: self.of(hints[name]) for printed, name in names}

    def result(self, title: str, result: Result) -> Node:
        keys = self._keys(_struct(result.struct))
        del keys["notices"]  # they move to the envelope
        keys |= {key: self.of(kind) for key, kind in result.always.items()}
        required = list(keys)
        keys |= {key: self.of(kind) for key, kind in result.sometimes.items()}
        return {"title": title, "type": "object", "required": required, "properties": keys}

    def envelope(self, name: Node, result: Node | None) -> Node:
        keys = {"schema": name, "ok": {"type": "boolean"} if result else {"enum": [False]}}
        if result:
            notices = {"type": "array", "items": self.of(_struct("common.Notice"))}
            keys |= {"result": result, "notices": notices}
        keys["error"] = self.of(_struct("common.Failure"))
        return {
            "type": "object",
            "required": ["schema", "ok"],
            "if": {"properties": {"ok": {"const": True}}},
            "then": {"required": ["result", "notices"]},
            "else": {"required": ["error"]},
            "properties": keys,
        }

    def root(self, name: str) -> Node:
        if name == "envelope":
            pattern = {"type": "string", "pattern": "^gpuplan\\.[a-z-]+/[0-9]+$"}
            return self.envelope(pattern, {"type": "object", "additionalProperties": {}})
        results = [self.result(title, result) for title, result in RESULTS[name].items()]
        return self.envelope(
            {"enum": [f"gpuplan.{name}/1"]}, {"anyOf": results} if results else None
        )


def names() -> list[str]:
    return ["envelope", *RESULTS]


def document(name: str) -> Node:
    builder = Builder()
    root = builder.root(name)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Any command's answer" if name == "envelope" else f"gpuplan.{name}/1",
        **root,
        "$defs": dict(sorted(builder.defs.items())),
    }


def _holds_keys(value: Any) -> bool:
    if isinstance(value, dict):
        return ("required" in value and "properties" in value) or any(
            map(_holds_keys, value.values())
        )
    return isinstance(value, list) and any(map(_holds_keys, value))


def text_of(value: Any, depth: int = 0, *, opened: int = 1) -> str:
    """A line for each key of an object's schema, and each entry of the first `opened` levels."""
    if not value or not isinstance(value, dict | list) or not (opened > 0 or _holds_keys(value)):
        return json.dumps(value, separators=(",", ":"))
    if isinstance(value, list):
        lines, marks = [text_of(each, depth + 1, opened=opened - 1) for each in value], "[]"
    else:
        lines, marks = [], "{}"
        for key, each in value.items():
            inner = 1 if key == "properties" else opened - 1
            lines.append(f"{json.dumps(key)}:{text_of(each, depth + 1, opened=inner)}")
    indent = "\n" + " " * depth
    return f"{marks[0]}{indent} " + f",{indent} ".join(lines) + indent + marks[1]


def files() -> dict[str, str]:
    return {f"{name}.json": text_of(document(name)) + "\n" for name in names()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file, text in files().items():
        (FOLDER / file).write_bytes(text.encode())
