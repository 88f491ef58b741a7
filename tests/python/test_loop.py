"""The lower level and generation, against the command, transformers and torch.optim."""

import json
import os
import signal
from pathlib import Path

import pytest
import torch
from support import oracle, program
from support.policies import DESCENT, assert_same_change, grpo_run, tokenizer_of
from support.runs import Run, contents, token_rows, write_rows

import hone

ROWS = token_rows(8)
PROMPTS = ["Say a", "Why?", "One, two,"]


def loop_on(policy, steps=2, **keys):
    config = {
        "output_dir": "run",
        "model": {"source": policy},
        "optimizer": DESCENT | {"learning_rate": 0.1},
        "schedule": {"name": "constant"},
        "train": {"steps": steps, "precision": "fp32", "micro_batch_tokens": 64},
    }
    return hone.Loop(config, **keys)


def their_log_probabilities(model, row):
    ids, labels = torch.tensor(row["input_ids"]), torch.tensor(row["labels"])
    every = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
    return every[labels[1:] != -100]


@pytest.mark.parametrize("task", ["sft", "grpo"])
def test_the_tasks_own_batches_give_the_commands_bytes_across_a_resume(tmp_path, policy, task):
    run = (
        grpo_run(tmp_path, policy, name="theirs") if task == "grpo" else Run(tmp_path, "theirs")
    ).train()
    for last in [3, 8]:
        with hone.Loop(run.file, output_dir="run") as loop:
            for step in loop.steps():
                loss = loop.forward_backward()["loss"]
                assert loop.step()["loss"] == loss == run.column("loss")[step - 1]
                if step == last:
                    break
        assert Path("run/final").exists() == (last == 8)
    assert contents("run/final") == contents(run.final)
    with hone.Loop(run.file, output_dir="run") as loop:
        assert (loop.steps_done, list(loop.steps())) == (8, [])


def test_weighted_rows_accumulate_as_in_torch(policy):
    model = oracle.load_model(policy)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    first, second = ROWS[:5], ROWS[5:]
    counts = [len(their_log_probabilities(model, row)) for row in second]
    weights = [-1.5, torch.linspace(-1, 1, counts[1]), 2]
    with loop_on(policy, data={"eval": ROWS}) as loop:
        for _ in loop.steps():
            theirs = [their_log_probabilities(model, row) for row in second]
            for ours, row in zip(loop.log_probabilities(second), theirs, strict=True):
                assert ours == pytest.approx(row.tolist(), rel=1e-4)
            plain = model(**oracle.padded(first)).loss
            weighted = -sum((w * row).sum() for w, row in zip(weights, theirs, strict=True)) / sum(
                counts
            )
            (plain + weighted).backward()
            optimizer.step()
            optimizer.zero_grad()
            assert loop.forward_backward(first)["loss"] == pytest.approx(plain.item(), rel=1e-5)
            loop.forward_backward(second, weights)
            metrics = loop.step()
            assert metrics["loss"] == pytest.approx((plain + weighted).item(), rel=1e-5)
    assert metrics["eval_loss"] == pytest.approx(model(**oracle.padded(ROWS)).loss.item(), rel=1e-5)
    assert_same_change(Path("run/final"), model, policy)


@pytest.mark.parametrize("reduction", ["token_mean", "sequence_mean", "row_sum"])
def test_rows_of_text_are_read_and_averaged_as_a_files_are(policy, reduction):
    rows = [{"q": prompt, "a": prompt * 2} for prompt in PROMPTS]
    data = {"train": rows, "columns": {"prompt": "q", "completion": "a"}}
    with loop_on(policy, data=data, train={"loss_reduction": reduction}) as loop:
        assert loop.forward_backward(rows) == pytest.approx(loop.forward_backward(), rel=1e-6)


def test_samples_come_from_the_present_weights_and_can_be_trained_on(policy):
    with loop_on(policy) as loop:
        loop.forward_backward(ROWS)
        loop.step()
        groups = loop.sample(PROMPTS, 2, max_tokens=6)
        assert loop.sample(PROMPTS, 2, max_tokens=6) != groups
        saved = loop.save()
        samples = [sample for group in groups for sample in group]
        for sample, scored in zip(samples, loop.log_probabilities(samples), strict=True):
            assert sample.log_probabilities == pytest.approx(scored, rel=1e-4)
        greedy = loop.sample(PROMPTS, max_tokens=6, temperature=0)
    assert saved == Path("run/checkpoints/step-1")
    assert hone.load(saved).sample(PROMPTS, max_tokens=6, temperature=0) == greedy
    with loop_on(policy) as resumed:
        assert resumed.sample(PROMPTS, 2, max_tokens=6) == groups


