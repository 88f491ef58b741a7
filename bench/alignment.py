"""GRPO and DPO on GSM8K with hone and with TRL in turns: LoRA on SmolLM2-135M."""

import argparse
import itertools
import json
from pathlib import Path
from typing import Any

from results import Findings, Result
from turns import Contender, alternate
from workloads import BETA, LEARNING_RATE, LORA_RANK, NEW_TOKENS, PROMPTS_PER_STEP, SAMPLES, SMOLLM

WORKS = tuple(BETA)
# TRL recomputes activations by default, which saves memory and costs time. On a CPU, eager
# attention may decode faster than the fused one; that mode keeps its activations too.
MODES = ("keeping", "eager", "recomputing")


def rows_for(task: str, gsm8k: Path, count: int) -> list[dict[str, Any]]:
    """For DPO, the rejected answer is that of the next problem."""
    problems = [json.loads(line) for line in gsm8k.read_text().splitlines()[: count + 1]]
    rows = []
    for problem, other in itertools.pairwise(problems):
        row = {"prompt": [{"role": "user", "content": problem["question"]}]}
        for side, source in {"chosen": problem, "rejected": other}.items() if task == "dpo" else ():
            row[side] = [{"role": "assistant", "content": source["answer"]}]
        rows.append(row)
    return rows


def hone_config(task: str, folder: Path, args: argparse.Namespace) -> dict[str, Any]:
    # The reward differs within every group, so that no backward pass is left out.
    (folder / "reward.py").write_text(
        "def size(completions):\n    return [len(c[0]['content']) for c in completions]\n"
    )
    grpo = {
        "rewards": [str(folder / "reward.py")],
        "num_generations": SAMPLES,
        "max_new_tokens": NEW_TOKENS,
    }
    return {
        "task": task,
        task: {"beta": BETA[task]} | (grpo if task == "grpo" else {}),
        "model": {"source": SMOLLM, "lora": {"rank": LORA_RANK}},
        "data": {
            "train": str(folder / "rows.jsonl"),
            "batch_size": PROMPTS_PER_STEP[task],
            "shuffle": False,
        },
        "device": args.device,
        "optimizer": {"learning_rate": LEARNING_RATE},
        "schedule": {"name": "constant"},
        "train": {"steps": args.turns + 1, "precision": args.precision, "threads": args.threads},
    }


def contest(
    task: str, keys: dict[str, Any], rows: list[Any], args: argparse.Namespace, folder: Path
) -> Findings:
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    config = folder / "config.yaml"
    config.write_text(json.dumps(keys))
    for mode in [it for it in args.peers or MODES[:2] if it in MODES]:
        run, metrics = folder / f"hone-{mode}", folder / mode / "metrics.jsonl"
        metrics.parent.mkdir()
        own = [str(args.build / "bin/hone"), "train", str(config), f"output_dir={run}"]
        peer = [args.python, str(Path(__file__).with_name("trl_peer.py")), task, str(folder)]
        peer += [f"--mode={mode}", f"--metrics={metrics}", f"--threads={args.threads}"]
        peer += [f"--precision={args.precision}", f"--device={args.device}"]
        with Contender(own, run / "metrics.jsonl") as ours:
            ours.take_turn(1)
            with Contender(peer, metrics) as theirs:
                theirs.take_turn(1)
                seconds = alternate(ours, theirs, args.turns)
        yield Result(f"TRL, {mode}", seconds, (ours.peak_bytes, theirs.peak_bytes))


def measure(task: str, args: argparse.Namespace, folder: Path) -> Findings:
    rows = rows_for(task, args.gsm8k, (args.turns + 1) * PROMPTS_PER_STEP[task])
    yield from contest(task, hone_config(task, folder, args), rows, args, folder)
