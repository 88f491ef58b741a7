"""`loggers: [wandb]`, as a callback for python_file.py."""

import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import wandb


class WeightsAndBiases:
    def __init__(self, project: str, run_name: str) -> None:
        self.project = project or os.environ.get("WANDB_PROJECT", "hone")
        self.name = run_name or os.environ.get("WANDB_NAME")
        self.id = os.environ.get("WANDB_RUN_ID") or uuid.uuid4().hex[:16]

    def load(self, state: dict[str, str]) -> None:
        self.id = state["id"]

    def on_start(self, run: Any) -> None:
        # Hidden files do not go to a bucket.
        folder = run.folder / ".wandb" if "://" in run.config["output_dir"] else run.folder
        folder.mkdir(exist_ok=True)
        self.record = wandb.init(
            project=self.project,
            name=self.name or Path(run.config["output_dir"]).name,
            id=self.id,
            resume="allow",
            dir=os.environ.get("WANDB_DIR", folder),
        )
        self.record.config.update(run.config, allow_val_change=True)
        # W&B's own count of steps cannot go back to a checkpoint.
        self.record.define_metric("*", step_metric="step")

    def before_training(self, run: Any, metrics: Mapping[str, float]) -> None:
        self.after_step(run, metrics)

    def after_step(self, run: Any, metrics: Mapping[str, float]) -> None:
        self.record.log({"step": run.step, **metrics})

    def save(self) -> dict[str, str]:
        return {"id": self.id}

    def on_finish(self, run: Any) -> None:
        self.record.finish()

    def close(self) -> None:
        if wandb.run is not None:
            wandb.run.finish(exit_code=1)
