import json
import re

import h5py
import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file
from support.dialects import converted, corpus, metrics_of, note_on, plan
from support.program import hone, refusal
from support.runs import merged

MODEL = {"vocab_size": 64, "max_position_embeddings": 16, "hidden_size": 32, "num_heads": 2}
MODEL |= {"num_hidden_layers": 2, "filter_size": 48}


def loader(folder):
    return {"data_processor": "GptHDF5MapDataProcessor", "data_dir": folder, "batch_size": 4}


# As in Cerebras's docs, which omit the model's name.
TRAINER = {
    "init": {
        "device": "CSX",
        "model_dir": "./model_dir",
        "seed": 2024,
        "model": MODEL,
        "optimizer": {"SGD": {"lr": 0.01, "momentum": 0.9}},
        "schedulers": [
            {
                "LinearLR": {
                    "initial_learning_rate": 0.1,
                    "end_learning_rate": 0.02,
                    "total_iters": 4,
                }
            }
        ],
        "precision": {"fp16_type": "float16", "precision_opt_level": 1, "max_gradient_norm": 1.0}
        | {"loss_scaling_factor": "dynamic"},
        "sparsity": {"algorithm": "Static", "sparsity": 0.5},
        "loop": {"num_steps": 6, "eval_steps": 2, "eval_frequency": 3},
        "checkpoint": {"steps": 3},
        "logging": {"log_steps": 1, "log_level": "INFO"},
        "callbacks": [
            {"CheckLoss": {}},
            {"ComputeNorm": {}},
            {"RateProfiler": {}},
            {"LogOptimizerParamGroup": {"keys": ["lr"]}},
        ],
        "loggers": [{"ProgressLogger": {}}, {"TensorboardLogger": {}}],
    },
    "fit": {"train_dataloader": loader("train"), "val_dataloader": loader("val")},
    "validate": {"val_dataloader": loader("val"), "ckpt_path": "model_dir/checkpoint_3.mdl"},
    "validate_all": {"val_dataloaders": [loader("val"), loader("train")]}
    | {"ckpt_paths": ["model_dir/checkpoint_*"]},
}


@pytest.fixture
def folder(tmp_path):
    """Rows of ids, a loss mask and shifted labels."""
    for name in ("train", "val"):
        ids = (np.arange(12)[:, None] * len(name) + np.arange(17)) % 64
        mask = np.broadcast_to(np.arange(16) >= 5, (12, 16))
        (tmp_path / name).mkdir()
        with h5py.File(tmp_path / name / "0.h5", "w") as file:
            file["data"] = np.stack([ids[:, :-1], mask, ids[:, 1:]], axis=1).astype(np.int32)
    return tmp_path


def write(folder, **init):
    (folder / "params.yaml").write_text(
        yaml.safe_dump({"trainer": merged(TRAINER, {"init": init})})
    )
    return "params.yaml"


def test_fit_validate_and_validate_all(folder):
    file = write(folder)
    assert "CSX system is replaced" in hone("cerebras", "fit", file, cwd=folder).stderr
    lines = metrics_of(folder / "model_dir")
    assert [it["learning_rate"] for it in lines] == pytest.approx(
        [0.1, 0.08, 0.06, 0.04, 0.02, 0.02]
    )
    assert {it["scored_tokens"] for it in lines} == {4 * 11}
    weights = load_file(folder / "model_dir/final/model.safetensors")
    assert (weights["model.layers.0.mlp.up_proj.weight"] == 0).float().mean() == 0.5

    (row,) = json.loads(hone("cerebras", "validate", file, "--json", cwd=folder).stdout)
    assert (row["step"], row["loss"]) == (3, pytest.approx(lines[2]["eval_loss"]))
    rows = json.loads(hone("cerebras", "validate_all", file, "--json", cwd=folder).stdout)
    assert [row["step"] for row in rows] == [3, 3, 6, 6]

    hone("cerebras", "fit", file, cwd=folder)  # num_steps counts from the checkpoint.
    assert [it["step"] for it in metrics_of(folder / "model_dir")] == list(range(1, 13))


