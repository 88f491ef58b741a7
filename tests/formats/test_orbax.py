"""Orbax checkpoints that MaxText and Tunix wrote give the losses that those programs got.

orbax/checkpoints.tar.xz holds what the two scripts beside it write.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
import torch
import yaml
from support import oracle
from support.dialects import converted, metrics_of
from support.program import hone, refusal
from support.runs import Run, contents, write_rows
from support.stores import Google

ARCHIVE = Path(__file__).parent / "orbax/checkpoints.tar.xz"
with tarfile.open(ARCHIVE) as archive:
    CASES = json.load(archive.extractfile("./cases.json"))
OF_MAXTEXT = [name for name, case in CASES.items() if "words" in case]
TUNIX_LORA = {"rank": 2, "alpha": 3}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orbax")
    with tarfile.open(ARCHIVE) as files:
        files.extractall(folder, filter="data")
    return folder


def maxtext(name, path, folder):
    """The command line that goes on from the checkpoint, with the batch that MaxText had."""
    rows = write_rows(folder / "rows.jsonl", [{"input_ids": CASES[name]["ids"]}])
    words = ["maxtext", *CASES[name]["words"], f"load_parameters_path={path}", "steps=1"]
    return [*words, f"data.train={rows}", "data.max_length=17", f"output_dir={folder}/run"]


def loss_in_transformers(model, name):
    ids = torch.tensor([CASES[name]["ids"]])
    return oracle.load_model(model)(input_ids=ids, labels=ids).loss.item()


@pytest.mark.parametrize("name", OF_MAXTEXT)
def test_maxtexts_loss_in_hone_and_after_an_export(name, written, tmp_path):
    words = maxtext(name, written / name, tmp_path)
    hone("train", *words)
    # MaxText rounds a tied embedding to bf16 for the logits.
    is_tied = converted(*words)["model"]["architecture"].get("tie_word_embeddings")
    expected = pytest.approx(CASES[name]["loss"], rel=2**-9 if is_tied else 1e-5)
    (ours,) = [line["loss"] for line in metrics_of(tmp_path / "run")]
    assert ours == expected
    hone("convert", *words, "-o", tmp_path / "native.yaml")
    hone("export", tmp_path / "native.yaml", tmp_path / "exported")
    assert loss_in_transformers(tmp_path / "exported", name) == pytest.approx(ours, rel=1e-5)


def tunix_run(name, written, folder, **sections):
    model = {"weights": str(written / name / "1"), "lora": TUNIX_LORA if "lora" in name else None}
    rows = [{"input_ids": CASES[name]["ids"]}]
    return Run(folder, source=written / name / "base", rows=rows, model=model, **sections)


@pytest.mark.parametrize("name", sorted(CASES.keys() - OF_MAXTEXT))
def test_tunixs_loss(name, written, tmp_path):
    run = tunix_run(name, written, tmp_path, train={"steps": 1}).train()
    assert run.column("loss") == [pytest.approx(CASES[name]["loss"], rel=1e-5)]
    hone("export", run.file, tmp_path / "exported")
    loss = loss_in_transformers(tmp_path / "exported", name)
    assert loss == pytest.approx(CASES[name]["loss"], rel=1e-5)


def test_a_lora_run_needs_neither_the_checkpoint_nor_the_cache_again(written, tmp_path):
    shutil.copytree(written / "qwen3", tmp_path / "items")
    cache = {"HONE_CACHE": str(tmp_path / "cache")}
    words = [*maxtext("qwen3", tmp_path / "items", tmp_path), "schedule.name=constant"]
    words += ["lora.enable_lora=true", "lora.lora_rank=2", "lora.lora_alpha=4"]
    hone("train", *words, "train.steps=4", f"output_dir={tmp_path}/whole", env=cache)
    hone("train", *words, "train.steps=2", "mesh.fsdp=2", env=cache)
    for folder in ("items", "cache"):
        shutil.rmtree(tmp_path / folder)
    hone("train", *words, "train.steps=4", env=cache)
    assert "add --merge" in refusal("export", tmp_path / "run", tmp_path / "adapter")
    whole, resumed = ([it["loss"] for it in metrics_of(tmp_path / run)] for run in ("whole", "run"))
    assert resumed == pytest.approx(whole, rel=1e-5)


def test_a_teacher_from_a_bucket(written, tmp_path):
    keys = [word for word in CASES["llama3.1"]["words"] if not word.startswith("per_device")]
    shape = {key: yaml.safe_load(value) for key, value in (word.split("=") for word in keys)}
    with Google().serve() as bucket:
        for name, content in contents(written / "llama3.1").items():
            bucket.put(f"run/0/items/{name}", content)
        shape["load_parameters_path"] = f"{bucket.address}/run/0/items"
        overrides = {"student_overrides": shape, "teacher_overrides": shape, "distill_alpha": 0.25}
        file = tmp_path / "distil.yml"
        file.write_text(yaml.safe_dump({"base_config": "post_train/distillation.yml"} | overrides))
        rows = write_rows(tmp_path / "rows.jsonl", [{"input_ids": CASES["llama3.1"]["ids"]}])
        words = ["steps=1", f"data.train={rows}", "data.max_length=17", "data.batch_size=1"]
        words += ["tokenizer.source=null", f"output_dir={tmp_path}/run"]
        hone("maxtext", file, *words, env=bucket.env | {"no_proxy": "127.0.0.1"})
    # The student is the teacher, so only the cross-entropy's share is left.
    (step,) = metrics_of(tmp_path / "run")
    assert step["loss"] == pytest.approx(0.75 * CASES["llama3.1"]["loss"], rel=1e-5)


def test_weights_are_not_taken_for_another_model(written, tmp_path):
    words = maxtext("qwen3", written / "qwen3", tmp_path)
    assert "has the shape" in refusal("train", *words, "base_mlp_dim=13")
    assert "reads model.layers.1" in refusal("train", *words, "base_num_decoder_layers=1")
    sizes = dict(word.split("=") for word in CASES["llama3.1"]["words"])
    narrow = [
        f"base_num_{of}_heads={2 * int(sizes[f'base_num_{of}_heads'])}" for of in ("query", "kv")
    ]
    narrow.append(f"head_dim={int(sizes['head_dim']) // 2}")
    words = maxtext("llama3.1", written / "llama3.1", tmp_path)
    assert "heads of queries" in refusal("train", *words, *narrow)
    assert "a head of its own" in refusal("train", *words, "logits_via_embedding=true")
    run = tunix_run("tunix-qwen3", written, tmp_path)
    assert "MaxText scales" in refusal("train", run.file, f"model.weights={written}/qwen3")
    assert "model.weights" in refusal("generate", written / "qwen3", "--prompt=a")
    run = tunix_run("tunix-llama-lora", written, tmp_path)
    assert "only adapters" in refusal("train", run.file, "model.lora=null")
    assert "another shape" in refusal("train", run.file, "model.lora.rank=4")
    assert "also has" in refusal("train", run.file, "model.lora.targets=[q_proj]")


def test_a_lost_chunk_and_a_missing_library_are_named(written, tmp_path):
    shutil.copytree(written / "llama3.1-apart", tmp_path / "items")
    words = maxtext("llama3.1-apart", tmp_path / "items", tmp_path)
    (tmp_path / "python").write_text('#!/bin/sh\nexec python3 -S "$@"\n')
    (tmp_path / "python").chmod(0o755)
    assert "pip install" in refusal("train", *words, env={"HONE_PYTHON": f"{tmp_path}/python"})
    (tmp_path / "items/params.params.decoder.logits_dense.kernel/0.0").unlink()
    assert "logits_dense" in refusal("train", *words)
