"""What `callbacks` and `loggers` may hold beside names."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from hone.errors import InputError


@dataclass
class Run:
    """A run in progress."""

    config: Mapping[str, Any]
    """Every key with its value."""
    step: int = 0
    """The one under way; in `on_start`, the number already done."""
    last_step: int = 0
    stop_reason: str = ""
    folder: Path = field(default_factory=Path)
    """The run's, or the local copy of one in a bucket."""
    _generate: Callable[[str], str] | None = field(default=None, repr=False)

    def generate(self, prompts: Any, **options: Any) -> Any:
        """The answer of the model as it is now to a prompt, or a list of those to a list.

        The options are `max_tokens`, `temperature`, `top_k`, `top_p`, `seed` and `stop`.
        """
        if self._generate is None:
            raise InputError("run.generate works only within a callback's hook")
        prompts = prompts if isinstance(prompts, str) else list(prompts)
        is_lone = isinstance(prompts, str) or (prompts and isinstance(prompts[0], dict))
        order = {"prompts": [prompts] if is_lone else prompts, "options": options}
        reply = json.loads(self._generate(json.dumps(order)))
        if "error" in reply:
            raise InputError(reply["error"])
        return reply["texts"][0] if is_lone else reply["texts"]

    def stop(self, reason: str = "a callback asked for it") -> None:
        """Makes this step the last. The run is finished, with its `final/`."""
        self.stop_reason = reason or "a callback asked for it"


class Callback:
    """Override any of these. After an exception the run is saved, and then that is raised."""

    def load(self, state: Any) -> None:
        """On a resume, with what `save` returned."""

    def on_start(self, run: Run) -> None:
        """Before the first step, also of a resumed run."""

    def before_training(self, run: Run, metrics: Mapping[str, float]) -> None:
        """With the evaluation of a new run's model, under `eval.metrics` or `eval.at_start`."""

    def after_update(self, run: Run, metrics: dict[str, float]) -> None:
        """After the optimizer. Numbers added to `metrics` are logged."""

    def after_evaluation(self, run: Run, metrics: dict[str, float]) -> None:
        """When the step has an evaluation. Numbers added to `metrics` are logged."""

    def after_step(self, run: Run, metrics: Mapping[str, float]) -> None:
        """When the metrics are complete."""

    def save(self) -> Any:
        """Before each checkpoint. Returns a state that `json` can write, or None."""

    def on_finish(self, run: Run) -> None:
        """After the last step, unless a signal or an error ended the run."""


Listener: TypeAlias = Callback | Callable[[Run, Mapping[str, float]], object]
"""A function is called as `after_step` is."""
