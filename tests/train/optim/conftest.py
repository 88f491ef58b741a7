import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml
from support.program import HONE

ROLES = ["embedding", "head", "linear", "adapter", "norm", "bias"]
NEEDED = {"model": {"source": "m"}, "data": {"train": "d"}}
PRECISIONS = ["fp32", "bf16", "fp16"]


class Driver:
    """hone's optimizers and schedules, on numbers of the test's choosing."""

    class Refusal(Exception):
        pass

    def __init__(self, process, folder):
        self.process, self.folder = process, folder

    def ask(self, config, is_foreign=False, **job):
        path = self.folder / "run.yaml"
        path.write_text(yaml.safe_dump(config if is_foreign else NEEDED | config))
        print(json.dumps({"config": str(path)} | job), file=self.process.stdin, flush=True)
        reply = json.loads(self.process.stdout.readline())
        if "refusal" in reply:
            raise self.Refusal(reply["refusal"])
        self.resolved = yaml.safe_load(reply["resolved"])
        return reply["result"]

    def factors(self, schedule, total):
        return self.ask({"schedule": schedule}, total=total)

    def rates(self, foreign, total):
        factors = self.ask(foreign, is_foreign=True, total=total)
        return [factor * self.resolved["optimizer"]["learning_rate"] for factor in factors]

    def last_weight(self, foreign, weight, gradients):
        """Of one matrix, with a checkpoint on the way."""
        steps = [{"w": gradient} for gradient in gradients]
        options = {"is_foreign": True, "restart_at": 5}
        return self.optimize(foreign, {"w": "linear"}, {"w": weight}, steps, **options)[-1]["w"]

    def optimize(self, config, roles, weights, gradients, precision="fp32", **options):
        """The weights after each step. They and each step's gradients are arrays by name."""
        arrays = [step[name].ravel() for step in [weights, *gradients] for name in weights]
        np.concatenate(arrays).astype(np.float32).tofile(self.folder / "input")
        self.ask(
            config,
            input=str(self.folder / "input"),
            output=str(self.folder / "output"),
            parameters=[
                {"name": name, "shape": weight.shape, "role": ROLES.index(roles[name])}
                for name, weight in weights.items()
            ],
            steps=len(gradients),
            precision=PRECISIONS.index(precision),
            **{"threads": 1, "fused": True, "gradient_scale": 1, "restart_at": 0} | options,
        )
        with open(self.folder / "output", "rb") as output:
            return [
                {
                    name: np.fromfile(output, np.float32, weight.size).reshape(weight.shape)
                    for name, weight in weights.items()
                }
                for _ in gradients
            ]


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    program = Path(HONE).parents[1] / "tests/bin/optim_driver"
    pipe = subprocess.PIPE
    with subprocess.Popen([program], stdin=pipe, stdout=pipe, encoding="utf-8") as process:
        yield Driver(process, tmp_path_factory.mktemp("optim"))
