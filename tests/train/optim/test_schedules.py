"""Each schedule, step by step against transformers or torch.optim."""

import pytest
import torch
from torch.optim import lr_scheduler
from transformers import get_scheduler

TOTAL = 50


def factors_of(make, total=TOTAL):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
    scheduler = make(optimizer)
    factors = []
    for _ in range(total):
        factors.append(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()
    return pytest.approx(factors, abs=1e-14)


def by_transformers(name, warmup, total=TOTAL, **options):
    return factors_of(lambda o: get_scheduler(name, o, warmup, total, options), total)


def wsd(keys, **options):
    return {"name": "wsd"} | keys, "warmup_stable_decay", options


@pytest.mark.parametrize("warmup", [0, 1, 7])
@pytest.mark.parametrize(
    ("schedule", "name", "options"),
    [
        ({"name": "constant"}, "constant_with_warmup", {}),
        ({"name": "linear"}, "linear", {}),
        ({}, "cosine", {}),
        ({"end_factor": 0.1}, "cosine_with_min_lr", {"min_lr_rate": 0.1}),
        ({"cycles": 5}, "cosine_with_restarts", {"num_cycles": 5}),
        ({"name": "polynomial"}, "polynomial", {"lr_end": 0}),
        (
            {"name": "polynomial", "power": 2.5, "end_factor": 0.1},
            "polynomial",
            {"power": 2.5, "lr_end": 0.1},
        ),
        ({"name": "inverse_sqrt"}, "inverse_sqrt", {}),
        ({"name": "inverse_sqrt", "timescale": 20}, "inverse_sqrt", {"timescale": 20}),
        wsd({}, num_decay_steps=5),
        wsd({"decay_steps": 9, "end_factor": 0.2}, num_decay_steps=9, min_lr_ratio=0.2),
        wsd(
            {"decay_ratio": 0.25, "decay_shape": "linear"}, num_decay_steps=13, decay_type="linear"
        ),
        wsd({"decay_shape": "1-sqrt"}, num_decay_steps=5, decay_type="1-sqrt"),
    ],
)
def test_follows_transformers(driver, schedule, name, options, warmup):
    expected = by_transformers(name, warmup, **options)
    assert driver.factors(schedule | {"warmup_steps": warmup}, TOTAL) == expected
    assert driver.factors(driver.resolved["schedule"], TOTAL) == expected


@pytest.mark.parametrize(
    ("schedule", "oracle", "arguments"),
    [
        ({"name": "exponential", "gamma": 0.9}, "ExponentialLR", [0.9]),
        ({"name": "exponential", "gamma": 0.5, "every": 10}, "ExponentialLR", [0.5**0.1]),
        ({"name": "step", "every": 8}, "StepLR", [8]),
        ({"name": "step", "milestones": [30, 4], "gamma": 0.5}, "MultiStepLR", [[4, 30], 0.5]),
        ({"name": "polynomial", "power": 2, "steps": 20}, "PolynomialLR", [20, 2]),
        ({"cycles": 2, "end_factor": 0.1}, "CosineAnnealingWarmRestarts", [25, 1, 0.1]),
        (
            {"name": "linear", "start_factor": 0.2, "end_factor": 0.7, "steps": 9},
            "LinearLR",
            [0.2, 0.7, 9],
        ),
        (
            {"name": "constant", "warmup_steps": 9, "warmup_start_factor": 0.2},
            "LinearLR",
            [0.2, 1, 9],
        ),
    ],
)
def test_follows_torch(driver, schedule, oracle, arguments):
    expected = factors_of(lambda optimizer: getattr(lr_scheduler, oracle)(optimizer, *arguments))
    assert driver.factors(schedule, TOTAL) == expected


def test_a_sequence_follows_torch(driver):
    def make(optimizer):
        phases = [
            lr_scheduler.LinearLR(optimizer, 0.1, 1, 10),
            lr_scheduler.ExponentialLR(optimizer, 0.9),
            lr_scheduler.CosineAnnealingLR(optimizer, 25, 0.05),
        ]
        return lr_scheduler.SequentialLR(optimizer, phases, [10, 25])

    phases = [
        {"name": "linear", "start_factor": 0.1, "end_factor": 1, "steps": 10},
        {"name": "exponential", "gamma": 0.9, "steps": 15},
        {"name": "cosine", "end_factor": 0.05},
    ]
    assert driver.factors({"name": "sequence", "phases": phases}, TOTAL) == factors_of(make)
    assert driver.factors(driver.resolved["schedule"], TOTAL) == factors_of(make)


@pytest.mark.parametrize(("ratio", "steps"), [(0.03, 2), (0.1, 5), (1, 50)])
def test_a_warm_up_ratio_rounds_up(driver, ratio, steps):
    assert driver.factors({"warmup_ratio": ratio}, TOTAL) == by_transformers("cosine", steps)
    assert driver.factors(driver.resolved["schedule"], TOTAL) == by_transformers("cosine", steps)


def test_the_stronger_layer_decides_how_the_warm_up_is_given(driver, tmp_path):
    base = tmp_path / "base.yaml"
    for weak, strong, steps in [
        ("warmup_steps: 20", {"warmup_ratio": 0.1}, 5),
        ("warmup_ratio: 0.1", {"warmup_steps": 0}, 0),
    ]:
        base.write_text(f"schedule: {{{weak}}}")
        factors = driver.ask({"extends": str(base), "schedule": strong}, total=TOTAL)
        assert factors == by_transformers("cosine", steps)


@pytest.mark.parametrize(("warmup", "total"), [(100, 10), (0, 1), (1, 1)])
def test_short_runs(driver, warmup, total):
    expected = by_transformers("cosine", warmup, total)
    assert driver.factors({"warmup_steps": warmup}, total) == expected


def test_a_fixed_length_keeps_the_curve_however_long_the_run(driver):
    schedule = {"steps": 30, "warmup_ratio": 0.1, "end_factor": 0.1}
    short, long = driver.factors(schedule, 20), driver.factors(schedule, 50)
    assert long[:30] == by_transformers("cosine_with_min_lr", 3, 30, min_lr_rate=0.1)
    assert long[:20] == short
    assert long[30:] == [0.1] * 20


def test_endless_curves_start_after_the_warm_up_and_stop_at_the_floor(driver):
    schedule = {"name": "exponential", "gamma": 0.5, "warmup_steps": 2, "end_factor": 0.2}
    assert driver.factors(schedule, 7) == [0, 0.5, 1, 0.5, 0.25, 0.2, 0.2]


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ({"warmup_steps": 5, "warmup_ratio": 0.1}, "warmup_ratio: .*keep one"),
        ({"warmup_steps": 50, "steps": 10}, "warmup_steps: it is more than `steps`"),
        ({"min_lr": 1e-5}, "did you mean `schedule.end_factor`"),
        ({"power": 2}, "schedule.power: applies only when name is polynomial"),
        ({"name": "exponential"}, "schedule.gamma: missing"),
        ({"name": "step"}, "either `every` or `milestones`"),
        ({"name": "step", "every": 2, "milestones": [3]}, "either `every` or `milestones`"),
        ({"name": "inverse_sqrt", "end_factor": 2}, "end_factor: this floor is above"),
        ({"name": "wsd", "decay_steps": 2, "decay_ratio": 0.5}, "decay_ratio: applies only"),
        ({"name": "sequence"}, "schedule.phases: missing"),
        ({"name": "sequence", "phases": []}, "schedule.phases: the list is empty"),
        ({"name": "sequence", "phases": [{}, {}]}, "before the last has no `steps`"),
        ({"phases": [{}]}, "schedule.phases: applies only when name is sequence"),
    ],
)
def test_refusals(driver, schedule, message):
    with pytest.raises(driver.Refusal, match=message):
        driver.factors(schedule, TOTAL)
