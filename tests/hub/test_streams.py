"""Training data that is fetched and tokenised a few files at a time."""

import hashlib
import json
from collections import Counter
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from support import servers
from support.meshes import assert_same_curve
from support.program import hone, refusal
from support.runs import TINY, Run, contents

SIZES = [5, 9, 0, 7, 3, 12, 6, 8, 4, 10]  # 64 rows.


def shard(number):
    """No two rows have the same length, so a step's `tokens` names its row."""
    lengths = range(sum(SIZES[:number]) + 2, sum(SIZES[: number + 1]) + 2)
    rows = [{"input_ids": [(n + i) % 97 for i in range(n)]} for n in lengths]
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


@pytest.fixture
def filled(google):
    for number in range(len(SIZES)):
        google.put(f"data/part-{number}.jsonl", shard(number))
    return google


def streamed(folder, name="run", source="gs://b/data", **data):
    data = {
        "train": source,
        "stream": True,
        "stream_shards": 2,
        "max_length": 80,
        "batch_size": 1,
    } | data
    wide = TINY | {"max_position_embeddings": 80}
    return Run(
        folder, name, architecture=wide, task="sft", data=data, schedule={"name": "constant"}
    )


def fetched(bucket):
    return [name for method, name in bucket.log if method == "GET" and name]


def test_each_epoch_has_every_row_once(filled, machine, tmp_path):
    rows = streamed(tmp_path).train("train.steps=128", env=machine(filled)).column("tokens")
    assert sorted(rows[:64]) == sorted(rows[64:]) == list(range(2, 66)) and rows[:64] != rows[64:]
    assert sorted(fetched(filled)) == [name for name in filled.names() if filled.get(name)]
    plain = streamed(tmp_path, "plain", shuffle=False).train("train.steps=64", env=machine(filled))
    assert plain.column("tokens") == list(range(2, 66))


def test_in_order_it_is_the_run_that_reads_all_first(filled, machine, tmp_path):
    keys = {"shuffle": False, "batch_size": 4}
    ours = streamed(tmp_path, **keys).train("train.steps=20", env=machine(filled))
    theirs = streamed(tmp_path, "all", stream=False, **keys).train(
        "train.steps=20", env=machine(filled)
    )
    assert contents(ours.final) == contents(theirs.final)


def test_a_resume_reads_no_earlier_shard(filled, machine, tmp_path):
    whole = streamed(tmp_path, "whole", batch_size=3).train("train.steps=21", env=machine(filled))
    order = fetched(filled)[:10]
    run = streamed(tmp_path, batch_size=3)
    filled.log.clear()
    run.train("train.steps=1", env=machine(filled))
    assert fetched(filled) == order[:2]
    run.train("train.steps=18", env=machine(filled))
    filled.log.clear()
    run.train("train.steps=21", "data.stream=auto", env=machine(filled))
    assert set(fetched(filled)) <= set(order[6:])
    assert run.curve() == whole.curve() and contents(run.final) == contents(whole.final)
    words = ["train", run.file, "train.steps=22"]
    assert "began with true" in refusal(*words, "data.stream=false", env=machine(filled))
    filled.put("data/part-0.jsonl", shard(1))
    assert "the data has changed" in refusal(*words, env=machine(filled))


def test_a_mesh_has_the_same_rows_and_fetches_them_once(filled, machine, tmp_path):
    alone = streamed(tmp_path, "alone", batch_size=8).train(env=machine(filled))
    filled.log.clear()
    run = streamed(tmp_path, batch_size=8).train("mesh.fsdp=2", env=machine(filled))
    assert_same_curve(run, alone)
    assert set(Counter(fetched(filled)).values()) == {1}


@pytest.mark.parametrize(("drop_last", "steps"), [(False, 13), (True, 12)])
def test_the_run_ends_with_the_last_epoch(drop_last, steps, filled, machine, tmp_path):
    run = streamed(tmp_path, batch_size=5, drop_last=drop_last)
    run.train("train.steps=100", "train.max_epochs=1", env=machine(filled))
    assert run.column("step")[-1] == steps and run.final.exists()
    assert drop_last or sum(run.column("tokens")) == sum(range(2, 66))
    run.train("train.steps=100", "train.max_epochs=2", env=machine(filled))
    assert run.column("step")[-1] == (25 if drop_last else 26)


def test_no_row_of_a_mended_window_is_lost(filled, machine, tmp_path):
    run, env = streamed(tmp_path, shuffle=False), machine(filled)
    run.train("train.steps=3", env=env)
    filled.put("data/part-0.jsonl", shard(0).split(b"\n", 1)[1])
    run.train("train.steps=7", "checkpoint.may_change=[data]", env=env)
    assert run.column("tokens") == [2, 3, 4, 3, 4, 5, 6]


def test_the_first_files_system_message_stays_its_own(google, machine, tmp_path):
    chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    for name, first in [("a", [{"role": "system", "content": "rare"}]), ("b", [])]:
        google.put(
            f"data/{name}.jsonl", 2 * (json.dumps({"messages": first + chat}) + "\n").encode()
        )
    template = "{% for m in messages %}{{ m.role }}:{{ m.content }}{{ eos_token }}{% endfor %}"
    words = [
        "tokenizer=" + json.dumps({"source": "bytes", "chat_template": template}),
        "train.steps=4",
    ]
    words.append("model.architecture.vocab_size=257")
    ours, theirs = (
        streamed(tmp_path, str(stream), stream=stream, shuffle=False).train(
            *words, env=machine(google)
        )
        for stream in (True, False)
    )
    assert contents(ours.final) == contents(theirs.final)


