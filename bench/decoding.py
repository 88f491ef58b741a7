"""Decodes SmolLM2-135M with hone and with llama.cpp in turns, both from 16-bit weights."""

import argparse
import json
import re
import sys
from pathlib import Path

from results import Findings, Result
from turns import run
from workloads import SMOLLM

WORKS = ("decode-1", "decode-8", "decode-32")
GGML = "https://github.com/ggml-org/ggml"
PROMPT, PROMPT_TOKENS, NEW_TOKENS = "Once upon a time there was a little", 8, 128
TYPES = ("f16", "bf16")


def llama_kernels(args: argparse.Namespace) -> list[Path]:
    """Those of the toolchain's llama.cpp, built anew: conda-forge's use no AVX, and are slower."""
    (packaged,) = Path(sys.prefix, "lib").glob("libggml.so.*.*.*")
    tag = packaged.name.replace("libggml.so.", "v")
    source = args.peers_folder.resolve() / f"ggml-{tag}"
    if not source.exists():
        run("git", "clone", "--branch", tag, "--", args.ggml, source)
    build = source / ("avx2" if args.avx2 else "native")
    switches = ["GGML_LLAMAFILE=ON", f"GGML_NATIVE={'OFF' if args.avx2 else 'ON'}"]
    switches += ["GGML_BUILD_TESTS=OFF", "GGML_BUILD_EXAMPLES=OFF", "CMAKE_BUILD_TYPE=Release"]
    run("cmake", "-S", source, "-B", build, "-G", "Ninja", *(f"-D{it}" for it in switches))
    run("cmake", "--build", build, "--parallel", args.threads)
    return [build / f"src/lib{name}.so.0" for name in ("ggml-base", "ggml-cpu", "ggml")]


def prepare(hone: Path, folder: Path) -> None:
    for kind in TYPES:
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
    result = run(hone, "generate", folder / "model", "--input", folder / "prompt.txt", *options)
    return batch / float(re.findall(r"([\d.]+) tokens/s", result.stderr)[-1])


def theirs(kernels: list[Path], model: Path, batch: int, threads: int) -> float:
    options = ["-npp", PROMPT_TOKENS, "-ntg", NEW_TOKENS, "-npl", batch, "-c", batch * 256]
    options += ["-t", threads, "--output-format", "jsonl"]
    preload = f"LD_PRELOAD={':'.join(map(str, kernels))}"
    result = run("env", preload, "llama-batched-bench", "-m", model, *options)
    return batch / float(re.findall(r'"speed_tg": ([\d.]+)', result.stdout + result.stderr)[-1])


def measure(work: str, args: argparse.Namespace, folder: Path) -> Findings:
    hone, batch = args.build / "bin/hone", int(work.removeprefix("decode-"))
    kernels = llama_kernels(args)
    prepare(hone, folder)
    seconds: dict[str, list[tuple[float, float]]] = {kind: [] for kind in TYPES}
    for _ in range(args.turns):
        own = ours(hone, folder, batch)
        for kind, turns in seconds.items():
            turns.append((own, theirs(kernels, folder / kind / "model.gguf", batch, args.threads)))
    for kind, turns in seconds.items():
        yield Result(f"llama.cpp, {kind}", turns)
