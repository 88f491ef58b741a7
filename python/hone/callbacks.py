"""What `callbacks` and `loggers` may hold beside names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias


@dataclass
class Run:
    """A run in progress."""

    config: Mapping[str, Any]
    """Every key with its value."""
    step: int = 0
    """The one under way; in `on_start`, the number already done."""
    last_step: int = 0
    stop_reason: str = ""

    def stop(self, reason: str = "a callback asked for it") -> None:
        """Makes this step the last. The run is finished, with its `final/`."""
        self.stop_reason = reason or "a callback asked for it"


class Callback:
    """Override any of these. After an exception the run is saved, and then that is raised."""

    def load(self, state: Any) -> None:
        """On a resume, with what `save` returned."""

    def on_start(self, run: Run) -> None:
        """Before the first step, also of a resumed run."""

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