def test_misuse_is_refused_and_loses_no_gradient(policy):
    with loop_on(policy, steps=1, output_dir="plain") as plain:
        plain.forward_backward(ROWS)
        expected = plain.step()["grad_norm"]
    with loop_on(policy, steps=1) as loop:
        with pytest.raises(hone.InputError, match="call forward_backward first"):
            loop.step()
        loop.forward_backward(ROWS)
        for arguments, message in [
            ((), r"data\.train: missing"),
            (([],), "there are none"),
            (([ROWS[0], {"text": "a" * 99}],), r"rows\[1\]: it has 100 tokens"),
            (([{"prompt": "a", "completion": ""}],), r"rows\[0\]: it has nothing to score"),
            ((ROWS, [1]), "there are 1 for 8 rows"),
            ((ROWS[:1], [[1] * 99]), r"weights\[0\]: there are 99"),
            ((ROWS[:1], ["1"]), r"weights\[0\]: give a number"),
            ((ROWS[:1], [float("nan")]), "weights: "),
        ]:
            with pytest.raises(hone.InputError, match=message):
                loop.forward_backward(*arguments)
        assert loop.step()["grad_norm"] == expected
        with pytest.raises(hone.InputError, match="the run has ended"):
            loop.forward_backward(ROWS)
    with pytest.raises(hone.InputError, match="closed"):
        loop.sample("a")
    with pytest.raises(hone.InputError, match="mesh: a Loop runs in one process"):
        loop_on(policy, mesh={"dp": 2})


def test_ctrl_c_saves_the_last_whole_step(policy):
    interrupt = lambda run, metrics: os.kill(os.getpid(), signal.SIGINT)  # noqa: E731
    with pytest.raises(KeyboardInterrupt), loop_on(policy, callbacks=interrupt) as loop:
        loop.forward_backward(ROWS)
        loop.step()
    assert os.listdir("run/checkpoints") == ["step-1"]


def test_a_step_that_diverges_is_not_saved(policy):
    with pytest.raises(hone.Error, match="step 1"), loop_on(policy) as loop:
        loop.forward_backward(ROWS[:1], [1e300])
        loop.step()
    assert os.listdir("run/checkpoints") == []


def test_greedy_answers_are_those_of_transformers(policy):
    tokenizer, theirs, ours = tokenizer_of(policy), oracle.load_model(policy), hone.load(policy)
    for prompt, (sample,) in zip(
        PROMPTS, ours.sample(PROMPTS, max_tokens=10, temperature=0), strict=True
    ):
        ids = tokenizer(prompt, return_tensors="pt").input_ids
        whole = theirs.generate(ids, max_new_tokens=10, do_sample=False)[0].tolist()
        assert sample.prompt_ids + sample.ids == whole
        assert ours.generate(prompt, max_tokens=10) == sample.text


def test_seeded_samples_are_the_commands(policy):
    flags = ["--temperature=0.8", "--top-k=40", "--seed=7", "--max-tokens=10", "--json"]
    options = {"temperature": 0.8, "top_k": 40, "seed": 7, "max_tokens": 10}
    model = hone.load(policy)
    lone = json.loads(program.hone("generate", policy, "--prompt=Why?", *flags).stdout)
    assert model.sample("Why?", **options) == [[hone.Sample(**lone)]]
    file = write_rows(Path("prompts.jsonl"), [{"prompt": prompt} for prompt in PROMPTS])
    lines = program.hone("generate", policy, f"--input={file}", *flags).stdout.split("\n")[:-1]
    assert model.generate(iter(PROMPTS), **options) == [json.loads(line)["text"] for line in lines]


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("a", {"max_tokens": 0}, "max_tokens: use a whole number"),
        ("a", {"temperature": float("nan")}, "temperature: use 0 or more"),
        ("a", {"stop": ""}, "stop: give some text"),
        (["a", 3], {}, r"prompts\[1\]: give text"),
        (["a", "a" * 99], {}, r"prompts\[1\]: the prompt has 99 tokens"),
        ([{"role": "user", "content": "a"}], {}, "chat template"),
    ],
)
def test_bad_requests_are_refused(policy, prompt, options, message):
    with pytest.raises(hone.InputError, match=message):
        hone.load(policy).generate(prompt, **options)
