"""The stage `speed`: hone beside transformers and TRL, one after another, in bf16."""

import collections
import csv
import json
import math
import re
import shutil
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import shapes
from machine import Machine
from stage import Outcome, Stage, kill, start

# The most telling come first, since the time may run out. 8B's whole state does not fit 80 GB.
PARTS = ["8b-lora", "1b-profile", "0.6b-lora", "0.6b-grpo", "1b-full", "1b-lora", "0.6b-full"]
PARTS += ["8b-qlora", "1b-qlora", "0.6b-qlora", "0.6b-profile"]
HEAD = (
    "| part | trainer | s a step | hone's speed over it | TFLOP/s | of peak | GiB | planned |\n"
    "| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: |"
)
LOSS_TOLERANCE = 0.02
REWARD = "def size(completions):\n    return [len(text) for text in completions]\n"
UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}

Figures = dict[str, Any]


def hone_config(shape: shapes.Shape, folder: Path, method: str) -> dict[str, Any]:
    lora = {"rank": shapes.LORA_RANK, "alpha": 2 * shapes.LORA_RANK}
    model = {"source": str(folder / "model"), "lora": None if method == "full" else lora}
    config: dict[str, Any] = {
        "output_dir": str(folder / f"hone-{method}"),
        "device": "cuda",
        "model": model | ({"quantize": "nf4"} if method == "qlora" else {}),
        "data": {"train": str(folder / "rows.jsonl"), "batch_size": shape.rows, "shuffle": False},
        "optimizer": {"learning_rate": shapes.LEARNING_RATE},
        "schedule": {"name": "constant", "warmup_steps": 0},
        "train": {"steps": shapes.STEPS, "precision": "bf16"},
        "checkpoint": {"every_minutes": 0, "at_end": False},
    }
    if method != "grpo":
        config["data"]["max_length"] = shape.length
        config["train"] |= {"micro_batch_tokens": shape.rows * shape.length, "remat": "none"}
        return config
    (folder / "reward.py").write_text(REWARD)
    config["data"]["train"] = str(folder / "prompts.jsonl")
    config["train"]["steps"] = shapes.GRPO_STEPS
    grpo = {"rewards": [str(folder / "reward.py")], "beta": shapes.GRPO_BETA}
    grpo |= {"num_generations": shapes.GRPO_SAMPLES, "max_new_tokens": shape.new_tokens}
    return config | {"task": "grpo", "grpo": grpo}


def last_step_by_kernel(ncu_output: str) -> str:
    """From Nsight Compute's CSV, in which AdamW ends each step."""
    rows = csv.DictReader(line for line in ncu_output.splitlines() if line.startswith('"'))
    launches = [(it["Kernel Name"], float(it["Metric Value"].replace(",", ""))) for it in rows]
    updates = ["AdamW" in name for name, _ in launches]
    ends = [i + 1 for i, it in enumerate(updates) if it and not any(updates[i + 1 : i + 2])]
    step = launches[ends[-2] : ends[-1]] if len(ends) > 1 else launches
    nanoseconds: collections.Counter[str] = collections.Counter()
    for name, time in step:
        nanoseconds[name] += round(time)
    counts, total = collections.Counter(name for name, _ in step), nanoseconds.total()
    lines = [
        f"{time / total:5.1%} {counts[name]:5} x {name[:110]}"
        for name, time in nanoseconds.most_common(24)
    ]
    return "\n".join([f"{total / 1e6:.1f} ms in {len(step)} launches", *lines])


