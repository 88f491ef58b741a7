"""GRPO against TRL's trainer, which is given the samples that hone drew."""

import json
import math
import os
import signal
import subprocess
import time

import datasets
import pytest
import trl
from support import oracle, policies
from support.policies import PROMPTS, completions, grpo_run
from support.program import HONE, hone, refusal
from support.runs import contents, write_rows


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return policies.make_policy(tmp_path_factory.mktemp("base"))


# Our keys, and TRL's for the same.
VARIANTS = {
    "grpo": ({"beta": 0.3}, {"loss_type": "grpo", "beta": 0.3}),
    "by token, with the ratio on the KL, at 0.7": (
        {"beta": 0.3, "average": "token", "kl_times_ratio": True, "temperature": 0.7},
        {"loss_type": "bnpo", "beta": 0.3, "use_bias_correction_kl": True, "temperature": 0.7},
    ),
    "dr_grpo": ({"variant": "dr_grpo"}, {"loss_type": "dr_grpo", "scale_rewards": "none"}),
    "a bonus for entropy, at 0.7": (
        {"beta": 0, "entropy_weight": 0.5, "temperature": 0.7},
        {"loss_type": "grpo", "entropy_coef": 0.5, "temperature": 0.7},
    ),
    "dapo": (
        {"variant": "dapo", "epsilon": 0.05, "resample": 0},
        {
            "loss_type": "dapo",
            "epsilon": 0.05,
            "epsilon_high": 0.28,
            "mask_truncated_completions": True,
        },
    ),
    "cispo": (
        {"variant": "cispo", "epsilon_high": 0.1},
        {"loss_type": "cispo", "epsilon_high": 1.1},
    ),
    "rloo": ({"variant": "rloo", "beta": 0.3}, {"beta": 0.3}),
    "gspo": (
        {"variant": "gspo"},
        {
            "loss_type": "grpo",
            "importance_sampling_level": "sequence",
            "epsilon": 3e-4,
            "epsilon_high": 4e-4,
        },
    ),
}


def train_with_trl(run, base, rate, keys):
    is_rloo = "loss_type" not in keys
    tokenizer = policies.tokenizer_of(base)
    rollouts = iter([completions(run, 1), completions(run, 4)])
    rewards = {}

    class Replay(trl.RLOOTrainer if is_rloo else trl.GRPOTrainer):
        def _generate_single_turn(self, prompt_ids, *_, **__):
            samples = next(rollouts)
            assert [tokenizer(sample["prompt"])["input_ids"] for sample in samples] == prompt_ids
            rewards["now"] = [sample["reward"] for sample in samples]
            ids = [sample["ids"] for sample in samples]
            return ids if is_rloo else (ids, None, None)

    arguments = policies.trainer_arguments(run.path.parent)
    arguments |= keys if is_rloo else {"use_bias_correction_kl": False} | keys
    arguments |= {
        "num_generations": 4,
        "per_device_train_batch_size": 8,
        "max_completion_length": 12,
    }
    arguments |= {
        "num_iterations": 3,
        "max_steps": 6,
        "learning_rate": rate,
        "shuffle_dataset": False,
    }
    trainer = Replay(
        str(base),
        lambda **_: rewards["now"],
        (trl.RLOOConfig if is_rloo else trl.GRPOConfig)(**arguments),
        datasets.Dataset.from_list(PROMPTS),
        processing_class=tokenizer,
    )
    trainer.eos_token_ids = list(range(242, 257))
    trainer.train()
    return trainer


