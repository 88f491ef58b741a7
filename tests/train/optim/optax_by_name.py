"""Runs optax's functions by name, in a process of its own, as by_optax.py does."""

import json
import sys

import jax
import numpy as np
import optax

jax.config.update("jax_enable_x64", True)  # In fp32, RAdam's first steps lose three digits.
job = json.load(sys.stdin)


def rates(name, options):
    if "boundaries_and_scales" in options:
        scales = options["boundaries_and_scales"]
        options["boundaries_and_scales"] = {int(step): scale for step, scale in scales.items()}
    schedule = getattr(optax.schedules, name)(**options)
    return [float(schedule(step)) for step in range(job["steps"])]


def last_weight(name, options):
    weight = np.array(job["weight"])
    optimizer = getattr(optax, name)(**options)
    state = optimizer.init(weight)
    for gradient in np.array(job["gradients"]):
        update, state = optimizer.update(gradient, state, weight)
        weight = optax.apply_updates(weight, update)
    return weight.tolist()


json.dump(
    {
        "schedules": [rates(*case) for case in job["schedules"]],
        "optimizers": [last_weight(*case) for case in job["optimizers"]],
    },
    sys.stdout,
)
