"""Loopback stand-ins for the hub, a price catalogue and ComfyUI, for the manual's commands."""

import contextlib
import csv
import hashlib
import io
import json
import re
import threading
from collections.abc import Iterator
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from doc_samples import of_tests, write_hub


class _Files(BaseHTTPRequestHandler):
    """Serves a folder by the hub's routes, and its other files as they are."""

    def __init__(self, folder: Path, *request: Any) -> None:
        self.folder = folder
        super().__init__(*request)

    def _reply(self) -> tuple[int, bytes, dict[str, str]]:
        route = unquote(urlsplit(self.path).path)
        if listed := re.match(r"/api/models/([^/]+/[^/]+)", route):
            names = [{"rfilename": file.name} for file in (self.folder / listed[1]).glob("*")]
            return 200 if names else 404, json.dumps({"siblings": names}).encode(), {}
        path = self.folder / re.sub(r"/resolve/[^/]+", "", route).lstrip("/")
        if not (path.resolve().is_relative_to(self.folder) and path.is_file()):
            return 404, b"", {}
        digest = hashlib.sha256(str(path).encode()).hexdigest()[:40]
        headers = {"ETag": f'"{digest}"', "X-Repo-Commit": "0" * 40}
        if not (span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")):
            return 200, path.read_bytes(), headers
        first, last = map(int, span.groups())
        with path.open("rb") as file:
            file.seek(first)
            body = file.read(last + 1 - first)
        headers["Content-Range"] = f"bytes {first}-{first + len(body) - 1}/{path.stat().st_size}"
        return 206, body, headers

    def do_HEAD(self) -> bytes:
        status, body, headers = self._reply()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def do_GET(self) -> None:
        with contextlib.suppress(ConnectionError):
            self.wfile.write(self.do_HEAD())

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _catalogue() -> str:
    """In SkyPilot's format, with enough rows that it is not taken for a cut file."""
    text = io.StringIO()
    rows = csv.writer(text)
    names = "InstanceType AcceleratorName AcceleratorCount vCPUs MemoryGiB Region SpotPrice Price"
    rows.writerow([*names.split(), "AvailabilityZone", "GpuInfo"])
    for number in range(100):
        rows.writerow([f"1x_L40S_{number}", "L40S", 1, 8, 64, "US", "", 0.9, "", "L40S"])
    return text.getvalue()


@contextlib.contextmanager
def hub_and_prices(folder: Path) -> Iterator[dict[str, str]]:
    """The variables that send gpuplan here. With them it uses no public address."""
    write_hub(folder)
    (folder / "sky/runpod").mkdir(parents=True)
    (folder / "sky/runpod/vms.csv").write_text(_catalogue())
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Files, folder.resolve())) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield {"HF_ENDPOINT": url, "GPUPLAN_SKYPILOT_URL": f"{url}/sky"}
        finally:
            server.shutdown()


@contextlib.contextmanager
def busy_comfy() -> Iterator[str]:
    """The address of a ComfyUI that runs one short job after another."""
    stop = threading.Event()

    def work() -> None:
        while not stop.wait(0.5):
            comfy.start()
            stop.wait(1)
            comfy.finish()

    with of_tests("comfy_server").Comfy() as comfy:
        threading.Thread(target=work, daemon=True).start()
        try:
            yield comfy.url
        finally:
            stop.set()
