"""A hub on loopback that serves folders: root/OWNER/NAME/REVISION, and the same in root/datasets.

A name that contains "gated" is listed, as on the real hub, and its files are refused.
"""

import hashlib
import json
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

_ROUTE = re.compile(
    r"(?:/api)?(?:/models|/(datasets))?/([^/]+/[^/]+)"
    r"(?:/(revision|tree|resolve|paths-info)/([^/]+)/?(.*))?"
)


def _sha1(content):
    return hashlib.sha1(content).hexdigest()


def _describe(file):
    content = file.read_bytes()
    entry = {"type": "file", "path": file.name, "size": len(content), "oid": _sha1(content)}
    if file.suffix in (".safetensors", ".bin", ".parquet"):
        digest = hashlib.sha256(content).hexdigest()
        entry["lfs"] = {"oid": digest, "size": len(content), "pointerSize": 130}
    return entry


class _Hub(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _send(self, status, body=b"{}", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def _send_file(self, file, commit):
        entry = _describe(file)
        content = file.read_bytes()
        headers = {"ETag": entry.get("lfs", entry)["oid"], "X_Repo_Commit": commit}
        if self.server.xet and "lfs" in entry:
            route = f"{self.server.url}/xet/token"
            headers |= {"X_Xet_Hash": entry["lfs"]["oid"], "X_Xet_Refresh_Route": route}
        if self.command == "GET":
            self.server.fetched.append(file.name)
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            end = int(wanted[2] or len(content)) + 1
            return self._send(206, content[int(wanted[1]) : end], **headers)
        return self._send(200, content, **headers)

    def do_GET(self):
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        if not self.path.startswith("/"):  # meant for another host, and sent here as to a proxy
            return self._send(404)
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append(path)
        if fault := self.server.fault(path):
            return self._send(fault[0], **fault[1])
        if path == "/xet/token":
            store = {"X_Xet_Cas_Url": f"{self.server.url}/xet", "X_Xet_Access_Token": "none"}
            return self._send(200, X_Xet_Token_Expiration=2**32, **store)
        found = _ROUTE.fullmatch(path)
        kind, repo, action, revision, name = found.groups("") if found else [""] * 5
        home = self.server.root / kind / repo
        if "gated" in repo and (action == "resolve" or not home.is_dir()):
            return self._send(403, X_Error_Code="GatedRepo")
        if not found or not home.is_dir():
            return self._send(404, X_Error_Code="RepoNotFound")
        commits = {self.server.commit(folder): folder for folder in home.iterdir()}
        named = (sha for sha, path in commits.items() if (revision or "main") in (sha, path.name))
        if (commit := next(named, None)) is None:
            return self._send(404, X_Error_Code="RevisionNotFound")
        if self.server.mirror and revision == commit and action != "resolve":
            return self._send(404)
        files = {file.name: file for file in commits[commit].iterdir()}
        if action == "paths-info":
            asked = parse_qs(form).get("paths", [])
            return self._send(200, [_describe(files[name]) for name in asked if name in files])
        if action == "tree" and not name:
            return self._send(200, [_describe(file) for file in files.values()])
        if action in ("", "revision"):
            siblings = [{"rfilename": name} for name in files]
            return self._send(200, {"id": repo, "sha": commit, "siblings": siblings})
        if action == "tree" or name not in files:
            return self._send(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        return self._send_file(files[name], commit)

    do_HEAD = do_POST = do_GET


@contextmanager
def stand_in_hub(root):
    """Gives the server. Its `env` points a new process at it, and at nothing else.

    `requests` lists the paths that were asked for, and `fetched` the files that were sent. Set
    `fault` to a function from a path to None, or to the (status, headers) to answer with. Set
    `mirror` to list files only under a revision's name, and `xet` to send the client for weights to
    a Xet store under /xet, which has nothing.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Hub) as server:
        server.root = root
        server.mirror = server.xet = False
        server.fetched = []
        server.requests = []
        server.fault = lambda path: None
        server.commit = lambda folder: _sha1(str(folder).encode())
        server.handle_error = lambda *_: None  # a client that was killed
        server.url = f"http://127.0.0.1:{server.server_port}"
        routes = {"http_proxy": server.url, "https_proxy": server.url, "no_proxy": "127.0.0.1"}
        server.env = os.environ | routes | {name.upper(): url for name, url in routes.items()}
        server.env |= {"HF_ENDPOINT": server.url, "HF_HOME": f"{root}-home"}
        server.env |= {"HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def serve_texts(root, name, split, **columns):
    """Put a data set of one parquet file on the hub."""
    import pandas as pd

    folder = root / "datasets" / name / "main"
    folder.mkdir(parents=True)
    (folder / "README.md").write_text("A stand-in.\n")
    pd.DataFrame(columns).to_parquet(folder / f"{split}.parquet")
