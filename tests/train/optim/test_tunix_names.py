"""Every optimizer and schedule that a Tunix config can name, against optax."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

STEPS = 40
DRAW = np.random.default_rng(0)
WEIGHT, GRADIENTS = DRAW.normal(size=(5, 7)), DRAW.normal(size=(12, 5, 7)) * 1e-2
LINE = {"init_value": 0.3, "end_value": 0.02, "transition_steps": 20}
RISE = {"init_value": 0.01, "peak_value": 0.4, "warmup_steps": 6}
FALL = {"transition_steps": 7, "decay_rate": 0.5}
SCALES = {"init_value": 0.3, "boundaries_and_scales": {5: 0.5, 20: 3.0}}
SCHEDULES = [
    ("constant_schedule", {"value": 0.3}),
    ("linear_schedule", LINE | {"transition_begin": 4}),
    ("polynomial_schedule", LINE | {"power": 2.5}),
    ("cosine_decay_schedule", {"init_value": 0.3, "decay_steps": 30, "alpha": 0.1, "exponent": 2}),
    ("exponential_decay", FALL | {"init_value": 0.3, "transition_begin": 3, "end_value": 0.05}),
    ("exponential_decay", FALL | {"init_value": 0.3, "staircase": True}),
    ("piecewise_constant_schedule", SCALES),
    ("piecewise_interpolate_schedule", SCALES | {"interpolate_type": "cosine"}),
    ("linear_onecycle_schedule", {"transition_steps": 33, "peak_value": 0.3}),
    ("cosine_onecycle_schedule", {"transition_steps": 33, "peak_value": 0.3}),
    ("warmup_constant_schedule", RISE),
    ("warmup_cosine_decay_schedule", RISE | {"decay_steps": 30, "end_value": 0.05}),
    ("warmup_cosine_decay_schedule", RISE | {"decay_steps": 30, "warmup_steps": 2.5}),
    ("warmup_cosine_decay_schedule", RISE | {"decay_steps": 30, "warmup_steps": 0}),
    ("warmup_exponential_decay_schedule", RISE | FALL),
    ("sgdr_schedule", {"cosine_kwargs": [RISE | {"decay_steps": n} for n in (10, 20)]}),
]
NAMES = "adamw adam nadamw nadam adamax radam lamb lion sgd adagrad adadelta rmsprop"
OPTIMIZERS = [
    (name, {"learning_rate": 0.05} | options)
    for name, options in [
        *[(name, {}) for name in NAMES.split()],
        ("adamw", {"b1": 0.8, "b2": 0.9, "eps": 1e-3, "weight_decay": 0.3}),
        ("radam", {"b2": 0.9}),
        ("lamb", {"weight_decay": 0.3}),
        ("sgd", {"momentum": 0.9, "nesterov": True}),
        ("adadelta", {"weight_decay": 0.01, "rho": 0.8}),
        ("rmsprop", {"centered": True, "eps_in_sqrt": False, "eps": 1e-3}),
    ]
]


@pytest.fixture(scope="module")
def optax():
    job = {"steps": STEPS, "schedules": SCHEDULES, "optimizers": OPTIMIZERS}
    job |= {"weight": WEIGHT.tolist(), "gradients": GRADIENTS.tolist()}
    script = Path(__file__).with_name("optax_by_name.py")
    return json.loads(
        subprocess.check_output([sys.executable, script], input=json.dumps(job).encode())
    )


@pytest.mark.parametrize("index", range(len(SCHEDULES)), ids=[name for name, _ in SCHEDULES])
def test_rates(index, driver, optax):
    name, options = SCHEDULES[index]
    config = {"optimizer_config": {"opt_type": "sgd", "schedule_type": name} | options}
    assert driver.rates(config, STEPS) == pytest.approx(optax["schedules"][index], abs=1e-7)


@pytest.mark.parametrize("index", range(len(OPTIMIZERS)), ids=[name for name, _ in OPTIMIZERS])
def test_steps(index, driver, optax):
    name, options = OPTIMIZERS[index]
    config = {"optimizer_config": {"opt_type": name} | options}
    ours = driver.last_weight(config, WEIGHT, GRADIENTS)
    theirs = np.array(optax["optimizers"][index])
    assert np.abs(ours - theirs).max() <= 1e-3 * np.abs(theirs - WEIGHT).max()
