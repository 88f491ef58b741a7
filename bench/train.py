"""Trains with hone and with transformers + peft in turns, and prints speed and memory as ratios."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from turns import Contender
from workloads import LEARNING_RATE, LORA_RANK, WORKLOADS

LOSS_TOLERANCE = {"fp32": 1e-3, "bf16": 2e-2}
# What keeps hone, PyTorch, oneDNN and MKL to AVX2.
AVX2 = {"HONE_ISA": "avx2", "ATEN_CPU_CAPABILITY": "avx2"}
AVX2 |= {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
COLUMNS = "{:<11}{:<18}{:>8}{:>8}{:>8}{:>10}{:>10}{:>10}{:>10}{:>8}"


def output_of(*command: object) -> str:
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True
    ).stdout


@dataclass
class Match:
    ours: Contender
    theirs: Contender
    peak: float  # FLOP/s, measured between the turns.

    def speedup(self) -> float:
        """Of neighbouring turns, which saw the machine in the same state."""
        turns = zip(self.ours.speeds(), self.theirs.speeds(), strict=True)
        return statistics.median(ours / theirs for ours, theirs in turns)


class Bench:
    def __init__(self, args: argparse.Namespace, name: str, folder: Path) -> None:
        self.args, self.name, self.folder = args, name, folder
        self.workload = WORKLOADS[name]
        if args.device != "cpu":  # One step would be over before a turn could be timed.
            self.workload = replace(self.workload, steps_per_turn=50 * self.workload.steps_per_turn)
        self.steps = (args.turns + 1) * self.workload.steps_per_turn
        self.hone = str(args.build / "bin/hone")
        self.peer = [args.python, str(Path(__file__).with_name("peer.py"))]
        output_of(
            *self.peer, "prepare", name, folder, f"--steps={self.steps}", f"--gsm8k={args.gsm8k}"
        )
        self.config = folder / "config.yaml"
        self.config.write_text(json.dumps(self.hone_config()))
        self.plan = json.loads(output_of(self.hone, "plan", self.config, "--json"))

    def hone_config(self) -> dict[str, Any]:
        lora = {"rank": LORA_RANK, "alpha": 2 * LORA_RANK} if self.workload.lora else None
        return {
            "model": {"source": (self.folder / "source").read_text(), "lora": lora},
            "data": {
                "train": str(self.folder / "rows.jsonl"),
                "batch_size": self.workload.rows,
                "max_length": self.workload.length or 512,
                "shuffle": False,
            },
            "device": self.args.device,
            "optimizer": {"learning_rate": LEARNING_RATE},
            "schedule": {"name": "constant"},
            "train": {"steps": self.steps, "precision": self.args.precision},
            "checkpoint": {"every_minutes": 0},
        }

    def start_hone(self, name: str, *overrides: str) -> Contender:
        run = self.folder / f"hone-{name}"
        settings = [f"output_dir={run}", f"train.threads={self.args.threads}", *overrides]
        return Contender([self.hone, "train", str(self.config), *settings], run / "metrics.jsonl")

    def start_peer(self, mode: str) -> Contender:
        metrics = Path(tempfile.mkdtemp(dir=self.folder)) / "metrics.jsonl"
        flags = [f"--mode={mode}", f"--metrics={metrics}", f"--threads={self.args.threads}"]
        flags += [f"--precision={self.args.precision}", f"--device={self.args.device}"]
        return Contender([*self.peer, "train", self.name, str(self.folder), *flags], metrics)

    def measure_peak(self) -> float:
        if self.args.device != "cpu":
            return math.nan
        program = self.args.build / ("bench/peak_avx2" if self.args.avx2 else "bench/peak")
        return 1e9 * float(output_of(program, self.args.precision, self.args.threads))

    def play(self, mode: str) -> Match:
        steps, peaks = self.workload.steps_per_turn, []
        with self.start_hone(mode) as ours:
            ours.take_turn(steps)
            with self.start_peer(mode) as theirs:
                theirs.take_turn(steps)
                for _ in range(self.args.turns):
                    peaks.append(self.measure_peak())
                    ours.take_turn(steps)
                    theirs.take_turn(steps)
                theirs.finish()
            ours.finish()
        for step, (a, b) in enumerate(zip(ours.lines(), theirs.lines(), strict=True), 1):
            if not math.isclose(a["loss"], b["loss"], rel_tol=LOSS_TOLERANCE[self.args.precision]):
                raise SystemExit(f"{self.name}: losses differ at step {step}: {a} and {b}")
        return Match(ours, theirs, statistics.median(peaks))

    def share_of_peak(self, side: Contender, peak: float) -> str:
        length = self.workload.length
        if length is None or math.isnan(peak):
            return "-"
        # A row's last token predicts nothing, so it is no work that has to be done.
        flops = self.plan["flops_per_token"] * (length - 1) / length
        return f"{side.tokens_per_second() * flops / peak:.0%}"

    def report(self, mode: str, match: Match) -> None:
        sides = (match.ours, match.theirs)
        print(
            COLUMNS.format(
                self.name,
                mode,
                *(f"{side.tokens_per_second():.0f}" for side in sides),
                f"{match.speedup():.2f}x",
                *(self.share_of_peak(side, match.peak) for side in sides),
                *(f"{side.peak_bytes / 2**30:.2f}" for side in sides),
                f"{match.ours.peak_bytes / match.theirs.peak_bytes:.2f}",
            ),
            flush=True,
        )

    def start_seconds(self) -> tuple[float, float]:
        """Until the end of the first step. The first start of each side only warms the caches."""
        turns = []
        for turn in range(self.args.turns + 1):
            with self.start_hone(f"start-{turn}") as ours:
                own = ours.take_turn(1)
            with self.start_peer("batch") as theirs:
                turns.append((own, theirs.take_turn(1)))
        own, peers = map(statistics.median, zip(*turns[1:], strict=True))
        return own, peers

    def saving_delay(self) -> float:
        """How much later a step ends for the checkpoint written beside it, as a share of a step."""
        with self.start_hone("saving", "checkpoint.every=2", "train.steps=7") as ours:
            seconds = [ours.take_turn(1) for _ in range(7)]
            ours.finish()
        return max(seconds[2::2]) / min(seconds[1::2]) - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--precision", choices=LOSS_TOLERANCE, default="fp32")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--python", default=sys.executable, help="the peer's; for cuda, one whose PyTorch has it"
    )
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--turns", type=int, default=3, help="timed turns for each side")
    parser.add_argument(
        "--peers", nargs="+", help="batch, rows, grouped or packed, each also with -compiled"
    )
    parser.add_argument("--avx2", action="store_true", help="keep both sides to AVX2")
    parser.add_argument("--gsm8k", type=Path, default=Path("../shared/data/gsm8k/train.jsonl"))
    args = parser.parse_args()
    if "gsm8k" in (args.workloads or WORKLOADS) and not args.gsm8k.exists():
        parser.error(f"{args.gsm8k} is missing; give --gsm8k a copy of GSM8K's train.jsonl")
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no workload is named {', '.join(unknown)}")
    if args.avx2:
        os.environ.update(AVX2)

    print(
        f"{args.device}, {args.precision}, {args.threads} threads, median of {args.turns} turns\n"
    )
    print(COLUMNS.format("", "", *["tok/s"] * 2, "", *["of peak"] * 2, *["GiB"] * 2, ""))
    print(
        COLUMNS.format(
            "work", "peer's mode", "hone", "peer", "ratio", *["hone", "peer"] * 2, "ratio"
        )
    )
    summary = []
    for name in args.workloads or WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["HONE_CACHE"] = f"{folder}/cache"
            bench, matches = Bench(args, name, Path(folder)), {}
            if name == "start":
                own, peers = bench.start_seconds()
                summary.append(f"start: {own:.2f} s against {peers:.2f}, {own / peers:.2f} of it")
                continue
            for mode in args.peers or bench.workload.peers:
                matches[mode] = bench.play(mode)
                bench.report(mode, matches[mode])
            mode, closest = min(matches.items(), key=lambda entry: entry[1].speedup())
            summary.append(
                f"{name}: {closest.speedup():.2f}x the fastest peer ({mode}); "
                f"the peak was {closest.peak / 1e9:.0f} GFLOP/s"
            )
            if name == "full":
                summary.append(f"{name}: a checkpoint costs {bench.saving_delay():.2f} of a step")
    print("", *summary, sep="\n")


if __name__ == "__main__":
    main()
