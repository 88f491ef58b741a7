"""Each optimizer, step by step against torch.optim, transformers or optax."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers.optimization import Adafactor

NAMES = ["adamw", "adam", "sgd", "adafactor", "adagrad", "lamb", "lion", "muon", "rmsprop"]
PARAMETERS = {
    "model.embed_tokens.weight": ("embedding", (13, 7)),
    "model.layers.0.q_proj.weight": ("linear", (19, 7)),
    "model.layers.0.q_proj.bias": ("bias", (19,)),
    "model.layers.0.norm.weight": ("norm", (7,)),
    "model.layers.1.down_proj.weight": ("linear", (7, 33)),
    "model.layers.1.down_proj.lora_B.weight": ("adapter", (7, 4)),
    "lm_head.weight": ("head", (13, 7)),
}
ROLES = {name: role for name, (role, _) in PARAMETERS.items()}
SMALL = [name for name in ROLES if ROLES[name] in {"norm", "bias"}]
HIDDEN = [name for name in ROLES if ROLES[name] in {"linear", "adapter"}]
STEPS, RATE, CLIP = 12, 0.02, 0.5


def problem(shapes, steps):
    """Weights and gradients, with the zeros that real ones have."""
    random = np.random.default_rng(0)

    def draw(scale):
        return {n: random.normal(0, scale, shape).astype(np.float32) for n, shape in shapes.items()}

    weights, gradients = draw(0.1), [draw(10 ** random.uniform(-3, 0)) for _ in range(steps)]
    for name in shapes:
        if ROLES[name] in {"bias", "adapter"}:
            weights[name][:] = 0
        if ROLES[name] == "embedding":
            for step in gradients:
                step[name][2] = 0
        if ROLES[name] in {"norm", "adapter"}:
            gradients[0][name][:] = 0
    return weights, gradients


WEIGHTS, GRADIENTS = problem({name: shape for name, (_, shape) in PARAMETERS.items()}, STEPS)


def ours(driver, optimizer, **options):
    config = {"optimizer": {"learning_rate": RATE} | optimizer, "schedule": {"name": "linear"}}
    return driver.optimize(config, ROLES, WEIGHTS, GRADIENTS, gradient_scale=CLIP, **options)


def by_torch(make):
    """`make` takes each parameter's name and tensor, and gives an optimizer for it alone."""
    weights = {name: torch.tensor(weight, requires_grad=True) for name, weight in WEIGHTS.items()}
    optimizers = [make(name, weight) for name, weight in weights.items()]
    peaks = [optimizer.param_groups[0]["lr"] for optimizer in optimizers]
    history = []
    for done, gradients in enumerate(GRADIENTS):
        for name, weight in weights.items():
            weight.grad = torch.tensor(gradients[name]) * CLIP
        for optimizer, peak in zip(optimizers, peaks, strict=True):
            optimizer.param_groups[0]["lr"] = peak * (1 - done / STEPS)
            optimizer.step()
        history.append({name: weight.detach().numpy().copy() for name, weight in weights.items()})
    return history


def decay_of(name, decay):
    return 0 if name in SMALL else decay


def assert_same_path(got, expected, tolerance=1e-4):
    """Each weight is as near to the oracle's as `tolerance` times its tensor's longest move."""
    for name, start in WEIGHTS.items():
        moves = [np.array([step[name] for step in path]) - start for path in (got, expected)]
        np.testing.assert_allclose(
            *moves, rtol=0, atol=tolerance * np.abs(moves[1]).max(), equal_nan=False, err_msg=name
        )


