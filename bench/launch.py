"""Times `hone job submit --dry-run`, from the start of the process to its end."""

import argparse
import statistics
import subprocess
import time
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[1] / "deploy/examples"
CASES = {
    "one TPU slice": ["one-slice.yaml"],
    "256 slices": ["many-slices.yaml", "--slices=256"],
    "256 slices under Pathways": ["pathways.yaml", "--slices=256"],
    "a training config": ["fine-tune.yaml"],
    "a sweep of 16 training configs": ["fine-tune.yaml", f"--sweep=seed={str([*range(16)])[1:-1]}"],
}


def milliseconds(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, cwd=EXAMPLES, stdout=subprocess.DEVNULL, check=True)
    return 1000 * (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--repeats", type=int, default=30)
    options = parser.parse_args()
    submit = [str(options.build.resolve() / "bin/hone"), "job", "submit", "--dry-run"]
    print("| job | median | slowest |\n| --- | --- | --- |")
    for name, words in CASES.items():
        times = [milliseconds(submit + words) for _ in range(options.repeats)]
        print(f"| {name} | {statistics.median(times):.0f} ms | {max(times):.0f} ms |")


if __name__ == "__main__":
    main()
