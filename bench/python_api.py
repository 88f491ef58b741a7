"""Trains with the command and with the Python API in turns, and prints the ratio of their speeds.

The Python side has torch imported, and a callback and a logger that are called at every step.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from turns import Contender

SCRIPT = """
import sys
sys.path.insert(0, sys.argv[1])
import torch, hone
seen = []
class Counts(hone.Callback):
    def after_update(self, run, metrics):
        metrics["seen"] = len(seen)
loggers = ["progress", "jsonl", "tensorboard", lambda run, metrics: seen.append(metrics["loss"])]
hone.Trainer(*sys.argv[2:], callbacks=[Counts()], loggers=loggers).fit()
"""
SMALL = {"model_type": "llama", "vocab_size": 256, "hidden_size": 128, "intermediate_size": 384}
SMALL |= {"num_hidden_layers": 4, "num_attention_heads": 4}
# The model, and steps in a turn. Short steps show the cost of a call into Python best.
WORKLOADS = {
    "lora": ({"source": "HuggingFaceTB/SmolLM2-135M-Instruct", "lora": {"rank": 16}}, 1),
    "small": ({"architecture": SMALL}, 20),
}


def compare(name: str, build: Path, turns: int, threads: int, folder: Path) -> None:
    model, steps = WORKLOADS[name]
    config = folder / "config.yaml"
    data = {"train": "synthetic", "max_length": 128, "batch_size": 4}
    # A last, untimed turn, so that neither side's saving falls into a timed one.
    train = {"steps": (turns + 2) * steps, "precision": "fp32", "threads": threads}
    config.write_text(json.dumps({"model": model, "data": data, "train": train}))

    def start(side: str, *command: str) -> Contender:
        run = folder / side
        contender = Contender([*command, str(config), f"output_dir={run}"], run / "metrics.jsonl")
        contender.take_turn(steps)
        return contender

    with (
        start("command", str(build / "bin/hone"), "train") as command,
        start("python", sys.executable, "-c", SCRIPT, str(build / "python")) as python,
    ):
        for turn in range(turns):
            for side in [command, python] if turn % 2 else [python, command]:
                side.take_turn(steps)
        command.finish()
        python.finish()
    if [line["loss"] for line in command.lines()] != [line["loss"] for line in python.lines()]:
        raise SystemExit(f"{name}: the losses differ")
    pairs = zip(python.turns[1:], command.turns[1:], strict=True)
    ratios = [(ours[0] / ours[1]) / (theirs[0] / theirs[1]) for ours, theirs in pairs]
    low, median, high = statistics.quantiles(ratios, n=4)
    print(
        f"{name}: {command.tokens_per_second():.0f} tokens/s with the command; Python runs at "
        f"{median:.3f} of its speed (the middle half of the turns: {low:.3f} to {high:.3f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--turns", type=int, default=30)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    for name in args.workloads or WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, args.build.resolve(), args.turns, args.threads, Path(folder))


if __name__ == "__main__":
    main()
