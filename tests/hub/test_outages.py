"""A run in a bucket that fails."""

import json
import os
import subprocess
import time
from pathlib import Path

from support.meshes import Host, wait_for
from support.program import HONE
from support.runs import Run, contents
from support.stores import Flaky

KEYS = {"schedule": {"name": "constant"}, "checkpoint": {"every": 2, "keep": 2}}
# Set it to 120 to outlast the two minutes for which Google's own clients retry.
OUTAGE_SECONDS = float(os.getenv("TEST_OUTAGE_SECONDS", "0"))


def assert_ended_as(whole, bucket):
    assert bucket.get("run/final/model.safetensors") == contents(whole.final)["model.safetensors"]
    lines = bucket.get("run/metrics.jsonl").splitlines()
    assert [json.loads(line)["loss"] for line in lines] == whole.column("loss")


def steps_here(env):
    runs = Path(env["HONE_CACHE"]) / "runs"
    return sum(file.read_bytes().count(b"\n") for file in runs.glob("*/run/metrics.jsonl"))


def test_a_hundred_faults_change_nothing(bucket, machine, tmp_path):
    run = Run(tmp_path, output_dir=f"{bucket.address}/run", **KEYS)
    steps = 0
    with Flaky(bucket, share=0.35).serve() as proxy:
        env = machine(proxy)
        while proxy.faults < 100:
            steps += 6
            run.train(f"train.steps={steps}", env=env)
        run.train(f"train.steps={steps + 3}", env=machine(proxy))
    assert_ended_as(Run(tmp_path, "whole", **KEYS).train(f"train.steps={steps + 3}"), bucket)


def test_training_goes_on_through_an_outage(bucket, machine, tmp_path):
    run = Run(tmp_path, output_dir=f"{bucket.address}/run", train={"steps": 60}, **KEYS)
    with Flaky(bucket).serve() as proxy:
        env = machine(proxy)
        proxy.is_down = lambda request: steps_here(env) > 0
        with Host(run, env=env) as host:
            while "nothing has arrived" not in (line := host.process.stderr.readline()):
                assert line
            wait_for(lambda: steps_here(env) == 60)
            time.sleep(OUTAGE_SECONDS)
            assert host.process.poll() is None and "waits on this machine" in line
            proxy.is_down = lambda request: False
            host.end(0)
    assert_ended_as(Run(tmp_path, "whole", train={"steps": 60}, **KEYS).train(), bucket)
    assert {name.split("/")[2] for name in bucket.names() if "/step-" in name} == {
        "step-58",
        "step-60",
    }


def test_the_end_waits_as_long_as_the_key_says(google, machine, tmp_path):
    run, env = Run(tmp_path, output_dir="gs://b/run", **KEYS), machine(google)
    google.is_down = lambda: steps_here(env) > 0
    message = run.train("checkpoint.outage_minutes=0.01", env=env, status=1).stderr
    assert "the same command on this machine uploads it" in message and steps_here(env) == 8
    google.is_down = lambda: False
    assert "already finished" in run.train(env=env).stderr
    assert_ended_as(Run(tmp_path, "whole", **KEYS).train(), google)


def test_kills_during_uploads_leave_a_whole_checkpoint(bucket, machine, tmp_path):
    keys = KEYS | {"checkpoint": {"every": 2, "keep": 1}}
    run = Run(tmp_path, output_dir=f"{bucket.address}/run", **keys)
    with Flaky(bucket).serve() as proxy:
        env = machine(proxy)
        run.train("train.steps=2", env=env)
        for round_, file in enumerate(["model.safetensors", "manifest.json", "optimizer"]):
            command = [HONE, "train", run.file, f"train.steps={10 * round_ + 10}"]
            with subprocess.Popen(command, env=os.environ | env) as process:
                proxy.is_down = lambda request, file=file, process=process: (
                    request.command in ("PUT", "POST")
                    and file in request.path
                    and not process.kill()
                )
            assert process.returncode == -9
            assert any(name.endswith("manifest.json") for name in bucket.names())
        proxy.is_down = lambda request: False
        assert "resuming from step" in run.train("train.steps=40", env=env).stderr
    assert_ended_as(Run(tmp_path, "whole", **keys).train("train.steps=40"), bucket)


def test_a_full_disk_waits_and_is_cleared(google, machine, tmp_path):
    keys = KEYS | {"checkpoint": {"every": 2, "keep": 0}}
    run, env = Run(tmp_path, output_dir="gs://b/run", **keys), machine(google)
    with Host(run, "train.steps=1000000", "checkpoint.every=200", env=env) as host:
        wait_for(lambda: list(Path(env["HONE_CACHE"]).glob("runs/*/run/checkpoints/step-*")))
        disk = os.statvfs(tmp_path)
        while not (first := list(Path(env["HONE_CACHE"]).glob("runs/*/run/*/extras-of-*"))):
            assert host.process.poll() is None
            # A hidden, sparse file makes the newest checkpoint seem larger than the disk.
            for folder in Path(env["HONE_CACHE"]).glob("runs/*/run/checkpoints/step-*"):
                subprocess.run(
                    ["truncate", f"-s{disk.f_blocks * disk.f_frsize}", folder / ".ballast"],
                    check=False,
                )
        host.process.terminate()
        assert "no room for another checkpoint" in host.end(75)
    assert first and "run/checkpoints/step-200/manifest.json" in google.names()