@pytest.mark.parametrize("decay", [0, 0.1])
@pytest.mark.parametrize(
    ("oracle", "options"),
    [
        ("AdamW", {}),
        ("AdamW", {"betas": [0.8, 0.95], "eps": 1e-3}),
        ("Adam", {}),
        ("SGD", {}),
        ("SGD", {"momentum": 0.9}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("RMSprop", {}),
        ("RMSprop", {"momentum": 0.5, "alpha": 0.9, "eps": 1e-3}),
        ("Adagrad", {}),
        ("Adagrad", {"eps": 1e-2}),
        ("Adafactor", {}),
    ],
)
def test_follows_torch(driver, oracle, options, decay):
    kind = getattr(torch.optim, oracle)
    expected = by_torch(lambda n, w: kind([w], lr=RATE, weight_decay=decay_of(n, decay), **options))
    for fused in (True, False):
        config = {"name": oracle, "weight_decay": decay} | options
        assert_same_path(ours(driver, config, fused=fused), expected)


def test_adafactor_caps_a_large_rate_as_torch_does(driver):
    expected = by_torch(lambda _, weight: torch.optim.Adafactor([weight], lr=0.9))
    assert_same_path(ours(driver, {"name": "adafactor", "learning_rate": 0.9}), expected)


def test_unscaled_adafactor_follows_transformers(driver):
    options = {"lr": RATE, "scale_parameter": False, "relative_step": False}
    expected = by_torch(lambda n, w: Adafactor([w], weight_decay=decay_of(n, 0.1), **options))
    config = {"name": "adafactor", "scale_parameter": False, "eps": 1e-30, "weight_decay": 0.1}
    assert_same_path(ours(driver, config), expected)


def muon_by_torch(**options):
    def make(name, weight):
        if name in HIDDEN:
            return torch.optim.Muon([weight], lr=RATE, weight_decay=0.1, **options)
        return torch.optim.AdamW([weight], lr=RATE, weight_decay=decay_of(name, 0.1))

    return by_torch(make)


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ({}, {}),
        ({"momentum": 0.8, "nesterov": False}, {"momentum": 0.8, "nesterov": False}),
        ({"rate_scaling": "match_rms_adamw"}, {"adjust_lr_fn": "match_rms_adamw"}),
    ],
)
def test_muon_follows_torch_kept_in_fp32(driver, monkeypatch, keys, options):
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    expected = muon_by_torch(**options)
    config = {"name": "muon", "weight_decay": 0.1} | keys
    for run in ({}, {"fused": False}, {"precision": "fp16"}):
        assert_same_path(ours(driver, config, **run), expected)


def test_muon_in_bf16_is_as_near_to_exact_as_torch(driver):
    config = {"name": "muon", "weight_decay": 0.1}
    exact, rounded = ours(driver, config), ours(driver, config, precision="bf16")

    def error(path):
        return sum(np.linalg.norm(path[-1][name] - exact[-1][name]) for name in HIDDEN)

    assert 0 < error(rounded) <= error(muon_by_torch())


OPTAX_CASES = [
    ("lion", 0, {}),
    ("lion", 0.1, {"b1": 0.8, "b2": 0.9}),
    ("lamb", 0, {}),
    ("lamb", 0.1, {"b1": 0.8, "b2": 0.9, "eps": 1e-3}),
]


@pytest.fixture(scope="module")
def optax_paths():
    job = {"weights": WEIGHTS, "gradients": GRADIENTS, "cases": OPTAX_CASES, "spared": SMALL}
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("by_optax.py")],
        input=json.dumps(job | {"rate": RATE, "clip": CLIP}, default=np.ndarray.tolist),
        stdout=subprocess.PIPE,
        encoding="utf-8",
        check=True,
    )
    return json.loads(result.stdout)


@pytest.mark.parametrize("case", range(len(OPTAX_CASES)))
def test_follows_optax(driver, optax_paths, case):
    name, decay, options = OPTAX_CASES[case]
    config = {"name": name, "weight_decay": decay}
    if options:
        config |= {"betas": [options["b1"], options["b2"]], "eps": options.get("eps")}
    assert_same_path(ours(driver, config), optax_paths[case])


