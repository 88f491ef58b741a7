"""Trains with Weights & Biases attached: `python log_to_wandb.py CONFIG [key=value ...]`.

With WANDB_MODE=offline it needs no account, and `wandb sync` uploads the run later.
"""

import sys
from collections.abc import Mapping

import wandb

import hone


class WeightsAndBiases(hone.Callback):
    def on_start(self, run: hone.Run) -> None:
        # `job` may hold the variables of a cluster.
        config = {key: value for key, value in run.config.items() if key != "job"}
        self.record = wandb.init(project="hone", name=config["output_dir"], config=config)

    def after_step(self, run: hone.Run, metrics: Mapping[str, float]) -> None:
        self.record.log(dict(metrics), step=run.step)

    def on_finish(self, run: hone.Run) -> None:
        self.record.finish()


hone.Trainer(*sys.argv[1:], loggers=["progress", WeightsAndBiases()]).fit()
