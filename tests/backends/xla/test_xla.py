"""`device: xla` on XLA's plug-in for CPUs, against hone's own CPU back end."""

import json
import math
import os
import re
import subprocess
import sys

import pytest
import yaml
from support import oracle, other_tasks, policies
from support.meshes import assert_same_curve, assert_same_weights
from support.outside import downloaded
from support.program import hone, refusal
from support.runs import TINY, Run, contents, merged, token_rows

DESCENT = {"optimizer": {"name": "sgd", "learning_rate": 0.1}, "train": {"steps": 7}}
LORA = {"rank": 4, "dropout": 0.2}
PAIRS = [{"prompt": "Say " + "a" * i, "chosen": " yes" * i, "rejected": " no"} for i in range(1, 8)]


def compare(make_run, xla, mesh="{dp: 1}"):
    mesh = mesh if "xla_cpu_pjrt" in xla["HONE_PJRT_PLUGIN"] else "{dp: 1}"
    on_cpu = make_run("cpu").train("device=cpu")
    on_xla = make_run("xla").train("device=xla", f"mesh={mesh}", env=xla)
    assert "XLA on" in on_xla.stderr
    assert on_xla.stderr.count("warning") == on_cpu.stderr.count("warning")
    assert_same_curve(on_xla, on_cpu)
    assert_same_weights(on_xla.final, on_cpu.final)


# The last of an epoch's six batches is short.
CASES = {
    "adamw on eight devices": (
        "{dp: 2, fsdp: 2, tp: 2}",
        {
            "optimizer": {"name": "adamw", "learning_rate": 1e-3, "weight_decay": 0.1},
            "data": {"eval_fraction": 0.2},
            "train": {"steps": 20},
        },
    ),
    "dropout in micro-batches": (
        "{dp: 2}",
        {
            "model": {"dropout": 0.1, "architecture": {"attention_dropout": 0.3}},
            "train": {"micro_batch_tokens": 30},
        },
    ),
    "an fsdp that divides no matrix": (
        "{fsdp: 6}",
        {"architecture": TINY | {"intermediate_size": 40}, "data": {"batch_size": 6}},
    ),
    "nf4 and dora": ("{fsdp: 2}", {"model": {"lora": LORA | {"dora": True}, "quantize": "nf4"}}),
    "int8, the tables and copies": (
        "{tp: 2}",
        {
            "model": {
                "lora": LORA
                | {"targets": ".*(q_proj|lm_head|tokens)", "modules_to_save": ["norm"]},
                "quantize": "int8",
            }
        },
    ),
    "experts": (
        "{fsdp: 2}",
        {"architecture": oracle.FAMILIES["granitemoe"], "train": {"balance_loss": 0.1}},
    ),
    "experts with adapters": (
        "{dp: 2, tp: 2}",
        {
            "architecture": oracle.FAMILIES["granitemoe"],
            "model": {"lora": {"rank": 4}, "quantize": "int8"},
            "train": {"steps": 3},
        },
    ),
    "experts with dropout": (
        "{dp: 2}",
        {
            "architecture": oracle.FAMILIES["granitemoe"],
            "model": {"lora": LORA},
            "train": {"steps": 3},
        },
    ),
    "attention and the head in blocks": (
        "{fsdp: 2}",
        {
            "architecture": TINY
            | {"max_position_embeddings": 512, "vocab_size": 110_000, "hidden_size": 8},
            "rows": token_rows(30, longest=44),
            "data": {"batch_size": 30},
            "train": {"steps": 2},
        },
    ),
    "adapters on some layers": (
        "{fsdp: 2}",
        {
            "architecture": TINY | {"num_hidden_layers": 5},
            "model": {"lora": {"rank": 4, "targets": r".*layers\.[1-3]\..*[qv]_proj"}},
        },
    ),
    "muon and rigl": (
        "{fsdp: 2}",
        {
            "optimizer": {"name": "muon", "learning_rate": 3e-3},
            "sparsity": {"algorithm": "rigl", "level": 0.5, "every": 2},
            "callbacks": ["norms"],
        },
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_ways_to_train(case, xla, tmp_path):
    mesh, sections = CASES[case]
    compare(lambda name: Run(tmp_path, name, **merged(DESCENT, sections)), xla, mesh)


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "gemma3_text", "phi3", "smollm3"])
def test_families(family, xla, tmp_path):
    base = oracle.make_model(tmp_path / "base", family)
    compare(lambda name: Run(tmp_path, name, source=base, **DESCENT), xla)


