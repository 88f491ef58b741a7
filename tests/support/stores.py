"""Buckets on the loopback address: SeaweedFS's S3, and a stand-in for Google's JSON API."""

import base64
import contextlib
import gzip
import hashlib
import http.client
import json
import random
import socket
import subprocess
import time
from urllib.parse import parse_qs, quote, unquote, urlsplit
from xml.etree import ElementTree

from support import servers

KEY_ID, SECRET = "test-key", "test-secret/with+signs"


def md5_base64(content):
    return base64.b64encode(hashlib.md5(content).digest()).decode()


class Google:
    """The bucket `b`, with pages of two objects. It wants the access token `token`."""

    def __init__(self):
        self.objects, self.generations, self.log = {}, {}, []
        self.token = "google-secret"
        self.faults = []  # For the next downloads of weights.
        self.refuse_upload = lambda name: False
        self.is_down = lambda: False
        self.page_size = 2
        self.gzipped = set()  # The objects with that Content-Encoding.
        self.sessions = []  # Of resumable uploads.
        self.chunk_faults = []  # For their next chunks: how many bytes arrive before a 503.

    @contextlib.contextmanager
    def serve(self):
        with servers.fake(self.answer) as self.url:
            self.env = {"STORAGE_EMULATOR_HOST": self.url, "GOOGLE_OAUTH_ACCESS_TOKEN": self.token}
            self.address = "gs://b"
            yield self

    def put(self, name, content):
        self.objects[name] = content
        self.generations[name] = self.generations.get(name, 0) + 1

    def get(self, name):
        return self.objects[name]

    def remove(self, name):
        del self.objects[name]

    def names(self):
        return sorted(self.objects)

    def describe(self, name):
        content, generation = self.objects[name], str(self.generations[name])
        return {
            "name": name,
            "size": str(len(content)),
            "md5Hash": md5_base64(content),
            "generation": generation,
        } | ({"contentEncoding": "gzip"} if name in self.gzipped else {})

    def write(self, query, content):
        name = query["name"]
        if self.refuse_upload(name):
            return 400, {"error": {"code": 400}}
        generation = str(self.generations[name] if name in self.objects else 0)
        if query.get("ifGenerationMatch", generation) != generation:
            return 412, {"error": {"code": 412}}
        self.put(name, content)
        return 200, self.describe(name)

    def take_chunk(self, session, request):
        span, total = request.headers["Content-Range"].removeprefix("bytes ").split("/")
        if span != "*":
            assert int(span.split("-")[0]) == len(session["content"])
            kept = self.chunk_faults.pop(0) if self.chunk_faults else None
            session["content"] += request.body[:kept]
            if kept is not None:
                return 503, b"", {"Retry-After": 0}
        size = len(session["content"])
        if size < int(total):
            return 308, b"", {"Range": f"bytes=0-{size - 1}"} if size else {}
        assert md5_base64(session["content"]) == session["md5Hash"]
        return self.write(session["query"], session["content"])

    def answer(self, request):
        url = urlsplit(request.path)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        if self.is_down():
            return 503, b"", {"Retry-After": 0}
        if request.headers["Authorization"] != f"Bearer {self.token}":
            return 401, {"error": {"code": 401}}
        if "/storage/v1/b/b/o" not in url.path:
            return 404, {"error": {"code": 404}}
        name = query.get("name") or unquote(url.path.partition("/o/")[2])
        self.log.append((request.command, name))
        if "upload_id" in query:
            return self.take_chunk(self.sessions[int(query["upload_id"])], request)
        if query.get("uploadType") == "resumable":
            self.sessions.append(json.loads(request.body) | {"query": query, "content": b""})
            place = f"{self.url}{url.path}?uploadType=resumable&upload_id={len(self.sessions) - 1}"
            return 200, b"", {"Location": place}
        if request.command == "POST":
            return self.write(query, request.body)
        if not name:
            names = [n for n in self.names() if n.startswith(query.get("prefix", ""))]
            start = int(query.get("pageToken", "0+").removesuffix("+"))
            end = start + self.page_size
            page = {"items": list(map(self.describe, names[start:end]))} if names else {}
            return 200, page | ({"nextPageToken": f"{end}+"} if names[end:] else {})
        if name not in self.objects:
            return 404, {"error": {"code": 404}}
        if request.command == "DELETE":
            self.remove(name)
            return 204, b""
        content = self.objects[name]
        if name in self.gzipped and request.headers["Accept-Encoding"] != "gzip":
            return 200, gzip.decompress(content)
        start = int(request.headers.get("Range", "bytes=0-")[6:-1])
        fault = self.faults.pop(0) if self.faults and name.endswith(".safetensors") else None
        if fault == "busy":
            return 503, b"", {"Retry-After": 0}
        sent = {"cut": content[start : start + 1000], "altered": content[start:-1] + b"?"}.get(
            fault, content[start:]
        )
        return (
            206 if start else 200,
            sent,
            {"Content-Length": len(content) - start, "Retry-After": 0},
        )


