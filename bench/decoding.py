"""Decodes SmolLM2-135M with hone and with llama.cpp in turns, both from 16-bit weights."""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

from workloads import SMOLLM

PROMPT, PROMPT_TOKENS, NEW_TOKENS = "Once upon a time there was a little", 8, 128


def run(*command: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True)


def prepare(hone: Path, folder: Path) -> None:
    for kind in ("f16", "bf16"):
        run(hone, "export", SMOLLM, folder / kind, "--format", "gguf", "--type", kind)
    # Without a stop token, every answer has its full length, as in llama.cpp's benchmark.
    model = folder / "model"
    run(hone, "export", SMOLLM, model, "--type", "bf16")
    for name in ("generation_config.json", "tokenizer_config.json", "chat_template.jinja"):
        (model / name).unlink()
    config = json.loads((model / "config.json").read_text()) | {"eos_token_id": None}
    (model / "config.json").write_text(json.dumps(config))
    (folder / "prompt.txt").write_text(PROMPT)


def ours(hone: Path, folder: Path, batch: int) -> float:
    """With the prompt and the sampling, which llama.cpp's figure leaves out."""
    options = ["--samples", batch, "--max-tokens", NEW_TOKENS, "--temperature", 1]
    report = run(
        hone, "generate", folder / "model", "--input", folder / "prompt.txt", *options
    ).stderr
    return float(re.findall(r"([\d.]+) tokens/s", report)[-1])


def theirs(program: str, model: Path, batch: int) -> float:
    options = ["-npp", PROMPT_TOKENS, "-ntg", NEW_TOKENS, "-npl", batch, "-c", batch * 256]
    options += ["-t", len(os.sched_getaffinity(0)), "--output-format", "jsonl"]
    result = run(program, "-m", model, *options)
    return float(re.findall(r'"speed_tg": ([\d.]+)', result.stdout + result.stderr)[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    # Not the toolchain's, which conda-forge builds without AVX and is several times slower.
    parser.add_argument("llama_batched_bench", help="that program of llama.cpp, built for this CPU")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    hone = args.build / "bin/hone"
    print("batch, then tokens/s: hone, llama.cpp in f16 and in bf16; hone over the faster")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        prepare(hone, folder)
        for batch in (1, 8, 32):
            turns = [
                [
                    ours(hone, folder, batch),
                    *(
                        theirs(args.llama_batched_bench, folder / kind / "model.gguf", batch)
                        for kind in ("f16", "bf16")
                    ),
                ]
                for _ in range(args.turns)
            ]
            own, *peers = map(statistics.median, zip(*turns, strict=True))
            print(
                f"{batch:>3}{own:>8.0f}{peers[0]:>8.0f}{peers[1]:>8.0f}{own / max(peers):>8.2f}x",
                flush=True,
            )


if __name__ == "__main__":
    main()