@pytest.mark.parametrize("family", oracle.WITH_NEWER_BLOCKS)
def test_the_newer_blocks(family, xla, tmp_path):
    # Its rows are long enough for attention in blocks.
    rows = token_rows(4, longest=300 if family == "gpt_oss" else 100)
    base = oracle.make_model(tmp_path / "base", family, max_position_embeddings=512)
    keys = merged(DESCENT, {"source": base, "rows": rows, "train": {"steps": 2}})
    compare(lambda name: Run(tmp_path, name, **keys), xla, "{fsdp: 2, tp: 2}")


@pytest.mark.parametrize(
    ("family", "mesh", "model"),
    [
        ("gpt_oss", "{fsdp: 2, ep: 2, tp: 2}", {}),
        ("qwen3_moe", "{dp: 2, ep: 4}", {"lora": {"rank": 4}, "quantize": "nf4"}),
        ("qwen3_moe", "{ep: 2}", {"lora": LORA}),
    ],
    ids=str,
)
def test_experts_are_divided(family, mesh, model, xla, tmp_path):
    count = "num_local_experts" if family == "gpt_oss" else "num_experts"
    base = oracle.make_model(tmp_path / "base", family, **{count: 8})
    keys = merged(DESCENT, {"source": base, "model": model, "train": {"steps": 2}})
    keys["data"] = {"batch_size": 8}
    compare(lambda name: Run(tmp_path, name, **keys), xla, mesh)


@pytest.mark.parametrize("family", ["gpt_oss", "qwen3_5_text"])
def test_rollouts_with_sinks_and_with_a_recurrent_state(family, xla, tmp_path):
    base = policies.make_policy(tmp_path / "base", family)
    keys = merged(DESCENT, {"train": {"steps": 1}, "grpo": {"max_new_tokens": 4}})
    compare(lambda name: policies.grpo_run(tmp_path, base, name=name, **keys), xla, "{dp: 2}")


def test_a_rollout_gathers_the_layers_once(xla, policy, tmp_path):
    flags = f"{xla['XLA_FLAGS']} --xla_dump_to={tmp_path}/dump"
    env = xla | {"XLA_FLAGS": flags, "HONE_CACHE": str(tmp_path)}
    keys = merged(DESCENT, {"train": {"steps": 2}, "grpo": {"max_new_tokens": 4}})
    compare(lambda name: policies.grpo_run(tmp_path, policy, name=name, **keys), env, "{fsdp: 2}")
    programs = [it.read_text() for it in tmp_path.glob("dump/*after_optimizations.txt")]
    # Of the programs that multiply, only the training step fetches the MLP's weights.
    fetch = [bool(re.search(r"48,32\]\S* all-gather", it)) for it in programs if " dot(" in it]
    assert len(fetch) >= 3
    assert sum(fetch) == 1


def test_attention_in_blocks_with_windows_caps_and_dropout(xla, tmp_path):
    architecture = oracle.FAMILIES["gemma2"] | {"max_position_embeddings": 512}
    architecture |= {
        "sliding_window": 150,
        "attention_dropout": 0.2,
        "attn_logit_softcapping": 0.05,
    }
    sections = {"architecture": architecture, "rows": token_rows(8, longest=400)}
    sections |= {"data": {"batch_size": 8}, "train": {"steps": 3}}
    compare(lambda name: Run(tmp_path, name, **merged(DESCENT, sections)), xla, "{dp: 2, tp: 2}")


def test_a_window_reaches_a_shared_prompt_across_another_answer(xla, tmp_path):
    base = policies.make_policy(tmp_path / "base", "mistral")
    config = json.loads((base / "config.json").read_text())
    config |= {"max_position_embeddings": 1024, "sliding_window": 40}
    (base / "config.json").write_text(json.dumps(config))
    rows = [{"prompt": "Say " * 9, "chosen": " x q" * 150, "rejected": " z j" * i} for i in (3, 40)]
    sections = merged(DESCENT, {"task": "dpo", "dpo": {}, "train": {"steps": 2}})
    compare(lambda name: Run(tmp_path, name, source=base, rows=rows, **sections), xla)


@pytest.mark.parametrize("name", ["adafactor", "lamb", "asgd", "rprop"])
def test_optimizers(name, xla, tmp_path):
    sections = {"optimizer": {"name": name}, "train": {"steps": 4}}
    compare(lambda run: Run(tmp_path, run, **sections), xla)


