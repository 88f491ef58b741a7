"""Runs the user's tools and environments for hone, which has this text built in.

The first request names the files. It needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import asyncio
import base64
import contextlib
import importlib
import inspect
import json
import math
import pickle
import random
import re
import signal
import sys
import traceback
import typing
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, Callable, Dict, Iterator

from hone_worker import FILES, Channel, end_with_parent, imports_in, load_file, own_files

Function = Callable[..., Any]
Message = Dict[str, Any]

JSON_TYPES = {int: "integer", float: "number", str: "string", bool: "boolean", type(None): "null"}
LOOP = asyncio.new_event_loop()


class RefusalError(Exception):
    """What is wrong in a file or a call, in words that need no traceback."""


class OutOfTime(BaseException):
    """No `except Exception` of a tool swallows it."""


def load(name: str) -> tuple[ModuleType, str]:
    """The module of `FILE.py`, `FILE.py:NAME` or `module.NAME`, and that name."""
    file, found, wanted = (name + ":").partition(".py:")
    if not found:
        sys.path.append("")
        package, _, wanted = name.rpartition(".")
        if not package:
            raise RefusalError(
                f"`{name}` is no class; write FILE.py, FILE.py:CLASS or module.CLASS"
            )
        return importlib.import_module(package), wanted
    return load_file(Path(file + ".py").resolve()), wanted.rstrip(":")


def refuse_namesakes(files: list[Path]) -> None:
    """One process has one module of each name, whichever folder's file imports it."""
    folders = sorted({path.parent for path in FILES})
    for name in sorted({it for file in files if file.suffix == ".py" for it in imports_in(file)}):
        places = [it / end for it in folders for end in (f"{name}.py", f"{name}/__init__.py")]
        found = [it for it in places if name != "." and it.is_file()]
        if len(found) > 1:
            raise RefusalError(f"`import {name}` could mean {found[0]} or {found[1]}; rename one")


def member(module: ModuleType, name: str) -> Any:
    if not hasattr(module, name):
        raise RefusalError(f"{module.__file__} has no `{name}`; check the name")
    return getattr(module, name)


def own_members(module: ModuleType) -> list[Any]:
    found = [
        value
        for name, value in vars(module).items()
        if not name.startswith("_") and getattr(value, "__module__", None) == module.__name__
    ]
    return [value for i, value in enumerate(found) if all(value is not it for it in found[:i])]


def is_reward(function: Function) -> bool:
    lists = {"completions", "completion_ids", "environments", "solution_str"}
    return bool(lists & inspect.signature(function).parameters.keys())


def find_tools(name: str) -> list[Function]:
    module, wanted = load(name)
    listed = [
        getattr(module, it) for it in ("tools", "TOOLS") if isinstance(getattr(module, it, 0), list)
    ]
    if wanted or listed:
        found = member(module, wanted) if wanted else listed[0]
        return list(found) if isinstance(found, (list, tuple)) else [found]
    functions = [
        value
        for value in own_members(module)
        if inspect.isfunction(inspect.unwrap(value)) and not is_reward(value)
    ]
    functions = [it for it in functions if it.__name__ not in ("main", "environment_factory")]
    if not functions:
        raise RefusalError(f"{name} has no tool; define a function with type hints and a docstring")
    return functions


def find_class(name: str, method: str) -> Any:
    module, wanted = load(name)
    if wanted or (method == "reset" and hasattr(module, "environment_factory")):
        return member(module, wanted or "environment_factory")
    classes = [it for it in own_members(module) if inspect.isclass(it) and hasattr(it, method)]
    if method == "reset":  # An agent has that method too.
        classes = [it for it in classes if not hasattr(it, "update_from_model")]
    classes = [it for it in classes if not any(it in other.__mro__[1:] for other in classes)]
    if len(classes) != 1:
        raise RefusalError(
            f"{name} has {len(classes)} classes with `{method}`; name one, as in {name}:CLASS"
        )
    return classes[0]


def schema_of_type(hint: Any) -> dict[str, Any]:
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin is typing.Union or getattr(origin, "__name__", "") == "UnionType":
        kinds = [schema_of_type(part) for part in parts if part is not type(None)]
        schema: dict[str, Any] = {"anyOf": kinds}
        if len(kinds) == 1:
            schema = kinds[0]
        elif all(isinstance(kind.get("type"), str) for kind in kinds):
            schema = {"type": sorted(kind["type"] for kind in kinds)}
        return {**schema, "nullable": True} if type(None) in parts else schema
    if origin is typing.Literal:
        names = list(dict.fromkeys(JSON_TYPES[type(part)] for part in parts))
        return {"type": names[0] if len(names) == 1 else names, "enum": list(parts)}
    if origin is list:
        return {"type": "array", **({"items": schema_of_type(parts[0])} if parts else {})}
    if origin is tuple:
        items = [schema_of_type(part) for part in parts if part is not ...]
        return {"type": "array", **({"prefixItems": items} if items else {})}
    if origin is dict and len(parts) == 2:
        return {"type": "object", "additionalProperties": schema_of_type(parts[1])}
    return {} if hint is Any else {"type": JSON_TYPES.get(hint, "object")}


