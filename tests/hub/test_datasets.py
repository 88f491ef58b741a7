"""hf:// data sets on a loopback hub. Which files make a split is checked against `datasets`."""

import hashlib
import json
from urllib.parse import unquote

import datasets
import pytest
from support import servers
from support.program import hone, refusal
from support.runs import Run

COMMIT = "c" * 40
CARD = """---
license: mit
configs:
- config_name: main
  default: true
  data_files:
  - split: train
    path: main/learn-*
  - split: test
    path: [main/check.jsonl, ./more/**/*.jsonl]
- config_name: other
  data_dir: other
- config_name: single
  data_files: more/x/y.jsonl
---
Text.
"""
FILES = ["main/learn-1.jsonl", "main/learn-2.jsonl", "main/check.jsonl", "more/x/y.jsonl"]
FILES += ["other/train.jsonl", "other/dev.jsonl"]
LAYOUTS = {
    "card": (
        FILES,
        [(None, "train"), ("main", "test"), ("other", "validation"), ("single", "train")],
    ),
    "shards": (
        [
            "data/train_sft-00000-of-00002.jsonl",
            "data/train_sft-00001-of-00002-ab.jsonl",
            "data/train-00000-of-00001.jsonl",
        ],
        [(None, "train_sft"), (None, "train")],
    ),
    "folders": (["training/test.jsonl", "x/eval_1/a.jsonl"], [(None, "train"), (None, "test")]),
    "names": (
        ["my_train.jsonl", "restrain.jsonl", "val2.jsonl"],
        [(None, "train"), (None, "validation")],
    ),
    "no words": (["a.jsonl", "b/c.jsonl"], [(None, "train")]),
}


def files_of(layout):
    files = {
        name: json.dumps({"input_ids": [1, i]}).encode() + b"\n"
        for i, name in enumerate(LAYOUTS[layout][0])
    }
    return files | {"README.md": CARD.encode() if layout == "card" else b"Text."}


@pytest.fixture
def hub(tmp_path):
    def answer(request):
        answer.paths.append(request.path)
        if request.path.startswith("/api/datasets/acme/rows"):
            return 200, {"sha": COMMIT, "siblings": [{"rfilename": name} for name in answer.files]}
        name = unquote(request.path).removeprefix(f"/datasets/acme/rows/resolve/{COMMIT}/")
        if name not in answer.files:
            return 404, b""
        return 200, answer.files[name], {"ETag": hashlib.sha256(answer.files[name]).hexdigest()}

    answer.paths, answer.files = [], files_of("card")
    with servers.fake(answer) as url:
        answer.env = {
            "HF_ENDPOINT": url,
            "HF_HOME": str(tmp_path / "hf"),
            "HF_HUB_CACHE": "",
            "no_proxy": "127.0.0.1",
        }
        yield answer


def rows(folder, address, env):
    run = Run(folder, data={"train": address})
    shown = json.loads(hone("data", run.file, "--json", "--rows", 9, env=env).stdout)
    return [row["input_ids"] for row in shown["train"]["examples"]]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_split_has_the_rows_that_datasets_gives(layout, hub, tmp_path):
    hub.files = files_of(layout)
    for name, content in hub.files.items():
        (tmp_path / "rows" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "rows" / name).write_bytes(content)
    for subset, split in LAYOUTS[layout][1]:
        theirs = datasets.load_dataset(
            str(tmp_path / "rows"), subset, split=split, cache_dir=str(tmp_path / "theirs")
        )
        query = f"?split={split}" + (f"&subset={subset}" if subset else "")
        assert rows(tmp_path, "hf://datasets/acme/rows" + query, hub.env) == list(
            theirs["input_ids"]
        )


def test_revisions_paths_and_the_cache(hub, tmp_path):
    assert rows(tmp_path, "hf://acme/rows@refs/convert/parquet/main/learn-?.jsonl", hub.env) == [
        [1, 0],
        [1, 1],
    ]
    assert hub.paths[0] == "/api/datasets/acme/rows/revision/refs%2Fconvert%2Fparquet"
    assert not any("check" in path for path in hub.paths)
    online = rows(tmp_path, "hf://acme/rows", hub.env)
    hub.paths.clear()
    offline = hub.env | {"HF_HUB_OFFLINE": "1"}
    assert rows(tmp_path, "hf://acme/rows", offline) == online
    assert "HF_HUB_OFFLINE" in refusal(
        "data", Run(tmp_path, data={"train": "hf://acme/rows?split=test"}).file, env=offline
    )
    assert hub.paths == []


@pytest.mark.parametrize(
    ("address", "part"),
    [
        ("hf://acme/rows?split=dev", "one of test, train"),
        ("hf://acme/rows?subset=mian", "one of main, other, single"),
        ("hf://acme/rows?config=main", "subset=NAME"),
        ("hf://acme/rows/main?split=test", "not both"),
        ("hf://acme/rows/absent", "no such data file"),
        ("hf://acme/absent", "no such data set"),
        ("ftp://me:secret@example.org/a.jsonl", "ftp://...: an address of data starts with"),
    ],
)
def test_a_bad_address_is_explained(address, part, hub, tmp_path):
    assert part in refusal("data", Run(tmp_path, data={"train": address}).file, env=hub.env)
