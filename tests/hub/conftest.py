"""A hub and buckets on the loopback address. They answer as the real ones do, or fail."""

import hashlib
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from support.stores import Google, Seaweed


def etag_of(name, content):
    if name.endswith(".safetensors"):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def answer(self, status, headers=None, body=b"", sent=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent])

    def do_GET(self):
        hub = self.server.hub
        path = urlsplit(self.path).path
        at_store = self.server is hub.store
        hub.requests.append((self.command, path))
        hub.tokens["store" if at_store else "hub"].add(self.headers["Authorization"])
        if hub.refusal and hub.refusal[0] in path:
            return self.answer(*hub.refusal[1:])
        if at_store or path.startswith("/api/resolve-cache/"):
            commit, name = path.removeprefix("/api/resolve-cache")[1:].split("/", 1)
            return self.send_file(hub, commit, unquote(name))
        parts = path.removeprefix("/api/models").split("/", 5)
        if parts[1:3] != ["acme", "tiny"]:
            return self.answer(401, {"X-Error-Message": "Invalid username or password."})
        revision = unquote(parts[4]) if len(parts) > 4 else "main"
        commit = hub.refs.get(revision, revision)
        if commit not in hub.commits:
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        if path.startswith("/api/"):
            return self.send_listing(hub, commit, as_tree="/tree/" in path)
        return self.redirect(hub, commit, parts[5])

    do_HEAD = do_GET

    def send_listing(self, hub, commit, as_tree):
        files = hub.commits[commit]
        listing = {"id": "acme/tiny", "sha": commit, "siblings": [{"rfilename": n} for n in files]}
        if as_tree:
            listing = [
                {"type": "file", "path": name, "size": len(data), "oid": etag_of("", data)}
                for name, data in files.items()
            ]
        self.answer(200, {"Content-Type": "application/json"}, json.dumps(listing).encode())
        hub.after_listing()

    def redirect(self, hub, commit, quoted):
        name = unquote(quoted)
        headers = {"X-Repo-Commit": commit}
        if name not in hub.commits[commit]:
            return self.answer(404, headers | {"X-Error-Code": "EntryNotFound"})
        content = hub.commits[commit][name]
        headers["X-Linked-ETag"] = f'"{hub.etag or etag_of(name, content)}"'
        if name.endswith(".safetensors"):
            location = f"http://127.0.0.1:{hub.store.server_port}/{commit}/{quoted}"
            return self.answer(302, headers | {"Location": location, "X-Linked-Size": len(content)})
        return self.answer(307, headers | {"Location": f"/api/resolve-cache/{commit}/{quoted}"})

    def send_file(self, hub, commit, name):
        content = hub.commits[commit][name]
        headers = {"ETag": f'W/"{etag_of("", content)}"', "X-Repo-Commit": commit}
        if self.command == "HEAD":
            return self.answer(200, headers, content)
        start = int(self.headers.get("Range", "bytes=0-")[6:].split("-")[0])
        hub.downloads.append((name, start))
        fault = hub.faults.pop(0) if hub.faults and name.endswith(".safetensors") else None
        if isinstance(fault, int):
            return self.answer(fault, {"Retry-After": 0}, b"an error page")
        content = {"damage": content[::-1], "longer": content * 2}.get(fault, content)
        if start == 0 or fault == "ignore-range":
            status, start = 200, 0
        else:
            status = 206
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        sent = 1000 if fault == "cut" else None
        return self.answer(
            status, headers | {"Retry-After": hub.retry_after}, content[start:], sent
        )


class Hub:
    """Holds the one model acme/tiny. Its safetensors come from a second server, the store."""

    def __init__(self):
        self.commits, self.refs = {}, {}
        self.requests, self.downloads = [], []
        self.tokens = {"hub": set(), "store": set()}
        self.faults = []  # For the next downloads of weights, one each.
        self.refusal = None  # (part of the path, status, headers)
        self.etag = None
        self.retry_after = 0  # Seconds to wait after a download is cut.
        self.after_listing = lambda: None
        self.server, self.store = self.serve(), self.serve()
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def serve(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def publish(self, files, revision="main"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[commit], self.refs[revision] = files, commit
        return commit

    def forget_traffic(self):
        self.requests.clear()
        self.downloads.clear()

    def stop(self):
        for server in (self.server, self.store):
            server.shutdown()
            server.server_close()


@pytest.fixture
def hub():
    served = Hub()
    yield served
    served.stop()


@pytest.fixture(scope="package")
def seaweed(tmp_path_factory):
    with Seaweed().serve(tmp_path_factory.mktemp("seaweed")) as server:
        yield server


@pytest.fixture
def google():
    with Google().serve() as server:
        yield server


@pytest.fixture(params=["google", "seaweed"])
def bucket(request):
    server = request.getfixturevalue(request.param)
    yield server
    for name in server.names():
        server.remove(name)


@pytest.fixture
def machine(tmp_path):
    """The variables of a machine that has never run hone, and has no login of the developer's."""

    def make(server, **more):
        home = tmp_path / f"home-{uuid.uuid4()}"
        return (
            {"HOME": str(home), "HONE_CACHE": str(home / "cache"), "no_proxy": "127.0.0.1"}
            | server.env
            | more
        )

    return make
