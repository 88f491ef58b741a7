"""The peer's side of bench/train.py: transformers, peft and PyTorch.

`prepare` writes the model and the rows that both sides train on. `train` logs a line for each step
to a metrics file, as hone does.
"""

import argparse
import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from workloads import LEARNING_RATE, LORA_RANK, SMOLLM, WORKLOADS, Workload

Row = dict[str, list[int]]


def load(source: str, dtype: torch.dtype = torch.float32) -> Any:
    # Only the eager attention applies Gemma 2's cap.
    is_capped = transformers.AutoConfig.from_pretrained(source).model_type == "gemma2"
    return transformers.AutoModelForCausalLM.from_pretrained(
        source, dtype=dtype, attn_implementation="eager" if is_capped else "sdpa"
    )


def base_of(workload: Workload, folder: Path) -> str:
    return str(folder / "model") if workload.architecture else workload.source


def gsm8k_rows(path: Path, count: int) -> list[Row]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    rows = []
    for line in path.read_text().splitlines()[:count]:
        problem = json.loads(line)
        prompt = tokenizer(problem["question"] + "\n")["input_ids"]
        answer = [*tokenizer(problem["answer"])["input_ids"], tokenizer.eos_token_id]
        rows.append({"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer})
    return rows


def prepare(workload: Workload, folder: Path, steps: int, gsm8k: Path) -> None:
    torch.manual_seed(0)
    base = base_of(workload, folder)
    source = str(folder / "adapter") if workload.lora else base
    if workload.architecture:
        config = transformers.AutoConfig.for_model(**workload.architecture)
        # Published checkpoints, which adapters start from, are in 16 bits.
        dtype = torch.bfloat16 if workload.lora else torch.float32
        transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).save_pretrained(base)
    if workload.lora:
        lora = peft.LoraConfig(r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules="all-linear")
        model = load(base)
        stacks = [
            name
            for name, weight in model.named_parameters()
            if weight.ndim == 3 and "experts" in name
        ]
        lora.target_parameters = stacks or None
        peft.get_peft_model(model, lora).save_pretrained(source)
    (folder / "source").write_text(source)

    count, draw = steps * workload.rows, random.Random(0)
    if workload.length is None:
        rows = gsm8k_rows(gsm8k, count)
    else:
        config = transformers.AutoConfig.from_pretrained(base)
        ids = [draw.choices(range(config.vocab_size), k=workload.length) for _ in range(count)]
        rows = [{"input_ids": row, "labels": row} for row in ids]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def length_of(row: Row) -> int:
    return len(row["input_ids"])


def tensors(rows: list[Row], device: str = "cpu") -> dict[str, Any]:
    """Padding follows each row, so causal attention needs no mask, and is faster without one."""
    longest = max(map(length_of, rows))
    return {
        key: torch.tensor(
            [row[key] + [pad] * (longest - len(row[key])) for row in rows], device=device
        )
        for key, pad in (("input_ids", 0), ("labels", -100), ("position_ids", 0))
        if key in rows[0]
    }


def packed(rows: list[Row]) -> list[list[Row]]:
    """Rows joined into sequences of up to 512 tokens; transformers tells them apart by position."""
    sequences: list[Row] = []
    for row in sorted(rows, key=length_of, reverse=True):
        fitting = [it for it in sequences if length_of(it) + length_of(row) <= 512]
        if not fitting:
            sequences.append({"input_ids": [], "labels": [], "position_ids": []})
        sequence = fitting[0] if fitting else sequences[-1]
        sequence["input_ids"] += row["input_ids"]
        sequence["labels"] += [-100, *row["labels"][1:]]
        sequence["position_ids"] += range(length_of(row))
    return [[sequence] for sequence in sequences]


def grouped(rows: list[Row]) -> list[list[Row]]:
    """Pairs of like length, which need little padding."""
    ordered = sorted(rows, key=length_of)
    return [ordered[i : i + 2] for i in range(0, len(rows), 2)]


CUTS: dict[str, Callable[[list[Row]], list[list[Row]]]] = {
    "batch": lambda rows: [rows],
    "rows": lambda rows: [[row] for row in rows],
    "grouped": grouped,
    "packed": packed,
}


def compile_in_parts(model: Any, workload: Workload) -> None:
    """Each layer and the loss, as torchtitan does: the layers then share one compilation."""
    dynamic = workload.length is None
    for module in model.modules():
        if isinstance(module, transformers.GradientCheckpointingLayer):
            module.compile(dynamic=dynamic)
    model.loss_function = torch.compile(model.loss_function, dynamic=dynamic)


def multiply_in_int8(model: Any) -> None:
    """torchao's mixed precision, for all linear layers but the adapters."""
    from torchao import quantize_
    from torchao.prototype.quantized_training import Int8MixedPrecisionTrainingConfig

    def is_wanted(module: Any, name: str) -> bool:
        return isinstance(module, torch.nn.Linear) and "lora_" not in name

    quantize_(model, Int8MixedPrecisionTrainingConfig(module_swap=True), is_wanted)


def train(
    workload: Workload, folder: Path, mode: str, precision: str, device: str, metrics: Path
) -> None:
    source = (folder / "source").read_text()
    if workload.lora:
        # Frozen weights in bf16 spare autocast a conversion of each in every pass.
        dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        base = load(base_of(workload, folder), dtype)
        if mode.endswith("looped"):
            base.set_experts_implementation("eager")
        model = peft.PeftModel.from_pretrained(base, source, is_trainable=True)
    else:
        model = load(source)
    trained = [
        parameter for parameter in model.to(device).train().parameters() if parameter.requires_grad
    ]
    optimizer = torch.optim.AdamW(trained, lr=LEARNING_RATE, weight_decay=0, fused=True)
    if "torchao" in mode:
        multiply_in_int8(model)
    if mode.endswith("compiled"):
        compile_in_parts(model.get_base_model() if workload.lora else model, workload)

    rows = [json.loads(line) for line in (folder / "rows.jsonl").read_text().splitlines()]
    with metrics.open("w", buffering=1) as log:
        for first in range(0, len(rows), workload.rows):
            step = rows[first : first + workload.rows]
            scored = torch.tensor(sum(label >= 0 for row in step for label in row["labels"][1:]))
            total = 0.0
            for part in CUTS[mode.partition("-")[0]](step):
                with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16"):
                    loss = model(
                        **tensors(part, device), num_items_in_batch=scored, use_cache=False
                    ).loss
                loss.backward()
                total += loss.item()
            torch.nn.utils.clip_grad_norm_(trained, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            tokens = sum(map(length_of, step))
            log.write(json.dumps({"loss": total, "tokens": tokens}) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["prepare", "train"])
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--gsm8k", type=Path)
    parser.add_argument("--mode")
    parser.add_argument("--precision")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--metrics", type=Path)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    if args.action == "prepare":
        prepare(WORKLOADS[args.workload], args.folder, args.steps, args.gsm8k)
    else:
        train(
            WORKLOADS[args.workload],
            args.folder,
            args.mode,
            args.precision,
            args.device,
            args.metrics,
        )


if __name__ == "__main__":
    main()
