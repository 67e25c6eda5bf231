"""Small inputs and servers that the tour of the commands and the stored samples share."""

import contextlib
import datetime
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NET = """\
import torch


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 4)

    def forward(self, x):
        return self.layer(x)
"""
NET_PARAMETERS = 8 * 4 + 4

# Has one exact fix, and runs without torch.
SCRIPT = b"""\
def step(model, batch):
    import torch

    with torch.cuda.amp.autocast():
        return model(batch)


print("steps_per_second: 5")
"""

# Answers a demo's device check, and ends its workload with a rate that the patch doubles.
TORCH = """
import sys, types
__version__ = "0.0"
cuda = mps = types.SimpleNamespace(is_available=lambda: False)
backends = types.SimpleNamespace(mps=mps)
if sys.argv[0] != "device.py":
    print("images_per_second:", 5 if "anomaly" in open(sys.argv[0]).read() else 10)
    sys.exit()
"""

_CATALOGUE = (
    "instance_name,location,price,cpu,memory,gpu_count,gpu_name,gpu_memory,spot,disk_size,"
    "gpu_vendor,flags,cpu_arch,provider_data\n"
    "made-up.8,north,80,8,64,8,H100,80,False,,nvidia,,x86,{}\n"
    "made-up.8,north,40,8,64,8,H100,80,True,,nvidia,,x86,{}\n"
    "made-up.8,south,88,8,64,8,H100,80,False,,nvidia,,x86,{}\n"
)


class _Catalogue(BaseHTTPRequestHandler):
    def do_GET(self):
        body = io.BytesIO()
        if self.path.endswith("/version"):
            body.write(f"{datetime.date.today():%Y%m%d}-1\n".encode())
        else:
            with zipfile.ZipFile(body, "w") as archive:
                archive.writestr("oci.csv", _CATALOGUE)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body.getvalue())))
        self.end_headers()
        self.wfile.write(body.getvalue())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def refreshing():
    """The command line that refreshes one provider's prices from a made-up loopback catalogue."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Catalogue) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}"
            yield ("prices", "refresh", "--provider", "oci", "--gpuhunt-url", url, "--force")
        finally:
            server.shutdown()


def profile_a_job(comfy, command):
    """Runs `command`, a watch, while the stand-in for ComfyUI takes one job."""
    over = threading.Event()

    def job():
        for step in (comfy.start, comfy.finish):
            polls = comfy.asked("/queue") + 3
            while comfy.asked("/queue") < polls:
                if over.wait(0.005):
                    return
            comfy.used += 3 << 30
            step()

    thread = threading.Thread(target=job)
    thread.start()
    try:
        return command("profile", "--comfy-url", comfy.url, "--interval", "0.02", "--wait", "60")
    finally:
        over.set()
        thread.join()
