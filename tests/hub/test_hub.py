"""Downloads, checked against huggingface_hub on a loopback hub and on the real one."""

import contextlib
import json
import os
import random
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download
from support.outside import DISTILGPT2, downloaded
from support.program import HONE

FETCH = Path(HONE).resolve().parents[1] / "tests/bin/hub_fetch"
ID = "acme/tiny"
WEIGHTS = random.Random(0).randbytes(50_000)
CONFIG = {"config.json": b'{"model_type": "llama"}'}
TOKENIZER = {"tokenizer.json": b'{"model": {}}', "chat_template.jinja": b""}
MODEL = CONFIG | TOKENIZER | {"model.safetensors": WEIGHTS}
INDEX = "model.safetensors.index.json"


def run(*args, env, status=0):
    result = subprocess.run(
        [FETCH, *args], env=env, capture_output=True, encoding="utf-8", timeout=600, check=False
    )
    assert result.returncode == status, result.stderr
    result.lines = [line.split("\t") for line in result.stdout.splitlines()]
    result.folder = Path(result.lines[-1][0]) if result.lines else None
    return result


@pytest.fixture
def cache(tmp_path):
    return tmp_path / ".cache/huggingface/hub"


@pytest.fixture
def fetch(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hub.publish(MODEL)

    def fetch(source=ID, needs="tokenizer weights", status=0, **env):
        env = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url + "/"} | env
        return run(source, *needs.split(), env=env, status=status)

    return fetch


