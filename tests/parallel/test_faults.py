"""When one process fails, all end, and one message says which."""

import contextlib
import os
import signal
from pathlib import Path

import pytest
from support import policies
from support.meshes import Host, assert_same_curve, host_variables, is_alive, wait_for
from support.program import hone, refusal
from support.runs import Run
from support.servers import free_ports

ENDLESS = {"train": {"steps": 10**6}, "mesh": {"fsdp": 2, "tp": 2}}


@pytest.mark.parametrize("rank", [0, 3])
def test_a_rank_that_dies_is_named(rank, tmp_path):
    with Host(Run(tmp_path, **ENDLESS)) as host:
        ranks = host.reach_step(2).ranks()
        os.kill(ranks[rank], signal.SIGKILL)
        assert f"error: rank {rank}: it was ended by a signal (Killed)" in host.end(1)
    assert not any(map(is_alive, ranks))


def test_a_rank_that_freezes_is_named(tmp_path):
    with Host(Run(tmp_path, **ENDLESS), "mesh.timeout_seconds=5") as host:
        ranks = host.reach_step(2).ranks()
        os.kill(ranks[2], signal.SIGSTOP)
        assert "rank 2 has shown no sign of life for 5 s" in host.end(1)
    assert not any(map(is_alive, ranks))


def test_no_rank_outlives_the_command(tmp_path):
    with Host(Run(tmp_path, **ENDLESS)) as host:
        ranks = host.reach_step(2).ranks()
        host.process.kill()
        wait_for(lambda: not any(map(is_alive, ranks)))


# The second of a step's two prompts is rank 1's.
SECOND_PROMPT = """
import time
def score(completions, answer, **_):
    if answer[0] == "4":
        {}
    return [len(text) for text in completions]
"""


def test_a_rank_that_keeps_the_others_waiting_is_named(policy, tmp_path):
    run = policies.grpo_run(tmp_path, policy, SECOND_PROMPT.format("time.sleep(15)"))
    stderr = hone("train", run.file, "mesh={dp: 2, timeout_seconds: 4}", status=1).stderr
    assert "have waited 4 s for rank 1;" in stderr


def test_a_reward_that_fails_on_one_rank_saves_the_run(policy, tmp_path):
    run = policies.grpo_run(tmp_path, policy, SECOND_PROMPT.format("raise ValueError('no')"))
    stderr = hone("train", run.file, "mesh={fsdp: 2, tp: 2}", status=1).stderr
    assert stderr.count("error: ") == 1
    assert "raised ValueError at line 5: no" in stderr
    assert run.steps_saved() == [1]


@pytest.mark.parametrize(
    ("rank", "number"), [(None, signal.SIGTERM), (3, signal.SIGUSR1), (0, signal.SIGINT)]
)
def test_a_signal_to_any_process_saves_all(rank, number, tmp_path):
    run = Run(tmp_path, schedule={"name": "constant"}, **ENDLESS)
    with Host(run, "train.micro_batch_tokens=20") as host:
        ranks = host.reach_step(3).ranks()
        os.kill(host.process.pid if rank is None else ranks[rank], number)
        assert host.end(75).count("and saved") == 1
    (step,) = run.steps_saved()
    assert len(run.metrics()) == step
    alone = Run(tmp_path, "alone", schedule={"name": "constant"}, train={"steps": step}).train()
    assert_same_curve(run, alone)


def test_an_error_that_all_meet_is_told_once(tmp_path):
    run = Run(tmp_path, callbacks=[{"name": "check_loss", "max_loss": 0.1}], **ENDLESS)
    with Host(run) as host:
        assert "error: step 1: the loss is" in host.end(1)
    assert refusal("train", run.file, "data.train=absent.jsonl").startswith("error: absent")


def listening_addresses(pids):
    links = {os.readlink(file) for pid in pids for file in Path(f"/proc/{pid}/fd").iterdir()}
    tables = [Path("/proc/net", name) for name in ("tcp", "tcp6")]
    rows = [line.split() for t in tables if t.exists() for line in t.read_text().splitlines()[1:]]
    return {
        row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in links
    }


def test_one_machine_listens_on_loopback_alone(tmp_path):
    with Host(Run(tmp_path, **ENDLESS), env=host_variables(0, free_ports(1)[0])) as host:
        addresses = set()

        def listens():
            with contextlib.suppress(OSError):  # A file was closed meanwhile.
                addresses.update(listening_addresses([host.process.pid]))
            return addresses

        wait_for(listens)
        assert addresses == {"0100007F"}


@pytest.mark.parametrize(
    ("mesh", "parts"),
    [
        (
            "{tp: 4}",
            ["mesh.tp: 4 does not divide", "2 of them", "{dp: 4} or {fsdp: 4} or {fsdp: 2, tp: 2}"],
        ),
        ("{dp: 9000}", ["would start 9000 processes"]),
        ("{dp: 9000, tp: 9000}", ["above the limit"]),
    ],
)
def test_a_mesh_that_cannot_work_is_refused(mesh, parts, tmp_path):
    run = Run(tmp_path)
    message = refusal("train", run.file, f"mesh={mesh}")
    assert [part for part in parts if part not in message] == []
    assert not run.path.exists()
