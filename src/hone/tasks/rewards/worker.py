"""Runs the reward functions of one file for hone, which has this text built in.

The first request names the file. It needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import ast
import asyncio
import base64
import contextlib
import functools
import importlib
import importlib.util
import inspect
import itertools
import json
import math
import os
import pickle
import random
import symtable
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, Callable

from hone_worker import Channel, describe, end_with_parent, load_file, own_files

Function = Callable[..., Any]


class UnclearRewardsError(Exception):
    """The file does not say which of its functions are rewards."""


def parameters_of(function: Function) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except (TypeError, ValueError):  # A callable that is not written in Python.
        return {}


def takes_any_keyword(function: Function) -> bool:
    return any(each.kind == each.VAR_KEYWORD for each in parameters_of(function).values())


def takes_a_batch(function: Function) -> bool:
    """As Tunix's and TRL's do. verl's take one sample."""
    parameters = parameters_of(function)
    variadic = [
        each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters.values()
    ]
    only_keywords = all(variadic) and takes_any_keyword(function)
    lists = {"completions", "completion_ids", "environments"}
    return only_keywords or bool(lists & parameters.keys())


def could_be_reward(name: str, value: Any) -> bool:
    if not callable(value) or inspect.isclass(value) or not takes_a_batch(value):
        return False
    if not any(each.kind == each.VAR_POSITIONAL for each in parameters_of(value).values()):
        return True
    # (*args, **kwargs) tells nothing, unless it is a decorator's wrapper around something else.
    is_wrapper = inspect.isfunction(value) and value.__name__ != name
    return is_wrapper or "completions" in parameters_of(value)


def names_read(source: bytes) -> dict[str, set[str]]:
    """For each name that the file defines, the other global names that its definition reads."""
    reads: dict[str, set[str]] = {}
    for statement in ast.parse(source).body:
        if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            defined = {statement.name}
        elif isinstance(statement, ast.Assign):
            defined = {each.id for each in statement.targets if isinstance(each, ast.Name)}
        else:
            continue
        nodes = list(ast.walk(statement))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        own = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        own |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        for name in defined:
            reads.setdefault(name, set()).update({node.id for node in names} - own)
    return reads


def used_by(name: str, reads: dict[str, set[str]]) -> set[str]:
    used: set[str] = set()
    waiting = [name]
    while waiting:
        new = reads.get(waiting.pop(), set()) - used
        used |= new
        waiting += new
    return used - {name}


def is_only_a_helper(function: Function, others: list[Function]) -> bool:
    """Whether Tunix and TRL could not call it, since they pass every column and nothing else."""
    parameters = parameters_of(function)
    required = {name for name, each in parameters.items() if each.default is each.empty}
    partials = [each for each in others if isinstance(each, functools.partial)]
    return not takes_any_keyword(function) or any(
        each.func is function and (each.args or required & each.keywords.keys())
        for each in partials
    )


def find_rewards(module: ModuleType, path: Path, wanted: str) -> list[str]:
    if wanted or hasattr(module, "compute_score"):
        name = wanted or "compute_score"
        return [name] if callable(getattr(module, name, None)) else []
    source = path.read_bytes()
    symbols = symtable.symtable(importlib.util.decode_source(source), str(path), "exec")
    defined = {each.get_name() for each in symbols.get_symbols() if each.is_assigned()}
    found: dict[str, Function] = {}
    for name, value in vars(module).items():
        is_own = name in defined or (
            inspect.isfunction(value) and value.__module__ == module.__name__
        )
        is_alias = any(value is other for other in found.values())
        if is_own and not is_alias and not name.startswith("_") and could_be_reward(name, value):
            found[name] = value
    reads = names_read(source)
    users = {used: name for name in found for used in used_by(name, reads)}
    rewards = []
    for name, function in found.items():
        if name in users and is_only_a_helper(function, list(found.values())):
            continue
        # Tunix sums every function of its form, whatever else calls it.
        if name in users and "prompts" not in parameters_of(function):
            raise UnclearRewardsError(
                f"`{users[name]}` uses `{name}`, which may be a helper or a reward of its own; "
                f"rename a helper `_{name}`, or list each reward, as in {path.name}:{users[name]}"
            )
        rewards.append(name)
    return rewards


