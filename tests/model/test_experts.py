"""A mixture of experts against transformers and peft. test_families.py has its plain training."""

import json

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import oracle
from support.meshes import assert_same_curve, assert_same_weights
from support.program import hone, refusal
from support.runs import Run, contents, token_rows
from transformers.models.granitemoe.modeling_granitemoe import load_balancing_loss_func

ROWS = token_rows(12)
IDS = [row["input_ids"] for row in ROWS[:3]]
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
STACKS = ["experts.gate_up_proj", "experts.down_proj"]
DESCENT = {"name": "sgd", "momentum": 0, "learning_rate": 1, "max_grad_norm": None}
IN_ORDER = {"data": {"shuffle": False}, "schedule": {"name": "cosine", "warmup_steps": 0}}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return oracle.make_model(tmp_path_factory.mktemp("base"), "granitemoe")


def forward_as_hone(model, rows):
    """hone does not read a row's last token, so it is not routed either."""
    batch = oracle.padded([{key: ids[:-1] for key, ids in row.items()} for row in rows])
    out = model(batch["input_ids"], attention_mask=batch["attention_mask"])
    targets = oracle.padded(rows)["labels"][:, 1:]
    return torch.nn.functional.cross_entropy(out.logits.transpose(1, 2), targets)


def one_step(folder, base, rows, *overrides):
    run = Run(folder, source=base, rows=rows, optimizer=DESCENT, **IN_ORDER)
    return run.train("train.steps=1", *overrides)


def assert_same_gradients(run, model):
    after = oracle.load_model(run.final).state_dict()
    for key, weight in model.named_parameters():
        bound = 1e-4 * weight.grad.abs().max() + 3e-7
        torch.testing.assert_close(weight - after[key], weight.grad, atol=bound, rtol=0, msg=key)


@pytest.mark.parametrize("kernels", ["fused", "reference"])
def test_an_expert_that_gets_no_token(base, kernels, tmp_path):
    rows = [{"input_ids": [5, 9], "labels": [5, 9]}]
    run = one_step(tmp_path, base, rows, f"train.kernels={kernels}")
    model = oracle.load_model(base)
    forward_as_hone(model, rows).backward()
    stack = model.model.layers[0].block_sparse_moe.experts.down_proj
    assert (stack.grad.flatten(1) == 0).all(1).sum() == 3
    assert_same_gradients(run, model)


@pytest.mark.parametrize(
    "setting",
    ["seed=0", "train.micro_batch_tokens=1", "train.remat=full", "train.loss_scale=64"],
)
def test_the_balance_loss_and_the_loads_are_transformers(base, setting, tmp_path):
    run = one_step(tmp_path, base, ROWS[:4], "train.balance_loss=0.5", setting)
    model = oracle.load_model(base)
    # transformers 5.17 does not record this family's router logits, and so leaves the loss out.
    router_logits = []
    for layer in model.model.layers:
        layer.block_sparse_moe.router.register_forward_hook(
            lambda _module, _inputs, outputs: router_logits.append(outputs[2])
        )
    loss = forward_as_hone(model, ROWS[:4])
    mask = oracle.padded(ROWS[:4])["attention_mask"][:, 1:]
    balance = load_balancing_loss_func(tuple(router_logits), 5, 2, mask)
    (loss + 0.5 * balance).backward()
    assert_same_gradients(run, model)

    (step,) = run.metrics()
    assert step["balance_loss"] == pytest.approx(balance.item(), rel=1e-5)
    assert step["loss"] == pytest.approx((loss + 0.5 * balance).item(), rel=1e-5)
    chosen = [logits[mask.flatten() == 1].topk(2).indices.flatten() for logits in router_logits]
    counts = torch.stack([ids.bincount(minlength=5) for ids in chosen]).double()
    loads = [step[f"expert_load/{expert}"] for expert in range(5)]
    assert loads == pytest.approx((counts.sum(0) / counts.sum()).tolist())
    assert step["max_expert_load"] == pytest.approx((counts.max() / counts.mean()).item())


@pytest.mark.parametrize(
    ("task", "keys", "weight"),
    [
        ("sft", {"router_aux_loss_coef": 0.3}, 0),
        ("sft", {"router_aux_loss_coef": 0.3, "output_router_logits": True}, 0.3),
        ("pretrain", {"router_aux_loss_coef": 0.3}, 0.3),
        ("pretrain", {"router_aux_loss_coef": 0.0}, 0.001),
    ],
)
def test_the_balance_losss_default(task, keys, weight, tmp_path):
    keys = {"task": task, "architecture": oracle.FAMILIES["granitemoe"] | keys}
    (auto,) = Run(tmp_path, "auto", **keys).train("train.steps=1").metrics()
    (off,) = Run(tmp_path, "off", **keys).train("train.steps=1", "train.balance_loss=0").metrics()
    assert auto["loss"] - off["loss"] == pytest.approx(weight * auto["balance_loss"], abs=1e-7)


@pytest.mark.parametrize("stacks", [STACKS, STACKS[:1], STACKS[1:]], ids=str)
def test_pefts_adapter_loads(base, stacks, tmp_path):
    options = {"target_modules": ["q_proj"], "target_parameters": stacks}
    model = oracle.make_adapter(tmp_path / "adapter", base, **options)
    ours = oracle.hone_logits(tmp_path / "adapter", IDS, tmp_path)
    oracle.assert_same_logits(ours, oracle.logits(model, IDS))


