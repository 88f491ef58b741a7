"""`mesh.ep`: each process has some of the experts, and the numbers are those of one process."""

import json

import pytest
from support import oracle, policies
from support.dialects import converted, plan
from support.meshes import assert_same_curve, assert_same_weights, compare
from support.program import refusal
from support.runs import Run, contents, merged, token_rows

DESCENT = {"name": "sgd", "learning_rate": 0.1}
LORA = {"rank": 4, "dropout": 0.2}
EP = "{ep: 2}"


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    return oracle.make_model(
        tmp_path_factory.mktemp("mixture") / "base", "qwen3_moe", num_experts=8
    )


@pytest.mark.parametrize("mesh", ["{ep: 4}", "{fsdp: 2, ep: 2, tp: 2}", "{dp: 2, ep: 2}"])
def test_uneven_work_gives_the_numbers_of_transformers(mesh, mixture, tmp_path):
    """The processes have unequal numbers of micro-batches; in the last step only one has any."""
    rows = token_rows(21)
    keys = {"data": {"shuffle": False}, "train": {"steps": 6, "micro_batch_tokens": 20}}
    keys["schedule"] = {"name": "cosine", "warmup_steps": 2}
    run = Run(tmp_path, source=mixture, rows=rows, **keys).train(f"mesh={mesh}")
    expected = oracle.train(
        oracle.load_model(mixture), rows, steps=6, batch_size=4, rate=3e-3, warmup=2
    )
    for name in ("loss", "grad_norm"):
        assert run.column(name) == pytest.approx([step[name] for step in expected], abs=1e-4)


BLOCKS = {
    "gpt_oss": {"num_local_experts": 6},
    "deepseek_v3": {},
    "gemma4_text": oracle.GEMMA4_EXPERTS,
}


@pytest.mark.parametrize("family", BLOCKS)
def test_biases_dense_layers_and_norms_after_the_experts(family, tmp_path):
    base = oracle.make_model(tmp_path / "base", family, **BLOCKS[family])
    keys = {"source": base, "optimizer": DESCENT, "train": {"steps": 3, "remat": "full"}}
    compare(lambda name: Run(tmp_path, name, **keys), "{fsdp: 2, ep: 2}")


CASES = {
    "qlora with dropout": {"model": {"lora": LORA, "quantize": "nf4"}},
    "lora on attention alone": {"model": {"lora": {"targets": ["q_proj"], "experts": False}}},
    "a frozen first layer": {"model": {"freeze": ["embed_tokens", "layers.0"]}},
    "the balance loss in reference kernels": {"train": {"balance_loss": 1, "kernels": "reference"}},
    "adafactor": {"optimizer": {"name": "adafactor", "learning_rate": 3e-3}},
    "sparsity": {"sparsity": {"algorithm": "gmp", "level": 0.5, "every": 2}},
}


@pytest.mark.parametrize("case", CASES)
def test_ways_to_train(case, mixture, tmp_path):
    keys = merged({"optimizer": DESCENT, "train": {"steps": 4}}, CASES[case])
    compare(lambda name: Run(tmp_path, name, source=mixture, **keys), EP)


def test_a_checkpoint_resumes_exactly_and_on_another_mesh(mixture, tmp_path):
    def make(name):
        return Run(tmp_path, name, source=mixture, schedule={"name": "constant"})

    whole = make("whole").train(f"mesh={EP}")
    resumed = make("resumed").train(f"mesh={EP}", "train.steps=3").train(f"mesh={EP}")
    assert contents(resumed.final) == contents(whole.final)
    moved = make("moved").train("mesh={fsdp: 2, ep: 2}", "train.steps=3").train("mesh.tp=2")
    assert_same_curve(moved, whole)
    assert_same_weights(moved.final, whole.final, 1e-3)


@pytest.mark.parametrize("lora", [None, {"rank": 4}], ids=str)
def test_a_reference_model_and_rollouts_of_unequal_lengths(lora, tmp_path):
    policy = policies.make_policy(tmp_path / "base", "qwen3_moe")
    keys = {"model": {"lora": lora}, "optimizer": DESCENT, "train": {"steps": 3}}
    keys |= {"grpo": {"beta": 0.1}, "data": {"batch_size": 3}}
    runs = compare(lambda name: policies.grpo_run(tmp_path, policy, name=name, **keys), EP)
    alone, spread = ([line["ids"] for line in policies.completions(run)] for run in runs)
    assert alone == spread


@pytest.mark.parametrize("mesh", ["{fsdp: 2}", "{fsdp: 2, ep: 2}"])
def test_a_rollout_gathers_the_layers_once(mesh, tmp_path):
    policy = policies.make_policy(tmp_path / "base", "qwen3_moe")
    keys = {"model": {"lora": {"rank": 4}}, "optimizer": DESCENT, "train": {"steps": 2}}
    keys |= {"grpo": {"max_new_tokens": 24}, "data": {"batch_size": 3}}
    gathers, samples = [], []
    for name in ("true", "false"):
        run = policies.grpo_run(tmp_path, policy, name=name, **keys)
        run.train(f"mesh={mesh}", f"grpo.gather_weights={name}", "--profile")
        events = json.loads((run.path / "profile.json").read_text())["traceEvents"]
        gathers.append(sum(it["name"] == "all-gather" for it in events))
        samples.append([line["ids"] for line in policies.completions(run)])
    assert samples[0] == samples[1]
    assert 0 < 3 * gathers[0] < gathers[1]


def test_one_process_asks_for_the_reference_while_another_trains(tmp_path):
    policy = policies.make_policy(tmp_path / "base", "qwen3_moe")
    rows = [{"prompt": "p" * i, "chosen": "c" * (8 - i), "rejected": "r" * i} for i in range(1, 8)]
    keys = {"task": "dpo", "model": {"lora": {"rank": 4}}, "optimizer": DESCENT}
    keys |= {"data": {"batch_size": 3}, "train": {"micro_batch_tokens": 12}}
    compare(lambda name: Run(tmp_path, name, source=policy, rows=rows, **keys), EP)


def test_the_plan_divides_only_the_experts():
    words = ["maxtext", "model_name=mixtral-8x7b", "dataset_type=synthetic", "--on=h100:8"]
    whole, divided = (plan(*words, f"mesh={{{axis}: 8}}") for axis in ("dp", "ep"))
    experts = 4 * 32 * 8 * 3 * 4096 * 14336
    assert whole["memory"]["weights"] - divided["memory"]["weights"] == experts * 7 // 8
    assert divided["mesh"]["ep"] == 8


def test_maxtexts_axis_is_kept_where_there_are_experts():
    words = ["maxtext", "ici_expert_parallelism=4", "--on=v6e-8"]
    assert converted(*words, "model_name=mixtral-8x7b")["mesh"] == {
        "dp": 1,
        "fsdp": 2,
        "tp": 1,
        "ep": 4,
    }
    assert converted(*words)["mesh"] == {"dp": 1, "fsdp": 8, "tp": 1}


def test_refusals(mixture, tmp_path):
    assert "has no experts" in refusal("train", Run(tmp_path).file, "mesh.ep=2")
    assert "3 does not divide" in refusal("train", Run(tmp_path, source=mixture).file, "mesh.ep=3")
