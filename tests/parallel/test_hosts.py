"""Runs that a launcher starts, on one machine and across a link of their own."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

import pytest
from support.meshes import Host, assert_same_curve, host_variables, wait_for
from support.outside import unavailable
from support.program import HONE, refusal
from support.runs import Run, token_rows, write_rows
from support.servers import free_ports


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return Run(tmp_path_factory.mktemp("alone")).train()


def test_torchrun(alone, tmp_path):
    run = Run(tmp_path, mesh={"fsdp": -1})
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    command += ["--master-addr=127.0.0.1", f"--master-port={free_ports(1)[0]}"]
    result = subprocess.run(
        [*command, HONE, "train", run.file], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("on 2 processes as {fsdp: 2}") == 1
    assert_same_curve(run, alone)


LAUNCHERS = {
    "jobset": lambda i: {"NNODES": 2, "JOB_COMPLETION_INDEX": i, "MASTER_ADDR": "localhost"},
    "srun": lambda i: {
        "NNODES": 1,
        "SLURM_NTASKS": 2,
        "SLURM_PROCID": i,
        "SLURM_STEP_NODELIST": "127.0.0.[1-2]",
    },
    "tpu": lambda i: {"TPU_WORKER_ID": i, "TPU_WORKER_HOSTNAMES": "127.0.0.1,127.0.0.2"},
}


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_each_host_starts_its_own_processes(launcher, alone, tmp_path):
    run, port = Run(tmp_path, mesh={"fsdp": 2, "tp": 2}), {"MASTER_PORT": free_ports(1)[0]}
    with (
        Host(run, env=LAUNCHERS[launcher](1) | port) as second,
        Host(run, env=LAUNCHERS[launcher](0) | port) as first,
    ):
        assert "saved" in first.end(0)
        assert second.end(0) == ""
    assert_same_curve(run, alone)


def test_a_batch_script_without_srun_is_one_process(alone, tmp_path):
    run = Run(tmp_path).train(env={"SLURM_NTASKS": "4", "SLURM_PROCID": "0"})
    assert run.curve() == alone.curve()


@pytest.mark.parametrize(
    ("variables", "mesh", "cause"),
    [
        (
            {"WORLD_SIZE": "2", "RANK": "0"},
            "{fsdp: 4}",
            "2 were started; use {dp: 2} or {fsdp: 2} or {tp: 2}",
        ),
        ({"NNODES": "2", "NODE_RANK": "1"}, "{dp: 3}", "or a multiple"),
        ({"NNODES": "2", "NODE_RANK": "1"}, "{dp: -1, tp: -1}", "more than one axis"),
        ({"NNODES": "2", "NODE_RANK": "2"}, "{dp: 2}", "NODE_RANK: is `2`"),
        ({"NNODES": "2"}, "{dp: 2}", "NODE_RANK: is ``"),
        (
            {"NNODES": "2", "NODE_RANK": "0", "MASTER_ADDR": ""},
            "{dp: 2}",
            "MASTER_ADDR: is not set",
        ),
    ],
)
def test_a_mesh_must_suit_the_launcher(variables, mesh, cause, tmp_path):
    variables = {"MASTER_ADDR": "127.0.0.1"} | variables
    assert cause in refusal("train", Run(tmp_path).file, f"mesh={mesh}", env=variables)


@pytest.mark.parametrize("difference", ["optimizer.learning_rate", "mesh.dp", "data.train"])
def test_hosts_that_disagree_refuse_to_start(difference, tmp_path):
    run, port = Run(tmp_path, data={"train": "rows.jsonl"}, mesh={"dp": 2}), free_ports(1)[0]
    (tmp_path / "other").mkdir()
    write_rows(tmp_path / "other/rows.jsonl", token_rows(22, seed=difference == "data.train"))
    overrides = [] if difference == "data.train" else [f"{difference}=4"]
    with (
        Host(run, env=host_variables(0, port), prefix=["env", "-C", tmp_path]) as first,
        Host(
            run, *overrides, env=host_variables(1, port), prefix=["env", "-C", tmp_path / "other"]
        ) as second,
    ):
        for host in (first, second):
            assert f"error: {difference}: rank " in host.end(2)
    assert not run.path.exists()


def test_a_host_that_never_comes_is_named(tmp_path):
    run = Run(tmp_path, mesh={"dp": 4, "timeout_seconds": 2})
    with Host(run, env=host_variables(0, free_ports(1)[0])) as first:
        assert "host 1 (ranks 2 to 3) did not join" in first.end(1)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_host_that_dies_is_named(victim, tmp_path):
    run, port = Run(tmp_path, mesh={"dp": 2}, train={"steps": 10**6}), free_ports(1)[0]
    with (
        Host(run, env=host_variables(0, port)) as first,
        Host(run, env=host_variables(1, port)) as second,
    ):
        first.reach_step(2)
        hosts = [first, second]
        hosts.pop(victim).process.kill()
        assert f"host {victim} (rank {victim}) has not answered" in hosts[0].end(1)


class Network:
    """Two network namespaces and a cable between them. The second has no view of `hidden`."""

    def __init__(self, stack, hidden):
        self.holders = []
        for flags in (["--map-root-user", "--net"], ["--net", "--mount"]):
            command = [*self.inside(0), "unshare", *flags, "sh", "-c", "echo && exec cat"]
            holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            self.holders.append(stack.enter_context(holder))
            if not holder.stdout.readline():
                unavailable("this user may not make network namespaces")
        self.run(0, f"ip link add name end0 type veth peer name end1 netns {self.holders[1].pid}")
        self.run(1, f"mount -t tmpfs none {hidden}")
        for side in (0, 1):
            self.run(side, f"ip address add 10.9.0.{side + 1}/24 dev end{side}")
            self.run(side, "ip link set lo up")
            self.run(side, f"ip link set end{side} up")

    def inside(self, side):
        if not self.holders:
            return []
        spaces = ["--user", "--preserve-credentials", "--net", *["--mount"] * side]
        return ["nsenter", f"--target={self.holders[side].pid}", *spaces]

    def run(self, side, command):
        path = {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
        subprocess.run([*self.inside(side), *command.split()], check=True, env=os.environ | path)


@pytest.mark.outside
def test_two_hosts_with_disks_of_their_own_outlast_a_cut_link(tmp_path):
    if not shutil.which("ip", path=os.environ["PATH"] + ":/usr/sbin:/sbin"):
        unavailable("the program `ip` is missing")
    (tmp_path / "disk").mkdir()
    sections = {"model": {"lora": {"rank": 4}}, "schedule": {"name": "constant"}}
    run = Run(tmp_path, mesh={"fsdp": 2, "tp": 2}, checkpoint={"every": 5}, **sections)
    run.path = tmp_path / "disk/run"
    with contextlib.ExitStack() as stack:
        network = Network(stack, tmp_path / "disk")

        def start(timeout):
            settings = [
                f"output_dir={run.path}",
                "train.steps=1000000",
                f"mesh.timeout_seconds={timeout}",
            ]
            return [
                stack.enter_context(
                    Host(
                        run,
                        *settings,
                        env=host_variables(side, 29500, address="10.9.0.1"),
                        prefix=network.inside(side),
                    )
                )
                for side in (0, 1)
            ]

        hosts = start(timeout=5)
        wait_for(lambda: hosts[0].reach_step(1) and run.steps_saved())
        network.run(0, "ip link set end0 down")
        assert "host 1 (ranks 2 to 3) has not answered" in hosts[0].end(1)
        assert "host 0 (ranks 0 to 1) has not answered" in hosts[1].end(1)

        network.run(0, "ip link set end0 up")
        done = len(run.metrics())
        hosts = start(timeout=60)
        hosts[0].reach_step(done + 5)
        hosts[1].process.send_signal(signal.SIGTERM)
        assert "resuming from step" in hosts[0].end(75)
        hosts[1].end(75)
    assert_same_curve(
        run, Run(tmp_path, "alone", train={"steps": run.steps_saved()[-1]}, **sections).train()
    )
