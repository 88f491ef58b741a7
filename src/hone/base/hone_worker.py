"""What hone's Python workers share. python_command() lets each import it under this name.

It needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import ast
import contextlib
import ctypes
import importlib.util
import itertools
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


def imports_in(path: Path) -> set[str]:
    """The first part of each name that the file imports anywhere; a dot for a relative one."""
    names = set()
    for node in ast.walk(ast.parse(path.read_bytes(), str(path))):
        if isinstance(node, ast.Import):
            names |= {it.name.split(".")[0] for it in node.names}
        elif isinstance(node, ast.ImportFrom):
            names.add("." if node.level else str(node.module).split(".")[0])
    return names


def load_file(path: Path) -> ModuleType:
    """Runs a user's file once. It can import from beside it, and from the working folder."""
    if path not in FILES:
        here = Path.cwd()
        sys.path.insert(0, str(path.parent))
        sys.path.append(str(here))  # Last, so that it hides no library.
        module = sys.modules.get(path.stem)
        if here in path.parents and "." in imports_in(path):
            module = importlib.import_module(".".join(path.relative_to(here).with_suffix("").parts))
        elif module is None or getattr(module, "__file__", None) != str(path):
            name = path.stem if module is None else f"hone_{len(FILES)}_{path.stem}"
            spec = importlib.util.spec_from_file_location(name, path)
            assert spec is not None and spec.loader is not None
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        FILES[path] = module
    return FILES[path]


def own_files() -> list[Path]:
    """The user's files, and what has been imported from their folders and the working one."""
    files = set(FILES)
    folders = {Path.cwd(), *(path.parent for path in FILES)}
    for (name, module), folder in itertools.product(list(sys.modules.items()), folders):
        with contextlib.suppress(KeyError, TypeError, ValueError):
            file = Path(vars(module)["__file__"])
            # A virtual environment may lie in that folder too.
            if file.relative_to(folder).parts[0].split(".")[0] == name.split(".")[0]:
                files.add(file)
    return sorted(files)


def describe(error: BaseException, path: Path) -> str:
    """With the last line of that file that led to the error."""
    frames = [it for it in traceback.extract_tb(error.__traceback__) if it.filename == str(path)]
    place = f" at line {frames[-1].lineno}" if frames else ""
    text = f"raised {type(error).__name__}{place}: {str(error)[:500]}"
    return text.encode(errors="replace").decode()