@pytest.mark.parametrize("variant", VARIANTS)
def test_losses_and_gradients_are_trls(variant, base, tmp_path):
    ours, theirs = VARIANTS[variant]
    rate = 2.0 if variant == "dr_grpo" else 0.1
    run = grpo_run(
        tmp_path,
        base,
        grpo=ours | {"num_iterations": 3},
        optimizer=policies.DESCENT | {"learning_rate": rate},
    )
    run.train("train.steps=6")
    trainer = train_with_trl(run, base, rate, theirs)
    names = {"loss": "loss", "grad_norm": "grad_norm"}
    if ours.get("beta") and variant != "rloo":
        names["kl"] = "kl"
    if variant not in ("gspo", "rloo"):  # There TRL counts samples, and hone tokens.
        names["clip_share"] = "cispo_clip_ratio" if variant == "cispo" else "clip_ratio/region_mean"
    for name, their_name in names.items():
        assert run.column(name) == pytest.approx(
            policies.logged(trainer, their_name), rel=1e-3, abs=1e-6
        ), name
    rollouts = "kl" if variant == "rloo" else "reward"  # There TRL's reward has the KL in it.
    expected = policies.logged(trainer, rollouts)
    assert run.column(rollouts)[::3] == pytest.approx(expected, rel=1e-4, abs=1e-6)
    assert max(run.column("clip_share")) > 0 and 0 < run.column("cut_off")[0] < 1
    assert max(line.get("sampler_gap", 0) for line in run.metrics()) < 1e-4
    if variant == "grpo":
        assert run.column("entropy")[0] == pytest.approx(
            policies.logged(trainer, "entropy")[0], rel=1e-4
        )
    policies.assert_same_change(run.final, trainer.model, base)


def test_flat_groups_get_the_bonus_for_entropy(base, tmp_path):
    code = "def same(completions, **_):\n    return [1.0] * len(completions)"
    run = grpo_run(tmp_path, base, code, grpo={"beta": 0, "entropy_weight": 0.5})
    (step,) = run.train("train.steps=1").metrics()
    assert step["loss"] == pytest.approx(-0.5 * step["entropy"], rel=1e-4)
    assert step["flat_groups"] == 1 and step["grad_norm"] > 0


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_how_the_work_is_cut_up_changes_nothing(family, tmp_path):
    base = policies.make_policy(tmp_path / "base", family)
    sections = {
        "model": {"lora": {"rank": 4}},
        "optimizer": policies.DESCENT | {"learning_rate": 0.1},
    }
    whole = grpo_run(tmp_path, base, name="whole", **sections).train("train.steps=3")
    # With one sample in a micro-batch, no prompt is shared.
    for i, keys in enumerate(
        [
            ["train.micro_batch_tokens=1"],
            ["grpo.max_sequences=3", "train.threads=2"],
            ["train.kernels=reference"],
        ]
    ):
        run = grpo_run(tmp_path, base, name=f"run{i}", **sections).train("train.steps=3", *keys)
        assert [line["ids"] for line in completions(run)] == [
            line["ids"] for line in completions(whole)
        ]
        for name in ("grad_norm", "kl"):
            assert run.column(name) == pytest.approx(whole.column(name), rel=1e-3, abs=1e-9)
    assert contents(tmp_path / "run1/final") == contents(whole.final)
    assert len({tuple(line["ids"]) for line in completions(whole, 1)}) == 8


def test_a_tiny_model_learns_a_toy_reward(base, tmp_path):
    held_out = write_rows(tmp_path / "held.jsonl", [{"prompt": f"Try {i}"} for i in range(8)])
    run = grpo_run(
        tmp_path,
        base,
        data={"eval": held_out},
        grpo={"beta": 0, "num_generations": 8, "pass_reward": 0.35},
    )
    run.train("train.steps=60", "optimizer.learning_rate=0.01")
    before, after = json.loads(
        hone("eval", run.file, "--checkpoint", "base", "--checkpoint", "final", "--json").stdout
    )
    assert before["reward"] < 0.3 < 0.7 < after["reward"]
    assert before["pass@1"] < before["pass@8"] < after["pass@1"] <= after["pass@8"] == 1
    assert (
        after["reward"]
        == run.metrics()[-1]["eval_reward"]
        == run.metrics()[-1]["eval_reward/letters"]
    )


