"""`device: xla` on XLA's plug-in for CPUs, against hone's own CPU back end."""

import pytest
from support import oracle, policies
from support.meshes import assert_same_curve, assert_same_weights
from support.program import refusal
from support.runs import TINY, Run, contents, merged, token_rows

DESCENT = {"optimizer": {"name": "sgd", "learning_rate": 0.1}, "train": {"steps": 7}}
LORA = {"rank": 4, "dropout": 0.2}
PAIRS = [{"prompt": "Say " + "a" * i, "chosen": " yes" * i, "rejected": " no"} for i in range(1, 8)]


def compare(make_run, xla, mesh="{dp: 1}"):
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


@pytest.mark.parametrize("name", ["adafactor", "lamb", "asgd", "rprop"])
def test_optimizers(name, xla, tmp_path):
    sections = {"optimizer": {"name": name}, "train": {"steps": 4}}
    compare(lambda run: Run(tmp_path, run, **sections), xla)


@pytest.mark.parametrize("task", ["dpo", "distill", "grpo"])
def test_tasks(task, xla, policy, tmp_path):
    def make_run(name):
        if task == "grpo":
            grpo = {"beta": 0.1, "num_iterations": 2}
            return policies.grpo_run(tmp_path, policy, name=name, grpo=grpo, **DESCENT)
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
    assert len(all_programs) <= len(early) + 2 < 12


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