def schema_of(function: Function) -> dict[str, Any]:
    """As transformers' get_json_schema, from the hints and a docstring in Google's style."""
    name, doc = function.__name__, inspect.getdoc(function)
    if not doc:
        raise RefusalError(
            f"the tool `{name}` has no docstring, which tells the model its use; write one, or "
            "start the name with _ if it is no tool"
        )
    head, *rest = re.split(r"^\s*(Args|Returns|Raises):", doc, flags=re.MULTILINE)
    sections = dict(zip(rest[::2], rest[1::2]))
    _, *items = re.split(r"^\s*(\w+)\s*(?:\(.*?\))?:", sections.get("Args", ""), flags=re.MULTILINE)
    notes = {key: re.sub(r"\s*\n\s*", " ", it.strip()) for key, it in zip(items[::2], items[1::2])}
    hints = typing.get_type_hints(function)
    parameters: dict[str, Any] = {"type": "object", "properties": {}}
    for key, parameter in inspect.signature(function).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if key not in hints:
            raise RefusalError(f"`{key}` of the tool `{name}` has no type; write `{key}: str`")
        schema = parameters["properties"][key] = schema_of_type(hints[key])
        if choices := re.search(r"\(choices:\s*(.*?)\)\s*$", notes.get(key, ""), re.IGNORECASE):
            schema["enum"] = [
                it.strip() if isinstance(it, str) else it for it in json.loads(choices[1])
            ]
            notes[key] = notes[key][: choices.start()].strip()
        if key in notes:
            schema["description"] = notes[key]
        if parameter.default is parameter.empty:
            parameters.setdefault("required", []).append(key)
    described: Message = {"name": name, "description": head.strip(), "parameters": parameters}
    if "return" in hints:
        described["return"] = schema_of_type(hints["return"])
        if "Returns" in sections:
            described["return"]["description"] = sections["Returns"].strip()
    return {"type": "function", "function": described}


def finished(result: Any) -> Any:
    if not inspect.isawaitable(result):
        return result
    task = asyncio.ensure_future(result, loop=LOOP)
    try:
        return LOOP.run_until_complete(task)
    finally:
        task.cancel()  # If time has run out, it must not go on during a later call.


def as_text(value: Any) -> str:
    if inspect.isgenerator(value):
        value = list(value)
    if isinstance(value, list) and value and all(isinstance(it, dict) for it in value):
        with contextlib.suppress(KeyError):  # A message's parts.
            value = "".join({"text": it["text"]}[it["type"]] for it in value)
    if getattr(value, "shape", None) == (1,):
        value = value.item()
    return str(value).encode(errors="replace").decode()


def as_reward(value: Any) -> float | None:
    if value is not None and not math.isfinite(value):
        raise ValueError(f"the reward is {value}; give a finite number")
    return None if value is None else float(value)


def state_of(environment: Any) -> dict[str, Any]:
    """For rewards, which run in other processes."""
    attributes = {}
    slots = [it for kind in type(environment).__mro__ for it in getattr(kind, "__slots__", ())]
    for name in [*getattr(environment, "__dict__", ()), *slots]:
        with contextlib.suppress(Exception):
            if len(pickled := pickle.dumps(getattr(environment, name))) <= 1 << 20:
                attributes[name] = base64.b64encode(pickled).decode()
    module = sys.modules[type(environment).__module__]
    names = {"module": module.__name__, "class": type(environment).__name__}
    return {**names, "file": module.__file__, "attributes": attributes}


def methods_of(environment: Any) -> list[Function]:
    names = [name for name, _ in inspect.getmembers(type(environment), inspect.isfunction)]
    tools = [it for it in names if it not in ("reset", "get_reward") and not it.startswith("_")]
    return [getattr(environment, name) for name in tools]


