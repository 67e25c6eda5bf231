"""The exe against a stand-in for the hub, which needs libraries that are imported late."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from scene import Scene, must

_CONFIG = {"model_type": "gpt2", "n_layer": 12, "n_embd": 768, "n_head": 12, "vocab_size": 50257}


class _Hub(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body, known = json.dumps(_CONFIG).encode(), "/org/model/" in self.path
        self.send_response(200 if known else 404)
        self.send_header("X-Error-Code", "" if known else "RepoNotFound")
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", '"b"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_: object) -> None:
        pass


def hub(scene: Scene) -> str:
    with ThreadingHTTPServer(("127.0.0.1", 0), _Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        try:
            error = scene.ask(
                "estimate", "org/typo", status=2, HF_ENDPOINT=address, HF_HUB_OFFLINE=0
            )
            report = scene.ask("estimate", "org/model", HF_ENDPOINT=address, HF_HUB_OFFLINE=0)
        finally:
            server.shutdown()
    must(error["code"] == "model-not-found", error)
    must(report["architecture"].startswith("GPT2"), report)
    return "a config from a stand-in on loopback, and a name that it lacks"


CHECKS = (hub,)
