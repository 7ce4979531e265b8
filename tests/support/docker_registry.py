"""A registry on loopback with one image. Run it as a script, in the engine's network namespace."""

import gzip
import hashlib
import json
import platform
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

_TYPE = "application/vnd.docker.{}"
MANIFEST_TYPE = _TYPE.format("distribution.manifest.v2+json")


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def _pages(root_files):
    layer = gzip.compress(root_files, compresslevel=1)
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
    rootfs = {"type": "layers", "diff_ids": [_digest(root_files)]}
    config = json.dumps({"architecture": architecture, "os": "linux", "rootfs": rootfs}).encode()

    def link(kind, data):
        return {"mediaType": _TYPE.format(kind), "size": len(data), "digest": _digest(data)}

    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": link("container.image.v1+json", config),
        "layers": [link("image.rootfs.diff.tar.gzip", layer)],
    }
    text = json.dumps(manifest).encode()
    pages = {f"/v2/agent/blobs/{_digest(blob)}": blob for blob in (config, layer)}
    pages |= {f"/v2/agent/manifests/{name}": text for name in ("latest", _digest(text))}
    return pages | {"/v2/": b"{}"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        page = self.server.pages.get(self.path)
        body = page or b'{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}'
        is_manifest = page and "/manifests/" in self.path
        self.send_response(200 if page else 404)
        self.send_header("Content-Type", MANIFEST_TYPE if is_manifest else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Docker-Content-Digest", _digest(body))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def handle(self):
        # The engine tries TLS first.
        if self.rfile.peek(1)[:1].isalpha():
            super().handle()


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.pages = _pages(Path(sys.argv[1]).read_bytes())
    print(server.server_port, flush=True)
    server.serve_forever()
