import json
import subprocess
from pathlib import Path

import pytest
from support.program import HONE, ROOT

PATIENT = {"name": "early_stopping"}


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ({"callbacks": ["norms", "early_stoping"]}, ["callbacks[1]", "mean `early_stopping`?"]),
        ({"callbacks": ["CheckLoss"]}, ["mean `check_loss`?"]),
        ({"callbacks": ["tensorboard"]}, ["list `tensorboard` under `loggers:`"]),
        ({"loggers": ["comet"]}, ["loggers[0]", "`jsonl`", "`tensorboard`", "`wandb`"]),
        ({"callbacks": ["norms", "Norms"]}, ["callbacks[1]", "listed twice"]),
        (
            {"callbacks": [PATIENT | {"patince": 2}]},
            ["callbacks[0].patince", "`callbacks[0].patience`"],
        ),
        ({"callbacks": [{"name": "norms", "every": 0}]}, ["callbacks[0].every", "at least 1"]),
        ({"loggers": [{"name": "jsonl", "every": 2}]}, ["loggers[0].every", "unknown key"]),
        ({"callbacks": [PATIENT]}, ["set train.eval_every"]),
        ({"callbacks": ["keep_best"], "data": {"eval": None}}, ["set data.eval"]),
        ({"callbacks": [{"name": "keep_best", "metric": "acc"}]}, [".mode", "`min` or `max`"]),
        ({"callbacks": [{"name": "keep_best", "metric": "eval_acc"}]}, ["`eval_accuracy`"]),
        ({"callbacks": ["samples"]}, ["callbacks[0].prompts", "missing"]),
        ({"callbacks": [{"name": "samples", "prompts": []}]}, ["prompts", "give a prompt"]),
        ({"callbacks": [{"name": "samples", "prompts": ["", "a" * 64]}]}, ["[1]", "64 positions"]),
    ],
)
def test_a_bad_entry_is_refused_before_anything_is_written(run, sections, expected):
    message = run.refusal(**sections)
    assert [part for part in expected if part not in message] == [], message
    assert not (run.folder / "config.yaml").exists()


def test_callbacks_do_not_change_the_result(run, twin):
    common = ["model.dropout=0.1", "train.eval_every=2"]
    run.train(*common, loggers=[])
    callbacks = [
        {"name": "norms", "by_layer": True},
        {"name": "samples", "prompts": ["abc"], "every": 1, "temperature": 1, "max_tokens": 4},
        *["rates", "optimizer_values", "early_stopping", "keep_best", "check_loss"],
    ]
    twin.train(*common, callbacks=callbacks)
    weights = "final/model.safetensors"
    assert (run.folder / weights).read_bytes() == (twin.folder / weights).read_bytes()


def test_a_program_registers_its_own_callback(tmp_path):
    program = Path(HONE).parents[1] / "examples/train_with_callback"
    config = ROOT / "examples/callback/train.yaml"
    for steps in [5, 500]:
        overrides = [f"train.steps={steps}", f"output_dir={tmp_path}"]
        subprocess.run([program, config, *overrides], cwd=ROOT, check=True)

    text = (tmp_path / "metrics.jsonl").read_text()
    lines = [json.loads(line) for line in text.splitlines()]
    average = lines[0]["loss"]
    for line in lines:
        average = 0.8 * average + 0.2 * line["loss"]
        assert line["smooth_loss"] == pytest.approx(average, rel=1e-12)
    assert 5 < len(lines) < 500
    assert lines[-1]["smooth_loss"] < 3 <= lines[-2]["smooth_loss"]