class Bench:
    def __init__(self, stage: Stage, machine: Machine) -> None:
        self.stage, self.machine = stage, machine
        self.peak_flops: dict[str, float] = {}  # By each shape that has been prepared.
        self.remarks: list[tuple[str, Outcome]] = []
        # A peer takes longer to import than to train, so the next ones do that on idle cores.
        self.spares = [self.start_rival() for _ in range(3 if machine.has_gpu else 1)]

    def start_rival(self) -> subprocess.Popen[str]:
        return start(sys.executable, Path(__file__).with_name("rivals.py"), env=self.machine.env)

    def rival(self, name: str, *words: str) -> Figures | None:
        self.spares.append(self.start_rival())
        arguments = json.dumps([name, str(self.machine.scratch / name), *words])
        outcome = self.stage.finish(self.spares.pop(0), arguments, seconds=150)
        if found := re.search("^figures: (.*)", outcome.output, re.MULTILINE):
            return dict(json.loads(found[1]))
        self.remarks.append((" ".join([name, *words]), outcome))
        return None

    def write_config(self, name: str, method: str) -> Path:
        folder, shape = self.machine.scratch / name, shapes.shape_of(name, self.machine.has_gpu)
        file = folder / f"{method}.yaml"
        file.write_text(json.dumps(hone_config(shape, folder, method)))
        return file

    def own(self, name: str, method: str) -> Figures | None:
        config, env = self.write_config(name, method), self.machine.gpu_env()
        outcome = self.stage.run(self.machine.hone, "train", config, env=env, seconds=150)
        if outcome.fault or "warning" in outcome.output:
            self.remarks.append((f"{name} {method} hone", outcome))
        if outcome.fault:
            return None
        run = config.with_name(f"hone-{method}")
        lines = [json.loads(it) for it in (run / "metrics.jsonl").read_text().splitlines()]
        shutil.rmtree(run)
        figures: Figures = {"seconds": [it["seconds"] for it in lines]}
        sizes = re.findall(r"(?:took at most|the plan had) ([\d.]+) (\w+)", outcome.output)
        figures["peak_bytes"], figures["planned"] = (float(n) * UNITS[unit] for n, unit in sizes)
        if method == "grpo":
            return figures
        plan = self.stage.run(self.machine.hone, "plan", config, "--json", env=env).output
        per_token = re.search(r'"flops_per_token": ([\d.e+]+)', plan)
        flops = float(per_token[1]) * lines[0]["tokens"] if per_token else None
        return figures | {"losses": [it["loss"] for it in lines], "flops": flops}

    def compare(self, name: str, method: str) -> None:
        warm = 1 if method == "grpo" else shapes.WARM_STEPS
        ours = self.own(name, method) or {}
        flops, own_seconds = (
            ours.get("flops"),
            statistics.median(ours.get("seconds", [0] * 9)[warm:]),
        )
        for peer in ["hone", "trl"] if method == "grpo" else ["hone", "compiled", "liger"]:
            figures = ours if peer == "hone" else self.rival(name, method, peer)
            if not figures:
                continue
            seconds = statistics.median(figures["seconds"][warm:])
            sizes = [figures["peak_bytes"], figures.get("planned")]
            cells = [f"{name}-{method}", peer, f"{seconds:.4f}"]
            cells.append(f"{seconds / own_seconds:.2f}" if ours else "")
            cells.append(f"{flops / seconds / 1e12:.0f}" if flops else "")
            cells.append(f"{flops / seconds / self.peak_flops[name]:.0%}" if flops else "")
            cells += [f"{size / 2**30:.2f}" if size else "" for size in sizes]
            self.stage.say(f"| {' | '.join(cells)} |")
            pairs = list(zip(ours.get("losses", []), figures.get("losses", []), strict=False))
            if not all(math.isclose(a, b, rel_tol=LOSS_TOLERANCE) for a, b in pairs):
                outcome = Outcome(str(pairs), "the losses differ", 0)
                self.remarks.append((f"{name} {method} {peer}", outcome))

    def profile(self, name: str) -> None:
        train = [self.machine.hone, "train", self.write_config(name, "lora"), "train.steps=2"]
        train.append(f"output_dir={self.machine.scratch}/profiled-{name}")
        ncu = [shutil.which("ncu") or "/usr/local/cuda/bin/ncu", "--csv", "--print-units=base"]
        ncu += ["--metrics=gpu__time_duration.sum", "--clock-control=none", "--cache-control=none"]
        command = [*ncu, *train] if self.machine.has_gpu else [*train, "--profile"]
        outcome = self.stage.run(*command, env=self.machine.gpu_env(), seconds=90)
        if self.machine.has_gpu and not outcome.fault:
            outcome = Outcome(last_step_by_kernel(outcome.output), None, outcome.seconds)
        self.remarks.append((f"the profile of {name} lora", outcome))

    def take(self, name: str, method: str) -> None:
        if name not in self.peak_flops:
            prepared = self.rival(name, "prepare")
            if prepared is None:
                return
            self.peak_flops[name] = prepared["peak_flops"]
        self.profile(name) if method == "profile" else self.compare(name, method)


def measure(stage: Stage, machine: Machine, parts: Sequence[str]) -> None:
    bench = Bench(stage, machine)
    stage.say(f"\n{HEAD}")
    for part in parts:
        bench.take(*part.split("-"))
    for spare in bench.spares:
        kill(spare)
    peaks = ", ".join(f"{it / 1e12:.0f}" for it in bench.peak_flops.values())
    stage.say(f"\nThe peak is that of a large bf16 product: {peaks} TFLOP/s.")
    for title, outcome in bench.remarks:
        stage.record(title, outcome, lines=25)
