"""The example that the app opens on: a stored trace, so that it needs neither torch nor a wait.

`tools/record_example.py` records it, and a test compares it with a fresh trace.
"""

from pathlib import Path

import msgspec

from ..schema.common import Notice
from ..schema.estimate import EstimateReport, EstimateRequest

REQUEST = EstimateRequest(model="example:gpt2", training=True, batch_size=8, seq_len=512, gpu="T4")
TRACE_FILE = Path(__file__).with_name("opening-trace.json.gz")


def opening_report() -> EstimateReport:
    """Its imports wait until here, because the app's first frame needs only `REQUEST`."""
    import gzip

    from ..catalog.gpus import find_gpu
    from ..schema.trace import Trace
    from .reporting import build_report

    trace = msgspec.json.decode(gzip.decompress(TRACE_FILE.read_bytes()), type=Trace)
    notice = Notice(
        code="stored-trace",
        severity="note",
        message="This example replays a trace that ships with gpuplan. Change any setting.",
    )
    return build_report(REQUEST, trace, find_gpu("T4"), [notice])
