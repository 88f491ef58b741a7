import json

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

LAYERS = ["model.embed_tokens", "model.layers.0", "model.layers.1", "model.norm", "lm_head"]


def norm(tensors):
    return torch.cat([tensor.double().flatten() for tensor in tensors]).norm().item()


def by_layer(kind, tensors):
    return {
        f"{kind}/{layer}": norm(v for name, v in tensors.items() if name.startswith(layer + "."))
        for layer in LAYERS
    }


def starting_with(prefix, line):
    return {name: value for name, value in line.items() if name.startswith(prefix)}


@pytest.fixture(scope="module")
def first_gradients(material):
    model = AutoModelForCausalLM.from_pretrained(material / "model")
    rows = (material / "train.jsonl").read_text().splitlines()
    ids = torch.tensor([json.loads(row)["input_ids"] for row in rows])
    model(ids, labels=ids).loss.backward()
    return {name: parameter.grad for name, parameter in model.named_parameters()}


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2)])
def test_gradient_norms_are_unclipped_and_unscaled(run, first_gradients, precision, tolerance):
    run.train(
        "optimizer.max_grad_norm=0.01",
        train={"steps": 1, "precision": precision},
        callbacks=[{"name": "norms", "by_layer": True}],
    )
    expected = by_layer("grad_norm", first_gradients)
    assert starting_with("grad_norm/", run.lines()[0]) == pytest.approx(expected, rel=tolerance)


def test_parameter_norms_are_those_of_the_saved_weights(run):
    run.train(callbacks=[{"name": "norms", "by_layer": True, "every": 4}])
    assert list(run.column("param_norm")) == [4, 6]
    weights = load_file(run.folder / "final/model.safetensors")
    expected = by_layer("param_norm", weights) | {"param_norm": norm(weights.values())}
    assert starting_with("param_norm", run.lines()[-1]) == pytest.approx(expected, rel=1e-6)


def test_under_lora_the_norm_is_of_the_adapters(run):
    run.train("model.lora={rank: 2}", callbacks=["norms"])
    weights = load_file(run.folder / "final/adapter_model.safetensors")
    expected = {"param_norm": norm(weights.values())}
    assert starting_with("param_norm", run.lines()[-1]) == pytest.approx(expected, rel=1e-6)


def test_rates_follow_from_the_steps_time(run):
    run.train(callbacks=[{"name": "rates", "peak_tflops": 0.5}])
    matrices = 2 * (4 * 32 * 32 + 3 * 32 * 64) + 32 * 257
    for line in run.lines():
        assert line["tokens_per_second"] == pytest.approx(line["tokens"] / line["seconds"])
        assert line["share_of_peak"] == pytest.approx(line["tflops_per_second"] / 0.5)
        # Six operations for each weight and token, give or take attention and unscored tokens.
        flops = line["tflops_per_second"] * 1e12 * line["seconds"]
        assert flops == pytest.approx(6 * matrices * line["tokens"], rel=0.1)


def test_an_unstated_peak_is_measured(run):
    stderr = run.train("train.steps=1", callbacks=["rates"])
    (line,) = run.lines()
    assert f"peak of {line['tflops_per_second'] / line['share_of_peak']:.3g} TFLOP/s" in stderr


def test_each_group_has_its_rate_and_decay(run):
    group = {"parameters": "lm_head", "learning_rate": 0.002, "weight_decay": 0.5}
    run.train(
        optimizer={"weight_decay": 0.1, "groups": [group]},
        schedule={"name": "linear", "warmup_steps": 2},
        callbacks=["optimizer_values"],
    )
    for line, factor in zip(run.lines(), [0, 0.5, 1, 0.75, 0.5, 0.25], strict=True):
        assert line["learning_rate/default"] == pytest.approx(0.01 * factor)
        assert line["learning_rate/lm_head"] == pytest.approx(0.002 * factor)
        assert (line["weight_decay/default"], line["weight_decay/lm_head"]) == (0.1, 0.5)


def test_state_norms_are_adams_moments(run, first_gradients):
    run.train("train.steps=1", "optimizer.max_grad_norm=null", callbacks=["optimizer_values"])
    expected = {
        "state_norm/mean": norm(0.1 * grad for grad in first_gradients.values()),
        "state_norm/variance": norm(0.001 * grad**2 for grad in first_gradients.values()),
    }
    assert starting_with("state_norm/", run.lines()[0]) == pytest.approx(expected, rel=1e-4)
