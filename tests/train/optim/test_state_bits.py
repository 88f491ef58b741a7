"""`optimizer.state_bits: 8`, against bitsandbytes."""

import json

import bitsandbytes
import pytest
import torch
from safetensors.torch import load_file
from support import oracle
from support.gpus import stand_in
from support.meshes import assert_same_curve
from support.program import hone, refusal
from support.runs import Run, contents, merged

WIDE = {"hidden_size": 64, "intermediate_size": 100, "num_attention_heads": 2, "vocab_size": 97}
KEYS = {
    "optimizer": {"state_bits": 8, "max_grad_norm": 0},
    "schedule": {"name": "constant", "warmup_steps": 0},
    "data": {"shuffle": False, "batch_size": 1},
}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return oracle.make_model(tmp_path_factory.mktemp("bits") / "base", "llama", **WIDE)


def test_the_weights_are_those_of_bitsandbytes(base, tmp_path):
    run = Run(tmp_path, source=base, **KEYS).train()
    wide = Run(tmp_path, "wide", source=base, **KEYS).train("optimizer.state_bits=32")
    model = oracle.load_model(base)
    optimizer = bitsandbytes.optim.AdamW8bit(model.parameters(), lr=3e-3, weight_decay=0)
    # As transformers' Trainer has it.
    manager = bitsandbytes.optim.GlobalOptimManager.get_instance()
    manager.register_module_override(model.model.embed_tokens, "weight", {"optim_bits": 32})
    with torch.enable_grad():
        for row in run.rows[:8]:
            model(**{key: torch.tensor([ids]) for key, ids in row.items()}).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    name = "model.layers.1.mlp.up_proj.weight"
    ours, in_32 = (load_file(it.final / "model.safetensors")[name] for it in (run, wide))
    gap, rounding = ((it - model.state_dict()[name]).abs().median() for it in (ours, in_32))
    assert gap < rounding / 4


def test_a_resume_and_a_mesh_change_nothing(base, tmp_path):
    keys = merged(KEYS, {"data": {"batch_size": 4}})
    whole, broken, spread = (Run(tmp_path, it, source=base, **keys) for it in "abc")
    broken.train("train.steps=3", "train.threads=2").train()
    assert contents(broken.final) == contents(whole.train().final)
    spread.train("train.steps=2", "mesh.fsdp=2").train("train.steps=3", "mesh.tp=2")
    assert_same_curve(spread, Run(tmp_path, "d", source=base, **keys).train("train.steps=3"))


@pytest.mark.parametrize("mesh", ["{}", "{fsdp: 2}"])
def test_the_logged_norms_are_those_of_the_moments(mesh, base, tmp_path):
    keys = merged(KEYS, {"callbacks": ["optimizer_values"], "train": {"steps": 2}})
    narrow = Run(tmp_path, "narrow", source=base, **keys).train(f"mesh={mesh}").metrics()[-1]
    wide = Run(tmp_path, "wide", source=base, **keys).train("optimizer.state_bits=32").metrics()[-1]
    assert narrow | {"seconds": 0} == pytest.approx(wide | {"seconds": 0}, rel=0.02)


def test_a_gpu_follows_the_cpu(base, tmp_path):
    cpu, gpu = (Run(tmp_path, it, source=base, **KEYS) for it in "ab")
    gpu.train("train.steps=3", "device=cuda", env=stand_in())
    assert_same_curve(gpu, cpu.train("train.steps=3"))


def test_the_plan_counts_it(base, tmp_path):
    run = Run(tmp_path, source=base, **KEYS)
    narrow, wide = (
        json.loads(hone("plan", run.file, f"optimizer.state_bits={bits}", "--json").stdout)
        for bits in (8, 32)
    )
    assert 0.25 < narrow["memory"]["optimizer"] / wide["memory"]["optimizer"] < 0.45


@pytest.mark.parametrize(
    "key",
    ["optimizer.state_bits=4", "optimizer.amsgrad=true", "optimizer.name=sgd", "sparsity=0.5"],
)
def test_what_does_not_go_with_it_is_refused(key, base, tmp_path):
    assert "optimizer.state_bits" in refusal("train", Run(tmp_path, source=base, **KEYS).file, key)
