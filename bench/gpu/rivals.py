"""The peers' side of the stage `speed`. It reads its arguments, and prints figures, as JSON."""

import argparse
import importlib
import itertools
import json
import random
import sys
import time
from pathlib import Path
from typing import Any

import peft
import shapes
import tokenizers
import torch
import transformers

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
LORA = {"r": shapes.LORA_RANK, "lora_alpha": 2 * shapes.LORA_RANK, "target_modules": "all-linear"}


def now() -> float:
    if HAS_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def peak_flops() -> float:
    size, count = (8192, 20) if HAS_GPU else (256, 2)
    factor = torch.randn(size, size, device=DEVICE, dtype=torch.bfloat16)
    factor @ factor
    start = now()
    for _ in range(count):
        factor @ factor
    return count * 2.0 * size**3 / (now() - start)


def write_tokenizer(shape: shapes.Shape, folder: Path) -> None:
    """Bytes, an end of text, and a word for each other id."""
    words = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "<end>"]
    words += [f"w{i}" for i in range(len(words), shape.vocabulary)]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({w: i for i, w in enumerate(words)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token="<end>", pad_token="<end>"
    ).save_pretrained(folder)


def prepare(shape: shapes.Shape, folder: Path) -> dict[str, Any]:
    torch.manual_seed(0)
    with torch.device(DEVICE):
        config = transformers.AutoConfig.for_model(**shape.config())
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder / "model")
    write_tokenizer(shape, folder / "model")
    draw = random.Random(0)
    rows = [
        {"input_ids": draw.choices(range(shape.vocabulary), k=shape.length)}
        for _ in range(shapes.STEPS * shape.rows)
    ]
    prompts = [
        {"prompt": "".join(draw.choices("abcdefgh", k=shape.new_tokens))}
        for _ in range(shapes.GRPO_STEPS * shape.rows)
    ]
    files: dict[str, list[Any]] = {"rows": rows, "prompts": prompts}
    for name, lines in files.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(it) + "\n" for it in lines))
    return {"peak_flops": peak_flops()}


def read_rows(file: Path) -> list[Any]:
    return [json.loads(line) for line in file.read_text().splitlines()]


def load(folder: Path, method: str) -> Any:
    """As hone has it: frozen weights in bf16 or NF4, and trained ones in fp32."""
    keys: dict[str, Any] = {"dtype": torch.float32 if method == "full" else torch.bfloat16}
    if method == "qlora":
        keys["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16
        )
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder / "model", device_map=DEVICE, attn_implementation="sdpa", **keys
    )


def compile_in_parts(model: Any) -> None:
    """Each layer and the loss, as torchtitan does: the layers then share one compilation."""
    keys = {"dynamic": False, "backend": "inductor" if HAS_GPU else "eager"}
    for layer in model.model.layers:
        layer.compile(**keys)
    model.loss_function = torch.compile(model.loss_function, **keys)


def figures(ends: list[float], losses: list[float]) -> dict[str, Any]:
    seconds = [end - start for start, end in itertools.pairwise(ends)]
    peak = torch.cuda.max_memory_allocated() if HAS_GPU else None
    return {"seconds": seconds, "losses": losses, "peak_bytes": peak}


def train(shape: shapes.Shape, folder: Path, method: str, peer: str) -> dict[str, Any]:
    if peer == "liger":
        liger = importlib.import_module("liger_kernel.transformers")
        patch = getattr(liger, f"apply_liger_kernel_to_{shape.family}")
        if HAS_GPU:  # Its kernels need one.
            patch()
    base = load(folder, method)
    model = base if method == "full" else peft.get_peft_model(base, peft.LoraConfig(**LORA))
    if peer == "compiled":
        compile_in_parts(base)
    trained = [it for it in model.train().parameters() if it.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=shapes.LEARNING_RATE, weight_decay=0, fused=True)
    ids = torch.tensor([it["input_ids"] for it in read_rows(folder / "rows.jsonl")], device=DEVICE)
    if HAS_GPU:
        torch.cuda.reset_peak_memory_stats()
    ends, losses = [now()], []
    for rows in ids.split(shape.rows):
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = model(input_ids=rows, labels=rows, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        ends.append(now())
    return figures(ends, losses)


def reinforce(shape: shapes.Shape, folder: Path) -> dict[str, Any]:
    import datasets  # Here, since they take seconds to load.
    import trl

    ends: list[float] = []

    class Clock(transformers.TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, *_: object, **__: object) -> None:
            ends.append(now())

    def size(completions: list[str], **_: object) -> list[int]:
        return [len(text) for text in completions]

    config = trl.GRPOConfig(
        output_dir=str(folder / "trl"),
        use_cpu=not HAS_GPU,
        bf16=True,
        beta=shapes.GRPO_BETA,
        loss_type="grpo",
        learning_rate=shapes.LEARNING_RATE,
        per_device_train_batch_size=shape.rows * shapes.GRPO_SAMPLES,
        num_generations=shapes.GRPO_SAMPLES,
        max_completion_length=shape.new_tokens,
        gradient_checkpointing=False,
        max_steps=shapes.GRPO_STEPS,
        save_strategy="no",
        report_to=[],
    )
    trainer = trl.GRPOTrainer(
        load(folder, "lora"),
        size,
        config,
        train_dataset=datasets.Dataset.from_list(read_rows(folder / "prompts.jsonl")),
        peft_config=peft.LoraConfig(**LORA),
        callbacks=[Clock()],
    )
    ends.append(now())
    trainer.train()
    return figures(ends, [])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=shapes.SHAPES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("action", choices=["prepare", "lora", "qlora", "full", "grpo"])
    parser.add_argument("peer", nargs="?", choices=["compiled", "liger", "trl"])
    args = parser.parse_args(json.load(sys.stdin))
    shape = shapes.shape_of(args.shape, HAS_GPU)
    if args.action == "prepare":
        result = prepare(shape, args.folder)
    elif args.action == "grpo":
        result = reinforce(shape, args.folder)
    else:
        result = train(shape, args.folder, args.action, args.peer)
    print(f"\nfigures: {json.dumps(result)}")


if __name__ == "__main__":
    main()
