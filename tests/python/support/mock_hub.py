"""A Hugging Face hub on loopback, which can be told to misbehave."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

REPO = "owner/model"
PAGE = 3


def blob_name(data):
    return hashlib.sha256(data).hexdigest()


def git_name(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def is_large(name):
    """Whether the hub keeps the file outside git, by its SHA-256."""
    return name.endswith((".safetensors", ".gguf", ".bin"))


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, code, body=b"", headers=None, stop_after=None):
        self.send_response(code)
        for key, value in ({"Content-Length": len(body)} | (headers or {})).items():
            if value is not None:
                self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:stop_after])

    def send_file(self, data, stop_after=None):
        first = int(self.headers.get("Range", "bytes=0-")[6:-1])
        etag = blob_name(data) if is_large(self.path) else git_name(data)
        headers = {"ETag": f'"{etag}"', "X-Repo-Commit": self.server.commit}
        if first:
            headers["Content-Range"] = f"bytes {first}-{len(data) - 1}/{len(data)}"
        self.reply(206 if first else 200, data[first:], headers, stop_after)

    def send_tree(self, files):
        hub = self.server
        path, _, first = self.path.partition("&cursor=")
        first = int(first or 0)
        entries = [
            {"type": "file", "path": name, "oid": git_name(data), "size": len(data)}
            for name, data in files.items()
        ]
        for entry, data in zip(entries, files.values(), strict=True):
            if is_large(entry["path"]):
                entry["lfs"] = {"oid": hub.blob_name(data), "size": len(data), "pointerSize": 134}
        link = f'<{hub.url}{path}&cursor={first + PAGE}>; rel="next"'
        headers = {"Link": link if first + PAGE < len(entries) else None}
        self.reply(200, json.dumps(entries[first : first + PAGE]).encode(), headers)

    def do_GET(self):
        hub = self.server
        is_file = self.path.startswith(f"/{REPO}/resolve/")
        name = unquote(self.path.split("/", 5)[5]) if is_file else self.path
        hub.requests.append((name, self.headers))
        old = [files for commit, files in hub.history.items() if commit in self.path]
        files = old[0] if old else hub.files
        if hub.faults.get(name):
            hub.faults[name].pop(0)(self)
        elif is_file and name in files:
            self.send_file(files[name])
        elif is_file:
            self.reply(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": hub.commit})
        elif self.path == f"/api/models/{REPO}/revision/main":
            self.reply(200, json.dumps({"id": REPO, "sha": hub.commit}).encode())
        elif old or self.path.startswith(f"/api/models/{REPO}/tree/{hub.commit}"):
            self.send_tree(files)
        else:
            self.reply(404)

    do_HEAD = do_GET


class MockHub(ThreadingHTTPServer):
    """Serves `files` as REPO. `faults[name]` lists functions that answer its next requests."""

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.commit, self.blob_name = files, "c" * 40, blob_name
        self.requests, self.faults, self.history = [], {}, {}

    def push(self, files):
        """Moves the main branch to a new commit."""
        self.history[self.commit] = self.files
        self.files, self.commit = files, git_name(self.commit.encode())

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # clients hang up on purpose

    def fetched(self):
        return {name for name, _ in self.requests if not name.startswith("/")}

    def headers_sent(self, header, name=None):
        return [sent.get(header) for asked, sent in self.requests if name in (None, asked)]