def contents(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def index_of(*shards):
    return json.dumps({"weight_map": {f"w{i}": name for i, name in enumerate(shards)}}).encode()


def their_snapshot(hub, cache):
    return Path(snapshot_download(ID, cache_dir=cache, endpoint=hub.url, token=False))


def test_huggingface_hub_downloads_nothing_that_hone_has(hub, fetch, cache):
    ours = fetch()
    assert contents(ours.folder) == MODEL
    assert ours.lines[0][1] == hub.refs["main"]
    assert Path(snapshot_download(ID, cache_dir=cache, local_files_only=True)) == ours.folder
    assert not scan_cache_dir(cache).warnings
    hub.forget_traffic()
    assert their_snapshot(hub, cache) == ours.folder
    assert hub.downloads == []


def test_hone_downloads_nothing_that_huggingface_hub_has(hub, fetch, cache):
    theirs = their_snapshot(hub, cache)
    hub.forget_traffic()
    assert fetch(HF_HUB_OFFLINE="1").stderr == ""
    assert fetch(f"{ID}@{theirs.name}").folder == theirs
    assert hub.requests == []
    assert fetch().folder == theirs
    assert len(hub.requests) == 1


def test_both_programs_lay_the_cache_out_alike(hub, fetch, cache, tmp_path):
    def layout(root):
        model = root / "models--acme--tiny"
        links = {f.name: os.readlink(f) for f in model.glob("snapshots/*/*")}
        return contents(model), links

    fetch(needs="config")
    options = {"cache_dir": tmp_path / "theirs", "endpoint": hub.url, "token": False}
    hf_hub_download(ID, "config.json", **options)
    for name in ["adapter_config.json", "generation_config.json"]:
        with pytest.raises(OSError, match="404"):
            hf_hub_download(ID, name, **options)
    assert layout(cache) == layout(tmp_path / "theirs")


def test_a_new_commit_reuses_unchanged_files(hub, fetch):
    fetch()
    hub.publish(MODEL | {"config.json": b"{}"})
    hub.forget_traffic()
    assert contents(fetch().folder) == MODEL | {"config.json": b"{}"}
    assert hub.downloads == [("config.json", 0)]


def test_a_process_resolves_a_revision_once(hub, fetch):
    first = hub.refs["main"]
    hub.after_listing = lambda: hub.publish(MODEL | {"README.md": b""})
    assert [line[1] for line in fetch(needs="config tokenizer weights").lines] == [first] * 3


def test_only_the_indexed_shards_are_fetched(hub, fetch):
    shards = {"a 1.safetensors": WEIGHTS[:9], "sub/b.safetensors": WEIGHTS[9:]}
    wanted = CONFIG | shards | {INDEX: index_of(*shards, *shards)}
    hub.publish(wanted | TOKENIZER | {"consolidated.safetensors": WEIGHTS}, "refs/pr/1")
    folder = fetch(f"{ID}@refs/pr/1", "weights").folder
    assert contents(folder) == wanted
    assert not any("consolidated" in path for _, path in hub.requests)
    (folder / "sub/b.safetensors").resolve().unlink()
    offline = fetch(f"{ID}@refs/pr/1", "weights", status=2, HF_HUB_OFFLINE="1")
    assert "lacks sub/b.safetensors" in offline.stderr
    assert contents(fetch(f"{ID}@refs/pr/1", "weights").folder) == wanted


def test_an_adapter(hub, fetch):
    adapter = {"adapter_config.json": b"{}", "adapter_model.safetensors": WEIGHTS}
    hub.publish(adapter)
    assert contents(fetch().folder) == adapter
    assert fetch(HF_HUB_OFFLINE="1").stderr == ""


@pytest.mark.parametrize(
    ("faults", "starts"),
    [
        (["cut"] * 7, list(range(0, 8000, 1000))),
        (["cut", 416], [0, 1000, 0]),
        (["cut", "ignore-range"], [0, 1000]),
        (["cut", "damage"], [0, 1000, 0]),
        ([429, 500, 503], [0, 0, 0, 0]),
    ],
)
def test_a_troubled_download_ends_whole(hub, fetch, faults, starts):
    hub.faults = list(faults)
    assert contents(fetch().folder) == MODEL
    assert [start for name, start in hub.downloads if name == "model.safetensors"] == starts


@pytest.mark.parametrize(
    ("faults", "cause", "resumed_at"),
    [
        (["cut"] + [503] * 9, "status 503", 1000),
        (["damage"] * 2, "hash", 0),
        (["longer"], "more bytes", 0),
    ],
)
def test_a_failed_download_leaves_no_file_and_blocks_no_retry(
    hub, fetch, faults, cause, resumed_at
):
    hub.faults = list(faults)
    failed = fetch(status=1)
    assert cause in failed.stderr.splitlines()[-1]
    assert not (failed.folder / "model.safetensors").exists()
    assert contents(fetch().folder) == MODEL
    assert hub.downloads[-1] == ("model.safetensors", resumed_at)


def test_progress_is_a_bar_on_a_terminal_and_a_line_in_a_pipe(hub, fetch, tmp_path):
    hub.publish(CONFIG | {"model.safetensors": bytes(2**21)})
    line = f"downloading {ID}/model.safetensors (2.0 MiB)"
    assert fetch(needs="weights").stderr == line + "\n"
    hub.faults = ["cut"]  # The pause before the next try is long enough for a bar to be due.
    hub.retry_after = 1
    ours, theirs = os.openpty()
    env = {"HOME": str(tmp_path / "other"), "HF_ENDPOINT": hub.url}
    with subprocess.Popen([FETCH, ID, "weights"], env=env, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # How Linux reports the end of a terminal's output.
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    assert process.returncode == 0
    assert line in shown.decode()
    assert re.search(r"download \[[= ]+\] .* of 2.0 MiB, .* left", shown.decode())
    assert shown.endswith(b"\r\x1b[K")


def test_processes_share_one_download(hub, fetch):
    with ThreadPoolExecutor() as pool:
        folders = list(pool.map(lambda _: fetch().folder, range(4)))
    assert all(contents(folder) == MODEL for folder in folders)
    assert sorted(hub.downloads) == sorted((name, 0) for name in MODEL if MODEL[name])


def test_a_full_cache_needs_no_network(hub, fetch):
    folder = fetch().folder
    hub.forget_traffic()
    assert fetch(HF_HUB_OFFLINE="1").folder == folder
    assert fetch(f"{ID}@{folder.name}").folder == folder
    assert hub.requests == []
    hub.refusal = ("/", 503, {})
    assert fetch().folder == folder
    assert len(hub.requests) == 1
    hub.stop()
    assert fetch().stderr.count("using the cached copy") == 1


def test_retries_end(hub, fetch):
    hub.refusal = ("/", 429, {"Retry-After": "Thu, 01 Jan 2015 00:00:00 GMT"})
    assert "its limit on requests; run the command again later" in fetch(status=1).stderr
    assert len(hub.requests) == 10


@pytest.mark.parametrize("saved", [False, True])
def test_the_token_goes_only_to_the_hub(hub, fetch, cache, saved):
    cache.mkdir(parents=True)
    (cache.parent / "token").write_text("hf_saved\r\n")
    hub.faults = ["cut"]
    result = fetch(HF_TOKEN="" if saved else "hf_given")
    token = "hf_saved" if saved else "hf_given"
    assert hub.tokens == {"hub": {f"Bearer {token}"}, "store": {None}}
    assert token not in result.stderr


def test_a_malformed_token_is_not_shown(hub, fetch):
    assert "secret" not in fetch(status=2, HF_TOKEN="secret\r\nX: secret").stderr
    assert hub.requests == []


@pytest.mark.parametrize(
    ("variable", "below"),
    [("HF_HUB_CACHE", "."), ("HF_HOME", "hub"), ("XDG_CACHE_HOME", "huggingface/hub")],
)
@pytest.mark.parametrize("home", ["~", "$HOME", "${HOME}"])
def test_where_the_cache_is(fetch, tmp_path, variable, below, home):
    assert fetch(**{variable: f"{home}/x"}).folder.parents[2] == tmp_path / "x" / below


def test_a_folder_is_returned_as_it_is(hub, fetch):
    Path(ID).mkdir(parents=True)
    assert fetch().lines[0] == [ID, "-"]
    assert hub.requests == []


@pytest.mark.parametrize(
    ("source", "part"),
    [
        ("./absent", "no such folder"),
        ("a/b/c", "no such folder"),
        ("a--b", "not a hub id"),
        (__file__, "this is a file"),
        ("gs://user:secret@bucket/model", "no bucket has such a name"),
        ("kaggle://owner/model", "OWNER/MODEL/FRAMEWORK"),
        ("https://example.org/acme/tiny", "owner/name"),
        ("acme/tiny@../../x", "not a valid revision"),
    ],
)
def test_a_bad_source_makes_no_request(hub, fetch, source, part):
    assert part in fetch(source, status=2).stderr
    assert hub.requests == []


def test_refusals_say_what_to_do(hub, fetch):
    assert "check the spelling, or set HF_TOKEN" in fetch("acme/other", status=2).stderr
    assert "no revision `v9`" in fetch(f"{ID}@v9", status=2).stderr
    assert "unset HF_HUB_OFFLINE" in fetch(status=2, HF_HUB_OFFLINE="1").stderr
    hub.refusal = ("/resolve/", 401, {"X-Error-Code": "GatedRepo"})
    assert f"accept its terms at {hub.url}/{ID}" in fetch(status=2).stderr
    hub.refusal = ("/", 401, {"X-Error-Message": "Invalid credentials in Authorization header"})
    assert "rejects your token" in fetch(status=2, HF_TOKEN="x").stderr
    hub.refusal = ("/", 200, {}, b"<html>Sign in to use this network</html>")
    assert "HF_ENDPOINT" in fetch(status=1).stderr


@pytest.mark.parametrize(
    ("files", "part"),
    [
        (CONFIG | {"pytorch_model.bin": b"x"}, "only pickled weights"),
        ({"tiny.gguf": b"x"}, "GGUF"),
        (CONFIG | {INDEX: b"[]"}, "weight_map"),
        (CONFIG | {INDEX: index_of("a.safetensors")}, "which it lacks"),
        (CONFIG | {INDEX: index_of("../a.safetensors"), "../a.safetensors": b"x"}, "inside the"),
    ],
)
def test_a_model_without_usable_weights(hub, fetch, files, part):
    hub.publish(files)
    assert part in fetch(needs="weights", status=2).stderr
    assert all(name.endswith(".json") for name, _ in hub.downloads)


def test_the_server_cannot_name_a_place_outside_the_cache(hub, fetch):
    hub.etag = "../../outside"
    assert "ETag" in fetch(status=1).stderr
    hub.commits[".."], hub.refs["main"] = MODEL, ".."
    assert "not a model's list" in fetch(status=1).stderr
    assert hub.downloads == []


def test_the_real_hub_gives_the_same_blobs(tmp_path):
    theirs = (downloaded(DISTILGPT2) / "config.json").readlink().parent  # The cache's snapshot.
    env = os.environ | {"HF_HUB_CACHE": str(tmp_path)}
    ours = run(f"{DISTILGPT2}@{theirs.name}", "tokenizer", env=env).folder
    assert {"config.json", "tokenizer.json"} <= contents(ours).keys()
    for file in ours.iterdir():
        assert os.readlink(file) == os.readlink(theirs / file.name)
        assert file.read_bytes() == (theirs / file.name).read_bytes()
