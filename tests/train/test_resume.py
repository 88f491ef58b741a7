"""Nothing that happens to a run may lose it or change its result."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.program import HONE, hone, refusal
from support.runs import Run, contents, token_rows, write_rows


def start(run, *overrides, **options):
    command = [HONE, "train", run.file, *overrides]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def wait_until(process, condition):
    while process.poll() is None and not condition():
        time.sleep(0.0002)


def steps_logged(run):
    file = run.path / "metrics.jsonl"
    return file.read_bytes().count(b"\n") if file.exists() else 0


def assert_same_result(run, reference):
    assert run.curve() == reference.curve()
    assert contents(run.final) == contents(reference.final)
    last = f"checkpoints/step-{reference.steps_saved()[-1]}"
    assert contents(run.path / last) == contents(reference.path / last)
    assert not list(run.path.rglob("*.partial"))


def test_fifty_kills_at_random_moments_change_no_byte(tmp_path):
    def make(name):
        return Run(
            tmp_path,
            name,
            model={"dropout": 0.1},
            data={"eval_fraction": 0.2},
            sparsity={"algorithm": "rigl", "level": 0.5, "every": 7},
            train={"steps": 300, "eval_every": 25},
            checkpoint={"every": 3, "keep": 2},
        )

    def is_saving(run):
        folder = run.path / "checkpoints"
        return folder.exists() and any(name.endswith(".partial") for name in os.listdir(folder))

    def kill_ten_times(run, seed):
        draw, inside_saves = random.Random(seed), 0
        for step in sorted(draw.sample(range(250), 10)):
            process = start(run)
            assert "training" in next(line for line in process.stderr if "parameters" in line)
            wait_until(process, lambda step=step: steps_logged(run) >= step)
            time.sleep(draw.uniform(0, 0.01))
            if draw.random() < 0.5:
                wait_until(process, lambda: is_saving(run))
            process.kill()
            assert process.wait() == -signal.SIGKILL
            inside_saves += is_saving(run)
        run.train()
        return inside_saves

    runs = [make(f"killed{seed}") for seed in range(5)]
    reference = make("reference").train()
    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(kill_ten_times, runs, range(5))) >= 5
    for run in runs:
        assert_same_result(run, reference)


@pytest.mark.parametrize(
    ("stop", "sections"),
    [
        (signal.SIGTERM, {"model": {"lora": {"dropout": 0.1}}}),
        (signal.SIGINT, {"train": {"precision": "fp16", "loss_reduction": "row_sum"}}),
    ],
)
def test_a_signal_saves_and_exits_75(stop, sections, tmp_path):
    source = Run(tmp_path, "source").train().final
    run, reference = (Run(tmp_path, name, source, **sections) for name in ("run", "reference"))
    process = start(run, "train.steps=400")
    wait_until(process, lambda: steps_logged(run) >= 9)
    process.send_signal(stop)
    assert process.wait() == 75
    assert run.steps_saved() == [steps_logged(run)]
    assert f"stopped after step {steps_logged(run)} of 400" in process.stderr.read()
    assert not run.final.exists()
    assert_same_result(run.train("train.steps=400"), reference.train("train.steps=400"))


def test_two_runs_cannot_share_a_folder(tmp_path):
    run = Run(tmp_path, train={"steps": 10**9})
    process = start(run)
    try:
        wait_until(process, lambda: steps_logged(run) > 0)
        assert "another run is using" in refusal("train", run.file)
        assert process.poll() is None
    finally:
        process.kill()


@pytest.fixture
def finished(tmp_path):
    return Run(tmp_path, checkpoint={"every": 2}, schedule={"name": "constant"}).train()


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("model.safetensors", flip_a_bit),
        ("optimizer.safetensors", lambda path: os.truncate(path, 100)),
        ("optimizer.safetensors", os.remove),
        ("manifest.json", lambda path: path.write_text(path.read_text().replace(": 8,", ": 9,"))),
        ("manifest.json", lambda path: path.write_text("")),
        ("manifest.json", os.remove),
    ],
)
def test_a_damaged_checkpoint_is_reported_and_the_one_before_is_used(file, damage, finished):
    model, curve = contents(finished.final), finished.curve()
    shutil.rmtree(finished.final)
    damage(finished.path / "checkpoints/step-8" / file)
    finished.train()
    assert "step 8 is damaged" in finished.stderr and file in finished.stderr
    assert "resuming from step 6" in finished.stderr
    assert (contents(finished.final), finished.curve()) == (model, curve)


def test_a_run_whose_checkpoints_are_all_damaged_does_not_start_again(finished):
    shutil.rmtree(finished.final)
    for file in finished.path.glob("checkpoints/*/model.safetensors"):
        flip_a_bit(file)
    before = contents(finished.path)
    assert "every checkpoint is damaged" in refusal("train", finished.file)
    assert contents(finished.path) == before


def test_a_checkpoint_of_a_later_format_is_left_alone(finished):
    manifest = finished.path / "checkpoints/step-8/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    assert "upgrade hone" in refusal("train", finished.file, "train.steps=10")
    assert finished.steps_saved() == [4, 6, 8]


def test_a_full_disk_exits_1_and_the_run_goes_on_later(finished, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    before = contents(finished.path / "checkpoints")
    process = start(finished, "train.steps=14", "checkpoint.keep=1", preexec_fn=limit_files)
    message = process.communicate()[1]
    assert process.returncode == 1
    assert "step 10" in message and "free some disk space" in message and "8 is intact" in message
    assert contents(finished.path / "checkpoints") == before
    reference = Run(tmp_path, "reference", checkpoint={"every": 2}, schedule={"name": "constant"})
    assert_same_result(finished.train("train.steps=14"), reference.train("train.steps=14"))


def test_a_finished_run_is_never_overwritten(finished):
    before = contents(finished.path)
    assert "already finished" in finished.train().stderr
    message = refusal("train", finished.file, "seed=1", "optimizer.learning_rate=0.5")
    assert "seed was 0 and is now 1" in message and "optimizer.learning_rate was" in message
    assert "train.steps" in refusal("train", finished.file, "train.steps=6")
    write_rows(finished.data, token_rows(22, seed=1))
    assert "data has changed" in refusal("train", finished.file, "train.steps=10")
    assert contents(finished.path) == before
    shutil.rmtree(finished.path / "checkpoints")
    assert "finished run" in refusal("train", finished.file)


def test_more_steps_keep_the_earlier_final_model(finished):
    earlier = contents(finished.final)
    finished.train("train.steps=11", "train.threads=2", "checkpoint.keep=2")
    assert finished.column("step") == list(range(1, 12))
    assert finished.steps_saved() == [10, 11]
    assert contents(finished.path / "final-step-8") == earlier != contents(finished.final)


def test_the_saved_config_gives_the_same_run(finished, tmp_path):
    hone("train", finished.path / "config.yaml", f"output_dir={tmp_path / 'again'}")
    assert contents(tmp_path / "again/final") == contents(finished.final)


def test_checkpoints_by_minutes(tmp_path):
    run = Run(tmp_path, checkpoint={"every_minutes": 1e-9, "keep": 0}).train()
    assert run.steps_saved() == list(range(1, 9))


def test_weights_that_stop_being_finite_are_never_saved(tmp_path):
    run = Run(tmp_path, checkpoint={"every": 1, "keep": 1}, schedule={"warmup_steps": 1})
    assert "step 2" in run.train("optimizer.learning_rate=1e39", status=1).stderr
    assert run.steps_saved() == [1]


def test_files_that_belong_to_no_run_are_not_replaced(tmp_path):
    run = Run(tmp_path)
    run.path.mkdir()
    (run.path / "config.yaml").write_text("# mine\n")
    assert "belongs to no run" in refusal("train", run.file)
    assert contents(run.path) == {"config.yaml": b"# mine\n"}