def test_trainers_run_in_turn(folder):
    first = merged(TRAINER, {"init": {"loop": {"num_steps": 3}}})
    second = merged(first, {"fit": {"train_dataloader": loader("val") | {"batch_size": 2}}})
    (folder / "two.yaml").write_text(
        yaml.safe_dump({"trainer": [{"trainer": first}, {"trainer": second}]})
    )
    assert len(plan("two.yaml", cwd=folder)["later_runs"]) == 1
    hone("convert", "two.yaml", "-o", "run.yaml", cwd=folder)
    assert (folder / "run-1.yaml").exists() and (folder / "run-2.yaml").exists()
    hone("train", "two.yaml", cwd=folder)
    assert [it["scored_tokens"] for it in metrics_of(folder / "model_dir")] == [44] * 3 + [22] * 3


def test_flags_beat_the_file(folder):
    flags = ["--model_dir", "other", "--max_steps=2", "--target_device", "CPU"]
    native = converted("cerebras", "fit", write(folder), *flags, cwd=folder)
    assert (native["output_dir"], native["train"]["steps"], native["device"]) == ("other", 2, "cpu")


def test_a_sum_for_each_row_times_a_weight(folder):
    losses = []
    for keys in [{}, {"loss_scaling": "batch_size", "loss_weight": 0.25}]:
        file = write(folder, model=keys, model_dir=f"run{len(losses)}")
        hone("cerebras", "fit", file, "--max_steps=1", cwd=folder)
        losses.append(metrics_of(folder / f"run{len(losses)}")[0]["loss"])
    assert losses[1] == pytest.approx(losses[0] * 11 * 0.25)


def test_mup_scales_the_first_weights_and_the_rates(folder):
    sizes = {"hidden_size": 256, "filter_size": 1152}
    keys = sizes | {"mup_base_hidden_size": 64, "mup_base_filter_size": 128}
    file = write(folder, model=keys, sparsity=None)
    hone("cerebras", "fit", file, "--max_steps=1", "optimizer.learning_rate=1e-9", cwd=folder)
    weights = load_file(folder / "model_dir/final/model.safetensors")
    cut = torch.nn.init.trunc_normal_(torch.empty(1 << 20), std=0.02, a=-0.04, b=0.04).std()
    for name, narrower in {"q_proj": 2, "up_proj": 2, "o_proj": 4, "down_proj": 6}.items():
        (weight,) = [
            it
            for key, it in weights.items()
            if "layers.0" in key and key.endswith(f"{name}.weight")
        ]
        assert weight.std() == pytest.approx(cut / narrower, rel=0.02), name
    groups = converted(file, cwd=folder)["optimizer"]["groups"]
    assert [group["rate_factor"] for group in groups] == pytest.approx([1 / 4, 1 / 4, 1 / 9])


def test_the_legacy_layout_is_converted():
    file = corpus("cerebras/gpt2/params_gpt2_small.yaml")
    legacy, planned = yaml.safe_load(file.read_text()), plan(file)
    native = planned["config"]
    assert native["train"]["steps"] == legacy["runconfig"]["max_steps"]
    assert native["data"]["batch_size"] == legacy["train_input"]["batch_size"]
    assert native["optimizer"]["max_grad_norm"] == legacy["optimizer"]["max_gradient_norm"]
    note_on(planned, "legacy")


@pytest.mark.parametrize(
    ("init", "cause"),
    [
        ({"loop": {"num_step": 1}}, r"params.yaml:\d+: trainer.init.loop.num_step: .*`num_steps`"),
        ({"model": {"position_embedding_type": "fixed"}}, "position_embedding_type: is `fixed`"),
        ({"model": {"num_heads": 5}}, "num_heads: does not divide"),
        ({"callbacks": [{"Mine": {}}]}, "does not support the callback `Mine`"),
        ({"schedulers": [{"LinearLR": {}}]}, "initial_learning_rate: missing"),
    ],
)
def test_refusals(init, cause, folder):
    assert re.search(cause, refusal("cerebras", "fit", write(folder, **init), cwd=folder))


def test_an_optimizers_unknown_key_is_a_warning(folder):
    note_on(
        plan(write(folder, optimizer={"SGD": {"betas": 1}}), cwd=folder), "betas", "unknown key"
    )