def copy_of_environment(state: dict[str, Any]) -> Any:
    """From what tool_worker.py kept of one, without the attributes that cannot be pickled."""
    # Its own file and the rewards' may be one, which must not run twice.
    file = Path(state["file"])
    sys.path += [it for it in (str(file.parent), "") if it not in sys.path]
    module = sys.modules.get(state["module"])
    if getattr(module, "__file__", None) != str(file):
        if "." in state["module"]:
            module = importlib.import_module(state["module"])
        else:
            module = sys.modules[state["module"]] = load_file(file)
    copy = object.__new__(getattr(module, state["class"], type("Environment", (), {})))
    for name, value in state["attributes"].items():
        with contextlib.suppress(Exception):
            object.__setattr__(copy, name, pickle.loads(base64.b64decode(value)))
    return copy


def call(function: Function, *arguments: Any, **offered: Any) -> Any:
    if not takes_any_keyword(function):
        offered = {name: offered[name] for name in parameters_of(function) if name in offered}
    if isinstance(function, functools.partial):  # What it has bound outranks a column of that name.
        offered = {name: offered[name] for name in offered if name not in function.keywords}
    result = function(*arguments, **offered)
    return asyncio.run(result) if inspect.iscoroutine(result) else result


def call_on_batch(function: Function, request: Any, settings: dict[str, Any]) -> Any:
    rows = request["rows"]
    offered = {name: settings[name] for name in parameters_of(function) if name in settings}
    for name in {name for row in rows for name in row} - {"prompt"}:
        offered[name] = [row.get(name) for row in rows]
    offered.update({name: request[name] for name in ("prompts", "completions", "completion_ids")})
    if "environments" in request:
        offered["environments"] = [copy_of_environment(each) for each in request["environments"]]
    offered["trainer_state"] = SimpleNamespace(
        global_step=request["step"], max_steps=settings["steps"]
    )
    offered["log_metric"] = offered["log_extra"] = lambda *_, **__: None
    return call(function, **offered)


def call_on_sample(function: Function, completion: Any, row: dict[str, Any]) -> Any:
    text = completion if isinstance(completion, str) else completion[-1]["content"]
    model = row.get("reward_model")
    model = json.loads(model) if isinstance(model, str) else model or {}
    truth = model.get("ground_truth", row.get("ground_truth", row.get("answer")))
    if "solution_str" not in parameters_of(function):
        return call(function, text, truth)
    more = {name: row.get(name) for name in ("data_source", "extra_info")}
    return call(function, solution_str=text, ground_truth=truth, **more)


def as_score(value: Any) -> float | str | None:
    """What is no score goes back as its description."""
    if isinstance(value, dict) and "score" in value:
        value = value["score"]
    if value is None:
        return None
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, (str, bytes)) and math.isfinite(value):
            return float(value)
    return repr(value)[:200]


def score(function: Function, request: Any, settings: dict[str, Any]) -> Any:
    # A resumed run then draws what an unbroken one does.
    random.seed(f"{settings['seed']} {request['step']}")
    if takes_a_batch(function):
        values = call_on_batch(function, request, settings)
    else:
        samples = zip(request["completions"], request["rows"])
        values = [call_on_sample(function, *sample) for sample in samples]
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, (list, tuple, map)) or inspect.isgenerator(values):
        return [as_score(value) for value in values]
    return as_score(values)


def main() -> None:
    end_with_parent()
    channel = Channel()
    setup = channel.receive()
    path = Path(setup["file"]).resolve()
    for request in itertools.chain([setup], channel):
        try:
            module = load_file(path)
            if request is setup:
                answer: Any = {"result": find_rewards(module, path, setup["function"])}
            elif "imports" in request:
                answer = {
                    "result": [os.path.relpath(it, path.parent) for it in own_files() if it != path]
                }
            else:
                function = getattr(module, request["function"])
                answer = {"result": score(function, request, setup["settings"])}
        except UnclearRewardsError as error:
            answer = {"error": str(error)}
        except (Exception, SystemExit) as error:
            answer = {"error": describe(error, path) + "; correct the file"}
        channel.send(answer)


if __name__ == "__main__":
    main()
