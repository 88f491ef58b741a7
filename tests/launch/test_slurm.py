"""Every verb on a real Slurm."""

import json

import pytest
from launch.systems.slurm import slurm
from launch.systems.tools import until
from launch.systems.user import AWKWARD, ECHO, ECHOED, SAVER
from support.runs import Run

SLURM = "--backend=slurm"
COMMENT = '--comment=it\'s "a" #1 \\ $x'
EXITS = "echo >>$1; statuses=(0 {}); exit ${{statuses[$(wc -l <$1)]}}"


@pytest.fixture(scope="module")
def daemons(tmp_path_factory, network):
    with slurm(tmp_path_factory.mktemp("slurm"), network) as variables:
        yield variables


@pytest.fixture(autouse=True)
def connected(user, network, daemons):
    user.prefix = network
    user.env |= daemons


def job_id(user, name):
    return user.run("squeue", "--noheader", "--format=%i", f"--name={name}").strip()


def test_text_arrives_unchanged(user):
    user.env["HF_TOKEN"] = "correct-horse-battery"
    command = ECHO + "; echo $NODE_RANK/$NNODES $MASTER_ADDR $SLURM_CPUS_PER_TASK $SET ${#HF_TOKEN}"
    flags = ["--name=echo", SLURM, f"--env=TEXT={AWKWARD}", "--cpus=3", "--setup=export SET=up"]
    user.job("submit", *flags, "--command", command, f"job.slurm.options=[{json.dumps(COMMENT)}]")
    assert user.job("logs", "echo", "--follow") == ECHOED + "0/1 127.0.0.1 3 up 21\n"
    assert user.status("echo")["state"] == "succeeded"
    shown = user.run("squeue", "--noheader", "--states=all", "--name=echo", "--format=%k")
    assert f"--comment={shown}" == COMMENT + "\n"
    files = [path for path in (user.home / ".local").rglob("*") if path.is_file()]
    assert not any(b"correct-horse" in path.read_bytes() for path in files)


def test_two_nodes(user):
    command = "echo $NODE_RANK of $NNODES on $SLURMD_NODENAME, led by $MASTER_ADDR"
    assert user.outcome("--name=pair", SLURM, "--hosts=2", "-e", command) == ("succeeded", 0, 0)
    assert (
        user.job("logs", "pair")
        == "[0] 0 of 2 on one, led by 127.0.0.1\n[1] 1 of 2 on two, led by 127.0.0.1\n"
    )


def test_a_host_that_fails_stops_the_others_with_time_to_save(user):
    command = f"if ((NODE_RANK)); then sleep 1; exit 2; fi; {SAVER}"
    assert user.outcome("--name=two", SLURM, "--hosts=2", "-e", command, status=1) == (
        "failed",
        0,
        2,
    )
    assert "saved" in user.job("logs", "two")


def test_restarts(user):
    for name, statuses in [("counted", "75 1 3 0"), ("bad", "2 0")]:
        command = f"set -- {name}; " + EXITS.format(statuses)
        user.job("submit", f"--name={name}", SLURM, "--cpus=1", "--command", command)
    for name, restarts, status in [("bad", 0, 2), ("counted", 2, 3)]:
        job = user.await_state(name, "failed")
        assert (job["restarts"], job["exit_status"]) == (restarts, status)


def test_waiting_refusals_and_cancel(user):
    flags = [SLURM, "--command", SAVER, "--cpus=1"]
    assert "invalid partition" in user.refusal("submit", "--name=a", *flags, "--queue=none").lower()
    assert "would not take" in user.refusal("submit", "--name=a", *flags, "--memory=1Ti")
    assert "at once" in user.refusal("submit", "--name=a", *flags, "--time-limit=30")
    assert "set already" in user.refusal(
        "submit", "--name=a", *flags, "job.slurm.options=--nodes=2"
    )
    user.job("submit", "--name=run", *flags)
    user.job("submit", "--name=run-2", *flags, "--queue=closed")
    user.await_state("run-2", "queued", "PartitionDown")
    user.await_log("run", "up")
    assert "in use" in user.refusal("submit", "--name=run", *flags)
    assert user.job("cancel", "run") == "run: cancelled\n"
    assert user.job("logs", "run").endswith("\nsaved\n")
    states = [job["state"] for job in json.loads(user.job("list", SLURM, "--json"))]
    assert states == ["cancelled", "queued"]
    assert user.job("cancel", "run-2") == "run-2: cancelled\n"


def test_the_script_for_many_nodes(user):
    flags = [
        "--hosts=4",
        "--gpus=8",
        "--cpus=96",
        "--memory=1Gi",
        "--time-limit=1h30m",
        "--grace=5m",
    ]
    script = user.job("submit", "--name=big", SLURM, "--command=true", *flags, "--dry-run")
    for option in ["nodes=4", "gres=gpu:8", "mem=1024M", "time=90", "signal=TERM@300", "requeue"]:
        assert f"#SBATCH --{option}\n" in script
    assert "srun --ntasks=4 --cpus-per-task=96 " in script


def test_training_is_requeued_at_its_time_limit_and_cancelled(user):
    run = Run(user.home, train={"steps": 10**7}, schedule={"name": "constant"}, mesh={"dp": 2})
    user.job("submit", run.file, SLURM, "--hosts=2", "--time-limit=1h", "--restarts=0")
    until(lambda: (run.path / "metrics.jsonl").exists())
    user.run("scontrol", "update", f"JobId={job_id(user, 'run')}", "TimeLimit=2")
    until(lambda: user.status("run")["state"] == "queued")
    user.run("scontrol", "update", f"JobId={job_id(user, 'run')}", "TimeLimit=60")
    (first,) = run.steps_saved()
    until(lambda: (run.path / "metrics.jsonl").read_text().count("\n") > first + 5)
    cancelled = json.loads(user.job("cancel", "run", "--json"))
    assert (cancelled["state"], cancelled["restarts"]) == ("cancelled", 1)
    assert run.column("step") == list(range(1, run.steps_saved()[-1] + 1))
    assert user.job("list", SLURM).split()[6:10] == ["run", "cancelled", "2", "1"]
