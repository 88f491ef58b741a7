"""Trains with MLflow attached: `python log_to_mlflow.py CONFIG [key=value ...]`.

MLFLOW_TRACKING_URI names a server. Without it, MLflow keeps the run in this folder.
"""

import sys
from collections.abc import Mapping

import mlflow

import hone


def log_to_mlflow(run: hone.Run, metrics: Mapping[str, float]) -> None:
    # MLflow allows no @ in a name, and GRPO has pass@1.
    renamed = {name.replace("@", "_at_"): value for name, value in metrics.items()}
    mlflow.log_metrics(renamed, step=run.step)


trainer = hone.Trainer(*sys.argv[1:], loggers=["progress", log_to_mlflow])
mlflow.set_experiment("hone")
with mlflow.start_run(run_name=trainer.config["output_dir"]):
    for section in ["model", "optimizer", "schedule", "train"]:
        mlflow.log_params({f"{section}.{k}": v for k, v in trainer.config[section].items()})
    trainer.fit()