def test_groups_have_their_own_rate_and_decay_and_the_first_match_wins(driver):
    groups = [
        {"parameters": "*.bias", "weight_decay": 0.5},
        {"parameters": ["layers.0", "lm_head"], "learning_rate": 0.05},
        {"parameters": "lora_[AB]", "learning_rate": 0.001, "weight_decay": 0},
    ]
    settings = {
        "model.embed_tokens.weight": (RATE, 0.1),
        "model.layers.0.q_proj.weight": (0.05, 0.1),
        "model.layers.0.q_proj.bias": (RATE, 0.5),
        "model.layers.0.norm.weight": (0.05, 0),
        "model.layers.1.down_proj.weight": (RATE, 0.1),
        "model.layers.1.down_proj.lora_B.weight": (0.001, 0),
        "lm_head.weight": (0.05, 0.1),
    }
    expected = by_torch(
        lambda n, w: torch.optim.AdamW([w], lr=settings[n][0], weight_decay=settings[n][1])
    )
    assert_same_path(ours(driver, {"weight_decay": 0.1, "groups": groups}), expected)


def test_norms_and_biases_decay_on_request(driver):
    expected = by_torch(lambda _, w: torch.optim.AdamW([w], lr=RATE, weight_decay=0.1))
    assert_same_path(ours(driver, {"weight_decay": 0.1, "decay_norms_and_biases": True}), expected)


def test_small_updates_add_up_in_a_bf16_run(driver):
    config = {"optimizer": {"learning_rate": 1e-5}, "schedule": {"name": "constant"}}
    ones = {"norm": np.ones(5)}
    path = driver.optimize(config, {"norm": "norm"}, ones, [ones] * 100, precision="bf16")
    # Each of the 100 steps may round by half of fp32's spacing below 1.
    assert path[-1]["norm"] == pytest.approx(0.999, abs=100 * 2**-25)


@pytest.mark.parametrize("name", NAMES)
def test_threads_and_a_restart_from_the_state_change_no_byte(driver, name):
    shapes = {HIDDEN[0]: (431, 257), SMALL[1]: (100_003,)}  # Enough for ATen to split.
    weights, gradients = problem(shapes, 4)
    optimizer = {"name": name, "learning_rate": RATE, "weight_decay": 0.1}
    config = {"optimizer": optimizer | ({"momentum": 0.9} if name in {"sgd", "rmsprop"} else {})}
    first, *others = (
        driver.optimize(config, ROLES, weights, gradients, gradient_scale=0.3, **options)[-1]
        for options in ({}, {"restart_at": 3}, {"threads": 3})
    )
    for other in others:
        for key in shapes:
            np.testing.assert_array_equal(first[key].view(np.int32), other[key].view(np.int32))


@pytest.mark.parametrize("name", NAMES)
def test_the_resolved_config_loads_as_itself(driver, name):
    ours(driver, {"name": name, "groups": {"parameters": "q_proj", "learning_rate": 1}})
    resolved = driver.resolved["optimizer"]
    ours(driver, resolved)
    assert driver.resolved["optimizer"] == resolved


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        ({"name": "adamx"}, "optimizer.name: .*`adam"),
        ({"momentum": 0.9}, "optimizer.momentum: applies only when name is sgd"),
        ({"name": "sgd", "betas": [0.9, 0.99]}, "optimizer.betas: applies only"),
        ({"name": "lion", "eps": 1e-8}, "optimizer.eps: applies only"),
        ({"name": "sgd", "nesterov": True}, "optimizer.nesterov: it needs momentum"),
        ({"eps": 1e-50}, "optimizer.eps: it is too small"),
        ({"groups": [{"learning_rate": 1}]}, r"groups\[0\].parameters: missing"),
        ({"groups": [{"parameters": []}]}, r"groups\[0\].parameters: the list is empty"),
        ({"groups": [{"parameters": ["norm", "q_prj"]}]}, "`q_prj` matches no .*`q_proj`?"),
        ({"groups": [{"parameters": "*"}, {"parameters": "norm"}]}, r"\[1\].parameters: earlier"),
    ],
)
def test_refusals(driver, optimizer, message):
    with pytest.raises(driver.Refusal, match=message):
        ours(driver, optimizer)