@pytest.mark.parametrize("task", ["dpo", "distill", "grpo", *other_tasks.NAMES])
def test_tasks(task, xla, policy, tmp_path):
    def make_run(name):
        if task == "grpo":
            grpo = {"beta": 0.1, "num_iterations": 2}
            return policies.grpo_run(tmp_path, policy, name=name, grpo=grpo, **DESCENT)
        if task in other_tasks.NAMES:
            return other_tasks.make_run(task, tmp_path, policy, name, **DESCENT)
        own = (
            {"dpo": {}, "rows": PAIRS}
            if task == "dpo"
            else {"distill": {"teacher": str(policy), "alpha": 0.5}}
        )
        return Run(tmp_path, name, source=policy, task=task, **own, **DESCENT)

    compare(make_run, xla, "{dp: 2}")


def test_a_resume_repeats_the_bytes_and_compiles_nothing_new(xla, tmp_path):
    def train(name, steps, programs):
        run = Run(
            tmp_path, name, schedule={"name": "constant", "warmup_steps": 2}, mesh={"fsdp": 2}
        )
        env = xla | {"HONE_STABLEHLO_DIR": str(tmp_path / programs)}
        run.train("device=xla", f"train.steps={steps}", "train.precision=bf16", env=env)
        return run, set(contents(tmp_path / programs).values())

    _, early = train("stopped", 6, "early")
    resumed, _ = train("stopped", 18, "late")
    whole, all_programs = train("whole", 18, "all")
    assert resumed.curve() == whole.curve()
    assert contents(resumed.final) == contents(whole.final)
    assert len(all_programs) <= len(early) + 2
    # The others only move one weight into or out of its stack, or are the update.
    assert sum(b"dot_general" in text for text in all_programs) <= 4


def test_a_checkpoint_moves_between_devices(xla, tmp_path):
    sections = {"schedule": {"name": "constant", "warmup_steps": 0}}
    moved = Run(tmp_path, "moved", **sections).train("train.steps=2")
    moved.train("train.steps=4", "device=xla", "mesh.fsdp=2", env=xla).train("train.steps=6")
    assert_same_curve(moved, Run(tmp_path, "still", **sections).train("train.steps=6"))


@pytest.mark.parametrize(
    ("plugin", "cause"),
    [("", "set HONE_PJRT_PLUGIN"), ("/no/such.so", "/no/such.so"), ("libm.so.6", "no GetPjrtApi")],
)
def test_a_missing_plug_in_is_refused_before_anything_is_written(plugin, cause, tmp_path):
    run = Run(tmp_path)
    assert cause in refusal("train", run.file, "device=xla", env={"HONE_PJRT_PLUGIN": plugin})
    assert not run.path.exists()


WIDE = TINY | {"vocab_size": 65_536, "num_hidden_layers": 6, "max_position_embeddings": 1024}


def test_a_plan_compiles_a_step_in_which_no_device_holds_too_much(xla, tmp_path):
    data = {"max_length": 1024, "batch_size": 8}
    run = Run(
        tmp_path,
        architecture=WIDE,
        data=data,
        mesh={"fsdp": 4, "tp": 2},
        train={"micro_batch_tokens": 2048},
    )
    env = xla | {
        "XLA_FLAGS": f"{xla['XLA_FLAGS']} --xla_dump_to={tmp_path}/dump",
        "HONE_CACHE": str(tmp_path),
    }
    plan = json.loads(
        hone("plan", run.file, "--json", "--emit-stablehlo", tmp_path / "text", env=env).stdout
    )
    assert list(plan["programs"]) == ["zeroing", "micro_batch", "update"]
    state = 16 * plan["parameters"] / 8
    assert state < plan["programs"]["update"]["peak_bytes"] < 1.5 * state
    assert not run.path.exists()

    optimised = "".join(file.read_text() for file in tmp_path.glob("dump/*after_optimizations.txt"))
    shapes = {
        tuple(map(int, sizes.split(","))) for sizes in re.findall(r"= f32\[([\d,]+)\]", optimised)
    }
    # A device has 2,048 tokens and half the vocabulary.
    assert max(map(math.prod, shapes)) < 2048 * 32_768
    assert not [shape for shape in shapes if shape.count(2048) > 1]
    assert {shape for shape in shapes if shape[0] == 6} == {
        (6, 2048, 32),
        *stacked_gradients(shapes),
    }
    assert "all-gather" in optimised


def test_a_plan_counts_the_parts_that_fsdp_can_make(xla, tmp_path):
    file = Run(tmp_path, architecture=WIDE, data={"max_length": 16}, device="xla").file
    plan = json.loads(hone("plan", file, "mesh.fsdp=12", "--compile", "--json", env=xla).stdout)
    state = 16 * plan["parameters"] / 4  # The most that 12 has in common with a side of 32.
    assert plan["mesh"]["fsdp"] == 12
    assert 4 * plan["memory"]["weights"] == state
    assert plan["programs"]["update"]["peak_bytes"] == pytest.approx(state, rel=0.1)
    assert [note for note in plan["notes"] if "4 rows among 12 devices" in note]


