import re
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file


def changed_model(material, folder, name, change):
    shutil.copytree(material / "model", folder)
    weights = load_file(material / "model/model.safetensors")
    weights[name] = change(weights[name])
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    return f"model.source={folder}"


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_loss_that_is_not_a_number_fails_the_run(run, material, tmp_path, precision):
    model = changed_model(material, tmp_path / "m", "model.norm.weight", lambda w: w * torch.nan)
    stderr = run.train(model, f"train.precision={precision}", status=1)
    assert "error: step 1: the loss is not a number; there is no checkpoint yet" in stderr
    assert run.saved_steps() == []
    assert not (run.folder / "final").exists()


def test_an_infinite_gradient_norm_fails_the_run(run, material, tmp_path):
    model = changed_model(material, tmp_path / "m", "lm_head.weight", lambda w: w * 1e30)
    assert "error: step 1: the gradient norm is" in run.train(model, status=1)


def test_an_fp16_overflow_alone_does_not(run):
    run.train("train.precision=fp16", "train.loss_scale=1e30", "train.steps=2")
    assert list(run.column("loss")) == [1, 2]
    assert run.column("grad_norm") == {}


@pytest.mark.parametrize("steps", [2, 6])
def test_ruined_weights_never_replace_the_last_good_checkpoint(run, steps):
    # The warm-up's first rate is 0, so it is the second update that ruins them.
    ruin = ["optimizer.learning_rate=1e30", "schedule.warmup_steps=1", "data.eval=null"]
    stderr = run.train(*ruin, f"train.steps={steps}", checkpoint={"every": 1, "keep": 1}, status=1)
    assert "error: step 2: " in stderr
    assert run.saved_steps() == [1]
    assert not (run.folder / "final").exists()


def test_max_loss_fails_a_resumed_run_that_can_then_go_on(run):
    run.train("train.steps=4")
    stderr = run.train(callbacks=[{"name": "check_loss", "max_loss": 0.5}], status=1)
    assert re.search(r"step 5: the loss is [\d.]+, above max_loss of 0.5; .*/step-4;", stderr)
    run.train()
    assert list(run.column("loss")) == [1, 2, 3, 4, 5, 6]
