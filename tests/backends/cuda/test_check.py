"""The stages of the GPU bundle, on the stand-in. `parity` and `xla` only run other tests."""

import os
import subprocess
import sys

import pytest
from support.program import HONE, ROOT


def check(folder, *words):
    command = [sys.executable, ROOT / "bench/gpu/check.py", words[0], folder, *words[1:]]
    env = os.environ | {"HONE": HONE, "CUDA_VISIBLE_DEVICES": ""}
    status = subprocess.run(command, env=env, check=False).returncode
    return status, (folder / f"{words[0]}.md").read_text()


def test_a_failure_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("STAND_IN_IS_BROKEN", "1")
    status, report = check(tmp_path, "kernels")
    assert status == 1
    assert "the self-check: FAILED" in report
    assert "11 of the GPU's kernels failed" in report


@pytest.mark.outside
def test_speed_has_a_row_for_each_side(tmp_path):
    status, report = check(tmp_path, "speed", "--only", "0.6b-grpo", "0.6b-profile")
    assert status == 0, report
    assert "| 0.6b-grpo | hone |" in report
    assert "| 0.6b-grpo | trl |" in report


def test_a_profile_is_of_the_last_step(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench/gpu")
    from speed import last_step_by_kernel

    names = ["Norm", "AdamW", "gemm", "AdamW", "AdamW", "gemm", "Norm", "gemm", "AdamW", "AdamW"]
    lines = ["==PROF== Connected", '"ID","Kernel Name","Metric Value"']
    lines += [
        f'"{i}","{name}","{"3,000" if name == "gemm" else "1,000"},000"'
        for i, name in enumerate(names)
    ]
    assert last_step_by_kernel("\n".join(lines)).splitlines() == [
        "9.0 ms in 5 launches",
        "66.7%     2 x gemm",
        "22.2%     2 x AdamW",
        "11.1%     1 x Norm",
    ]
