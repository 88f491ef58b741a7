"""Runs one callback for python_file.cpp, which has this text built in.

The first request names the callback. It needs only the standard library.
"""

from __future__ import annotations

import contextlib
import importlib.util
import inspect
import json
import math
import sys
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

from hone_worker import Channel, describe, load_file

HOOKS = ["load", "on_start", "before_training", "after_update", "after_evaluation", "after_step"]
HOOKS += ["save", "on_finish", "close"]
CHANNEL = Channel()


class SetupError(Exception):
    """What the config names is no callback."""


@dataclass
class Run:
    """The counterpart of hone.Run."""

    config: dict[str, Any]
    folder: Path
    step: int = 0
    last_step: int = 0
    stop_reason: str = ""

    def stop(self, reason: str = "") -> None:
        self.stop_reason = reason or "a callback asked for it"

    def generate(self, prompts: Any, **options: Any) -> Any:
        prompts = prompts if isinstance(prompts, str) else list(prompts)
        is_lone = isinstance(prompts, str) or (prompts and isinstance(prompts[0], dict))
        CHANNEL.send({"prompts": [prompts] if is_lone else prompts, "options": options})
        reply = CHANNEL.receive()
        if "error" in reply:
            raise ValueError(reply["error"])
        return reply["texts"][0] if is_lone else reply["texts"]


def load_module(setup: dict[str, Any]) -> ModuleType:
    if not setup["file"]:
        module = sys.modules["hone_callback"] = ModuleType("hone_callback")
        exec(setup["source"], vars(module))
        return module
    found = importlib.util.find_spec("hone")
    if found is None or found.origin is None:  # A file may import it only for these two names.
        names = sys.modules["hone"] = ModuleType("hone")
        vars(names).update(Callback=type("Callback", (), {}), Run=Run)
    return load_file(Path(setup["file"]).resolve())


def hooks_of(thing: object) -> list[str]:
    found = {name: getattr(thing, name, None) for name in HOOKS}
    return [name for name, hook in found.items() if hook and hook.__module__ != "hone.callbacks"]


def make_callback(setup: dict[str, Any]) -> Any:
    module = load_module(setup)
    names = vars(module)
    classes = [
        name
        for name, value in names.items()
        if inspect.isclass(value) and value.__module__ == module.__name__ and hooks_of(value)
    ]
    if not setup["name"] and len(classes) != 1:
        raise SetupError(f"it has {len(classes)} classes with hooks; name one, as in FILE.py:NAME")
    name = setup["name"] or classes[0]
    if not callable(names.get(name)):
        raise SetupError(f"it has no class or function `{name}`; check the name")
    named, options = names[name], setup["options"]
    is_class = inspect.isclass(named)
    if is_class and not hooks_of(named):
        raise SetupError(f"`{name}` has no hook; define one of {', '.join(HOOKS)}")
    try:
        inspect.signature(named).bind(*([] if is_class else ["run", "metrics"]), **options)
    except TypeError as error:
        raise SetupError(f"`{name}`: {error}; correct the entry's options") from None
    if is_class:
        return named(**options)
    return SimpleNamespace(after_step=lambda run, metrics: named(run, metrics, **options))


def notify(callback: Any, run: Run, request: dict[str, Any]) -> Any:
    event = request["event"]
    if event == "load":
        if hasattr(callback, "load"):
            callback.load(json.loads(request["state"]))
        return None
    if event == "close":
        callback.close()
        return None
    if event == "save":
        # As text, because a manifest cannot hold the infinity that a best score starts at.
        state = callback.save()
        return None if state is None else json.dumps(state)
    run.step, run.last_step = request["step"], request["last_step"]
    before = {name: math.nan if value is None else value for name, value in request["metrics"]}
    metrics = dict(before)
    if event.startswith("on_"):
        getattr(callback, event)(run)
    else:
        may_add = event in ("after_update", "after_evaluation")
        getattr(callback, event)(run, metrics if may_add else MappingProxyType(metrics))
    changed = {
        str(name): float(value) if math.isfinite(value) else None
        for name, value in metrics.items()
        if value is not before.get(name)
    }
    return {"set": changed, "stop_reason": str(run.stop_reason)}


def explain(error: BaseException, file: str) -> str:
    if isinstance(error, SetupError):
        return str(error)
    if isinstance(error, ModuleNotFoundError):
        return (
            f"this needs Python's module {error.name}; install it for {sys.executable}, or name "
            "another Python in HONE_PYTHON"
        )
    return describe(error, Path(file).resolve())


def main() -> None:
    setup = CHANNEL.receive()
    run = Run(setup["config"], Path(setup["folder"]))
    try:
        callback = make_callback(setup)
    except (Exception, SystemExit) as error:
        CHANNEL.send({"error": explain(error, setup["file"])})
        return
    CHANNEL.send({"result": hooks_of(callback)})
    for request in CHANNEL:
        try:
            CHANNEL.send({"result": notify(callback, run, request)})
        except (Exception, SystemExit) as error:
            CHANNEL.send({"error": explain(error, setup["file"])})


with contextlib.suppress(ConnectionError):  # hone was killed.
    main()
