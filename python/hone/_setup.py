"""From a call's arguments to a config, and the callables that were in them."""

import contextlib
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from hone import _core, _rows
from hone._hooks import REWARD_PREFIX, Host, Reward, free_name
from hone.callbacks import Callback, Listener
from hone.errors import InputError

Source: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | None

# Where the library says that a value was written, when no person wrote it there.
FALSE_ORIGIN = re.compile(r"^(command line|.*?/hone-config-\w+/python\.yaml(:\d+)?): ")


@contextlib.contextmanager
def without_false_origins() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.args = (FALSE_ORIGIN.sub("", str(error)),)
        raise


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def as_yaml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


class Setup:
    """A dict takes the place of the file, and keywords that of `key=value` pairs."""

    def __init__(self, config: Source, overrides: Sequence[str], keys: Mapping[str, Any]) -> None:
        self.listeners: dict[str, list[Listener]] = {"callbacks": [], "loggers": []}
        self.rewards: dict[str, Reward] = {}
        self._reward_names: dict[str, list[str]] = {}  # By the key that lists them.
        keys = dict(keys)
        if config is None:
            config = {"extends": keys.pop("extends")} if "extends" in keys else {}
        if not isinstance(config, str | os.PathLike | Mapping):
            raise TypeError(f"a config is a path or a dict, not a {type(config).__name__}")
        self._base = self._plain(config, "")
        self.overrides = list(overrides)
        for key, value in keys.items():
            self.overrides.append(f"{key}={as_yaml(self._plain(value, key))}")

    @contextlib.contextmanager
    def file(self) -> Iterator[str]:
        if isinstance(self._base, str):
            yield self._base
            return
        with tempfile.TemporaryDirectory(prefix="hone-config-") as folder:
            file = Path(folder, "python.yaml")  # It names the run and the job, if no key does.
            file.write_text(as_yaml(self._base), encoding="utf-8")
            yield str(file)

    def load(self) -> _core.Config:
        with self.file() as file, without_false_origins():
            return _core.Config.load(file, self.overrides)

    def host(self, config: _core.Config) -> Host:
        listeners = self.listeners["callbacks"] + self.listeners["loggers"]
        return Host(json.loads(config.json()), listeners, self.rewards)

    def _plain(self, value: Any, key: str) -> Any:
        if value is None:
            return None
        if key == "extends":
            return [os.path.abspath(os.path.expanduser(path)) for path in as_list(value)]
        if key in self.listeners:
            return self._take_listeners(value, key)
        if key in ("grpo.rewards", "ppo.rewards", "eval.metrics"):
            for name in self._reward_names.pop(key, []):
                del self.rewards[name]
            return [
                self._take_reward(entry, f"{key}[{i}]") for i, entry in enumerate(as_list(value))
            ]
        is_named = key == "data.eval" and isinstance(value, Mapping)
        if not is_named and re.fullmatch(r"data\.(train|eval(\..+)?)", key):
            return self._convert(_rows.with_files(value, key), f"{key}[]")
        return self._convert(value, key)

    def _convert(self, value: Any, key: str) -> Any:
        if isinstance(value, str | int | float):
            return value
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Mapping):
            return {
                str(name): self._plain(inner, f"{key}.{name}" if key else str(name))
                for name, inner in value.items()
            }
        if isinstance(value, list | tuple):
            return [self._plain(item, f"{key}[{i}]") for i, item in enumerate(value)]
        if hasattr(value, "tolist"):
            return value.tolist()
        raise InputError(
            f"{key.replace('[]', '')}: got a {type(value).__name__}; give text, a path, a number, "
            "a list or a dict"
        )

    def _take_listeners(self, entries: Any, key: str) -> list[Any]:
        self.listeners[key] = []
        named = []
        for i, entry in enumerate(as_list(entries)):
            if isinstance(entry, type):
                name = entry.__name__
                raise InputError(f"{key}[{i}]: {name} is a class; pass an instance, as in {name}()")
            if isinstance(entry, Callback) or callable(entry):
                self.listeners[key].append(entry)
            else:
                named.append(self._plain(entry, f"{key}[{i}]"))
        return named

    def _take_reward(self, entry: Any, key: str) -> Any:
        options = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
        if callable(function := options.get("name")):
            if "timeout" in options:
                raise InputError(
                    f"{key}.timeout: a callable cannot be stopped; remove the key, or put the "
                    "function in a file"
                )
            options["name"] = free_name(function, self.rewards, REWARD_PREFIX)
            self.rewards[options["name"]] = function
            self._reward_names.setdefault(key.partition("[")[0], []).append(options["name"])
        return self._convert(options, key)
