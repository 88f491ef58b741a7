"""Times training processes from outside, by the lines that they log, one process at a time."""

import contextlib
import json
import math
import os
import signal
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path


def run(*command: object) -> subprocess.CompletedProcess[str]:
    words = list(map(str, command))
    result = subprocess.run(words, check=False, capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(f"{' '.join(words)} failed:\n{result.stderr}")
    return result


class Contender:
    """A process that is held still between its turns, with all that it has started."""

    def __init__(
        self, command: list[str], metrics: Path, env: dict[str, str] | None = None
    ) -> None:
        self.command = command
        self.metrics = metrics
        self.messages = metrics.parent.with_suffix(".log")
        self.turns: list[tuple[int, float]] = []  # Tokens and seconds.
        self.peak_bytes = 0
        self.done = 0
        with self.messages.open("w") as messages:
            self.process = subprocess.Popen(
                command,
                stdout=messages,
                stderr=messages,
                process_group=0,
                env=os.environ | (env or {}),
            )

    def lines(self) -> list[dict[str, float]]:
        text = self.metrics.read_text() if self.metrics.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def take_turn(self, steps: int) -> float:
        """Lets the process take `steps` steps, and returns the seconds that they took."""
        first, size, start = self.done, -1, time.perf_counter()
        os.killpg(self.process.pid, signal.SIGCONT)
        while self.done < first + steps:
            ended = os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if self.metrics.exists() and self.metrics.stat().st_size != size:
                size = self.metrics.stat().st_size
                self.done = len(self.lines())
            elif ended:
                raise SystemExit(f"{' '.join(self.command)} ended:\n{self.messages.read_text()}")
            else:
                time.sleep(0.005)
        os.killpg(self.process.pid, signal.SIGSTOP)
        seconds = time.perf_counter() - start
        tokens = sum(int(line["tokens"]) for line in self.lines()[first : self.done])
        self.turns.append((tokens, seconds))
        return seconds

    def finish(self) -> None:
        os.killpg(self.process.pid, signal.SIGCONT)
        _, status, usage = os.wait4(self.process.pid, 0)
        self.process.returncode = os.waitstatus_to_exitcode(status)
        if status != 0:
            raise SystemExit(f"{' '.join(self.command)} failed:\n{self.messages.read_text()}")
        self.peak_bytes = usage.ru_maxrss * 1024

    def __enter__(self) -> "Contender":
        return self

    def __exit__(self, *error: object) -> None:
        self.kill()

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def speeds(self) -> list[float]:
        """Tokens a second in all turns but the first, which starts the process and warms it up."""
        return [tokens / seconds for tokens, seconds in self.turns[1:]]

    def tokens_per_second(self) -> float:
        return statistics.median(self.speeds())


def alternate(
    ours: Contender,
    theirs: Contender,
    turns: int,
    steps: int = 1,
    between: Callable[[], object] = lambda: None,
) -> list[tuple[float, float]]:
    """Plays two warm contenders to their ends. Returns each one's seconds a step, in each turn."""
    seconds = []
    for _ in range(turns):
        between()
        seconds.append((ours.take_turn(steps) / steps, theirs.take_turn(steps) / steps))
    theirs.finish()
    ours.finish()
    return seconds


def loss_gap(ours: Contender, theirs: Contender, tolerance: float) -> float:
    """The largest relative difference in any step. Past `tolerance` no speed is worth reporting."""
    pairs = [(a["loss"], b["loss"]) for a, b in zip(ours.lines(), theirs.lines(), strict=True)]
    if not all(math.isclose(a, b, rel_tol=tolerance) for a, b in pairs):
        raise SystemExit(f"{' '.join(theirs.command)}: the losses differ: {pairs}")
    return max(abs(a / b - 1) for a, b in pairs)
