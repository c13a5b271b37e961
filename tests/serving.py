"""A web server on loopback that stands in for the publishers of checkpoints."""

import hashlib
import threading
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from weightport.checkpoints import PUBLISHED


class Handler(BaseHTTPRequestHandler):
    """Answers from `server.files`, where an entry is the content or a function that writes the whole answer."""

    def do_HEAD(self):
        self.server.requests.append((self.command, self.path))
        content = self.server.files.get(self.path)
        if callable(content):
            return content(self)
        self.send_response(404 if content is None else 200)
        # What huggingface.co says about a file, or its absence.
        self.send_header("X-Repo-Commit", "0" * 40)
        if content is None:
            self.send_header("X-Error-Code", "EntryNotFound")
        else:
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", len(content or b""))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content or b"")

    do_GET = do_HEAD

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(monkeypatch, home):
    """A server to which every published checkpoint's address leads. Both frameworks' caches are empty, in `home`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"

        def moved(checkpoint):
            headless = checkpoint.headless and moved(checkpoint.headless)
            return replace(checkpoint, url=f"{server.url}/{checkpoint.path.name}", headless=headless)

        def publish(framework, name, content, **changes):
            """Make `content` a network's published file."""
            checkpoint = PUBLISHED[framework][name]
            digest = hashlib.new(checkpoint.algorithm, content).hexdigest()[: len(checkpoint.digest)]
            monkeypatch.setitem(PUBLISHED[framework], name, replace(checkpoint, digest=digest, **changes))
            server.files[f"/{checkpoint.path.name}"] = content
            return PUBLISHED[framework][name]

        server.publish = publish
        for checkpoints in PUBLISHED.values():
            for name, checkpoint in checkpoints.items():
                monkeypatch.setitem(checkpoints, name, moved(checkpoint))
        monkeypatch.setenv("KERAS_HOME", str(home / "keras"))
        monkeypatch.setenv("TORCH_HOME", str(home / "torch"))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def serve_the_hub(server, monkeypatch, home):
    """Let the server stand in for huggingface.co too, with an empty cache."""
    from huggingface_hub import constants

    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    for name, value in ("ENDPOINT", server.url), ("HUGGINGFACE_CO_URL_TEMPLATE", template):
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
