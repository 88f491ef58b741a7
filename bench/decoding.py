"""Decodes SmolLM2-135M with hone and with llama.cpp in turns, from weights of equal width."""

import argparse
import itertools
import json
import re
import statistics
import sys
from pathlib import Path

import torch
import transformers
from results import Findings, Result
from turns import run
from workloads import SMOLLM

WORKS = ("decode-1", "decode-8", "decode-32")
GGML = "https://github.com/ggml-org/ggml"
PROMPT, PROMPT_TOKENS, NEW_TOKENS = "Once upon a time there was a little", 8, 128
# For each --precision of hone, llama.cpp's types. In fp32, hone reads the weights in bf16.
TYPES = {"fp32": ("f16", "bf16"), "int8": ("q8_0",), "int4": ("q4_0",)}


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
    run(hone, "export", SMOLLM, folder / "gguf", "--format", "gguf", "--type", "f32")
    for kind in itertools.chain(*TYPES.values()):
        run("llama-quantize", folder / "gguf/model.gguf", folder / f"{kind}.gguf", kind)
    # Without a stop token, every answer has its full length, as in llama.cpp's benchmark.
    model = folder / "model"
    run(hone, "export", SMOLLM, model, "--type", "bf16")
    for name in ("generation_config.json", "tokenizer_config.json", "chat_template.jinja"):
        (model / name).unlink()
    config = json.loads((model / "config.json").read_text()) | {"eos_token_id": None}
    (model / "config.json").write_text(json.dumps(config))
    (folder / "prompt.txt").write_text(PROMPT)


def generate(hone: Path, folder: Path, batch: int, precision: str) -> tuple[float, str]:
    """The seconds for a step, and the answers.

    The time includes the prompt and the sampling, which llama.cpp's figure leaves out.
    """
    options = ["--samples", batch, "--max-tokens", NEW_TOKENS, "--temperature", 1, "--json"]
    options += ["--input", folder / "prompt.txt", "--precision", precision]
    result = run(hone, "generate", folder / "model", *options)
    return batch / float(re.findall(r"([\d.]+) tokens/s", result.stderr)[-1]), result.stdout


def divergence(folder: Path, answers: str) -> float:
    """Of hone's samples from transformers' distribution in fp32, in nats a token."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "model", dtype=torch.float32)
    gaps = []
    for answer in map(json.loads, answers.splitlines()):
        ids = torch.tensor([answer["prompt_ids"] + answer["ids"]])
        labels = ids.clone()
        labels[:, : len(answer["prompt_ids"])] = -100
        with torch.no_grad():
            loss = model(ids, labels=labels).loss.item()
        gaps.append(statistics.mean(answer["log_probabilities"]) + loss)
    return float(statistics.mean(gaps))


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
    for precision, kinds in TYPES.items():
        seconds: dict[str, list[tuple[float, float]]] = {kind: [] for kind in kinds}
        for _ in range(args.turns):
            own, answers = generate(hone, folder, batch, precision)
            for kind, turns in seconds.items():
                turns.append((own, theirs(kernels, folder / f"{kind}.gguf", batch, args.threads)))
        for kind, turns in seconds.items():
            yield Result(f"llama.cpp, {kind}", turns)
        if work == WORKS[-1] and precision != "fp32":
            yield f"{precision} diverges by {divergence(folder, answers):.3f} nats a token"