def test_a_dialect_keeps_its_mesh_on_the_plug_in_for_cpus():
    words = "maxtext run_name=a dataset_type=synthetic per_device_batch_size=1 device=xla"
    words += " ici_fsdp_parallelism=2 ici_tensor_parallelism=2"
    config = yaml.safe_load(hone("convert", *words.split()).stdout)
    assert (config["mesh"]["fsdp"], config["mesh"]["tp"], config["data"]["batch_size"]) == (2, 2, 4)


def stacked_gradients(shapes):
    """Of six layers: the norms', and an eighth of each matrix's."""
    return {shape for shape in shapes if shape[0] == 6 and math.prod(shape[1:]) <= 32 * 48 / 8}


def test_the_programs_compile_under_jaxlib(xla, tmp_path):
    run = Run(tmp_path, mesh={"fsdp": 2, "tp": 2})
    hone("plan", run.file, "--emit-stablehlo", tmp_path / "text", env=xla)
    flags = f"{xla['XLA_FLAGS'].split()[0]} --xla_force_host_platform_device_count=4"
    command = [sys.executable, "-c", COMPILE_WITH_JAX, *(tmp_path / "text").iterdir()]
    subprocess.run(
        command, env=os.environ | {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu"}, check=True
    )


COMPILE_WITH_JAX = """
import sys
from jax.extend.backend import get_backend, get_compile_options
from jaxlib.xla_client import DeviceList

backend = get_backend()
options = get_compile_options(1, 4, device_assignment=[[0, 1, 2, 3]])
options.executable_build_options.use_spmd_partitioning = True
options.executable_build_options.use_shardy_partitioner = True
assert len(sys.argv) == 4
for file in sys.argv[1:]:
    backend.compile_and_load(open(file).read(), DeviceList(tuple(backend.devices())), options)
"""


@pytest.mark.parametrize(
    "key", ["train.remat=none", "train.kernels=reference", "train.balance_loss=1"]
)
def test_a_plan_names_what_training_refuses(key, xla, tmp_path):
    arguments = [Run(tmp_path).file, "device=xla", key]
    message = refusal("train", *arguments, env=xla).removeprefix("error: ").strip()
    assert message.startswith(key.partition("=")[0])
    assert (
        f"it cannot start: {message}"
        in json.loads(hone("plan", *arguments, "--json").stdout)["notes"]
    )


def test_tp_must_divide_the_model(xla, tmp_path):
    assert "mesh.tp: 3 does not divide" in refusal(
        "train", Run(tmp_path).file, "device=xla", "mesh.tp=3", env=xla
    )


@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_int8_is_near_fp32_on_any_mesh(family, xla, tmp_path):
    sizes = {"hidden_size": 128, "intermediate_size": 200, "num_attention_heads": 2}
    sizes |= {"model_type": family, "num_hidden_layers": 1}
    if family == "qwen3_moe":
        sizes |= {"moe_intermediate_size": 64, "num_experts": 2, "num_experts_per_tok": 2}
    keys = merged(DESCENT, {"train": {"steps": 2}})
    exact, alone, spread = (Run(tmp_path, it, architecture=TINY | sizes, **keys) for it in "abc")
    dumps = {"XLA_FLAGS": f"--xla_dump_to={tmp_path}/dumps"}
    alone.train("device=xla", "train.precision=int8", env=xla | dumps)
    spread.train("device=xla", "train.precision=int8", "mesh={fsdp: 2, tp: 2}", env=xla)
    exact.train()
    for run in (alone, spread):
        assert run.column("loss") == pytest.approx(exact.column("loss"), rel=2e-3)
        assert run.column("grad_norm") == pytest.approx(exact.column("grad_norm"), rel=0.02)
    programs = "".join(it.read_text() for it in tmp_path.glob("dumps/*before_optimizations.txt"))
    assert re.search(r"s32\[[\d,]+\]\S* dot\(", programs)


@pytest.mark.outside
def test_int8_keeps_a_real_models_gradient(xla, tmp_path):
    """With one scale for a row, most of the gradient of 50,000 logits would round to zero."""
    rows = [{"text": "The quick brown fox jumps over the lazy dog, and then goes home."}] * 4
    keys = {"source": downloaded("distilbert/distilgpt2"), "rows": rows, "train": {"steps": 1}}
    exact, narrow = (Run(tmp_path, it, model={"lora": {}}, **keys) for it in "ab")
    narrow.train("device=xla", "train.precision=int8", "mesh.tp=2", env=xla)
    assert narrow.column("grad_norm") == pytest.approx(exact.train().column("grad_norm"), rel=0.1)