class Flaky:
    """A proxy in front of a bucket. A share of the requests meets a fault, chosen by the seed."""

    def __init__(self, bucket, share=0.0, seed=0):
        self.bucket, self.share, self.draw = bucket, share, random.Random(seed)
        self.faults = 0
        self.is_down = lambda request: False

    @contextlib.contextmanager
    def serve(self):
        with servers.fake(self.answer) as url:
            env = self.bucket.env
            self.env = {
                key: url if value == self.bucket.url else value for key, value in env.items()
            }
            yield self

    def answer(self, request):
        if self.is_down(request):
            return 503, b"", {"Retry-After": 1}
        fault = self.draw.random() < self.share and self.draw.choice(
            [*[429, 503] * 8, "stall", "request lost", "answer lost", "answer cut"]
        )
        self.faults += bool(fault)
        if fault in (429, 503):
            return fault, b"", {"Retry-After": 0}
        time.sleep(0.2 * (fault == "stall"))
        status, content, headers = (
            (500, b"", {}) if fault == "request lost" else self.pass_on(request)
        )
        if fault in ("request lost", "answer lost"):
            request.connection.shutdown(socket.SHUT_RDWR)
        return status, content[: len(content) // 2] if fault == "answer cut" else content, headers

    def pass_on(self, request):
        with contextlib.closing(http.client.HTTPConnection(urlsplit(self.bucket.url).netloc)) as to:
            to.request(request.command, request.path, request.body, dict(request.headers))
            answer = to.getresponse()
            content = answer.read()
        headers = {
            name: value for name, value in answer.getheaders() if name != "Transfer-Encoding"
        }
        return answer.status, content, {"Content-Length": len(content)} | headers


class Seaweed:
    """A real S3 server that checks signatures. The tests reach it with curl."""

    @contextlib.contextmanager
    def serve(self, folder):
        identity = {"name": "test", "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}]}
        identity["actions"] = ["Admin", "Read", "Write", "List"]
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        parts = [
            f"{part}.port{kind}"
            for part in ("s3", "master", "volume", "filer")
            for kind in ("", ".grpc")
        ]
        ports = dict(zip(parts, servers.free_ports(len(parts)), strict=True))
        command = ["weed", "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json"]
        command += [
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-s3.port.iceberg=0",
            "-master.telemetry=false",
        ]
        command += ["-master.volumeSizeLimitMB=200", "-volume.max=40", "-master.electionTimeout=1s"]
        command += [f"-{part}={port}" for part, port in ports.items()]
        self.url = f"http://127.0.0.1:{ports['s3.port']}"
        self.env = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }
        self.address = "s3://bucket"
        with servers.program(command, folder / "log", lambda: self.curl("PUT", "") is not None):
            yield self

    def curl(self, method, target, content=None):
        command = [
            "curl",
            "-sS",
            "--fail-with-body",
            "--noproxy",
            "*",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "-u",
            f"{KEY_ID}:{SECRET}",
        ]
        command += [
            "-H",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
            "-X",
            method,
            f"{self.url}/bucket/{target}",
        ]
        if content is not None:
            command += ["--data-binary", "@-", "-H", "Content-Type: application/octet-stream"]
        result = subprocess.run(command, input=content, capture_output=True, check=False)
        if result.returncode != 0:
            raise OSError(f"{method} {target}: {result.stderr} {result.stdout}")
        return result.stdout

    def put(self, name, content):
        self.curl("PUT", quote(name), content)

    def get(self, name):
        return self.curl("GET", quote(name))

    def remove(self, name):
        self.curl("DELETE", quote(name))

    def names(self):
        listing = ElementTree.fromstring(self.curl("GET", "?list-type=2"))
        return sorted(
            key.text for key in listing.iterfind(".//{*}Key") if not key.text.endswith("/")
        )
