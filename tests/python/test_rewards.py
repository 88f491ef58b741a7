"""Callables as GRPO's rewards, against the same functions in a file."""

import asyncio
import random
from pathlib import Path

import pytest
from support.policies import PROMPTS, SHARE_OF_LETTERS, grpo_run
from support.runs import contents

import hone

FUNCTIONS = {}
exec(SHARE_OF_LETTERS, FUNCTIONS)
letters = FUNCTIONS["letters"]


@pytest.fixture(scope="module")
def by_file(tmp_path_factory, policy):
    return grpo_run(tmp_path_factory.mktemp("file"), policy, train={"steps": 3}).train()


def trainer(by_file, rewards, *overrides, **keys):
    return hone.Trainer(
        by_file.file, "output_dir=run", *overrides, grpo={"rewards": rewards}, **keys
    )


def test_a_callable_gives_the_bytes_that_its_file_does(by_file):
    result = trainer(by_file, [letters], data={"train": PROMPTS}).fit()
    assert [line | {"seconds": None} for line in result.metrics] == by_file.curve()
    assert contents("run/final") == contents(by_file.final)


def test_a_mesh_calls_a_closure_in_this_process(by_file):
    texts = []

    def noted(completions):
        texts.extend(completions)
        return letters(completions)

    result = trainer(by_file, noted, mesh={"dp": 2}).fit()
    assert [line["reward"] for line in result.metrics] == pytest.approx(by_file.column("reward"))
    assert len(texts) == 2 + 3 * 2 * 4  # Each process tries it once.


def test_callables_mix_with_other_rewards_and_keep_a_files_conventions(by_file):
    async def column(answer, completions):
        return [float(text) for text in answer]

    rewards = [
        {"name": column, "weight": 2},
        lambda text, truth: int(truth),
        lambda completions: [None] * len(completions),
        str(by_file.file.parent / "rewards.py"),
    ]

    async def as_in_a_notebook():
        return trainer(by_file, rewards, "train.steps=1").fit()

    state = random.getstate()
    (line,) = asyncio.run(as_in_a_notebook()).metrics
    assert random.getstate() == state
    assert (line["reward/column"], line["reward/lambda"], line["reward/lambda_2"]) == (
        1.5,
        1.5,
        None,
    )
    assert line["reward"] == pytest.approx(4.5 + by_file.column("reward")[0])


def test_validation_calls_them(by_file):
    scores = trainer(by_file, lambda text, truth: int(truth), data={"eval": PROMPTS}).validate()
    assert scores["eval_reward"] == 3.5


def test_a_failure_names_the_sample_and_saves_the_run(by_file):
    def fragile(completions, answer):
        return [1 / (int(text) - 4) for text in answer]

    message = r"fragile, on sample 1 of .*:4 .*raised ZeroDivisionError at line.*saved at step 1"
    with pytest.raises(hone.Error, match=message) as caught:
        trainer(by_file, fragile).fit()
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert Path("run/checkpoints/step-1").exists()


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda completions: "good", "on a trial answer.*return a list"),
        (lambda completions, level: level, "on a trial answer.*level"),
        ({"name": letters, "timeout": 5}, r"rewards\[0\]\.timeout: a callable cannot be stopped"),
    ],
)
def test_one_that_cannot_work_is_refused_before_any_step(by_file, reward, message):
    with pytest.raises(hone.InputError, match=message):
        trainer(by_file, reward).fit()
    assert not Path("run").exists()
