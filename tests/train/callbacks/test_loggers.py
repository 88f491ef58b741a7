import contextlib
import os
import pty
import re
import subprocess

import pytest
from support.program import HONE
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

ERASE = "\r\x1b[K"


def steps_of(events):
    return [event.step for event in events]


def board(run, **options):
    return EventAccumulator(str(run.folder / "tensorboard"), **options).Reload()


def on_terminal(run, *overrides, **sections):
    ours, theirs = pty.openpty()
    command = [HONE, *run.command(*overrides, **sections)]
    output = b""
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        with contextlib.suppress(OSError):  # How Linux says that the other end is closed.
            while chunk := os.read(ours, 4096):
                output += chunk
    os.close(ours)
    return output.decode()


def test_metrics_are_written_whatever_the_loggers(run):
    stderr = run.train("train.eval_every=4", loggers=[])
    lines = run.lines()
    assert [next(iter(line.items())) for line in lines] == [("step", n) for n in range(1, 7)]
    assert {type(line["tokens"]) for line in lines} == {int}
    assert {line["learning_rate"] for line in lines} == {0.01}
    assert list(run.column("eval_loss")) == [4, 6]
    assert "step 6/6" not in stderr
    assert not (run.folder / "tensorboard").exists()


def test_an_infinite_metric_is_null(run):
    run.train("train.steps=1", callbacks=[{"name": "rates", "peak_tflops": 1e-320}])
    assert run.column("share_of_peak") == {1: None}


DAMAGE = {
    "none": lambda data: data,
    "torn": lambda data: data[:-9],
    "zeros of a power cut": lambda data: data[:-30] + bytes(4096),
}


@pytest.mark.parametrize(
    ("step", "damage"), [(0, "none"), (2, "none"), (4, "torn"), (4, "zeros of a power cut")]
)
def test_no_step_appears_twice_after_a_resume(run, step, damage):
    run.train()
    before = run.lines()
    run.rewind(step)
    for file in [run.folder / "metrics.jsonl", *(run.folder / "tensorboard").iterdir()]:
        file.write_bytes(DAMAGE[damage](file.read_bytes()))
    run.train()
    assert run.lines()[:step] == before[:step]
    assert [line["loss"] for line in run.lines()] == [line["loss"] for line in before]
    # Without purging, this is all that the files hold.
    events = board(run, purge_orphaned_data=False).Scalars("loss")
    assert steps_of(events) == [1, 2, 3, 4, 5, 6]


def test_tensorboard_reads_every_metric(run):
    callbacks = [{"name": "norms", "by_layer": True, "every": 50}]
    run.train("train.steps=130", "checkpoint.every=129", callbacks=callbacks)
    run.train("train.steps=131", callbacks=callbacks)
    reader = board(run)
    names = {name for line in run.lines() for name in line} - {"step"}
    assert set(reader.Tags()["scalars"]) == names
    for name in names:
        values = {event.step: event.value for event in reader.Scalars(name)}
        assert values == pytest.approx(run.column(name), rel=1e-6)
    files = sorted(path.name for path in (run.folder / "tensorboard").iterdir())
    assert files == ["events.out.tfevents.000001.hone", "events.out.tfevents.000002.hone"]


def test_a_running_tensorboard_follows_a_resume(run):
    run.train()
    reader = board(run)
    run.rewind(2)
    run.train("train.steps=7")
    assert steps_of(reader.Reload().Scalars("loss")) == [1, 2, 3, 4, 5, 6, 7]


def test_a_pipe_gets_plain_lines(run):
    stderr = run.train("train.log_every=4", "train.eval_every=3")
    assert "\x1b" not in stderr and "\r" not in stderr
    shown = dict(re.findall(r"^step (\d)/6  loss (\S+)  [\d,]+ tokens/s", stderr, re.MULTILINE))
    assert shown == {str(step): f"{run.column('loss')[step]:.4f}" for step in [4, 6]}
    for step in [3, 6]:
        assert f"step {step}/6  eval_loss {run.column('eval_loss')[step]:.5g}" in stderr


def test_a_pipe_always_gets_the_first_and_the_last_step(run):
    run.train("train.steps=2")
    shown = re.findall(r"^step (\d)/6  loss", run.train(), re.MULTILINE)
    assert (shown[0], shown[-1]) == ("3", "6")


def test_a_terminal_gets_a_bar_that_leaves_no_trace(run):
    output = on_terminal(run, "train.eval_every=3")
    assert re.search(r"step 1/6 \[=+ +\] loss \d\.\d{4}  [\d,]+ tokens/s  \w[\w ]* left", output)
    screen = [line.split(ERASE)[-1] for line in output.split("\r\n")]
    assert [line.split()[1:3] for line in screen if line.startswith("step ")] == [
        ["3/6", "eval_loss"],
        ["6/6", "loss"],
        ["6/6", "eval_loss"],
    ]
    assert screen[-1] == ""
