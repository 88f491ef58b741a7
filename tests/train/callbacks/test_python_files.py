"""Callbacks that the YAML names, and the loggers wandb and mlflow with their real clients."""

import json
import struct

import mlflow
import pytest
from support.program import hone, refusal
from support.runs import TINY, Run
from wandb.proto.wandb_internal_pb2 import Record

BYTES = {"architecture": TINY | {"vocab_size": 257}, "tokenizer": {"source": "bytes"}}
COUNTER = """
import json
import hone
class Counter(hone.Callback):
    def __init__(self, by, fail_at=None):
        self.by, self.fail_at, self.count = by, fail_at, 0

    def load(self, state):
        self.count = state

    def save(self):
        return self.count

    def after_update(self, run, metrics):
        self.count += self.by
        metrics["count"] = min(self.count, 4 * self.by)
        if run.step == self.fail_at:
            raise KeyError("oops")

    def on_finish(self, run):
        said = run.generate(["a", "bc"], max_tokens=4)
        (run.folder / "said.json").write_text(json.dumps(said))
"""


def counting_run(folder, name="run", **options):
    (folder / "counter.py").write_text(COUNTER)
    callbacks = [{"name": str(folder / "counter.py"), "by": 2} | options]
    callbacks += [{"name": "early_stopping", "metric": "count", "mode": "max", "patience": 2}]
    return Run(folder, name, callbacks=callbacks, **BYTES)


@pytest.mark.parametrize("mesh", ["mesh.fsdp=1", "mesh.fsdp=2"])
def test_a_file_adds_a_metric_that_stops_the_run_and_generates(mesh, tmp_path):
    run = counting_run(tmp_path).train(mesh)
    assert run.column("count") == [2, 4, 6, 8, 8, 8]
    said = [
        json.loads(hone("generate", run.path, "--prompt", it, "--max-tokens", 4, "--json").stdout)[
            "text"
        ]
        for it in ("a", "bc")
    ]
    assert json.loads((run.path / "said.json").read_text()) == said


def test_after_an_exception_the_run_is_saved_with_the_callbacks_state(tmp_path):
    stderr = counting_run(tmp_path, fail_at=2).train(status=1).stderr
    assert "raised KeyError at line 18: 'oops'; the run is saved at step 2" in stderr
    assert counting_run(tmp_path).train().metrics()[2]["count"] == 6


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("gone.py", "no such file"),
        ("counter.py:Count", "no class or function `Count`"),
        ("{name: counter.py, by: 1, bye: 2}", "unexpected keyword argument 'bye'"),
    ],
)
def test_a_wrong_entry_is_refused(entry, message, tmp_path):
    run = counting_run(tmp_path)
    assert message in refusal("train", run.file, f"callbacks=[{entry}]", cwd=tmp_path)
    assert not run.path.exists()


def test_the_best_mean_of_a_training_metric_is_kept_across_a_resume(tmp_path):
    run = Run(
        tmp_path,
        callbacks=[{"name": "keep_best", "metric": "loss", "every": 4}],
        schedule={"name": "constant"},
    )
    losses = run.train("train.steps=6").train().column("loss")
    best = json.loads((run.path / "best/score.json").read_text())
    assert (best["step"], best["value"]) == (8, pytest.approx(sum(losses[4:]) / 4))


def wandb_records(file):
    """LevelDB's log format, after a header of 7 bytes."""
    block, content, place, record = 32768, file.read_bytes(), 7, b""
    while place + 7 <= len(content):
        _, size, kind = struct.unpack_from("<IHB", content, place)
        record += content[place + 7 : place + 7 + size]
        place += 7 + size
        if -place % block < 7:
            place += -place % block
        if kind in {1, 4}:  # A whole record, or the last part of one.
            yield Record.FromString(record)
            record = b""


def test_trackers_go_on_with_the_same_run(tmp_path, monkeypatch):
    rows = [{"prompt": "a", "completion": "b"}] * 4
    keys = {
        "data": {"eval_fraction": 0.5},
        "eval": {"metrics": ["chrf"], "max_new_tokens": 2},
        "callbacks": ["norms"],
    }
    run = Run(
        tmp_path,
        rows=rows,
        loggers=["wandb", {"name": "mlflow", "project": "trial"}],
        **keys,
        **BYTES,
    )
    env = {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "MLFLOW_TRACKING_URI": "",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }
    run.train("train.steps=3", env=env).train("train.steps=5", env=env)

    files = list(run.path.glob("wandb/offline-run-*/run-*.wandb"))
    assert len(files) == 2
    assert len({file.name for file in files}) == 1
    items = [
        item
        for file in sorted(files)
        for record in wandb_records(file)
        for item in record.history.item
    ]
    logged = [float(item.value_json) for item in items if "loss" in [item.key, *item.nested_key]]
    assert logged == run.column("loss")

    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    client = mlflow.MlflowClient((run.path / "mlruns").as_uri())
    (tracked,) = client.search_runs(client.get_experiment_by_name("trial").experiment_id)
    history = client.get_metric_history(tracked.info.run_id, "loss")
    assert [it.value for it in history] == run.column("loss")
    assert (tracked.info.status, tracked.data.params["data.batch_size"]) == ("FINISHED", "4")
    assert {"eval_chrf", "eval_chrf.low"} <= tracked.data.metrics.keys()
    assert "callbacks" not in tracked.data.params
