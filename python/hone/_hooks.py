"""Calls the user's callables for src/hooks.cpp."""

import contextlib
import inspect
import json
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import MappingProxyType
from typing import Any

from hone import _worker
from hone.callbacks import Callback, Listener, Run
from hone.errors import Error, Interrupted

Reward = Callable[..., Any]

# In a config, where only a file may hold a function. No file has this name.
REWARD_PREFIX = "<callable>.py:"


def free_name(thing: object, taken: Mapping[str, object], prefix: str = "") -> str:
    inner = getattr(thing, "func", thing)  # Of a partial.
    plain = prefix + getattr(inner, "__name__", type(inner).__name__).strip("<>")
    name, copy = plain, 1
    while name in taken:
        copy += 1
        name = f"{plain}_{copy}"
    return name


class AfterStep(Callback):
    def __init__(self, function: Callable[[Run, Mapping[str, float]], object]) -> None:
        self.function = function

    def after_step(self, run: Run, metrics: Mapping[str, float]) -> None:
        self.function(run, metrics)


def call_reward(function: Reward, request: Any, settings: dict[str, Any]) -> Any:
    if inspect.iscoroutinefunction(function):
        # In a notebook this thread has an event loop running already.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(_worker.score, function, request, settings).result()
    return _worker.score(function, request, settings)


class Host:
    """The callables of one call into the library. Each public method answers with JSON."""

    def __init__(
        self, config: dict[str, Any], listeners: Sequence[Listener], rewards: Mapping[str, Reward]
    ) -> None:
        self._run = Run(config)
        self._rewards = rewards
        self._settings = (config.get("grpo") or config.get("ppo") or {}) | {
            "seed": config["seed"],
            "steps": config["train"].get("steps") or 0,
        }
        self._callbacks: dict[str, Callback] = {}
        for listener in listeners:
            callback = listener if isinstance(listener, Callback) else AfterStep(listener)
            self._callbacks[free_name(listener, self._callbacks)] = callback
        self._failure: BaseException | None = None
        self._reward_error: Exception | None = None

    @contextlib.contextmanager
    def raising(self) -> Iterator[None]:
        """Around a call into the library: raises what a callable raised during it."""
        outcome = None
        try:
            yield
        except Interrupted as stop:
            if self._failure is None:
                raise
            outcome = str(stop)
        except Error as error:
            cause, self._failure = self._failure or self._reward_error, None
            raise error from cause
        failure, self._failure = self._failure, None
        if failure is not None:
            if outcome and "saved" in outcome:
                failure.add_note(outcome)
            raise failure

    @contextlib.contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._failure = self._failure or error

    def _answer(self, **fields: object) -> str:
        return json.dumps(fields | {"failed": self._failure is not None})

    def notify(
        self,
        event: str,
        step: int,
        last_step: int,
        entries: list[tuple[str, float]],
        folder: str,
        generate: Callable[[str], str],
    ) -> str:
        self._run.step, self._run.last_step = step, last_step
        self._run.folder, self._run._generate = Path(folder), generate
        before = dict(entries)
        metrics = dict(before)
        arguments: tuple[object, ...] = (self._run,)
        if not event.startswith("on_"):
            may_add = event in ("after_update", "after_evaluation")
            arguments += (metrics if may_add else MappingProxyType(metrics),)
        for callback in self._callbacks.values():
            with self._keeping_failure():
                getattr(callback, event)(*arguments)
        self._run._generate = None  # It lives only as long as this call.
        changed = {}
        for name, value in metrics.items():
            with self._keeping_failure():
                if value is not before.get(name):
                    changed[str(name)] = float(value) if math.isfinite(value) else None
        return self._answer(set=changed, stop_reason=str(self._run.stop_reason))

    def save(self) -> str:
        # As text, because a manifest cannot hold the infinity that a best score starts at.
        states = {}
        for name, callback in self._callbacks.items():
            with self._keeping_failure():
                if (state := callback.save()) is not None:
                    states[name] = json.dumps(state)
        return self._answer(state=states)

    def load(self, text: str) -> str:
        for name, state in json.loads(text).items():
            with self._keeping_failure():
                if name in self._callbacks:
                    self._callbacks[name].load(json.loads(state))
        return self._answer()

    def name_reward(self, entry: str) -> str:
        return self._answer(
            name=entry.removeprefix(REWARD_PREFIX) if entry in self._rewards else None
        )

    def score(self, entry: str, request: str) -> str:
        function = self._rewards[entry]
        callers_random = random.getstate()  # Each call seeds it.
        try:
            return self._answer(result=call_reward(function, json.loads(request), self._settings))
        except Exception as error:
            self._reward_error = error
            file = getattr(getattr(function, "__code__", None), "co_filename", "")
            return self._answer(error=_worker.describe(error, Path(file)))
        except BaseException as error:
            self._failure = error
            return self._answer(error="was interrupted")
        finally:
            random.setstate(callers_random)
