"""Fetches a model's config.json from the Hugging Face hub, and nothing else.

huggingface_hub supplies the token, the mirror, the cache and offline mode.
"""

import os
from pathlib import Path

from ..core.errors import GpuplanError, InputError, MissingError


def fetch_config(name: str, cache: Path | None) -> Path:
    """`name` is `owner/model`, or `owner/model@revision`. The file may come from the cache."""
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    import logging

    import huggingface_hub

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    repo, _, revision = name.partition("@")
    try:
        return Path(
            huggingface_hub.hf_hub_download(
                repo, "config.json", revision=revision or None, cache_dir=cache
            )
        )
    except Exception as error:  # the HTTP client beneath, and so its errors, differ by version
        failure = _explain(name, error, bool(huggingface_hub.constants.HF_HUB_OFFLINE))
        if isinstance(failure, MissingError):
            shared = huggingface_hub.try_to_load_from_cache(
                repo, "config.json", revision=revision or None
            )
            if isinstance(shared, str):
                return Path(shared)
        raise failure from error


def _explain(name: str, error: Exception, offline: bool) -> GpuplanError:
    from huggingface_hub import errors

    local = "or pass a local config.json."
    status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
    status = getattr(getattr(error, "response", None), "status_code", status)
    if isinstance(error, errors.GatedRepoError):
        return InputError(
            "gated-model",
            f"{name} is gated, and this machine has no token with access.",
            f"Accept its terms at https://huggingface.co/{name} and set HF_TOKEN, {local}",
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return InputError(
            "model-not-found", f"The hub has no revision {name}.", "Check the part after @."
        )
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError) or status in (
        401,
        403,
    ):
        return InputError(
            "model-not-found",
            f"{name} is no local file, and the hub has no such model or refuses access to it.",
            f"Check the spelling, set HF_TOKEN for a private or gated model, {local}",
        )
    if status == 404:
        return InputError(
            "no-config",
            f"The hub has no config.json for {name}.",
            f"For weights, name the file: {name}/FILE. For an adapter, name its base, {local}",
        )
    if (
        isinstance(error, OSError)
        and error.filename
        and not isinstance(error, errors.LocalEntryNotFoundError)
    ):
        return MissingError(
            "cache-unwritable",
            f"The hub's cache cannot be written at {error.filename}: {error.strerror}.",
            f"Set GPUPLAN_HOME to a folder that you can write to, {local}",
        )
    if offline:
        return MissingError(
            "no-network",
            f"{name} is not in the cache, and offline mode is on.",
            f"Unset HF_HUB_OFFLINE, {local}",
        )
    return MissingError(
        "no-network",
        f"{name} is not in the cache, and the hub "
        + (f"answered with status {status}." if status else "cannot be reached."),
        f"Check the network and HF_ENDPOINT, {local}",
    )
