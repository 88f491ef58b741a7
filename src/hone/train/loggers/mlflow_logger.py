"""`loggers: [mlflow]`, as a callback for python_file.py."""

import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

LONGEST_VALUE = 6000  # MLflow's limits
MOST_PARAMS = 100
MOST_METRICS = 1000


def allowed_name(name: str) -> str:
    # In a folder each metric is a file, so `a` and `a/low` cannot both be there.
    return re.sub(r"[^\w. -]", "_", name.replace("@", "_at_").replace("/", "."))


def flatten(section: Mapping[str, Any], prefix: str = "") -> Iterator[Any]:
    for key, value in section.items():
        if isinstance(value, dict) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value)
            yield Param(allowed_name(prefix + key), text[:LONGEST_VALUE])


class Mlflow:
    def __init__(self, project: str, run_name: str) -> None:
        self.experiment = project or os.environ.get("MLFLOW_EXPERIMENT_NAME", "hone")
        self.name = run_name
        self.id = ""
        self.is_open = False
        self.unsent: list[Any] = []
        # A slow server must not hold up a step.
        self.sender = ThreadPoolExecutor(1)
        self.sending: Future[None] | None = None

    def load(self, state: dict[str, str]) -> None:
        self.id = state["id"]

    def on_start(self, run: Any) -> None:
        address = os.environ.get("MLFLOW_TRACKING_URI")
        if not address:
            if "://" in run.config["output_dir"]:
                raise ValueError("a run in a bucket needs a server; set MLFLOW_TRACKING_URI")
            # MLflow's own default is a database, for which mlflow-skinny has no driver.
            os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
            address = (run.folder / "mlruns").as_uri()
            if self.id and not any((run.folder / "mlruns").glob(f"*/{self.id}")):
                self.id = ""  # That folder was removed.
        self.client = MlflowClient(address)
        if self.id:
            self.client.update_run(self.id, status="RUNNING")
        else:
            self.create(run)
        self.is_open = True

    def create(self, run: Any) -> None:
        found = self.client.get_experiment_by_name(self.experiment)
        place = found.experiment_id if found else self.client.create_experiment(self.experiment)
        name = self.name or Path(run.config["output_dir"]).name
        self.id = self.client.create_run(place, run_name=name).info.run_id
        params = list(flatten(run.config))
        for first in range(0, len(params), MOST_PARAMS):
            self.client.log_batch(self.id, params=params[first : first + MOST_PARAMS])

    def send(self) -> None:
        while batch := self.unsent[:MOST_METRICS]:
            self.client.log_batch(self.id, metrics=batch)
            del self.unsent[: len(batch)]

    def before_training(self, run: Any, metrics: Mapping[str, float]) -> None:
        self.after_step(run, metrics)

    def after_step(self, run: Any, metrics: Mapping[str, float]) -> None:
        now = int(time.time() * 1000)
        self.unsent += [Metric(allowed_name(k), v, now, run.step) for k, v in metrics.items()]
        last = self.sending
        if last is None or last.done():
            self.sending = self.sender.submit(self.send)
            if last is not None:
                last.result()

    def save(self) -> dict[str, str]:
        return {"id": self.id}

    def end(self, status: str) -> None:
        if self.is_open:
            self.is_open = False
            self.sender.submit(self.send).result()
            self.client.set_terminated(self.id, status)

    def on_finish(self, run: Any) -> None:
        self.end("FINISHED")

    def close(self) -> None:
        self.end("KILLED")
