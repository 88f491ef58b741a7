"""`hone job`. It runs the command, since a job outlives this process and starts the same one."""

import json
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack

from hone import _core
from hone._setup import Setup, Source, as_yaml, without_false_origins
from hone.errors import Error, InputError
from hone.keys import Config

BAD_INPUT_STATUS = 2


class Status(TypedDict):
    name: str
    backend: str
    state: Literal["queued", "starting", "running", "succeeded", "failed", "cancelled"]
    reason: str
    hosts: int
    restarts: int
    exit_status: int | None
    submitted: str


def _run(*words: str) -> str:
    done = subprocess.run(
        [_core.program(), "job", *words],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if done.returncode == 0:
        sys.stderr.write(done.stderr)
        return done.stdout
    notes, _, message = ("\n" + done.stderr).partition("\nerror: ")
    if notes.strip():
        print(notes.strip(), file=sys.stderr)
    kind = InputError if done.returncode == BAD_INPUT_STATUS else Error
    raise kind(message.strip() or f"`hone job` ended with status {done.returncode}")


@dataclass(frozen=True)
class Job:
    """The job that was last submitted from this machine under the name."""

    name: str

    def status(self) -> Status:
        status: Status = json.loads(_run("status", "--json", "--", self.name))
        return status

    def logs(self) -> str:
        return _run("logs", "--", self.name)

    def cancel(self) -> Status:
        """Stops it, with time to save."""
        status: Status = json.loads(_run("cancel", "--json", "--", self.name))
        return status

    def wait(self, timeout: float | None = None) -> Status:
        """Returns once it has succeeded. Another ending is an `Error`. A timeout leaves it be."""
        start = time.monotonic()
        while (status := self.status())["state"] in {"queued", "starting", "running"}:
            waited = time.monotonic() - start
            if timeout is not None and waited >= timeout:
                raise TimeoutError(f"{self.name}: still {status['state']} after {timeout:g} s")
            time.sleep(min(0.1 + waited / 10, 10))
        if status["state"] != "succeeded":
            reason = f": {status['reason']}" if status["reason"] else ""
            raise Error(f"{self.name}: {status['state']}{reason}; see its logs()")
        return status


def _submit(config: Source, overrides: Sequence[str], keys: Config, *flags: str) -> Any:
    setup = Setup(config, overrides, keys)
    held = [key for key, listed in setup.listeners.items() if listed]
    if held or setup.rewards:
        raise InputError(
            f"{held[0] if held else 'grpo.rewards'}: a job cannot call into this process; name a "
            "built-in one, or for a reward a Python file"
        )
    with setup.file() as file, without_false_origins():
        return json.loads(_run("submit", "--json", *flags, "--", file, *setup.overrides))


def submit(config: Source = None, *overrides: str, **keys: Unpack[Config]) -> Job:
    """Takes the arguments of `Trainer`. The key `job` says where it runs; by default, here."""
    return Job(_submit(config, overrides, keys)["name"])


def sweep(
    axes: Mapping[str, Iterable[Any]],
    config: Source = None,
    *overrides: str,
    **keys: Unpack[Config],
) -> list[Job]:
    """A job for each combination of values, as in `{"optimizer.learning_rate": [1e-4, 3e-4]}`."""
    if not axes:
        raise InputError("axes: there are none; give a key and its values, or call submit")
    flags = [f"--sweep={key}={','.join(map(as_yaml, values))}" for key, values in axes.items()]
    return [Job(status["name"]) for status in _submit(config, overrides, keys, *flags)]


def render(config: Source = None, *overrides: str, **keys: Unpack[Config]) -> str:
    """What `submit` would send, as `--dry-run` prints it."""
    return str(_submit(config, overrides, keys, "--dry-run")["text"])


def statuses(*, on: str | None = None, backend: str | None = None) -> list[Status]:
    """Of a target's or a back end's jobs; by default, this machine's."""
    flags = [f"--{name}={value}" for name, value in [("on", on), ("backend", backend)] if value]
    return list(json.loads(_run("list", "--json", *flags)))
