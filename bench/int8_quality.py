"""Trains in int8 and in a wider precision, and compares the held-out losses.

transformers computes those, in fp32, from the folders that hone saves.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from peer import length_of
from results import table_head, table_row
from turns import run
from workloads import LORA_RANK, SMOLLM

LENGTH = 256
QUICKSTART = Path(__file__).resolve().parents[1] / "examples/quickstart"
SMALL_LLAMA = {"model_type": "llama", "hidden_size": 192, "intermediate_size": 512}
SMALL_LLAMA |= {"num_hidden_layers": 4, "num_attention_heads": 3, "vocab_size": 256}
SMALL_LLAMA |= {"max_position_embeddings": LENGTH, "bos_token_id": None, "eos_token_id": None}
# The wider precision, and how much higher the loss may be in int8.
WORKS = dict.fromkeys(["gsm8k", "shakespeare", "quickstart"], ("fp32", 0.005))
WORKS |= {"pretraining": ("bf16", 0.01)}

Row = dict[str, list[int]]


def rows_of(work: str, args: argparse.Namespace) -> list[Row]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    if work == "gsm8k":
        rows = []
        for problem in map(json.loads, args.gsm8k.read_text().splitlines()[:1000]):
            prompt, answer = tokenizer([problem["question"] + "\n", problem["answer"]]).input_ids
            rows.append({"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer})
        return rows
    if work == "quickstart":
        rows = []
        for name in ("train.jsonl", "eval.jsonl"):
            for pair in map(json.loads, (QUICKSTART / name).read_text().splitlines()):
                asked = [{"role": "user", "content": pair["prompt"]}]
                prompt = tokenizer.apply_chat_template(asked, add_generation_prompt=True).input_ids
                answer = [*tokenizer(pair["completion"]).input_ids, tokenizer.eos_token_id]
                rows.append({"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer})
        return rows
    text = args.text.read_text()
    ids = list(text.encode()) if work == "pretraining" else tokenizer(text).input_ids
    parts = [ids[i : i + LENGTH] for i in range(0, len(ids) - LENGTH, LENGTH)]
    return [{"input_ids": part, "labels": part} for part in parts]


def config_of(work: str, args: argparse.Namespace, rows: Path) -> dict[str, Any]:
    config: dict[str, Any] = {
        "device": "cpu",
        "model": {"source": args.model, "lora": {"rank": LORA_RANK, "alpha": 2 * LORA_RANK}},
        "data": {"train": str(rows), "batch_size": 4, "max_length": 512},
        "optimizer": {"learning_rate": 1e-3},
        "train": {"steps": args.steps},
    }
    if work == "pretraining":
        config |= {"task": "pretrain", "model": {"architecture": SMALL_LLAMA}}
        config["data"] |= {"batch_size": 8, "max_length": LENGTH, "pack": False}
        config["train"]["steps"] *= 10
    return config


def held_out_loss(model: Any, rows: list[Row]) -> float:
    total, count = 0.0, 0
    for row in rows:
        scored = sum(label >= 0 for label in row["labels"][1:])
        total += scored * model(**{k: torch.tensor([v]) for k, v in row.items()}).loss.item()
        count += scored
    return total / count


def compare(work: str, args: argparse.Namespace, folder: Path) -> list[str]:
    rows, held_out = rows_of(work, args), list[Row]()
    while len(held_out) < len(rows) / 7 and sum(map(length_of, held_out)) < args.held_out:
        held_out.append(rows.pop())
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "config.yaml").write_text(json.dumps(config_of(work, args, folder / "rows.jsonl")))

    def loss_after(precision: str, seed: int) -> float:
        out = folder / f"{precision}-{seed}"
        keys = [f"output_dir={out}", f"seed={seed}", f"train.precision={precision}"]
        run(args.build / "bin/hone", "train", folder / "config.yaml", *keys)
        loader = transformers.AutoModelForCausalLM
        if work != "pretraining":
            loader = peft.AutoPeftModelForCausalLM
        return held_out_loss(loader.from_pretrained(out / "final", dtype=torch.float32), held_out)

    wider, limit = WORKS[work]
    pairs = [(loss_after(wider, seed), loss_after("int8", seed)) for seed in range(args.seeds)]
    gaps = [ours / theirs - 1 for theirs, ours in pairs]
    cells = [work, wider, *(f"{statistics.mean(it):.4f}" for it in zip(*pairs, strict=True))]
    return [*cells, ", ".join(f"{gap:+.2%}" for gap in gaps), f"{limit:.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--works", nargs="+", choices=WORKS, default=list(WORKS))
    add("--build", type=Path, default=Path("build"))
    add("--model", default=SMOLLM)
    add("--seeds", type=int, default=3)
    add("--steps", type=int, default=40, help="of LoRA; pre-training takes ten times as many")
    add("--held-out", type=int, default=12_000, help="tokens, and at most an eighth of the rows")
    add("--gsm8k", type=Path, default=Path("../shared/data/gsm8k/train.jsonl"))
    add("--text", type=Path, default=Path("../shared/data/tinyshakespeare/input.txt"))
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    headings = ["work", "against", "its loss", "int8's", "the gap for each seed", "limit"]
    print(table_head(headings, texts=2), flush=True)
    for work in args.works:
        with tempfile.TemporaryDirectory() as folder:
            print(table_row(compare(work, args, Path(folder))), flush=True)


if __name__ == "__main__":
    main()
