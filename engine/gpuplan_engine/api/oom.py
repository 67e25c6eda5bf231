"""The function behind `explain-oom`."""

from ..schema.oom import OomReport, OomRequest


def explain_oom(request: OomRequest) -> OomReport:
    """Say why PyTorch ran out of memory, from its error message. Needs no torch and no GPU.

    Raises `InputError`, with the code `no-oom-error` when the text holds no such error.
    """
    from ..oom.explaining import explain

    return explain(request)
