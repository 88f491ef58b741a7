"""Trains with hone and with transformers + peft in turns."""

import argparse
import json
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from results import Findings, Result
from turns import Contender, alternate, loss_gap, run
from workloads import LEARNING_RATE, LORA_RANK, LOSS_TOLERANCE, WORKLOADS

WORKS = tuple(WORKLOADS)
MODES = tuple(
    cut + suffix
    for cut in ("batch", "rows", "grouped", "packed", "trl")
    for suffix in ("", "-compiled", "-looped")
)
MODES += ("hone",)  # In `auto`, beside itself in int8.
MODES += ("batch-torchao-compiled",)  # In int8.
TORCHAO = "torchao==0.18.0"


class Bench:
    def __init__(self, args: argparse.Namespace, name: str, folder: Path) -> None:
        self.args, self.name, self.folder = args, name, folder
        self.workload = WORKLOADS[name]
        if args.device != "cpu":  # One step would be over before a turn could be timed.
            self.workload = replace(self.workload, steps_per_turn=50 * self.workload.steps_per_turn)
        self.steps = (args.turns + 1) * self.workload.steps_per_turn
        self.peaks: list[float] = []  # GFLOP/s, measured between the turns.
        self.hone = str(args.build / "bin/hone")
        self.peer = [args.python, str(Path(__file__).with_name("peer.py"))]
        run(*self.peer, "prepare", name, folder, f"--steps={self.steps}", f"--gsm8k={args.gsm8k}")
        self.config = folder / "config.yaml"
        self.config.write_text(json.dumps(self.hone_config()))
        self.plan = json.loads(run(self.hone, "plan", self.config, "--json").stdout)
        self.peer_precision = args.precision
        if args.precision == "int8":  # Beside it, a peer has the fastest wider precision.
            auto = run(self.hone, "plan", self.config, "train.precision=auto", "--json")
            self.peer_precision = json.loads(auto.stdout)["precision"]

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
        out = self.folder / f"hone-{name}"
        settings = [f"output_dir={out}", f"train.threads={self.args.threads}", *overrides]
        return Contender([self.hone, "train", str(self.config), *settings], out / "metrics.jsonl")

    def start_peer(self, mode: str) -> Contender:
        if mode == "hone":
            return self.start_hone("peer", f"train.precision={self.peer_precision}")
        metrics = Path(tempfile.mkdtemp(dir=self.folder)) / "metrics.jsonl"
        flags = [f"--mode={mode}", f"--metrics={metrics}", f"--threads={self.args.threads}"]
        flags += [f"--precision={self.peer_precision}", f"--device={self.args.device}"]
        command = [*self.peer, "train"]
        if mode.startswith("trl"):
            command = [self.args.python, str(Path(__file__).with_name("trl_peer.py"))]
        env = {"PYTHONPATH": str(self.torchao())} if "torchao" in mode else {}
        return Contender([*command, self.name, str(self.folder), *flags], metrics, env)

    def torchao(self) -> Path:
        """Apart from the toolchain, where peft would use it unasked."""
        folder: Path = self.args.peers_folder.resolve() / "torchao"
        if not folder.exists():
            run(self.args.python, "-m", "pip", "install", "--no-deps", "--target", folder, TORCHAO)
        return folder

    def measure_peak(self) -> None:
        if self.args.device == "cpu" and self.args.precision != "int8":
            program = self.args.build / ("bench/peak_avx2" if self.args.avx2 else "bench/peak")
            self.peaks.append(float(run(program, self.args.precision, self.args.threads).stdout))

    def shares_of_peak(self, seconds: list[tuple[float, float]]) -> tuple[float, float] | None:
        if self.workload.length is None or not self.peaks:
            return None
        # A row's last token predicts nothing, so it is no work that has to be done.
        flops = self.plan["flops_per_token"] * (self.workload.length - 1) * self.workload.rows
        least = flops / (1e9 * statistics.median(self.peaks[-self.args.turns :]))
        ours, theirs = map(statistics.median, zip(*seconds, strict=True))
        return least / ours, least / theirs

    def play(self, mode: str) -> Result:
        steps = self.workload.steps_per_turn
        with self.start_hone(mode) as ours:
            ours.take_turn(steps)
            with self.start_peer(mode) as theirs:
                theirs.take_turn(steps)
                seconds = alternate(ours, theirs, self.args.turns, steps, self.measure_peak)
        # bf16 hides small updates of weights that were stored in it, and int8 does not.
        if self.args.precision != "int8" or self.workload.lora:
            loss_gap(ours, theirs, LOSS_TOLERANCE[self.args.precision])
        else:
            loss_gap(ours, self.exact_run(), LOSS_TOLERANCE["int8"])
        peer = mode.replace("trl", "TRL") if mode.startswith("trl") else f"transformers, {mode}"
        if self.peer_precision != self.args.precision and "torchao" not in mode:
            peer = f"{'hone' if mode == 'hone' else peer}, in {self.peer_precision}"
        memory = (ours.peak_bytes, theirs.peak_bytes)
        return Result(peer.replace("-", ", "), seconds, memory, self.shares_of_peak(seconds))

    def exact_run(self) -> Contender:
        with self.start_hone("exact", "train.precision=fp32") as exact:
            exact.finish()
        return exact

    def time_starts(self) -> Result:
        """Until the end of the first step. The first start of each side only warms the caches."""
        seconds = []
        for turn in range(self.args.turns + 1):
            with self.start_hone(f"start-{turn}") as ours:
                own = ours.take_turn(1)
            with self.start_peer("batch") as theirs:
                seconds.append((own, theirs.take_turn(1)))
        return Result("transformers, batch", seconds[1:])

    def saving_delay(self) -> float:
        """How much later a step ends for the checkpoint written beside it, as a share of a step."""
        with self.start_hone("saving", "checkpoint.every=2", "train.steps=5") as ours:
            seconds = [ours.take_turn(1) for _ in range(5)]
            ours.finish()
        return max(seconds[2::2]) / min(seconds[1::2]) - 1

    def gib_at(self, length: int) -> float:
        settings = ["data.train=synthetic", f"data.max_length={length}", "train.steps=1"]
        with self.start_hone(f"length-{length}", *settings, "train.remat=none") as ours:
            ours.finish()
        return ours.peak_bytes / 2**30


def measure(name: str, args: argparse.Namespace, folder: Path) -> Findings:
    modes = [it for it in args.peers or WORKLOADS[name].peers if it in MODES]
    modes = [it for it in modes if name == "gsm8k" or not it.startswith("trl")]
    if args.precision == "int8" and not args.peers:
        modes.insert(0, "hone")
    if not modes:
        return
    bench = Bench(args, name, folder)
    if name == "start":
        yield bench.time_starts()
        return
    yield from map(bench.play, modes)
    if bench.peaks:
        yield f"the peak was {min(bench.peaks):.0f} to {max(bench.peaks):.0f} GFLOP/s"
    if name == "full" and args.precision != "int8":
        yield f"a checkpoint costs {bench.saving_delay():.2f} of a step"
    if name in ("long", "qwen3.5"):
        sizes = (f"{bench.gib_at(length):.2f} at {length:,}" for length in (1024, 2048, 4096))
        yield f"GiB by tokens in a row, with nothing recomputed: {', '.join(sizes)}"
