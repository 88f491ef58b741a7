"""early_stopping and keep_best, on a run whose evaluation loss falls and then rises."""

import json
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM

LONG = ["train.steps=40", "train.eval_every=2"]


def stopping(**options):
    return [{"name": "early_stopping"} | options]


def best_step(run, metric="eval_loss", pick=min):
    scores = run.column(metric)
    return pick(scores, key=scores.get)


def record(run):
    return json.loads((run.folder / "best/score.json").read_text())


def test_a_run_stops_when_patience_ends_and_resumes_do_not_renew_it(run):
    stderr = run.train(*LONG, callbacks=stopping())
    best = best_step(run)
    losses = run.column("loss")
    assert best > 2
    assert max(losses) == best + 3 * 2
    assert f"eval_loss has not improved since step {best}" in stderr

    for step in [best + 4, best + 6]:
        run.rewind(step)
        run.train(*LONG, callbacks=stopping())
        assert run.column("loss") == losses

    assert "raise the patience" in run.train(*LONG, "train.steps=50", callbacks=stopping())
    assert run.column("loss") == losses
    run.train(*LONG, "train.steps=60", callbacks=stopping(patience=4))
    assert max(run.column("loss")) == best + 4 * 2


@pytest.mark.parametrize("options", [{"min_delta": 100}, {"mode": "max"}])
def test_mode_and_min_delta_decide_what_a_gain_is(run, options):
    run.train(*LONG, callbacks=stopping(patience=2, **options))
    assert max(run.column("loss")) == 6


def test_the_evaluation_at_a_runs_end_costs_no_patience(run):
    callbacks = stopping(patience=2, min_delta=100)
    run.train("train.steps=3", "train.eval_every=2", callbacks=callbacks)
    run.train(*LONG, callbacks=callbacks)
    assert max(run.column("loss")) == 6


def test_scores_on_other_data_do_not_count_but_on_moved_data_they_do(run, material, tmp_path):
    callbacks = stopping(patience=3, min_delta=100)
    run.train("train.steps=4", "train.eval_every=2", callbacks=callbacks)
    moved = shutil.copy(material / "eval.jsonl", tmp_path)
    run.train(*LONG, f"data.eval={moved}", callbacks=callbacks)
    assert max(run.column("loss")) == 8

    run.rewind(4)
    stderr = run.train(*LONG, f"data.eval={material}/other.jsonl", callbacks=callbacks)
    assert "earlier scores no longer count" in stderr
    assert max(run.column("loss")) == 12


def test_the_best_model_scores_as_recorded_in_transformers(run, material):
    run.train(*LONG, callbacks=["keep_best"])
    best = best_step(run)
    assert 2 < best < 40
    assert (record(run)["step"], record(run)["value"]) == (best, run.column("eval_loss")[best])

    model = AutoModelForCausalLM.from_pretrained(run.folder / "best")
    rows = (material / "eval.jsonl").read_text().splitlines()
    ids = torch.tensor([json.loads(row)["input_ids"] for row in rows])
    assert model(ids, labels=ids).loss.item() == pytest.approx(record(run)["value"], rel=1e-5)
    assert [path.name for path in run.folder.iterdir() if "best" in path.name] == ["best"]


def test_the_best_accuracy_of_a_named_set_is_its_highest(run, material):
    sets = {"seen": str(material / "train.jsonl"), "new": str(material / "eval.jsonl")}
    callbacks = [{"name": "keep_best", "metric": "eval_seen_accuracy"}]
    run.train(*LONG, data={"eval": sets}, callbacks=callbacks)
    assert record(run)["step"] == best_step(run, "eval_seen_accuracy", max)


@pytest.mark.parametrize("cut_off", ["between replacements", "before the swap", "between renames"])
def test_a_best_model_newer_than_the_checkpoint_survives_a_resume(run, cut_off):
    run.train(*LONG, callbacks=["keep_best"])
    best, waiting = run.folder / "best", run.folder / "best.next"
    weights = (best / "model.safetensors").read_bytes()
    run.rewind(2)
    if cut_off == "before the swap":
        shutil.copytree(best, waiting)
    if cut_off == "between renames":
        best.rename(waiting)
    run.train(*LONG, callbacks=["keep_best", *stopping(patience=1, min_delta=100)])
    assert max(run.column("loss")) < record(run)["step"]
    assert (best / "model.safetensors").read_bytes() == weights
    assert not waiting.exists()


def test_a_model_from_an_attempt_without_checkpoints_sets_no_mark(run):
    run.train(*LONG, callbacks=["keep_best"])
    run.rewind(0)
    run.train("train.steps=2", "optimizer.learning_rate=1e-4", callbacks=["keep_best"])
    assert record(run)["step"] == 2
