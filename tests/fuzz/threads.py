"""Work for each of hone's threads. `scripts/fuzz --threads` runs it; a plain pytest does not."""

import signal
import subprocess
import time

import pytest
from support.gpus import stand_in
from support.program import HONE, hone, refusal
from support.runs import TINY, Run, token_rows, write_rows
from support.stores import Google

# Large enough for every kernel to divide its work.
WIDE = TINY | {"vocab_size": 257, "hidden_size": 128, "intermediate_size": 256}
TEMPLATE = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{{ eos_token }}{% endfor %}"
PAIRS = [{"prompt": f"{i}? " * 9, "chosen": "yes " * 5, "rejected": "no " * 5} for i in range(8)]
KINDS = {
    "full": {"model": {"dropout": 0.1}, "callbacks": ["norms", "keep_best"]},
    "qlora": {"model": {"lora": {}, "quantize": "nf4"}, "train": {"remat": "full"}},
    "dpo": {"task": "dpo", "rows": PAIRS},
    "grpo": {
        "task": "grpo",
        "rows": [{"prompt": row["prompt"]} for row in PAIRS],
        "grpo": {"rewards": [{"name": "regex", "pattern": "[a-z]"}], "max_new_tokens": 4},
    },
}


def busy_run(folder, name="run", **sections):
    """Each step computes while the checkpoint of the one before is written."""
    defaults = {"rows": token_rows(22, longest=64), "checkpoint": {"every": 1, "keep": 2}}
    defaults |= {"tokenizer": {"source": "bytes"}, "data": {"eval_fraction": 0.2}}
    return Run(folder, name, architecture=WIDE, **defaults | sections)


@pytest.mark.parametrize("kind", KINDS)
def test_the_kernels_beside_the_checkpoint_writer(kind, tmp_path):
    one, three = (
        busy_run(tmp_path, f"on-{count}", **KINDS[kind]).train(
            "train.steps=3", f"train.threads={count}"
        )
        for count in (1, 3)
    )
    (weights,) = one.final.glob("*.safetensors")
    assert (three.final / weights.name).read_bytes() == weights.read_bytes()


def test_the_gpus_kernels_as_blocks_of_threads():
    assert "fail" not in hone("devices", "--check", env=stand_in(threads=4)).stdout


def test_a_mesh_writes_in_the_background(tmp_path):
    run = busy_run(tmp_path).train("train.steps=3", "train.threads=2", "mesh.fsdp=2")
    assert run.steps_saved() == [2, 3]


def test_a_signal_during_a_write(tmp_path):
    run = busy_run(tmp_path)
    process = subprocess.Popen([HONE, "train", run.file, "train.steps=9999", "train.threads=3"])
    while process.poll() is None and not run.steps_saved():
        time.sleep(0.01)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 75


def test_uploads_beside_training_and_the_download_that_resumes(tmp_path):
    run = busy_run(tmp_path, output_dir="gs://b/run", callbacks=["keep_best"])
    with Google().serve() as bucket:
        for steps in (3, 5):
            env = bucket.env | {"HONE_CACHE": str(tmp_path / str(steps)), "no_proxy": "127.0.0.1"}
            run.train(f"train.steps={steps}", "train.eval_every=1", "train.threads=2", env=env)
    assert "resuming from step 3" in run.stderr


def test_tokenising_and_its_first_fault(tmp_path):
    rows = [{"prompt": f"word {i} é " * 40, "completion": f"{i}"} for i in range(1500)]
    run = Run(
        tmp_path,
        rows=rows,
        architecture=WIDE | {"max_position_embeddings": 1024},
        tokenizer={"source": "bytes", "chat_template": TEMPLATE},
        data={"chat": True},
        train={"threads": 4},
    )
    assert "train: 1,500 rows" in hone("data", run.file).stdout
    write_rows(run.data, rows[:700] + [{"title": "x" * 400}] * 700)
    assert "run.jsonl:701: " in refusal("data", run.file)
