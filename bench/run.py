"""Measures hone and its peers in turns, and prints the figures and the targets as tables."""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import agents
import alignment
import decoding
import dialects
import ppo
import results
import serving
import targets
import train
import xla
from workloads import LOSS_TOLERANCE

Measure = Callable[[str, argparse.Namespace, Path], results.Findings]

# Where several measure one work, each brings other peers.
MEASURES: list[tuple[tuple[str, ...], Measure]] = [
    (module.WORKS, module.measure)
    for module in (train, alignment, agents, ppo, dialects, decoding, serving, xla)
]
WORKS = list(dict.fromkeys(work for works, _ in MEASURES for work in works))
READ_GSM8K = {"gsm8k", *alignment.WORKS, *agents.WORKS, *ppo.WORKS}
# What keeps hone, PyTorch, oneDNN, MKL and XLA to AVX2.
AVX2 = {"HONE_ISA": "avx2", "ATEN_CPU_CAPABILITY": "avx2", "XLA_FLAGS": "--xla_cpu_max_isa=AVX2"}
AVX2 |= {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}


@dataclass(frozen=True)
class Entry:
    work: str
    precision: str
    avx2: bool

    def label(self) -> str:
        precision = f", {self.precision}" * (self.precision != "fp32")
        return f"`{self.work}`{precision}" + ", AVX2" * self.avx2


def entries(args: argparse.Namespace) -> list[Entry]:
    """Unless told which: the targets, and those variants of them that this CPU has."""
    works = args.works or [
        it for it in targets.SPEEDUPS if args.device == "cpu" or it in train.WORKS
    ]
    chosen = [Entry(work, args.precision or "fp32", args.avx2) for work in works]
    if args.works or args.precision or args.avx2 or args.device != "cpu":
        return chosen
    flags = set(Path("/proc/cpuinfo").read_text().split())
    if "avx512f" in flags:
        chosen.append(Entry("lora", "fp32", True))
    if flags & {"avx512_bf16", "amx_bf16"}:
        chosen += [Entry(work, "bf16", False) for work in (*targets.DENSE, "tools")]
    return chosen


def findings(entry: Entry, args: argparse.Namespace) -> results.Findings:
    own = argparse.Namespace(**vars(args) | {"precision": entry.precision, "avx2": entry.avx2})
    for works, measure in MEASURES:
        if entry.work not in works or (entry.precision == "int8" and measure != train.measure):
            continue
        with tempfile.TemporaryDirectory() as folder:
            # torch.compile's cache would hand code for one instruction set to a run with another.
            caches = {"HONE_CACHE": f"{folder}/cache", "TORCHINDUCTOR_CACHE_DIR": f"{folder}/torch"}
            variables = caches | (AVX2 if entry.avx2 else {})
            with mock.patch.dict(os.environ, variables):
                yield from measure(entry.work, own, Path(folder))


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("works", nargs="*", help=f"of {', '.join(WORKS)}; by default those with a target")
    add("--build", type=Path, default=Path("build"))
    add("--precision", choices=LOSS_TOLERANCE)
    add("--avx2", action="store_true", help="keep both sides to AVX2")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--python", default=sys.executable, help="the peer's; for cuda, one whose PyTorch has it")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--turns", type=int, default=3, help="timed turns for each side")
    add("--peers", nargs="+", choices=[*train.MODES, *alignment.MODES, *dialects.MODES])
    add("--gsm8k", type=Path, default=Path("../shared/data/gsm8k/train.jsonl"))
    add("--peers-folder", type=Path, default=Path(".toolchain/peers"), help="where they install")
    add("--ggml", default=decoding.GGML, help="the git repository of llama.cpp's kernels")
    args = parser.parse_args()
    if unknown := set(args.works) - set(WORKS):
        parser.error(f"no work is named {', '.join(unknown)}; use {', '.join(WORKS)}")
    if args.precision == "int8" and not (args.works and set(args.works) <= set(train.WORKS)):
        parser.error(f"with int8, name some of {', '.join(train.WORKS)}")
    if READ_GSM8K & {entry.work for entry in entries(args)} and not args.gsm8k.exists():
        parser.error(f"{args.gsm8k} is missing; give --gsm8k a copy of GSM8K's train.jsonl")
    return args


def main() -> None:
    args = arguments()
    print(f"{args.device}, {args.threads} threads, medians of {args.turns} turns\n")
    print(results.table_head(results.HEADINGS, texts=2), flush=True)
    remarks, verdicts, failures = [], [targets.HEAD], []
    for entry in entries(args):
        found = []
        try:
            for finding in findings(entry, args):
                if isinstance(finding, str):
                    remarks.append(f"- {entry.label()}: {finding}")
                else:
                    found.append(finding)
                    print(finding.row(entry.label()), flush=True)
        except SystemExit as failure:  # An hour's other figures are still worth having.
            print(failure, file=sys.stderr)
            failures.append(entry.label())
            continue
        except KeyboardInterrupt:
            failures.append(f"{entry.label()} and all after it")
            break
        if found and args.device == "cpu":
            verdicts += targets.rows(entry.label(), entry.work, entry.precision, found)
    print("", *remarks, "", *verdicts, sep="\n")
    if failures:
        sys.exit(f"these did not finish, and have no verdict: {', '.join(failures)}")


if __name__ == "__main__":
    main()
