"""What hone's Python workers share. python_command() lets each import it under this name.

It needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import json
import signal
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, Iterator

FILES: dict[Path, ModuleType] = {}


class Channel:
    """To hone: each line on file descriptor 3 is a JSON request, answered by one line."""

    def __init__(self) -> None:
        # A scheduler signals every process of a job, and hone needs this one until it has saved.
        for number in (signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, lambda *_: None)
        self.requests = open(3, "rb")  # noqa: SIM115
        self.answers = open(3, "wb", closefd=False)  # noqa: SIM115

    def __iter__(self) -> Iterator[Any]:
        return map(json.loads, self.requests)

    def receive(self) -> Any:
        return json.loads(self.requests.readline())

    def send(self, message: object) -> None:
        self.answers.write(json.dumps(message, default=str).encode() + b"\n")
        self.answers.flush()


def end_with_parent() -> None:
    """Even in a call that never returns."""
    set_parent_death_signal = 1
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


def load_file(path: Path) -> ModuleType:
    """Runs a user's file once, as a module that can import those beside it."""
    if path not in FILES:
        sys.path.insert(0, str(path.parent))
        module = sys.modules.get(path.stem)
        if module is None or getattr(module, "__file__", None) != str(path):
            name = path.stem if module is None else f"hone_{len(FILES)}_{path.stem}"
            spec = importlib.util.spec_from_file_location(name, path)
            assert spec is not None and spec.loader is not None
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        FILES[path] = module
    return FILES[path]


def describe(error: BaseException, path: Path) -> str:
    """With the last line of that file that led to the error."""
    frames = [it for it in traceback.extract_tb(error.__traceback__) if it.filename == str(path)]
    place = f" at line {frames[-1].lineno}" if frames else ""
    text = f"raised {type(error).__name__}{place}: {str(error)[:500]}"
    return text.encode(errors="replace").decode()
