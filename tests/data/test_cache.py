import fcntl
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.outside import SMOLLM, downloaded
from support.program import HONE, ROOT, hone

MANY_CHUNKS = [{"text": f"row {number} " * (number % 50 + 1)} for number in range(6000)]


def entries(project):
    return sorted(project.cache.glob("tokens/*/rows"))


def start(project, *overrides):
    return subprocess.Popen(
        [HONE, "data", "config.yaml", "--json", *overrides],
        cwd=project.folder,
        env=os.environ | {"HONE_CACHE": str(project.cache)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )


def test_the_same_content_is_tokenised_once_under_any_name(project):
    first = project.show(train=project.write("a.jsonl", [{"text": "abc"}]))
    (entry,) = entries(project)
    written = (entry / "tokens").stat().st_mtime_ns
    assert project.show(train=project.write("moved/b.jsonl", [{"text": "abc"}])) == first
    assert entries(project) == [entry]
    assert (entry / "tokens").stat().st_mtime_ns == written


def test_a_changed_byte_format_or_setting_is_tokenised_afresh(project, tmp_path):
    project.write("a.jsonl", [{"text": "abc", "other": "def"}] * 2)
    before = (tmp_path / "a.jsonl").stat()
    shown = [project.show()]
    project.write("a.jsonl", [{"text": "abd", "other": "def"}] * 2)
    os.utime(tmp_path / "a.jsonl", ns=(before.st_atime_ns, before.st_mtime_ns))
    shutil.copy(tmp_path / "a.jsonl", tmp_path / "a.txt")
    shown += [
        project.show(),
        project.show(train="a.txt"),
        project.show(max_length=3),
        project.show(pack=True),
        project.show(pack=True, isolate_documents=False),
        project.show(columns={"text": "other"}),
        project.show("tokenizer.source=characters"),
    ]
    assert len({result["train"]["fingerprint"] for result in shown}) == len(shown)
    assert "beyond" in project.refusal("model.architecture.vocab_size=200")


def test_a_changed_template_is_tokenised_afresh(project, tmp_path):
    shutil.copytree(downloaded(SMOLLM), tmp_path / "model", ignore=lambda *_: ["model.safetensors"])
    project.use_model("./model")
    project.write("a.jsonl", [{"prompt": "a", "completion": "b"}])
    (before,) = project.texts(chat=True)
    settings = json.loads((tmp_path / "model/tokenizer_config.json").read_text())
    project.write("model/chat_template.jinja", "New. " + settings["chat_template"])
    assert project.texts(chat=True) == ["New. " + before]


@pytest.mark.parametrize("name", ["tokens", "index", "labels", "losses", "checksum"])
def test_a_damaged_entry_is_made_again(project, name):
    project.write("a.jsonl", [{"input_ids": [1, 2, 3], "labels": [1, 2, 4]}])
    expected = project.show()
    path = entries(project)[0] / name
    whole = path.read_bytes()
    for damaged in [bytes([whole[0] ^ 1]) + whole[1:], whole[:-1], None]:
        path.unlink()
        if damaged is not None:
            path.write_bytes(damaged)
        assert "damaged; tokenising again" in project.run().stderr
        assert project.show() == expected


def test_a_process_waits_for_a_writer_and_clears_what_it_left_when_killed(project):
    project.write("a.jsonl", [{"text": "abc"}])
    expected = project.show()
    (entry,) = entries(project)
    unfinished = entry.rename(entry.with_name(".rows.00000000.partial"))
    with (entry.parents[2] / ".locks/tokens" / entry.parent.name).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = start(project)
        assert "waiting for another process" in process.stderr.readline()
        assert unfinished.exists()
    assert json.loads(process.communicate()[0]) == expected
    assert not unfinished.exists()


def test_processes_that_start_together_agree(project):
    project.write("a.jsonl", MANY_CHUNKS)
    project.arguments()
    processes = [start(project) for _ in range(3)]
    (output,) = {process.communicate()[0] for process in processes}
    assert json.loads(output)["train"]["rows"] == len(MANY_CHUNKS)


def test_the_thread_count_changes_nothing(project):
    project.write("a.jsonl", MANY_CHUNKS)
    one = project.show("task=pretrain", "train.threads=1", rows=1)
    shutil.rmtree(project.cache)
    assert project.show("task=pretrain", "train.threads=7", rows=1) == one


def test_the_first_of_several_faults_is_the_one_reported(project):
    project.write("a.jsonl", [*MANY_CHUNKS, *[{"title": "x" * 100}] * 6000])
    assert "a.jsonl:6001: " in project.refusal("train.threads=7")
    assert entries(project) == []


def test_an_unwritable_cache_gives_way_to_a_temporary_folder(project, tmp_path):
    project.write("a.jsonl", [{"text": "abc"}])
    (tmp_path / "temporary").mkdir()
    environment = {"HONE_CACHE": "a.jsonl/cache", "TMPDIR": str(tmp_path / "temporary")}
    result = hone(*project.arguments("--json"), cwd=tmp_path, env=environment)
    assert "temporary folder" in result.stderr
    assert json.loads(result.stdout) == project.show()
    assert list((tmp_path / "temporary").iterdir()) == []


def test_the_default_is_the_xdg_cache(project, tmp_path):
    project.write("a.jsonl", [{"text": "abc"}])
    environment = {"HONE_CACHE": "", "XDG_CACHE_HOME": str(tmp_path / "xdg")}
    hone(*project.arguments(), cwd=tmp_path, env=environment)
    assert len(list(tmp_path.glob("xdg/hone/tokens/*/rows"))) == 1


def test_ten_times_the_corpus_needs_no_more_memory():
    script, build = ROOT / "bench/data_scaling.py", Path(HONE).parents[1]
    options = ["--build", build, "--megabytes", "2.5", "--tokenizer", "bytes", "--threads", "1"]
    table = subprocess.check_output([sys.executable, script, *options], encoding="utf-8")
    rows = [line.split("|") for line in table.splitlines()[2:]]
    for small, large in (rows[:2], rows[2:]):
        for peak_mib in (5, 7):
            # The larger corpus alone is 24 MiB, and its tokens 95.
            assert int(large[peak_mib]) < int(small[peak_mib]) + 16, table
