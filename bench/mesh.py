"""Trains every weight on two processes of one thread, against one process and PyTorch's FSDP2."""

import argparse
import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from turns import Contender
from workloads import LEARNING_RATE, SMOLLM, WORKLOADS

WORK = replace(WORKLOADS["llama"], rows=4, lora=False)
MESHES = {"one": {}, "dp": {"dp": 2}, "fsdp": {"fsdp": 2}, "tp": {"tp": 2}}


def train_with_fsdp2(folder: Path, rank: int) -> None:
    import peer
    import torch
    from torch.distributed.fsdp import fully_shard

    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    mesh = torch.distributed.init_device_mesh("cpu", (2,))
    model = peer.load(str(folder / "model")).train()
    for part in [*model.model.layers, model]:
        fully_shard(part, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=0, fused=True)
    rows = [json.loads(line) for line in (folder / "rows.jsonl").read_text().splitlines()]
    for first in range(0, len(rows), WORK.rows):
        step = rows[first : first + WORK.rows]
        loss = model(**peer.tensors(step[rank::2]), use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        torch.distributed.all_reduce(total := loss.detach() / 2)
        line = {"loss": total.item(), "tokens": sum(len(row["input_ids"]) for row in step)}
        if rank == 0:
            with (folder / "fsdp2/metrics.jsonl").open("a") as log:
                log.write(json.dumps(line) + "\n")


def be_the_peer(folder: Path) -> None:
    (folder / "fsdp2").mkdir()
    child = os.fork()
    train_with_fsdp2(folder, int(child == 0))
    if child != 0:
        os.waitpid(child, 0)


def start_hone(hone: Path, folder: Path, name: str, config: dict[str, Any]) -> Contender:
    file = folder / f"{name}.yaml"
    file.write_text(json.dumps(config | {"output_dir": str(folder / name), "device": "cpu"}))
    return Contender([str(hone), "train", str(file)], folder / name / "metrics.jsonl")


def compare_speed(hone: Path, folder: Path, turns: int) -> None:
    subprocess.run(
        [sys.executable, __file__, f"--turns={turns}", f"--prepare={folder}"],
        check=True,
        capture_output=True,
    )
    config = {
        "model": {"source": str(folder / "model")},
        "data": {
            "train": str(folder / "rows.jsonl"),
            "batch_size": WORK.rows,
            "max_length": WORK.length,
            "shuffle": False,
        },
        "optimizer": {"learning_rate": LEARNING_RATE},
        "schedule": {"name": "constant"},
        "train": {"steps": turns + 1, "precision": "fp32", "threads": 1},
    }
    with contextlib.ExitStack() as stack:
        sides = {}
        for name in [*MESHES, "fsdp2"]:
            side = (
                start_hone(hone, folder, name, config | {"mesh": MESHES[name]})
                if name in MESHES
                else Contender(
                    [sys.executable, __file__, f"--peer={folder}"], folder / name / "metrics.jsonl"
                )
            )
            sides[name] = stack.enter_context(side)
            side.take_turn(1)
        for _ in range(turns):
            for side in sides.values():
                side.take_turn(1)

        def lead(name: str, other: str) -> float:
            pairs = zip(sides[name].turns[1:], sides[other].turns[1:], strict=True)
            return statistics.median(theirs / ours for (_, ours), (_, theirs) in pairs)

        for name, side in sides.items():
            side.finish()
            for ours, theirs in zip(side.lines(), sides["one"].lines(), strict=True):
                if not math.isclose(ours["loss"], theirs["loss"], rel_tol=1e-3):
                    raise SystemExit(f"{name}: the losses differ: {ours} and {theirs}")
            print(
                f"{name:<6}{side.tokens_per_second():>6.0f} tokens/s"
                f"{lead(name, 'one') / 2:>6.0%} of twice one"
                f"{lead(name, 'fsdp2'):>6.2f}x FSDP2{side.peak_bytes / 2**30:>6.2f} GiB a process",
                flush=True,
            )


def compare_memory(hone: Path, folder: Path) -> None:
    """On rows so short that activations do not count, and less the peak of a tiny model's run."""

    def peak(name: str, model: dict[str, Any], shards: int) -> int:
        config = {
            "model": model,
            "data": {"train": "synthetic", "batch_size": 4, "max_length": 8},
            # Too little for a copy to save from.
            "train": {"steps": 2, "precision": "fp32", "threads": 1, "memory_gib": 0.1},
            "mesh": {"fsdp": shards},
        }
        with start_hone(hone, folder, f"{name}{shards}", config) as side:
            side.finish()
        return side.peak_bytes

    tiny = {"architecture": WORK.architecture | {"hidden_size": 12, "intermediate_size": 8}}
    program = {shards: peak("tiny", tiny, shards) for shards in (1, 4)}
    models: dict[str, dict[str, Any]] = {
        "24-layers": {
            "architecture": WORK.architecture
            | {"num_hidden_layers": 24, "tie_word_embeddings": True}
        },
        "smollm2": {"source": SMOLLM},
    }
    for name, model in models.items():
        one, rank = (peak(name, model, shards) - program[shards] for shards in (1, 4))
        print(
            f"{name:<10}{one / 2**30:>6.2f} GiB on one process"
            f"{rank / 2**30:>6.2f} GiB a rank of fsdp: 4{rank / one:>6.0%}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--turns", type=int, default=5, help="timed steps of each side")
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--prepare", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--peer", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.prepare:
        import peer

        peer.prepare(WORK, args.prepare, args.turns + 1, Path())
    elif args.peer:
        be_the_peer(args.peer)
    else:
        with tempfile.TemporaryDirectory() as folder:
            if args.only != "memory":
                compare_speed(args.build / "bin/hone", Path(folder), args.turns)
            if args.only != "speed":
                compare_memory(args.build / "bin/hone", Path(folder))


if __name__ == "__main__":
    main()
