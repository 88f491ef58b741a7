"""A run whose steps the caller takes."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self, Unpack

from hone import _core, _rows
from hone._setup import Setup, Source, without_false_origins
from hone.errors import InputError
from hone.keys import Config
from hone.sampling import Prompt, Sample, Sampling, make_order, take_samples

Rows = Iterable[Mapping[str, Any] | Sample]


def encode_rows(rows: Rows) -> str:
    if isinstance(rows, Mapping):
        raise InputError("rows: got one dict; give a list of rows")
    encoded = (
        _rows.encode_row(row.as_row() if isinstance(row, Sample) else row, f"rows[{i}]")
        for i, row in enumerate(rows)
    )
    return f"[{b','.join(encoded).decode()}]"


class Loop:
    """Takes the arguments of `Trainer`, and opens or resumes the run. Use it in a `with`.

    The config still decides the optimizer, the schedule, evaluations, checkpoints and callbacks.
    """

    def __init__(self, config: Source = None, *overrides: str, **keys: Unpack[Config]) -> None:
        setup = Setup(config, overrides, keys)
        loaded = setup.load()
        self._data = json.loads(loaded.json())["data"]
        self._host = setup.host(loaded)
        with self._host.raising(), without_false_origins():
            if loaded.processes() > 1:
                raise InputError("mesh: a Loop runs in one process; remove the key, or use Trainer")
            self._core = _core.Loop.open(loaded, self._host)

    @property
    def steps_done(self) -> int:
        return self._core.steps_done

    def steps(self) -> Iterator[int]:
        """The number of the next step, from 1, for as long as the run has one."""
        while not self._core.is_done:
            yield self.steps_done + 1

    def forward_backward(
        self, rows: Rows | None = None, weights: Iterable[float | Iterable[float]] | None = None
    ) -> dict[str, float]:
        """Adds the gradients of the rows' cross-entropy, and returns `loss` and `tokens`.

        A row's weight multiplies its loss; a list gives one for each of its scored tokens. Without
        rows, it computes the task's own loss on this step's batch of `data.train`.
        """
        if rows is None and weights is not None:
            raise InputError("weights: they belong to rows; give those too")
        factors = None
        if weights is not None:
            factors = json.loads(_rows.encode(list(weights), "weights"))
            for i, entry in enumerate(factors):
                numbers = entry if isinstance(entry, list) else [entry]
                if not all(isinstance(number, int | float) for number in numbers):
                    raise InputError(f"weights[{i}]: give a number, or a list of numbers")
                factors[i] = list(map(float, entry)) if isinstance(entry, list) else float(entry)
        text = "null" if rows is None else encode_rows(rows)
        with self._host.raising():
            return dict(self._core.forward_backward(text, json.dumps(factors)))

    def log_probabilities(self, rows: Rows) -> list[list[float]]:
        """Of each row's scored tokens under the present weights, without dropout."""
        return self._core.log_probabilities(encode_rows(rows))

    def step(self) -> dict[str, float]:
        """Updates the weights with the gradients added so far, and returns the step's metrics."""
        with self._host.raising():
            return dict(self._core.step())

    def sample(
        self, prompts: Prompt | Iterable[Prompt], samples: int = 1, **options: Unpack[Sampling]
    ) -> list[list[Sample]]:
        """A list of samples for each prompt from the present weights, at temperature 1 by default.

        Prompts are read as `data.chat` and `data.system` say. Without a seed each call draws new
        numbers, and a resumed run draws the same ones.
        """
        raw = options.get("raw", not (self._data["chat"] or options.keys() & {"system", "think"}))
        usual: dict[str, Any] = {"temperature": 1, "seed": None, "raw": raw}
        if not raw:
            usual["system"] = self._data.get("system") or ""
        return take_samples(self._core, make_order(prompts, samples, usual | options))

    def save(self) -> Path:
        """Writes a checkpoint of the last step, and returns its folder."""
        with self._host.raising():
            return Path(self._core.save())

    def close(self) -> None:
        """Saves the last step. After the run's last, it also writes `final/`."""
        with self._host.raising():
            self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