@pytest.mark.parametrize("start", ["every weight", "lora", "an adapter"])
def test_a_killed_run_resumes_to_the_same_bytes(start, base, tmp_path):
    sections = {"grpo": {"num_iterations": 2}, "checkpoint": {"every": 3}, "train": {"steps": 60}}
    source = base
    if start != "every weight":
        sections["model"] = {"lora": {"rank": 4, "alpha": 8, "dropout": 0.1}, "quantize": "nf4"}
    if start == "an adapter":
        source = tmp_path / "adapter"
        oracle.make_adapter(source, base)
        sections["model"]["lora"]["dropout"] = 0
    whole = grpo_run(tmp_path, source, name="whole", **sections).train()
    assert whole.column("kl")[0] == 0 < whole.column("kl")[10]
    run = grpo_run(tmp_path, source, **sections)
    for step, how in [(3, signal.SIGKILL), (15, signal.SIGTERM), (27, signal.SIGKILL)]:
        with subprocess.Popen([HONE, "train", run.file], stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and max(run.steps_saved(), default=0) < step:
                time.sleep(0.002)
            os.kill(process.pid, how)
    run.train()
    assert run.curve() == whole.curve()
    assert completions(run) == completions(whole)
    assert contents(run.final) == contents(whole.final)
    ours, theirs = (contents(each.path / "checkpoints/step-57") for each in (run, whole))
    assert ours["callbacks.safetensors"] == theirs["callbacks.safetensors"]


def test_equal_rewards_give_no_gradient_and_a_warning(base, tmp_path):
    run = grpo_run(
        tmp_path,
        base,
        "def same(completions): return [0.1] * len(completions)",
        grpo={"beta": 0, "num_generations": 3},
    )
    run.train("train.steps=12")
    assert run.stderr.count("Only differences are learned from") == 1
    assert {line["advantage"] for line in completions(run)} == {0}
    assert set(run.column("grad_norm")) == set(run.column("sampler_gap")) == {0}
    assert set(run.column("flat_groups")) == {1}


def test_the_kl_stays_finite_and_not_negative(base, tmp_path):
    for i, rate in enumerate([1e-9, 300]):
        run = grpo_run(
            tmp_path,
            base,
            name=f"run{i}",
            optimizer=policies.DESCENT | {"learning_rate": rate, "max_grad_norm": 1},
        )
        run.train("train.steps=4", "grpo.num_iterations=4")
        assert all(math.isfinite(kl) and kl >= 0 for kl in run.column("kl"))
    assert max(run.column("kl")) > 1e6


def test_the_plain_kl_is_the_mean_log_ratio(base, tmp_path):
    run = grpo_run(tmp_path, base, grpo={"kl": "plain"}, checkpoint={"every": 1}).train(
        "train.steps=2"
    )
    hone("export", run.path / "checkpoints/step-1", tmp_path / "policy")
    tokenizer, gaps = policies.tokenizer_of(base), []
    models = [oracle.load_model(folder) for folder in (tmp_path / "policy", base)]
    for sample in completions(run, 2):
        prompt, ids = tokenizer(sample["prompt"])["input_ids"], sample["ids"]
        new, old = (
            oracle.logits(m, [prompt + ids]).log_softmax(-1)[len(prompt) - 1 : -1] for m in models
        )
        gaps += (new - old)[range(len(ids)), ids].tolist()
    assert run.column("kl")[1] == pytest.approx(sum(gaps) / len(gaps), abs=1e-5)


def test_stop_strings_end_a_sample_and_stay_in_it(base, tmp_path):
    run = grpo_run(tmp_path, base, grpo={"stop": list("abcdefghijklmnop")}).train("train.steps=3")
    stopped = [line["completion"] for line in completions(run) if line["ending"] == "stop_string"]
    assert stopped and all(
        [c in "abcdefghijklmnop" for c in text].index(True) == len(text) - 1 for text in stopped
    )


def test_long_prompts_are_dropped_and_counted(base, tmp_path):
    run = grpo_run(tmp_path, base, data={"max_length": 8})
    assert "dropped this prompt and 2 more" in run.train("train.steps=1").stderr
    assert "every prompt" in refusal("data", run.file, "data.max_length=4")


def test_dapo_replaces_flat_groups_and_a_resume_repeats_them(base, tmp_path):
    code = """
def even(completions, answer, **_):
    return [len(text) if int(it) % 2 == 0 else 0 for text, it in zip(completions, answer)]
"""
    grpo = {"variant": "dapo", "num_iterations": 2, "resample": 8}
    whole = grpo_run(tmp_path, base, code, "whole", grpo=grpo).train()
    assert set(whole.column("resampled")) == {0.5}
    assert set(whole.column("flat_groups")) == {0}
    assert {len(line["prompt"]) % 2 for line in completions(whole)} == {0}
    broken = grpo_run(tmp_path, base, code, "broken", grpo=grpo).train("train.steps=3").train()
    assert contents(broken.final) == contents(whole.final)
    plain = grpo_run(tmp_path, base, code, "plain", grpo=grpo | {"resample": 0})
    assert plain.train("train.steps=1").column("reward") == whole.column("reward")[:1]
