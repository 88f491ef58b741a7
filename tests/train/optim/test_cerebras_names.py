"""Every optimizer and scheduler that a Cerebras config can name, against cerebras-pytorch."""

import importlib
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from support.outside import wheel_of

STEPS = 40
DRAW = np.random.default_rng(0)
WEIGHT, GRADIENTS = DRAW.normal(size=(5, 7)), DRAW.normal(size=(12, 5, 7)) * 1e-2
START = {"initial_learning_rate": 0.3}
LINE = START | {"end_learning_rate": 0.02, "total_iters": 15}
CYCLE = {"base_lr": 0.1, "max_lr": 0.5, "step_size_up": 4}
ONE_CYCLE = {"initial_learning_rate": 0.01, "max_lr": 0.5, "total_steps": STEPS}


@pytest.fixture(scope="module")
def optim(tmp_path_factory):
    """The package's optimizers, which are plain PyTorch. The rest of it needs another Python."""
    folder = tmp_path_factory.mktemp("cerebras")
    with wheel_of("cerebras-pytorch==2.10.0", "--python-version=3.11") as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if "pytorch/optim/" in name])
    package = mock.MagicMock(__path__=[str(folder / "cerebras/pytorch")], _generating_docs=False)
    package.configure_mock(
        zeros=torch.zeros, zeros_like=torch.zeros_like, full_like=torch.full_like
    )
    package.step_closure = lambda function: function
    package.__spec__ = importlib.machinery.ModuleSpec("cerebras.pytorch", None, is_package=True)
    absent = {
        "cerebras": mock.MagicMock(pytorch=package),
        "cerebras.pytorch": package,
        "cerebras.pytorch.backend": mock.MagicMock(use_cs=lambda: False),
        "cerebras.appliance.utils.classes": mock.MagicMock(),
    }
    sys.modules.update(absent)
    return importlib.import_module("cerebras.pytorch.optim")


def trainer(**init):
    rows = {"data_processor": "DummyDataProcessor", "batch_size": 1}
    init |= {"model": {"name": "gpt2"}, "loop": {"max_steps": STEPS}}
    return {"trainer": {"init": init, "fit": {"train_dataloader": rows}}}


def make_scheduler(optim, optimizer, entry):
    ((name, options),) = entry.items()
    if "schedulers" in options:
        parts = [make_scheduler(optim, optimizer, part) for part in options["schedulers"]]
        if name == "ChainedScheduler":
            return optim.lr_scheduler.ChainedScheduler(parts)
        # The Model Zoo fills these in from each part's total_iters.
        options = {"milestones": [parts[0].total_iters]} | options | {"schedulers": parts}
    return getattr(optim.lr_scheduler, name)(optimizer, **options)


@pytest.mark.parametrize(
    "entry",
    [
        {"ConstantLR": {"learning_rate": 0.3}},
        {"LinearLR": LINE},
        {"PolynomialLR": LINE | {"power": 2.5}},
        {"CosineDecayLR": LINE},
        {"CosineDecayLR": LINE | {"end_learning_rate": 0.9}},
        {"ExponentialLR": START | {"total_iters": 7, "decay_rate": 0.5}},
        {"ExponentialLR": START | {"total_iters": 7, "decay_rate": 0.5, "staircase": True}},
        {
            "InverseExponentialTimeDecayLR": START
            | {"step_exponent": 2, "total_iters": 7, "decay_rate": 0.5}
        },
        {"InverseSquareRootDecayLR": START | {"scale": 2.0, "warmup_steps": 9}},
        {"PiecewiseConstantLR": {"learning_rates": [0.3, 0.1, 0.2], "milestones": [5, 20]}},
        {"MultiStepLR": START | {"gamma": 0.5, "milestones": [5, 20]}},
        {"StepLR": START | {"gamma": 0.5, "step_size": 9}},
        {"MultiplicativeLR": START | {"coefficient": 0.9}},
        {"CosineAnnealingLR": START | {"T_max": 12, "eta_min": 0.05}},
        {"CosineAnnealingWarmRestarts": START | {"T_0": 12, "eta_min": 0.05}},
        {"CyclicLR": CYCLE | {"step_size_down": 7}},
        {"CyclicLR": CYCLE | {"mode": "triangular2"}},
        {"CyclicLR": CYCLE | {"mode": "exp_range", "gamma": 0.95}},
        {"OneCycleLR": ONE_CYCLE},
        {"OneCycleLR": ONE_CYCLE | {"three_phase": True, "anneal_strategy": "linear"}},
        {"SequentialLR": {"schedulers": [{"LinearLR": LINE}, {"CosineDecayLR": LINE}]}},
        {
            "SequentialLR": {
                "schedulers": [{"LinearLR": LINE}, {"LinearLR": LINE}],
                "milestones": [9],
            }
        },
        {"ChainedScheduler": {"schedulers": [{"LinearLR": LINE}, {"CosineDecayLR": LINE}]}},
    ],
    ids=lambda entry: next(iter(entry)),
)
def test_rates(entry, driver, optim):
    optimizer = optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
    scheduler, theirs = make_scheduler(optim, optimizer, entry), []
    for _ in range(STEPS):
        theirs.append(float(optimizer.param_groups[0]["lr"]))
        optimizer.step()
        scheduler.step()
    config = trainer(optimizer={"SGD": {"lr": 1}}, schedulers=[entry])
    assert driver.rates(config, STEPS) == pytest.approx(theirs, abs=2e-7)


NAMES = "SGD Adam AdamW Adadelta Adafactor Adagrad Adamax ASGD Lamb Lion NAdam RAdam RMSprop"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[(name, keys) for name in NAMES.split() for keys in ({}, {"weight_decay": 0.02})],
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("SGD", {"momentum": 0.9, "dampening": 0.3}),
        ("Adam", {"amsgrad": True, "betas": [0.8, 0.5], "eps": 1e-2}),
        ("AdamW", {"correct_bias": False}),
        ("Adafactor", {"scale_parameter": False}),
        ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.001}),
        ("Lamb", {"adam": True, "weight_decay": 0.02}),
        ("RAdam", {"betas": [0.9, 0.9]}),
        ("RMSprop", {"momentum": 0.5, "centered": True}),
        ("Rprop", {}),
    ],
)
def test_steps(name, options, driver, optim):
    weight = torch.tensor(WEIGHT, dtype=torch.float32, requires_grad=True)
    optimizer = getattr(optim, name)([weight], lr=0.05, **options)
    for gradient in GRADIENTS:
        weight.grad = torch.tensor(gradient, dtype=torch.float32)
        optimizer.step()
    ours = driver.last_weight(trainer(optimizer={name: {"lr": 0.05} | options}), WEIGHT, GRADIENTS)
    theirs = weight.detach().numpy()
    assert np.abs(ours - theirs).max() <= 1e-3 * np.abs(theirs - WEIGHT).max()
