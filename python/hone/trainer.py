"""`hone train`, `hone eval` and `hone plan`."""

import functools
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from hone import _core, _mesh
from hone._setup import Setup, Source, without_false_origins
from hone.keys import Config


@dataclass(frozen=True)
class Result:
    """A finished run. It stands for its folder, as in `hone.load(result)`."""

    output_dir: str

    def __fspath__(self) -> str:
        return self.output_dir

    @functools.cached_property
    def metrics(self) -> list[dict[str, Any]]:
        """The lines of metrics.jsonl, one for each step."""
        with Path(_core.run_folder(self.output_dir), "metrics.jsonl").open("rb") as lines:
            return [json.loads(line) for line in lines]


class Trainer:
    """Runs a config: a YAML file or a dict, then `key=value` texts and keywords that beat it.

    Rows in memory are read once, here.
    """

    def __init__(self, config: Source = None, *overrides: str, **keys: Unpack[Config]) -> None:
        self._setup = Setup(config, overrides, keys)
        self._config = self._setup.load()

    @property
    def config(self) -> dict[str, Any]:
        """A copy of every key with its value."""
        return dict(json.loads(self._config.json()))

    def fit(self) -> Result:
        """Trains into `output_dir`, from its newest checkpoint if it has one.

        Ctrl-C saves the run and raises `Interrupted`.
        """
        host = self._setup.host(self._config)
        with host.raising(), without_false_origins():
            fit = _core.fit if self._config.processes() == 1 else _mesh.fit
            fit(self._config, host)
        return Result(self.config["output_dir"])

    def validate(self, checkpoint: str | os.PathLike[str] | None = None) -> dict[str, float]:
        """One model's `eval_loss` and the rest, named as in metrics.jsonl.

        That is the newest checkpoint by default, and with "base" the model before training.
        """
        patterns = [] if checkpoint is None else [os.fspath(checkpoint)]
        host = self._setup.host(self._config)
        with host.raising():
            return dict(_core.validate(self._config, patterns, host))

    def validate_all(self, *checkpoints: str | os.PathLike[str]) -> list[dict[str, Any]]:
        """A row for each checkpoint and evaluation set. Globs choose folders; by default, all."""
        patterns = [os.fspath(checkpoint) for checkpoint in checkpoints]
        host = self._setup.host(self._config)
        with host.raising():
            return list(json.loads(_core.validate_all(self._config, patterns, host)))


def plan(
    config: Source = None, *overrides: str, on: str | None = None, **keys: Unpack[Config]
) -> dict[str, Any]:
    """The resolved config and what it costs, here or `on` devices such as "h100:8"."""
    with without_false_origins():
        return dict(json.loads(_core.plan(Setup(config, overrides, keys).load(), on)))
