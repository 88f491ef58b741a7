"""Runs on several processes, and what the system shows of them."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from support.program import HONE

CLOCKS = {"seconds", "sampler_gap"}


def assert_same_curve(ours, theirs, tolerance=1e-4):
    assert len(ours.metrics()) == len(theirs.metrics()) > 0
    for a, b in zip(ours.metrics(), theirs.metrics(), strict=True):
        assert a.keys() == b.keys()
        for name in a.keys() - CLOCKS:
            assert a[name] == pytest.approx(b[name], abs=tolerance, rel=tolerance), (
                a["step"],
                name,
            )


def assert_same_weights(ours, theirs, tolerance=1e-4):
    a, b = (load_file(next(Path(folder).glob("*.safetensors"))) for folder in (ours, theirs))
    torch.testing.assert_close(a, b, atol=tolerance, rtol=0)


def compare(make_run, *meshes, weights=1e-4):
    alone = make_run("alone").train()
    runs = [make_run(f"mesh{i}").train(f"mesh={mesh}") for i, mesh in enumerate(meshes)]
    for run in runs:
        assert_same_curve(run, alone)
        assert_same_weights(run.final, alone.final, weights)
    return alone, *runs


def host_variables(index, port, count=2, address="127.0.0.1"):
    return {"NNODES": count, "NODE_RANK": index, "MASTER_ADDR": address, "MASTER_PORT": port}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Host:
    """One `hone train` in the background."""

    def __init__(self, run, *overrides, env=None, prefix=()):
        self.run = run
        self.process = subprocess.Popen(
            [*prefix, HONE, "train", run.file, *overrides],
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def ranks(self):
        """Their process ids, in order."""
        pid = self.process.pid
        return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))

    def reach_step(self, step):
        def is_there():
            assert self.process.poll() is None, self.process.stderr.read()
            file = self.run.path / "metrics.jsonl"
            return file.exists() and file.read_bytes().count(b"\n") >= step

        wait_for(is_there)
        return self

    def end(self, status):
        """Its messages. The pipe closes only when every rank has gone."""
        stderr = self.process.communicate(timeout=120)[1]
        assert self.process.returncode == status, stderr
        assert stderr.count("error: ") == (status in (1, 2)), stderr
        return stderr

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
