"""Checks hone on this machine's GPU, and writes STAGE.md and STAGE.log into a folder.

A stage ends within eight minutes, and goes on past a failure. Without a GPU, it runs at toy size on
the CPU.
"""

import argparse
import importlib.metadata
import os
import shutil
import sys
import tempfile
from pathlib import Path

import speed
from machine import ROOT, Machine
from stage import SECONDS, Outcome, Stage


def kernels(stage: Stage, machine: Machine) -> None:
    check = [machine.hone, "devices", "--check"]
    env = machine.gpu_env() | {"STAND_IN_THREADS": "4"}
    stage.record("the self-check", stage.run(*check, env=env, seconds=90), lines=24)
    sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    for tool in ("memcheck", "racecheck") if machine.has_gpu else ():
        # Only hone's own kernels. libtorch's allocator would hide an access beyond a tensor's end.
        flags = ["--tool", tool, "--kernel-name", "kns=hone", "--error-exitcode", "1"]
        uncached = env | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        stage.record(
            tool, stage.run(sanitizer, *flags, *check, env=uncached, seconds=170), lines=12
        )


def pytest(stage: Stage, machine: Machine, *words: object) -> Outcome:
    flags = ["-q", "-rfE", "--tb=short", "-p", "no:cacheprovider", "--dist=load"]
    flags += [f"--basetemp={machine.scratch}/tests", f"--config-file={ROOT}/pyproject.toml"]
    flags += [f"--maxprocesses={min(len(os.sched_getaffinity(0)), 8)}"]
    env = machine.env | {"HONE": str(machine.hone), "OMP_NUM_THREADS": "2"}
    return stage.run(sys.executable, "-m", "pytest", *flags, *words, env=env)


def parity(stage: Stage, machine: Machine) -> None:
    words = [ROOT / "tests/backends/cuda/test_parity.py"]
    outcome = pytest(stage, machine, *words, *["--real-gpu"] * machine.has_gpu)
    stage.record("against the CPU and transformers", outcome, lines=40)


def xla(stage: Stage, machine: Machine) -> None:
    plugin = machine.pjrt_plugin()
    if plugin is None:
        stage.record("XLA", Outcome("", "this Python has no PJRT plug-in", 0), lines=0)
        return
    words = [ROOT / "tests/backends/xla/test_xla.py", f"--plug-in={plugin}"]
    words += ["-k", "test_ways_to_train or test_tasks or test_families or attention_in_blocks"]
    stage.record("against the CPU", pytest(stage, machine, *words), lines=30)


def main() -> None:
    stages = {"kernels": kernels, "parity": parity, "xla": xla}
    parser = argparse.ArgumentParser(prog="check", description=__doc__)
    parser.add_argument("stage", choices=[*stages, "speed"])
    parser.add_argument("folder", nargs="?", type=Path, default=Path())
    parser.add_argument("--only", nargs="+", choices=speed.PARTS, help="these parts of `speed`")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="the stage's time limit")
    parser.add_argument("--torch", help="the version of PyTorch that hone was built against")
    args = parser.parse_args()
    installed = importlib.metadata.version("torch")
    if args.torch and installed.split(".")[:2] != args.torch.split(".")[:2]:
        parser.error(f"this Python has PyTorch {installed}; use one that has {args.torch}")
    if args.only and args.stage != "speed":
        parser.error("--only is for the stage `speed`")
    stage = Stage(args.stage, args.folder, args.seconds)
    with tempfile.TemporaryDirectory() as scratch:
        machine = Machine(Path(scratch))
        stage.say(f"# {args.stage}")
        if not machine.has_gpu:
            stage.say(
                "\nThere is no GPU, so this ran at toy size on the CPU. It says nothing of one."
            )
        if args.stage == "speed":
            speed.measure(stage, machine, args.only or speed.PARTS)
        else:
            stages[args.stage](stage, machine)
    stage.say(f"\n{stage.failures} failed")
    sys.exit(stage.failures > 0)


if __name__ == "__main__":
    main()
