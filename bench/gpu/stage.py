"""One stage of the check: commands that share a deadline, and their report."""

import contextlib
import os
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

SECONDS = 450  # What is left of eight minutes is for starting and for clearing up.


@dataclass(frozen=True)
class Outcome:
    output: str
    fault: str | None  # None if the command succeeded.
    seconds: float

    def tail(self, lines: int) -> str:
        return "\n".join(line[:200] for line in self.output.strip().splitlines()[-lines:])


def start(*command: object, env: dict[str, str]) -> subprocess.Popen[str]:
    return subprocess.Popen(
        list(map(str, command)),
        env=os.environ | env | {"PYTHONUNBUFFERED": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    )


def kill(process: subprocess.Popen[str]) -> str:
    """With its children. Gives what it had printed."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    return process.communicate()[0]


class Stage:
    """Writes NAME.md, and all output to NAME.log, as it goes, so that a kill loses nothing."""

    def __init__(self, name: str, folder: Path, seconds: float) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.report = (folder / f"{name}.md").open("w", buffering=1)
        self.log = (folder / f"{name}.log").open("w", buffering=1)
        self.deadline = time.monotonic() + seconds
        self.failures = 0

    def say(self, text: str) -> None:
        print(text, flush=True)
        self.report.write(text + "\n")

    def run(self, *command: object, env: dict[str, str], seconds: float = SECONDS) -> Outcome:
        try:
            return self.finish(start(*command, env=env), "", seconds)
        except OSError as error:
            return Outcome("", str(error), 0)

    def finish(self, process: subprocess.Popen[str], words: str, seconds: float) -> Outcome:
        """Sends the process these words, and waits for its end."""
        begin = time.monotonic()
        seconds = min(seconds, self.deadline - begin)
        if seconds < 5:
            kill(process)
            return Outcome("", "not reached in time", 0)
        try:
            output = process.communicate(words, timeout=seconds)[0]
            fault = f"exit status {process.returncode}" if process.returncode else None
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)  # pytest then prints the failures so far.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=5)
            output, fault = kill(process), f"stopped after {seconds:.0f} s"
        outcome = Outcome(output, fault, time.monotonic() - begin)
        self.log.write(
            f"$ {process.args!r} {words} ({outcome.seconds:.0f} s)\n{output[-200_000:]}\n"
        )
        return outcome

    def record(self, title: str, outcome: Outcome, lines: int) -> None:
        self.failures += outcome.fault is not None
        verdict = f"FAILED, {outcome.fault}" if outcome.fault else "passed"
        self.say(f"\n## {title}: {verdict} ({outcome.seconds:.0f} s)")
        if outcome.output.strip():
            self.say(f"\n```\n{outcome.tail(lines)}\n```")
