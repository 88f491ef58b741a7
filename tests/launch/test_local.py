import json
import os
import signal
from pathlib import Path

import pytest
from launch.systems.tools import until
from launch.systems.user import AWKWARD, ECHO, ECHOED, SAVER
from support.program import HONE
from support.runs import Run

# Exits with the next status of a list each time that it runs.
EXITS = "echo >>tries; statuses=(0 {}); exit ${{statuses[$(wc -l <tries)]}}"
HOLD = "echo $PPID; until [ -e release ]; do sleep 0.05; done"


def is_alive(pid):
    try:
        return " Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def test_text_arrives_unchanged(user):
    flags = ["--name=echo", "--command", ECHO, "--env", f"TEXT={AWKWARD}"]
    assert user.outcome(*flags) == ("succeeded", 0, 0)
    assert user.job("logs", "echo") == ECHOED
    assert user.run("bash", "-c", user.job("submit", *flags, "--dry-run")) == ECHOED


def test_a_job_outlives_the_terminal_that_started_it(user):
    script = '"$0" job submit --name=long --command "$1" && kill -HUP 0'
    bash = ["env", "--default-signal=HUP", "bash", "-c"]  # The tests may be run under nohup.
    shell = user.start(*bash, script, HONE, HOLD + "; echo done", start_new_session=True)
    assert shell.communicate(timeout=60)[0] == "long\n"
    assert shell.returncode == -signal.SIGHUP
    user.await_state("long", "running")
    follower = user.start(HONE, "job", "logs", "long", "--follow")
    assert follower.stdout.readline().strip().isdigit()
    user.write("release", "")
    assert follower.communicate(timeout=60)[0] == "done\n"
    assert user.status("long")["state"] == "succeeded"


@pytest.mark.parametrize(
    ("statuses", "flags", "outcome"),
    [
        ("1 0", [], ("succeeded", 1, 0)),
        ("1 1 3 0", ["--restarts=2"], ("failed", 2, 3)),
        ("75 75 0", ["--restarts=0"], ("succeeded", 2, 0)),
        ("2 0", ["--restarts=5"], ("failed", 0, 2)),
        ("41 1 0", ["--restarts=5", "--restart-on-exit-codes=7,40-42"], ("failed", 1, 1)),
    ],
)
def test_restarts(user, statuses, flags, outcome):
    words = ["--name=job", "--command", EXITS.format(statuses), *flags]
    assert user.outcome(*words, status=int(outcome[0] == "failed")) == outcome


def test_jobs_queue_for_memory_in_order(user):
    refusal = user.refusal("submit", "--name=huge", "--command=true", "--memory=1000Ti")
    amount, unit = refusal.split("this machine has ")[1].split()
    most = f"--memory={float(amount) * 0.6}{unit}"
    user.job("submit", "--name=first", "--command", HOLD, most)
    user.job("submit", "--name=second", "--command=true", most)
    user.job("submit", "--name=third", "--command=true")
    user.job("submit", "--name=fourth", "--command=touch ran")
    user.await_state("second", "queued", "waiting for ")
    user.await_state("third", "queued", "behind second")
    assert user.job("cancel", "fourth") == "fourth: cancelled\n"
    rows = [line.split()[:2] for line in user.job("list").splitlines()[1:]]
    assert rows == [
        ["first", "running"],
        ["second", "queued"],
        ["third", "queued"],
        ["fourth", "cancelled"],
    ]
    queued = json.loads(user.job("list", "--status=Queued", "--name-contains=ir", "--json"))
    assert [job["name"] for job in queued] == ["third"]
    user.write("release", "")
    user.await_state("third", "succeeded")
    assert not (user.home / "ran").exists()


