"""Runs optax in a process of its own: jax's threads make it unsafe for the tests to fork."""

import json
import sys

import jax
import numpy as np
import optax

job = json.load(sys.stdin)


def arrays(lists, scale=1):
    return {name: np.array(values, np.float32) * scale for name, values in lists.items()}


def path(name, decay, options):
    weights = arrays(job["weights"])
    optimizer = getattr(optax, name)(
        optax.linear_schedule(job["rate"], 0, len(job["gradients"])),
        weight_decay=decay,
        mask={name: name not in job["spared"] for name in weights},
        **options,
    )

    @jax.jit
    def step(weights, state, gradients):
        updates, state = optimizer.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state

    state = optimizer.init(weights)
    for gradients in job["gradients"]:
        weights, state = step(weights, state, arrays(gradients, job["clip"]))
        yield {name: weight.tolist() for name, weight in weights.items()}


json.dump([list(path(*case)) for case in job["cases"]], sys.stdout)
