"""Training on a stream from a bucket on loopback, beside the same files on the disk.

Run it as `python bench/streaming.py`. The bucket is the tests' stand-in for Google's.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
MODEL = {"model_type": "llama", "vocab_size": 257, "hidden_size": 256, "intermediate_size": 688}
MODEL |= {"num_hidden_layers": 4, "num_attention_heads": 4, "max_position_embeddings": 256}
STEPS, SHARDS = 150, 40


def shard(number: int) -> bytes:
    """Small, so that the run passes through many windows."""
    draw = random.Random(number)
    texts = ("".join(draw.choices("etaoin shrdlu", k=1000)) for _ in range(10))
    return "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()


def measure(folder: Path, source: str, streams: bool, env: dict[str, str]) -> dict[str, float]:
    folder.mkdir()
    config: dict[str, Any] = {
        "task": "pretrain",
        "output_dir": str(folder / "run"),
        "model": {"architecture": MODEL},
        "tokenizer": {"source": "bytes"},
        "data": {"train": source, "stream": streams, "stream_gib": 0, "max_length": 256},
        "train": {"steps": STEPS},
    }
    (folder / "run.yaml").write_text(json.dumps(config))
    metrics, began = folder / "run/metrics.jsonl", time.monotonic()
    env = os.environ | env | {"HONE_CACHE": str(folder / "cache"), "no_proxy": "127.0.0.1"}
    command = [str(ROOT / "build/bin/hone"), "train", str(folder / "run.yaml")]
    with subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (metrics.exists() and metrics.stat().st_size):
            time.sleep(0.002)
        first = time.monotonic() - began
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"hone failed on {source}")
    steps = [json.loads(line) for line in metrics.read_text().splitlines()][1:]
    cached = sum(file.stat().st_size for file in (folder / "cache").rglob("*") if file.is_file())
    return {
        "tokens a second": sum(it["tokens"] for it in steps) / sum(it["seconds"] for it in steps),
        "seconds to step 1": first,
        "MiB of memory": usage.ru_maxrss / 1024,
        "MiB of cache": cached / 2**20,
    }


def main() -> None:
    sys.path.insert(0, str(ROOT / "tests"))
    stores = __import__("support.stores").stores
    with tempfile.TemporaryDirectory() as scratch, stores.Google().serve() as bucket:
        bucket.page_size = 1000
        folder = Path(scratch)
        (folder / "files").mkdir()
        for number in range(10 * SHARDS):
            bucket.put(f"large/{number}.jsonl", shard(number))
            if number < SHARDS:
                bucket.put(f"small/{number}.jsonl", shard(number))
                (folder / f"files/{number}.jsonl").write_bytes(shard(number))
        for name, source in [
            ("local", str(folder / "files")),
            ("streamed", "gs://b/small"),
            ("ten times as much", "gs://b/large"),
        ]:
            figures = measure(folder / name, source, name != "local", bucket.env)
            print(f"{name}:", ", ".join(f"{value:,.2f} {unit}" for unit, value in figures.items()))


if __name__ == "__main__":
    main()
