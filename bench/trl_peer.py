"""Runs a trainer of TRL's on FOLDER/rows.jsonl, and logs a line for each step as hone does."""

import argparse
import json
import runpy
from pathlib import Path
from typing import Any

import datasets
import peer
import peft
import torch
import transformers
import trl
from workloads import (
    BETA,
    LEARNING_RATE,
    LORA_RANK,
    NEW_TOKENS,
    PROMPTS_PER_STEP,
    SAMPLES,
    SMOLLM,
    TURNS,
    TURNS_TOKENS,
    WORKLOADS,
)


class Log(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, metrics: Path) -> None:
        self.file = metrics.open("w", buffering=1)

    def on_log(self, *_: object, logs: dict[str, Any], **__: object) -> None:
        if "loss" in logs:
            line = {
                "loss": logs["loss"],
                "tokens": 1,
                "length": logs.get("completions/mean_length"),
            }
            self.file.write(
                json.dumps(line | {"tool_calls": logs.get("tools/call_frequency")}) + "\n"
            )


def size(completions: list[Any], **_: object) -> list[int]:
    return [len(completion[0]["content"]) for completion in completions]


def fine_tuner(folder: Path, is_compiled: bool, keys: dict[str, Any], **parts: Any) -> Any:
    """Row by row, which needs no padding."""
    workload = WORKLOADS["gsm8k"]
    base = peer.load(SMOLLM, torch.bfloat16 if keys["bf16"] else torch.float32)
    model = peft.PeftModel.from_pretrained(base, (folder / "source").read_text(), is_trainable=True)
    if is_compiled:
        peer.compile_in_parts(base, workload)
    config = trl.SFTConfig(
        per_device_train_batch_size=1,
        gradient_accumulation_steps=workload.rows,
        train_sampling_strategy="sequential",
        **keys,
    )
    return trl.SFTTrainer(model, config, **parts)


def aligner(task: str, folder: Path, is_eager: bool, keys: dict[str, Any], **parts: Any) -> Any:
    keys |= {"beta": BETA["dpo" if task == "dpo" else "grpo"]}
    keys |= {"model_init_kwargs": {"dtype": "bfloat16" if keys["bf16"] else "float32"}}
    keys["model_init_kwargs"]["attn_implementation"] = "eager" if is_eager else "sdpa"
    parts["peft_config"] = peft.LoraConfig(
        r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules="all-linear"
    )
    if task == "dpo":
        config = trl.DPOConfig(
            per_device_train_batch_size=PROMPTS_PER_STEP[task],
            train_sampling_strategy="sequential",
            **keys,
        )
        return trl.DPOTrainer(SMOLLM, args=config, **parts)
    source, keys["max_completion_length"] = SMOLLM, NEW_TOKENS
    if task == "tools":
        source = (folder / "source").read_text()
        parts["tools"] = [runpy.run_path(str(folder / "tools.py"))["calculator"]]
        keys |= {"max_completion_length": TURNS_TOKENS, "max_tool_calling_iterations": TURNS - 1}
    config = trl.GRPOConfig(
        per_device_train_batch_size=PROMPTS_PER_STEP["grpo"] * SAMPLES,
        num_generations=SAMPLES,
        loss_type="grpo",
        shuffle_dataset=False,
        **keys,
    )
    return trl.GRPOTrainer(source, size, config, **parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["gsm8k", "tools", *BETA])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--metrics", type=Path)
    parser.add_argument("--mode")
    parser.add_argument("--precision")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    rows = [json.loads(line) for line in (args.folder / "rows.jsonl").read_text().splitlines()]
    keys = {
        "output_dir": str(args.metrics.parent),
        "use_cpu": args.device == "cpu",
        "bf16": args.precision == "bf16",
        "learning_rate": LEARNING_RATE,
        "lr_scheduler_type": "constant",
        "gradient_checkpointing": args.mode == "recomputing",
        "num_train_epochs": 1,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": [],
    }
    parts = {"train_dataset": datasets.Dataset.from_list(rows), "callbacks": [Log(args.metrics)]}
    if args.task == "gsm8k":
        fine_tuner(args.folder, args.mode.endswith("compiled"), keys, **parts).train()
    else:
        aligner(args.task, args.folder, args.mode == "eager", keys, **parts).train()


if __name__ == "__main__":
    main()
