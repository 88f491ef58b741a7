"""Times `hone tokenize` against Hugging Face `tokenizers` on the same text and threads.

hone runs as one process for each thread, and its time includes reading and writing JSON. The peer
gets the texts in memory and keeps its ids there. Both load the tokenizer in every round.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[1]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", metavar="DIR")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub id or folder"
    )
    parser.add_argument(
        "--text",
        type=Path,
        default=ROOT.parent / "shared/data/gsm8k/train.jsonl",
        help="JSON Lines, where each string field is a text, or plain text cut at blank lines",
    )
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    for path in (arguments.text, arguments.build / "bin/hone"):
        if not path.is_file():
            parser.error(f"{path} does not exist; see --text and --build")
    if min(arguments.threads, arguments.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    return arguments


def read_texts(path: Path) -> list[str]:
    content = path.read_text(encoding="utf-8-sig")
    if path.suffix != ".jsonl":
        return content.split("\n\n")
    rows = [json.loads(line) for line in content.split("\n") if line.strip()]
    return [value for row in rows for value in row.values() if isinstance(value, str)]


def run_hone(command: list[Path | str], shards: list[Path]) -> float:
    def run(shard: Path) -> None:
        with shard.open() as texts, shard.with_suffix(".ids").open("w") as ids:
            subprocess.run(command, stdin=texts, stdout=ids, check=True)

    start = time.perf_counter()
    with ThreadPoolExecutor(len(shards)) as pool:
        list(pool.map(run, shards))
    return time.perf_counter() - start


def run_peer(file: Path, texts: list[str]) -> tuple[float, list[list[int]]]:
    start = time.perf_counter()
    tokenizer = Tokenizer.from_file(str(file))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    encodings = tokenizer.encode_batch_fast(texts)
    return time.perf_counter() - start, [encoding.ids for encoding in encodings]


def main() -> None:
    arguments = parse_arguments()
    threads = arguments.threads
    os.environ |= {"RAYON_NUM_THREADS": str(threads), "TOKENIZERS_PARALLELISM": "true"}
    file = Path(arguments.model) / "tokenizer.json"
    if not file.is_file():
        file = Path(hf_hub_download(arguments.model, "tokenizer.json"))
    command = [arguments.build / "bin/hone", "tokenize", file.parent]
    texts = read_texts(arguments.text)

    with tempfile.TemporaryDirectory() as scratch:
        shards = [Path(scratch) / f"{index}.jsonl" for index in range(threads)]
        for index, shard in enumerate(shards):
            shard.write_text("".join(json.dumps(text) + "\n" for text in texts[index::threads]))
        run_hone(command, shards)
        _, expected = run_peer(file, texts)
        for index, shard in enumerate(shards):
            lines = shard.with_suffix(".ids").read_text().splitlines()
            if list(map(json.loads, lines)) != expected[index::threads]:
                raise SystemExit("hone and tokenizers give different ids")
        rounds = [
            (run_hone(command, shards), run_peer(file, texts)[0]) for _ in range(arguments.rounds)
        ]

    tokens = sum(map(len, expected))
    print(f"{len(texts):,} texts, {tokens:,} tokens, equal ids, {threads} threads")
    for name, seconds in zip(("hone", "tokenizers"), zip(*rounds, strict=True), strict=True):
        print(f"{name:<11}{tokens / statistics.median(seconds):>12,.0f} tokens/s")
    ratios = [peer / ours for ours, peer in rounds]
    print(f"ratio {statistics.median(ratios):.2f} (from {min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
