"""Time and peak memory of `hone data` on a generated corpus and on one ten times its size."""

import argparse
import json
import os
import random
import string
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


@dataclass
class Measurement:
    tokens: int
    seconds: float
    peak_mib: float


def documents() -> Iterator[str]:
    generator = random.Random(0)
    words = [
        "".join(generator.choices(string.ascii_lowercase, k=generator.randint(1, 8)))
        for _ in range(5000)
    ]
    while True:
        yield " ".join(generator.choices(words, k=generator.randint(20, 400))) + ". "


def write_corpus(path: Path, size: int) -> None:
    """JSON Lines, or for .txt one document without a line break."""
    with path.open("w") as file:
        for text in documents():
            size -= file.write(text if path.suffix == ".txt" else json.dumps({"text": text}) + "\n")
            if size <= 0:
                return


def measure(hone: Path, config: Path) -> Measurement:
    environment = os.environ | {"HONE_CACHE": str(config.parent / "cache")}
    command = [str(hone), "data", str(config), "--json", "--rows", "0"]
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status != 0:
        raise SystemExit(f"{' '.join(command)} failed")
    return Measurement(json.loads(output)["train"]["tokens"], seconds, usage.ru_maxrss / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--megabytes", type=float, default=20, help="of the smaller corpus")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, help="by default, every core")
    options = parser.parse_args()

    print("| file | MB | tokens | first run, s | peak MiB | cached, s | peak MiB |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    for suffix in (".jsonl", ".txt"):
        for megabytes in (options.megabytes, 10 * options.megabytes):
            with tempfile.TemporaryDirectory() as folder:
                corpus, config = Path(folder, "corpus" + suffix), Path(folder, "config.yaml")
                write_corpus(corpus, int(megabytes * 1e6))
                keys = {
                    "task": "pretrain",
                    "model": {"architecture": {"model_type": "llama"}},
                    "tokenizer": {"source": options.tokenizer},
                    "data": {"train": str(corpus), "max_length": 1024},
                    "train": {"threads": options.threads},
                }
                config.write_text(json.dumps(keys))
                first, cached = (measure(options.build / "bin/hone", config) for _ in range(2))
            print(
                f"| {suffix} | {megabytes:g} | {first.tokens:,} | {first.seconds:.2f} "
                f"| {first.peak_mib:.0f} | {cached.seconds:.2f} | {cached.peak_mib:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