def test_an_adapter_of_peft_0_18_has_its_stacks_transposed(base, tmp_path):
    folder = tmp_path / "adapter"
    model = oracle.make_adapter(folder, base, target_modules=[], target_parameters=STACKS)
    tensors = load_file(folder / "adapter_model.safetensors")
    for name in [name for name in tensors if "lora_A" in name]:
        other = name.replace("lora_A", "lora_B")
        a, b = tensors[name].unflatten(0, (5, 4)), tensors[other].unflatten(1, (4, 5))
        tensors[name] = b.permute(2, 1, 0).flatten(0, 1).contiguous()
        tensors[other] = a.permute(2, 1, 0).flatten(1).contiguous()
    save_file(tensors, folder / "adapter_model.safetensors")
    oracle.edit_json(folder / "adapter_config.json", peft_version="0.18.1")
    oracle.assert_same_logits(oracle.hone_logits(folder, IDS, tmp_path), oracle.logits(model, IDS))


def test_lora_takes_pefts_ten_steps(base, tmp_path):
    start = tmp_path / "start"
    oracle.make_adapter(start, base, target_modules=ATTENTION, target_parameters=STACKS)
    run = Run(tmp_path, source=start, rows=ROWS, model={"lora": {"rank": 4}}, **IN_ORDER)
    run.train("train.steps=10")
    model = peft.PeftModel.from_pretrained(oracle.load_model(base), start, is_trainable=True)
    expected = oracle.train(model, ROWS, steps=10, batch_size=4, rate=3e-3)
    for name in ("loss", "grad_norm"):
        assert run.column(name) == pytest.approx([step[name] for step in expected], rel=1e-4)


@pytest.mark.parametrize(
    "lora",
    [
        {"dropout": 0.1},
        {"targets": ["down_proj"]},
        {"targets": r".*\.1\..*(gate_up|o)_proj", "modules_to_save": ["router"]},
        {"rank_pattern": {"gate_up_proj": 2}, "alpha_pattern": {"down_proj": 3}},
    ],
    ids=str,
)
def test_our_adapter_and_its_merge_load_in_peft_and_transformers(base, lora, tmp_path):
    run = Run(tmp_path, source=base, model={"lora": {"rank": 4} | lora}).train(
        "optimizer.learning_rate=0.03"
    )
    ours = oracle.hone_logits(run.final, IDS, tmp_path)
    assert (ours - oracle.logits(oracle.load_model(base), IDS)).abs().max() > 0.01
    oracle.assert_same_logits(ours, oracle.logits(oracle.load_adapter(run.final, base), IDS))
    hone("export", run.path, tmp_path / "merged", "--merge")
    oracle.assert_same_logits(ours, oracle.logits(oracle.load_model(tmp_path / "merged"), IDS))
    names = [
        load_file(folder / "model.safetensors").keys() for folder in (base, tmp_path / "merged")
    ]
    assert names[0] == names[1]


def test_the_plan_counts_only_a_tokens_own_experts(base, tmp_path):
    def plan(**changes):
        run = Run(tmp_path, architecture=oracle.FAMILIES["granitemoe"] | changes)
        return json.loads(hone("plan", run.file, "--json").stdout)

    assert plan()["parameters"] == oracle.load_model(base).num_parameters()
    in_one_expert = 2 * 3 * 32 * 48
    more = plan(num_experts_per_tok=3)["flops_per_token"] - plan()["flops_per_token"]
    assert more == pytest.approx(6 * in_one_expert)


MESHES = {
    "every weight": {"train": {"balance_loss": 0.5}, "model": {"dropout": 0.1}},
    "qlora": {"model": {"lora": {"rank": 4, "dropout": 0.1}, "quantize": "int8"}},
    "recomputed lora": {"model": {"lora": {"rank": 4}}, "train": {"remat": "full"}},
}


@pytest.mark.parametrize("name", MESHES)
def test_a_mesh_gives_the_same_numbers(base, name, tmp_path):
    optimizer = {"name": "sgd", "learning_rate": 0.1}
    alone, spread = (
        Run(tmp_path, run, source=base, optimizer=optimizer, **MESHES[name]) for run in "ab"
    )
    assert_same_curve(spread.train("mesh={fsdp: 2, tp: 2}"), alone.train())
    assert_same_weights(spread.final, alone.final, 1e-5)


def test_a_resume_gives_the_same_bytes(base, tmp_path):
    keys = {"source": base, "train": {"balance_loss": 0.1}}
    keys["schedule"] = {"name": "constant", "warmup_steps": 0}
    whole = Run(tmp_path, "whole", **keys).train()
    parts = Run(tmp_path, "parts", **keys).train("train.steps=3").train("train.threads=2")
    assert contents(parts.final) == contents(whole.final)


@pytest.mark.parametrize(
    ("override", "part"),
    [
        ("model.lora={dora: true}", "DoRA cannot adapt"),
        ("model.lora={modules_to_save: [experts]}", "experts cannot be trained whole"),
        ("model.architecture.num_experts_per_tok=6", "from 1 to 5"),
    ],
)
def test_refusals(override, part, tmp_path):
    run = Run(tmp_path, architecture=oracle.FAMILIES["granitemoe"])
    assert part in refusal("train", run.file, override)


def test_a_dense_model_has_no_balance_loss(tmp_path):
    assert "no experts" in refusal("train", Run(tmp_path).file, "train.balance_loss=0.1")