def test_jobs_queue_for_cores(user):
    user.prefix = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    assert "has 1" in user.refusal("submit", "--name=wide", "--command=true", "--cpus=2")
    command = "mkdir busy && sleep 0.2 && rmdir busy"
    user.job(
        "submit", "--name=n", "-e", command, "--restarts=0", "--sweep=job.env.N=1,2,3", "--wait"
    )
    assert user.stderr.count(": succeeded") == 3


def test_cancel_gives_time_to_save_and_touches_one_job(user):
    user.prefix = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    user.job("submit", "--name=run", "--command", SAVER)
    user.job("submit", "--name=run-2", "--command", HOLD)
    user.await_log("run", "up")
    assert "`run` is in use" in user.refusal("submit", "--name=run", "--command=true")
    assert user.job("cancel", "run") == "run: cancelled\n"
    assert user.job("logs", "run") == "up\nsaved\n"
    user.await_state("run-2", "running")
    user.write("release", "")

    assert user.outcome("--name=run", "--command=echo again")[0] == "succeeded"
    assert user.job("logs", "run") == "again\n"
    assert "saved" in (user.home / ".local/state/hone/jobs/local/run/logs-1/0.log").read_text()


def test_what_ignores_the_time_limit_is_killed(user):
    command = "trap '' TERM; sleep 1000 & echo $!; wait"
    flags = ["--name=deaf", "--command", command, "--time-limit=1s", "--grace=0"]
    assert user.outcome(*flags, status=1)[0] == "failed"
    assert "time limit" in user.stderr
    assert not is_alive(int(user.job("logs", "deaf")))


def test_a_killed_supervisor_fails_its_job(user):
    user.job("submit", "--name=orphan", "--command=echo $PPID $$; exec sleep 1000")
    supervisor, child = map(int, until(lambda: user.job("logs", "orphan")).split())
    os.kill(supervisor, signal.SIGKILL)
    user.await_state("orphan", "failed", "supervisor was killed")
    until(lambda: not is_alive(child))


def test_several_hosts(user):
    user.outcome("--name=pair", "--hosts=2", "--command=echo $NODE_RANK of $NNODES at $MASTER_ADDR")
    assert user.job("logs", "pair") == "[0] 0 of 2 at 127.0.0.1\n[1] 1 of 2 at 127.0.0.1\n"
    line = user.job("logs", "pair", "--main-only", "--json")
    assert json.loads(line) == {"source": "0", "line": "0 of 2 at 127.0.0.1"}
    command = "[ $NODE_RANK = 1 ] && exit 3; sleep 1000"
    flags = ["--name=pair", "--hosts=2", "--restarts=0", "--command", command]
    assert user.outcome(*flags, status=1) == ("failed", 0, 3)


def test_a_timeout_ends_the_wait_and_not_the_job(user):
    user.job("submit", "--name=slow", "--command", HOLD, "--timeout=1s", status=1)
    assert "slow: still " in user.stderr
    user.await_state("slow", "running")


def test_a_sweep_trains_what_hone_train_would(user):
    run = Run(user.home, job={"cpus": 1})
    user.env["HONE_TRAIN_STEPS"] = "100"
    user.write(".env", "HONE_SEED=5")
    user.job("submit", run.file, "train.steps=4", "--sweep=seed=1,2", "--wait")
    alone = Run(user.home, "alone").train("train.steps=4", "seed=2")
    run.path /= "seed-2"
    assert run.curve() == alone.curve()
    run.path = run.path.parent / "seed-1"
    assert run.column("loss") != alone.column("loss")


def test_two_hosts_train_on_this_machine(user):
    run = Run(user.home, mesh={"dp": -1})
    assert user.outcome(run.file, "--hosts=2") == ("succeeded", 0, 0)
    alone = Run(user.home, "alone").train()
    assert run.column("loss") == pytest.approx(alone.column("loss"), abs=1e-4)


def test_the_job_section_may_change_on_resume(user):
    run = Run(user.home, job={"image": "a", "hosts": 2}).train()
    assert "has already finished" in run.train("job={image: b, queue: c}").stderr
