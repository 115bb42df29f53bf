"""A stand-in for the Hugging Face hub, on loopback."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlparse

COMMIT = "c0ffee" * 6 + "c0ff"


class StandInHub(BaseHTTPRequestHandler):
    def respond(self):
        url = urlparse(self.path)
        self.server.requests.append(url.path)
        parts = [
            part for part in unquote(url.path).split("/") if part not in ("", "api", "models", "datasets")
        ]
        name, (action, revision, *path) = "/".join(parts[:2]), [*parts[2:], "", ""]
        root = self.server.repositories.get(name)
        target = root and root.joinpath(*path)
        if action in self.server.busy:
            self.send(429, b"", {"Retry-After": 0})
        elif root is None:
            self.send(404, b"", {"X-Error-Code": "RepoNotFound"})
        elif revision not in ("", "main", "v1", COMMIT):
            self.send(404, b"", {"X-Error-Code": "RevisionNotFound"})
        elif action == "resolve" and name == "org/gated":
            self.send(401, b"", {"X-Error-Code": "GatedRepo"})
        elif action == "resolve" and target.name in self.server.withheld:
            self.send(403, b"", {})
        elif action == "resolve" and target.is_file():
            self.send(200, target.read_bytes(), {"ETag": hashlib.sha256(target.read_bytes()).hexdigest()})
        elif action == "tree" and target.is_dir() and name != "org/mirrored":
            recursive = parse_qs(url.query).get("recursive", ["false"])[0].lower() == "true"
            self.send_json(
                [entry(root, file) for file in (target.rglob("*") if recursive else target.iterdir())]
            )
        elif action == "paths-info":
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            self.send_json([entry(root, root / path) for path in asked if (root / path).exists()])
        elif action in ("", "revision"):
            files = [{"rfilename": str(file.relative_to(root))} for file in root.rglob("*") if file.is_file()]
            self.send_json({"id": name, "sha": COMMIT, "siblings": files})
        else:
            self.send(404, b"", {"X-Error-Code": "EntryNotFound"})

    do_GET = do_HEAD = do_POST = respond

    def send_json(self, value):
        self.send(200, json.dumps(value).encode(), {})

    def send(self, status, body, headers):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), "X-Repo-Commit": COMMIT, **headers}.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        """Silent."""


def entry(root, path):
    kind = "file" if path.is_file() else "directory"
    return {"type": kind, "path": str(path.relative_to(root)), "size": path.stat().st_size, "oid": COMMIT}