class ToolEnvironments:
    """TRL's: the public methods are tools. Instances are made once and reset often."""

    def __init__(self, factory: Any, arguments: dict[str, Any]) -> None:
        self.factories = factory if isinstance(factory, dict) else {"": factory}
        self.arguments = arguments
        self.idle: dict[str, list[Any]] = {name: [] for name in self.factories}
        self.live: dict[str, tuple[str, Any]] = {}

    def take(self, name: str) -> Any:
        if name not in self.factories:
            raise RefusalError(f"`environment` is {name!r}; use one of {list(self.factories)}")
        if not self.idle[name]:
            self.idle[name].append(self.factories[name](**self.arguments))
        return self.idle[name].pop()

    def describe(self) -> dict[str, Any]:
        rewards = False
        for name in self.factories:
            environment = self.take(name)
            self.idle[name].append(environment)
            if not hasattr(environment, "reset"):
                raise RefusalError(f"{type(environment).__name__} has no `reset`; define it")
            for method in methods_of(environment):
                schema_of(method)
            rewards |= hasattr(environment, "get_reward")
        return {"rewards": rewards}

    def tools(self, episode: str) -> list[Function]:
        return methods_of(self.live[episode][1])

    def reset(self, request: Any) -> dict[str, Any]:
        row = request["row"]
        name = "" if "" in self.factories else row.pop("environment", None)
        environment = self.take(name)
        self.live[request["episode"]] = name, environment
        parameters = inspect.signature(environment.reset).parameters
        if all(it.kind != it.VAR_KEYWORD for it in parameters.values()):
            row = {key: row[key] for key in parameters if key in row}
        observation = finished(environment.reset(**row))
        return {} if observation is None else {"observation": as_text(observation)}

    def close(self, request: Any) -> dict[str, Any]:
        name, environment = self.live.pop(request["episode"])
        self.idle[name].append(environment)
        asks = hasattr(environment, "get_reward") and not request.get("trial")
        reward = as_reward(finished(environment.get_reward())) if asks else None
        return {"reward": reward, "state": state_of(environment)}


class PlainAgent:
    """Where the config names none: observations are the user's turns, and a reply is the action."""

    def __init__(self, system_prompt: str) -> None:
        self.chat_completions: list[Message] = [{"role": "system", "content": system_prompt}]

    def reset(self) -> None:
        pass

    def update_from_env(self, observation: Any, **_: Any) -> None:
        if isinstance(observation, dict):
            keys = [it for it in ("prompts", "question", "prompt") if it in observation]
            observation = observation[keys[0]] if keys else json.dumps(observation, default=str)
        if observation is not None:
            self.chat_completions.append({"role": "user", "content": observation})

    def update_from_model(self, response: str) -> Any:
        self.chat_completions.append({"role": "assistant", "content": response})
        return SimpleNamespace(action=response)


def is_tunixs(kind: Any) -> bool:
    return any(it.__module__.startswith("tunix.") for it in getattr(kind, "__mro__", ()))


def takes_steps(kind: Any, arguments: dict[str, Any]) -> bool:
    if not inspect.isclass(kind) or not hasattr(kind, "step"):
        return False
    first = next(iter(inspect.signature(kind).parameters.values()), None)
    takes_task = first is not None and first.name not in arguments
    return is_tunixs(kind) or (
        takes_task and inspect.signature(kind.reset).parameters.keys() == {"self"}
    )


class StepEnvironments:
    """Tunix's: each reply is an action, and an agent keeps the conversation."""

    def __init__(self, kind: Any, setup: Any) -> None:
        self.kind, self.setup = kind, setup
        self.agent = find_class(setup["agent"], "update_from_model") if setup["agent"] else None
        self.live: dict[str, tuple[Any, Any]] = {}

    def describe(self) -> dict[str, Any]:
        return {"rewards": True, "steps": True}

    def tools(self, _: str) -> list[Function]:
        return []

    def observe(self, episode: str, known: int, outcome: Any, tokens: int) -> list[Message]:
        agent, environment = self.live[episode]
        observation, reward, done, info = outcome
        limits = {"max_steps": getattr(environment, "max_steps", 1), "cur_tokens": tokens}
        info = {**(info or {}), **limits}
        agent.update_from_env(observation, reward=reward, done=done, info=info)
        added = [{**it, "content": as_text(it["content"])} for it in agent.chat_completions[known:]]
        keys = ("role", "name", "content")
        return [{key: it[key] for key in keys if key in it} for it in added]

    def reset(self, request: Any) -> dict[str, Any]:
        row = request["row"]
        if is_tunixs(self.kind):  # Its learner passes a batch of one.
            numpy = importlib.import_module("numpy")
            row = {key: numpy.array([value]) for key, value in row.items()}
        place = {"group_id": request["group"], "pair_index": request["sample"] - 1}
        parameters = inspect.signature(self.kind).parameters
        if all(it.kind != it.VAR_KEYWORD for it in parameters.values()):
            place = {key: value for key, value in place.items() if key in parameters}
        environment = self.kind(row, **place, **self.setup["arguments"])
        keywords = {"system_prompt": self.setup["system"], **self.setup["agent_arguments"]}
        agent = (self.agent or PlainAgent)(**keywords)
        self.live[request["episode"]] = agent, environment
        observation, info = finished(environment.reset())
        agent.reset()
        messages = self.observe(request["episode"], 0, (observation, 0.0, False, info), 0)
        return {"messages": [it for it in messages if it["content"] or it["role"] != "system"]}

    def step(self, request: Any) -> dict[str, Any]:
        agent, environment = self.live[request["episode"]]
        action = agent.update_from_model(request["text"]).action
        known = len(agent.chat_completions)
        outcome = finished(environment.step([] if action is None else action))
        if len(outcome) == 5:  # Gymnasium's, with `terminated` and `truncated`.
            outcome = (*outcome[:2], outcome[2] or outcome[3], outcome[4])
        messages = self.observe(request["episode"], known, outcome, request["tokens"])
        return {"messages": messages, "reward": as_reward(outcome[1]), "done": bool(outcome[2])}

    def close(self, request: Any) -> dict[str, Any]:
        _, environment = self.live.pop(request["episode"])
        final = getattr(environment, "final_reward_fn", None)
        try:
            reward = as_reward(final()) if callable(final) and not request.get("trial") else 0.0
            return {"reward": reward, "state": state_of(environment)}
        finally:
            finished(getattr(environment, "close", lambda: None)())


