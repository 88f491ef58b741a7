"""`hone push`, against a Hub on loopback that huggingface_hub uploads to and reads from."""

import base64
import hashlib
import json

import pytest
from support import oracle, servers
from support.program import hone, refusal
from support.runs import contents

TOKEN = "hf_made_up"


class Hub:
    def __init__(self):
        self.private, self.files, self.objects = {}, {}, {}

    def commit(self, body):
        for line in map(json.loads, body.splitlines()):
            entry = line["value"]
            if line["key"] == "file":
                self.files[entry["path"]] = base64.b64decode(entry["content"])
            if line["key"] == "lfsFile":
                self.files[entry["path"]] = self.objects[entry["oid"]]
        return {"commitUrl": f"{self.url}/me/it/commit/{'a' * 40}", "commitOid": "a" * 40}

    def __call__(self, request):
        path, body = request.path.partition("?")[0], request.body
        if path.startswith("/objects/"):
            self.objects[hashlib.sha256(body).hexdigest()] = body
            return 200, {}
        if request.headers["Authorization"] != f"Bearer {TOKEN}" and "yaml" not in path:
            return 401, {"error": "Invalid credentials"}
        if "/commit/" in path:
            return 200, self.commit(body)
        asked = json.loads(body or "{}")
        if path == "/api/repos/create":
            name = f"{asked['organization']}/{asked['name']}"
            status = 409 if name in self.private else 200
            self.private.setdefault(
                name, asked.get("private") or asked.get("visibility") == "private"
            )
            return status, {"url": f"{self.url}/{name}"}
        if "/preupload/" in path:
            modes = {True: "lfs", False: "regular"}
            return 200, {
                "files": [
                    {
                        "path": it["path"],
                        "uploadMode": modes[it["path"].endswith("tensors")],
                        "shouldIgnore": False,
                    }
                    for it in asked["files"]
                ]
            }
        if path.endswith("/objects/batch"):
            upload = {"actions": {"upload": {"href": f"{self.url}/objects/new"}}}
            return 200, {"transfer": "basic", "objects": [it | upload for it in asked["objects"]]}
        name = path.removeprefix("/api/models/")
        return 200, {"id": name, "private": self.private.get(name), "sha": "b" * 40}


@pytest.fixture
def hub():
    answer = Hub()
    with servers.fake(answer) as answer.url:
        answer.env = {
            "HF_ENDPOINT": answer.url,
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_XET": "1",
            "NO_PROXY": "127.0.0.1",
        }
        yield answer


@pytest.fixture
def exported(tmp_path):
    oracle.make_tokenizer(oracle.make_model(tmp_path / "model", vocab_size=257))
    hone("export", tmp_path / "model", tmp_path / "out")
    return tmp_path / "out"


def test_an_export_arrives_whole_and_private_and_nothing_else_does(hub, exported):
    files = contents(exported)
    (exported / "train.jsonl").write_text("{}")
    result = hone("push", exported, "me/it", env=hub.env)
    assert result.stdout == f"{hub.url}/me/it\n"
    assert (hub.files, hub.private) == (files, {"me/it": True})
    assert "train.jsonl" in result.stderr
    assert TOKEN not in result.stderr


def test_nothing_becomes_public_unasked(hub, exported):
    hub.private["me/it"] = False
    assert "exists and is public" in refusal("push", exported, "me/it", env=hub.env)
    assert "refuses the token" in refusal(
        "push", exported, "me/it", env=hub.env | {"HF_TOKEN": "no"}
    )
    assert "is no exported model" in refusal("push", exported.parent, "me/it", env=hub.env)
    assert hub.files == {}
    hone("push", exported, "me/new", "--public", env=hub.env)
    assert hub.private["me/new"] is False
