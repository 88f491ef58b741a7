"""Runs optax's functions by name, in a process of its own, as by_optax.py does."""

import json
import sys

import numpy as np
import optax

job = json.load(sys.stdin)


def rates(name, options):
    if "boundaries_and_scales" in options:
        scales = options["boundaries_and_scales"]
        options["boundaries_and_scales"] = {int(step): scale for step, scale in scales.items()}
    schedule = getattr(optax.schedules, name)(**options)
    return [float(schedule(step)) for step in range(job["steps"])]


def last_weight(name, options):
    weight = np.array(job["weight"], np.float32)
    optimizer = getattr(optax, name)(**options)
    state = optimizer.init(weight)
    for gradient in np.array(job["gradients"], np.float32):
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
