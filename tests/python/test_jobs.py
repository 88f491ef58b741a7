"""hone.jobs on this machine's back end."""

import pytest
from support import program
from support.runs import Run, contents

import hone


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return Run(tmp_path)


def test_a_job_with_rows_in_memory_gives_the_commands_bytes(run):
    job = hone.jobs.submit(
        run.file, data={"train": run.rows}, output_dir="job", job={"name": "one"}
    )
    assert job.wait(timeout=120)["exit_status"] == 0
    assert "saved job/final" in job.logs()
    assert [status["name"] for status in hone.jobs.statuses()] == ["one"]
    assert contents("job/final") == contents(run.train().final)


def test_a_sweep_gives_a_job_for_each_value(run):
    jobs = hone.jobs.sweep(
        {"job.command": ["echo a,b", "exit 2"]}, job={"name": "words", "restarts": 0}
    )
    jobs[0].wait(timeout=120)
    assert "a,b" in jobs[0].logs()
    with pytest.raises(hone.Error, match="words-2: failed"):
        jobs[1].wait(timeout=120)


def test_a_job_outlives_a_wait_and_can_be_cancelled(run):
    job = hone.jobs.submit(job={"command": "sleep 600"})
    try:
        with pytest.raises(TimeoutError):
            job.wait(timeout=0)
    finally:
        assert job.cancel()["state"] == "cancelled"


def test_a_rendering_is_the_commands(run):
    theirs = program.hone("job", "submit", run.file, "--backend=slurm", "--dry-run").stdout
    assert hone.jobs.render(run.file, job={"backend": "slurm"}) == theirs


def test_refusals(run):
    with pytest.raises(hone.InputError, match=r"^job\.hosts: got `0`"):
        hone.jobs.submit(run.file, job={"hosts": 0})
    with pytest.raises(hone.InputError, match="loggers: a job cannot call into this process"):
        hone.jobs.submit(run.file, loggers=[print])
