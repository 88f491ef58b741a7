"""Keys that decide speed and memory, and not the result."""

import json

import pytest
from support.oracle import FAMILIES
from support.program import hone, refusal
from support.runs import TINY, Run, contents

DROPOUT = {"dropout": 0.1}
LORA_DROPOUT = DROPOUT | {"lora": {"rank": 4, "dropout": 0.2, "targets": ".*(proj|c_..|lm_head)"}}


@pytest.mark.parametrize(
    ("family", "model"), [("llama", DROPOUT), ("llama", LORA_DROPOUT), ("gpt2", DROPOUT)], ids=str
)
def test_the_split_the_kernels_remat_and_threads_leave_the_curve_alone(family, model, tmp_path):
    def train(name, *overrides):
        return Run(tmp_path, name, architecture=FAMILIES[family], model=model).train(*overrides)

    plain = train("plain", "train.remat=none")
    for index, key in enumerate(
        ["micro_batch_tokens=1", "micro_batch_tokens=45", "kernels=reference"]
    ):
        other = train(f"near{index}", f"train.{key}")
        assert other.column("loss") == pytest.approx(plain.column("loss"), rel=1e-5)
        assert other.column("grad_norm") == pytest.approx(plain.column("grad_norm"), rel=1e-4)
    for index, key in enumerate(["remat=full", "threads=3"]):
        assert train(f"same{index}", f"train.{key}").curve() == plain.curve()
    assert train("undropped", "model.dropout=0").column("loss")[0] != plain.column("loss")[0]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_follows_the_fp32_curve(precision, tmp_path):
    exact = Run(tmp_path, "exact", train={"steps": 60}).train().column("loss")
    half = Run(tmp_path, "half", train={"steps": 60, "precision": precision}).train().column("loss")
    assert exact[-1] < 0.75 * exact[0]
    assert half != exact
    assert half == pytest.approx(exact, rel=5e-3)


def test_dynamic_loss_scaling_skips_steps_until_the_gradients_fit(tmp_path):
    train = {"steps": 12, "precision": "fp16", "loss_reduction": "row_sum"}
    architecture = TINY | {"initializer_range": 0.2}
    run = Run(tmp_path, architecture=architecture, data={"batch_size": 1}, train=train).train()
    scale = 65536
    for line in run.metrics():
        assert line["loss_scale"] == scale
        scale /= 1 if "grad_norm" in line else 2
    assert 16 < scale < 65536


def test_a_static_loss_scale_saves_gradients_from_underflow(tmp_path):
    def norm(name, *overrides):
        run = Run(
            tmp_path, name, architecture=TINY | {"initializer_range": 1e-5, "rms_norm_eps": 1}
        )
        return run.train("train.steps=1", *overrides).column("grad_norm")[0]

    exact = norm("exact")
    scaled = norm("scaled", "train.precision=fp16", "train.loss_scale=1024")
    starved = norm("starved", "train.precision=fp16", "train.loss_scale=1e-7")
    assert scaled == pytest.approx(exact, rel=1e-2)
    assert starved < exact / 2


def test_auto_remat_recomputes_the_least_that_fits(tmp_path):
    architecture = TINY | {"num_hidden_layers": 8, "intermediate_size": 4096}
    run = Run(tmp_path, architecture=architecture, train={"steps": 2})

    def plan(*overrides):
        return json.loads(hone("plan", run.file, "--json", *overrides).stdout)

    roomy = plan("train.remat=none")["memory"]
    needed = roomy["total"] - roomy["checkpoint_copy"]
    layer = roomy["activations"] / 9.5  # Eight layers, and one and a half in the backward pass.

    def limit(size):
        return f"train.memory_gib={size / 0.98 / 2**30}"

    assert plan(limit(needed + 1000))["recomputed_layers"] == 0
    assert plan(limit(needed - 2.5 * layer))["recomputed_layers"] == 3
    assert "may need" in plan(limit(needed / 2))["notes"][0]
    assert "recomputing 8 of 8 layers" in run.train(limit(needed / 2)).stderr
    spacious = Run(tmp_path, "spacious", architecture=architecture, train={"steps": 2}).train()
    assert contents(run.final) == contents(spacious.final)


@pytest.mark.parametrize(("epochs", "steps"), [(None, 6), (2, 12), (0.5, 3)])
def test_epochs(epochs, steps, tmp_path):
    run = Run(tmp_path, train={"steps": None, "epochs": epochs}).train()
    assert len(run.metrics()) == steps


@pytest.mark.parametrize(
    ("override", "part"),
    [
        ("model.freeze=[nothing]", "model.freeze: `nothing` matches no"),
        ("model.freeze=['*']", "nothing is left to train"),
        ("device=cuda", "no GPU"),
        ("data.train=missing.jsonl", "missing.jsonl"),
    ],
)
def test_bad_input_leaves_no_folder(override, part, tmp_path):
    run = Run(tmp_path)
    assert part in refusal("train", run.file, override)
    assert not run.path.exists()
