"""A model hub on loopback that serves folders: root/OWNER/NAME/REVISION. A name that contains "gated" is refused."""

import hashlib
import json
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def _sha1(content):
    return hashlib.sha1(content).hexdigest()


def _describe(file):
    content = file.read_bytes()
    entry = {"type": "file", "path": file.name, "size": len(content), "oid": _sha1(content)}
    if file.suffix == ".safetensors":
        entry["lfs"] = {
            "oid": hashlib.sha256(content).hexdigest(),
            "size": len(content),
            "pointerSize": 130,
        }
    return entry


class _Hub(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _send(self, status, body=b"{}", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        pattern = r"(?:/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?"
        found = re.fullmatch(pattern, self.path.split("?")[0])
        if not found or not (self.server.root / found[1]).is_dir():
            gated = found and "gated" in found[1]
            return self._send(
                403 if gated else 404, X_Error_Code="GatedRepo" if gated else "RepoNotFound"
            )
        repo, action, revision, name = found.groups()
        commits = {_sha1(str(path).encode()): path for path in (self.server.root / repo).iterdir()}
        commit = next(
            (sha for sha, path in commits.items() if (revision or "main") in (sha, path.name)), None
        )
        if commit is None:
            return self._send(404, X_Error_Code="RevisionNotFound")
        files = {file.name: file for file in commits[commit].iterdir()}
        if action == "tree":
            return self._send(
                200, json.dumps([_describe(file) for file in files.values()]).encode()
            )
        if action != "resolve":
            info = {"id": repo, "sha": commit, "siblings": [{"rfilename": name} for name in files]}
            return self._send(200, json.dumps(info).encode())
        if name not in files:
            return self._send(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        entry = _describe(files[name])
        self.server.fetched.append(name if self.command == "GET" else "")
        return self._send(
            200, files[name].read_bytes(), ETag=entry.get("lfs", entry)["oid"], X_Repo_Commit=commit
        )

    do_HEAD = do_GET


@contextmanager
def stand_in_hub(root):
    """Gives the server, whose `env` points a new process at it and whose `fetched` lists the files that it sent."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Hub) as server:
        server.root, server.fetched = root, []
        server.env = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": f"{root}-home",
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