class Server:
    def __init__(self, setup: Any) -> None:
        self.most_bytes = setup["most_bytes"]
        self.functions = [tool for name in setup["tools"] for tool in find_tools(name)]
        self.environments: Any = None
        if "environment" not in setup:
            return
        kind = find_class(setup["environment"], "reset")
        if setup["agent"] or takes_steps(kind, setup["arguments"]):
            self.environments = StepEnvironments(kind, setup)
        else:
            self.environments = ToolEnvironments(kind, setup["arguments"])

    def tools(self, episode: str) -> dict[str, Function]:
        own = self.environments.tools(episode) if self.environments and episode else []
        named = {tool.__name__: tool for tool in self.functions + own}
        if len(named) < len(self.functions + own):
            raise RefusalError("two tools have one name; rename one, or list it only once")
        return named

    def schemas(self, episode: str = "") -> dict[str, Any]:
        return {"tools": [schema_of(tool) for tool in self.tools(episode).values()]}

    def describe(self, _: Any) -> dict[str, Any]:
        own = self.environments.describe() if self.environments else {}
        files = own_files()
        refuse_namesakes(files)
        return {**self.schemas(), **own, "files": files}

    def reset(self, request: Any) -> dict[str, Any]:
        return {**self.environments.reset(request), **self.schemas(request["episode"])}

    def call(self, request: Any) -> dict[str, Any]:
        tool = self.tools(request["episode"])[request["name"]]
        try:
            inspect.signature(tool).bind(**request["arguments"])
        except TypeError as error:
            raise RefusalError(f"{request['name']}: {error}") from None
        # Any more would be cut off anyway.
        return {"result": as_text(finished(tool(**request["arguments"])))[: self.most_bytes + 1]}

    def answer(self, request: Any) -> Any:
        # So that neither the process that gets it nor a resume changes a call.
        random.seed(request.get("seed", 0))
        if "numpy" in sys.modules:
            sys.modules["numpy"].random.seed(request.get("seed", 0))
        event = request["event"]
        return getattr(self if hasattr(self, event) else self.environments, event)(request)


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise OutOfTime(f"no answer within {seconds:g} s")

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def failure(error: BaseException) -> dict[str, Any]:
    if isinstance(error, RefusalError):
        return {"error": as_text(error), "refused": True}
    frames = traceback.extract_tb(error.__traceback__)
    own = [it for it in frames if not it.filename.startswith("<")][-20:]
    lines = [*traceback.format_list(own), *traceback.format_exception_only(type(error), error)]
    text = "Traceback (most recent call last):\n" + "".join(lines).rstrip()
    told = f"the tool exited with {error}" if isinstance(error, SystemExit) else as_text(error)
    return {"error": told[: 1 << 22], "traceback": as_text(text)[:8000]}


def main() -> None:
    end_with_parent()
    channel = Channel()
    asyncio.set_event_loop(LOOP)
    server = None
    for request in channel:
        try:
            if server is None:
                server, seconds, answer = Server(request), request["seconds"], {}
            else:
                with time_limit(seconds):
                    answer = server.answer(request)
        except BaseException as error:
            answer = failure(error)
        channel.send(answer)


main()
