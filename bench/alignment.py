"""GRPO and DPO on GSM8K with hone and with TRL in turns: LoRA on SmolLM2-135M, in fp32."""

import argparse
import itertools
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from turns import Contender
from workloads import LEARNING_RATE, LORA_RANK, SMOLLM

BETA = {"grpo": 0.04, "dpo": 0.1}
ROWS_PER_STEP = {"grpo": 1, "dpo": 4}
SAMPLES, NEW_TOKENS = 8, 128
# TRL recomputes activations by default, which saves memory and costs time.
PEER_MODES = ("recomputing", "keeping")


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


def hone_config(task: str, folder: Path, steps: int, threads: int) -> dict[str, Any]:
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
            "batch_size": ROWS_PER_STEP[task],
            "shuffle": False,
        },
        "optimizer": {"learning_rate": LEARNING_RATE},
        "schedule": {"name": "constant"},
        "train": {"steps": steps, "precision": "fp32", "threads": threads},
    }


def train_with_trl(task: str, folder: Path, mode: str, threads: int) -> None:
    import datasets
    import peft
    import torch
    import transformers
    import trl

    torch.set_num_threads(threads)
    rows = [json.loads(line) for line in (folder / "rows.jsonl").read_text().splitlines()]
    (folder / mode).mkdir()

    class Log(transformers.TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, *_: object, **__: object) -> None:
            with (folder / mode / "metrics.jsonl").open("a") as file:
                file.write('{"tokens": 1}\n')

    keys = {"output_dir": str(folder / mode), "use_cpu": True, "bf16": False, "report_to": []}
    keys |= {"beta": BETA[task], "learning_rate": LEARNING_RATE, "lr_scheduler_type": "constant"}
    keys |= {"max_steps": len(rows) // ROWS_PER_STEP[task], "save_strategy": "no"}
    keys |= {
        "gradient_checkpointing": mode == "recomputing",
        "model_init_kwargs": {"dtype": "float32"},
    }
    parts = {
        "train_dataset": datasets.Dataset.from_list(rows),
        "peft_config": peft.LoraConfig(
            r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules="all-linear"
        ),
        "callbacks": [Log()],
    }
    if task == "dpo":
        keys |= {
            "per_device_train_batch_size": ROWS_PER_STEP[task],
            "train_sampling_strategy": "sequential",
        }
        trl.DPOTrainer(SMOLLM, args=trl.DPOConfig(**keys), **parts).train()
        return
    keys |= {
        "per_device_train_batch_size": ROWS_PER_STEP[task] * SAMPLES,
        "num_generations": SAMPLES,
    }
    keys |= {"max_completion_length": NEW_TOKENS, "loss_type": "grpo", "shuffle_dataset": False}

    def size(completions: list[Any], **_: object) -> list[int]:
        return [len(completion[0]["content"]) for completion in completions]

    trl.GRPOTrainer(SMOLLM, size, trl.GRPOConfig(**keys), **parts).train()


def compare(task: str, folder: Path, args: argparse.Namespace) -> None:
    rows = rows_for(task, args.gsm8k, (args.turns + 1) * ROWS_PER_STEP[task])
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "config.yaml").write_text(
        json.dumps(hone_config(task, folder, args.turns + 1, args.threads))
    )
    commands = {
        "hone": [
            str(args.build / "bin/hone"),
            "train",
            str(folder / "config.yaml"),
            f"output_dir={folder}/hone",
        ]
    }
    for mode in args.peers:
        commands[mode] = [
            sys.executable,
            __file__,
            task,
            f"--threads={args.threads}",
            "--as-peer",
            str(folder),
            mode,
        ]
    sides = {}
    try:
        for name, command in commands.items():
            sides[name] = Contender(command, folder / name / "metrics.jsonl")
            sides[name].take_turn(1)
        seconds: dict[str, list[float]] = {name: [] for name in sides}
        for _ in range(args.turns):
            for name, side in sides.items():
                seconds[name].append(side.take_turn(1))
        for name, side in sides.items():
            side.finish()
            ratio = statistics.median(
                a / b for a, b in zip(seconds[name], seconds["hone"], strict=True)
            )
            print(
                f"{task:<6}{name:<13}{statistics.median(seconds[name]):>6.1f} s a step"
                f"{ratio:>6.2f}x hone's{side.peak_bytes / 2**30:>7.2f} GiB, "
                f"of which hone needs {sides['hone'].peak_bytes / side.peak_bytes:.2f}",
                flush=True,
            )
    finally:
        for side in sides.values():
            side.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help="grpo or dpo; by default both")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--turns", type=int, default=3, help="timed steps of each side")
    parser.add_argument("--peers", nargs="*", default=PEER_MODES, choices=PEER_MODES)
    parser.add_argument("--gsm8k", type=Path, default=Path("../shared/data/gsm8k/train.jsonl"))
    parser.add_argument("--as-peer", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_peer:
        train_with_trl(args.tasks[0], Path(args.as_peer[0]), args.as_peer[1], args.threads)
        return
    if not args.gsm8k.exists():
        parser.error(f"{args.gsm8k} is missing; give --gsm8k a copy of GSM8K's train.jsonl")
    for task in args.tasks or BETA:
        with tempfile.TemporaryDirectory() as folder:
            compare(task, Path(folder), args)


if __name__ == "__main__":
    main()
