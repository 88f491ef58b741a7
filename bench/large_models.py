"""LoRA and QLoRA on random bf16 weights in the shapes of large models: speed and peak memory."""

import argparse
import contextlib
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from turns import Contender

LLAMA = {
    "model_type": "llama",
    "vocab_size": 128256,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
GEMMA = {
    "model_type": "gemma3_text",
    "vocab_size": 262144,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
}
SHAPES = {
    "llama-3.2-1b": LLAMA
    | {
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "tie_word_embeddings": True,
    },
    "llama-3.1-8b": LLAMA
    | {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32},
    "gemma-3-1b": GEMMA
    | {
        "hidden_size": 1152,
        "intermediate_size": 6912,
        "num_hidden_layers": 26,
        "sliding_window": 512,
    },
    "gpt-oss-20b": {"model_type": "gpt_oss", "num_hidden_layers": 24, "num_local_experts": 32},
}
# For each shape: how the frozen weights are kept, and the GiB that the run may plan for.
RUNS = {
    "llama-3.2-1b": {"null": 4, "nf4": 2, "int8": 3},
    "llama-3.1-8b": {"nf4": 8},
    "gemma-3-1b": {"null": 4},
    "gpt-oss-20b": {"nf4": 16},
}


def write_model(shape: str, folder: Path) -> None:
    """Tensor by tensor, and from one block of random numbers, since only the sizes matter.

    gpt-oss's experts are in MXFP4, as published.
    """
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(**SHAPES[shape], dtype="bfloat16")
    config.save_pretrained(folder)
    with torch.device("meta"):
        parameters = dict(transformers.AutoModelForCausalLM.from_config(config).named_parameters())
    shapes = {}
    for name, tensor in parameters.items():
        if name.endswith("_proj"):
            experts, inputs, outputs = tensor.shape
            shapes[f"{name}_scales"] = ("U8", [experts, outputs, inputs // 32])
            shapes[f"{name}_blocks"] = ("U8", [experts, outputs, inputs // 32, 16])
        else:
            shapes[name] = ("BF16", list(tensor.shape))
    header, sizes, end = {}, {}, 0
    for name, (kind, lengths) in shapes.items():
        sizes[name] = math.prod(lengths) * (1 if kind == "U8" else 2)
        header[name] = {
            "dtype": kind,
            "shape": lengths,
            "data_offsets": [end, end := end + sizes[name]],
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 64 + 56)
    block = (torch.randn(4_000_037) * 0.02).bfloat16().view(torch.uint8).numpy().tobytes()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name, size in sizes.items():
            source = bytes([119]) * len(block) if name.endswith("_scales") else block
            for start in range(0, size, len(source)):
                file.write(source[: size - start])


def measure(shape: str, folder: Path, args: argparse.Namespace) -> None:
    # In a process of its own, whose memory the runs do not inherit.
    subprocess.run([sys.executable, __file__, shape, f"--write={folder}/model"], check=True)
    config = {
        "model": {"source": str(folder / "model"), "lora": {"rank": 16}},
        "data": {"train": "synthetic", "max_length": 512, "batch_size": 1},
        "train": {"steps": args.turns + 1, "precision": args.precision, "threads": args.threads},
        "checkpoint": {"every_minutes": 0},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    with contextlib.ExitStack() as stack:
        runs = {}
        for kind, gib in RUNS[shape].items():
            command = [str(args.build / "bin/hone"), "train", str(folder / "config.yaml")]
            command += [
                f"output_dir={folder / kind}",
                f"model.quantize={kind}",
                f"train.memory_gib={gib}",
            ]
            runs[kind] = stack.enter_context(Contender(command, folder / kind / "metrics.jsonl"))
            runs[kind].take_turn(1)
        for _ in range(args.turns):
            for run in runs.values():
                run.take_turn(1)
        plain = runs["null"].tokens_per_second() if "null" in runs else math.nan
        for kind, run in runs.items():
            run.finish()
            speed = run.tokens_per_second()
            share = "" if math.isnan(plain) else f"{speed / plain:>7.2f} of bf16's"
            print(
                f"{shape:<14}{kind.replace('null', 'bf16'):<6}{speed:>7.1f} tokens/s"
                f"{share}{run.peak_bytes / 2**30:>7.2f} GiB",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=f"of {', '.join(SHAPES)}; by default all")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--turns", type=int, default=2, help="timed steps of each run")
    parser.add_argument("--write", type=Path, help="only write the first shape's model here")
    args = parser.parse_args()
    if args.write:
        write_model(args.shapes[0], args.write)
        return
    for shape in args.shapes or SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            measure(shape, Path(folder), args)


if __name__ == "__main__":
    main()