def test_weights_share_the_rows_among_a_bucket_and_token_files(filled, machine, tmp_path):
    (tmp_path / "flat").mkdir()
    for name in "ab":
        np.save(tmp_path / f"flat/{name}.npy", np.arange(400, dtype=np.uint16) % 97)
    sources = [{"path": "gs://b/data", "weight": 3}, {"path": str(tmp_path / "flat"), "weight": 1}]
    whole = streamed(tmp_path, "whole", sources).train("train.steps=48", env=machine(filled))
    assert whole.column("tokens").count(80) == 12
    run = streamed(tmp_path, source=sources).train("train.steps=29", env=machine(filled))
    assert run.train("train.steps=48", env=machine(filled)).curve() == whole.curve()


def test_the_disk_holds_only_the_files_in_use(filled, machine, tmp_path):
    env = machine(filled)
    streamed(tmp_path, stream_gib=0, stream_shards=1).train("train.steps=64", env=env)
    kinds = json.loads(hone("cache", "--json", env=env).stdout)["kinds"]
    assert (
        kinds["streams"]["entries"] == 2
        and kinds["tokens"]["bytes"] == kinds["stores"]["bytes"] == 0
    )
    (Path(env["HONE_CACHE"]) / "streams/mine").mkdir()
    assert json.loads(hone("cache", "--prune", "--json", env=env).stdout)["freed"] == 0
    pruned = json.loads(hone("cache", "--prune", "--days=0", "--json", env=env).stdout)
    assert pruned["freed"] == kinds["streams"]["bytes"] > 0
    assert [path.name for path in (Path(env["HONE_CACHE"]) / "streams").iterdir()] == ["mine"]


@pytest.mark.parametrize("fault", ["bad row", "outage"])
def test_trouble_with_a_later_shard_saves_the_run(fault, filled, machine, tmp_path):
    run, env = streamed(tmp_path, shuffle=False), machine(filled)
    words = ["train.steps=64", "checkpoint.outage_minutes=0.005", "checkpoint.may_change=[data]"]
    if fault == "outage":
        filled.is_down = lambda: "data/part-3.jsonl" in fetched(filled)
    else:
        filled.put("data/part-4.jsonl", shard(4) + b"{oops\n")
    message = run.train(*words, env=env, status=1).stderr
    assert "saved at step 21" in message
    assert ("outage_minutes" if fault == "outage" else "gs://b/data/part-4.jsonl:4") in message
    filled.is_down = lambda: False
    filled.put("data/part-4.jsonl", shard(4))
    assert run.train(*words, env=env).column("tokens") == list(range(2, 66))


def test_what_is_evaluated_on_is_left_out(filled, machine, tmp_path):
    run = streamed(tmp_path, shuffle=False, eval="gs://b/data/part-0.jsonl")
    assert run.train(env=machine(filled)).column("tokens") == list(range(7, 15))
    assert "part-0.jsonl is in data.eval, so it is not trained on" in run.stderr


@pytest.mark.parametrize(
    ("key", "remedy"),
    [
        ("train.steps=null", "set train.steps"),
        ("data.max_length=auto", "set data.max_length"),
        ("data.eval_fraction=0.1", "data.eval"),
        ("data.train=gs://b/data/part-2.jsonl", "has no row"),
    ],
)
def test_what_cannot_be_streamed_is_refused(key, remedy, filled, machine, tmp_path):
    run = streamed(tmp_path)
    assert remedy in refusal("train", run.file, key, env=machine(filled))
    assert not run.path.exists()


def test_a_large_data_set_on_the_hub_streams_unasked(machine, tmp_path):
    names = [f"data/train-{i:05}-of-01500.jsonl" for i in range(1500)]
    downloads, limits = [], [1]

    def hub(request):
        url = urlsplit(request.path)
        if "/tree/" in url.path:
            start = int(parse_qs(url.query).get("cursor", [0])[0])
            page = [
                {"type": "file", "path": n, "size": 3 << 27, "oid": n} for n in names[start:][:1000]
            ]
            return (
                200,
                page,
                {} if start else {"Link": '<https://hub.invalid/?cursor=1000>; rel="next"'},
            )
        if url.path.startswith("/api/"):
            return 200, {"sha": "1" * 40, "siblings": []}
        if limits:
            return 429, b"", {"RateLimit": f'"resolvers";r=0;t={limits.pop()}', "Retry-After": 9999}
        downloads.extend([url.path] * (request.command == "GET"))
        return 200, shard(1), {"ETag": hashlib.sha256(shard(1)).hexdigest()}

    with servers.fake(hub) as url:
        hub.env = {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_CACHE": ""}
        run = streamed(tmp_path, source="hf://acme/web", stream="auto").train(env=machine(hub))
    assert "streaming 1,500 files (562.5 GiB)" in run.stderr and len(downloads) == 2 and not limits
