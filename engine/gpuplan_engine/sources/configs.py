"""Reads a model's config.json, however it was saved, within limits on size and nesting."""

import re
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.reading import Fault, TooLarge, parse_json, read_limited
from ..core.units import MIB

LARGEST_CONFIG_BYTES = 8 * MIB
DEEPEST_NESTING = 32
MOST_LAYERS = 2000

_HINT = "Give the config.json that is saved beside a transformers model."
_LAYER_KEYS = re.compile(r"(num|n)_(hidden_|decoder_)?layers?|(en|de)coder_layers")


def read_config(path: Path, shown_as: str) -> dict[str, Any]:
    def refuse(problem: str, hint: str = _HINT) -> InputError:
        return InputError("bad-config", f"{shown_as} {problem}.", hint)

    try:
        data = read_limited(path, LARGEST_CONFIG_BYTES)
        config = parse_json(data, DEEPEST_NESTING, object_hook=_restore_floats)
    except OSError as error:
        raise refuse(f"cannot be read: {error.strerror}") from error
    except TooLarge as fault:
        raise refuse(f"{fault}, too large for a config") from None
    except Fault as fault:
        raise refuse(str(fault)) from None
    if not isinstance(config, dict):
        raise refuse("holds no JSON object")
    if "_class_name" in config or "_diffusers_version" in config:
        raise refuse(
            "is a diffusers config, whose inputs are not known",
            "Write a function that builds the module, and pass file.py:function with "
            "--input-shape.",
        )
    if "peft_type" in config:
        raise refuse(
            "describes an adapter, not a model",
            f"Estimate {config.get('base_model_name_or_path') or 'its base model'} with "
            "--lora-rank.",
        )
    if not any(config.get(key) for key in ("model_type", "architectures", "architecture")):
        raise refuse("has no model_type")
    if problem := _wrong_field(config):
        raise refuse(problem, "Correct that field.")
    return config


def _restore_floats(entry: dict[str, Any]) -> Any:
    """transformers writes infinity and NaN as {"__float__": "Infinity"}."""
    return float(str(entry["__float__"])) if list(entry) == ["__float__"] else entry


def _wrong_field(config: dict[str, Any]) -> str | None:
    expected = {"model_type": str, "architectures": list, "quantization_config": dict}
    for key, value in config.items():
        if key in expected and value is not None and not isinstance(value, expected[key]):
            return f"has a {type(value).__name__} for {key}"
        if _LAYER_KEYS.fullmatch(key) and isinstance(value, int) and not 0 <= value <= MOST_LAYERS:
            return f"has {key} = {value}; the limit is {MOST_LAYERS:,}"
        if key.endswith("_config") and isinstance(value, dict) and (inner := _wrong_field(value)):
            return inner
    return None
