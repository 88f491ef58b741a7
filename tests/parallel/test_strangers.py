"""Only those who know a run's secret take part in it."""

import contextlib
import os
import random
import socket
import stat
from pathlib import Path

from support.meshes import Host, assert_same_curve, host_variables, wait_for
from support.program import refusal
from support.runs import Run, contents
from support.servers import free_ports

SECRET = os.environ["HONE_RUN_SECRET"]


def listening_sockets(pid):
    tables = "".join(
        Path(f"/proc/{pid}/net/{name}").read_text()
        for name in ("tcp", "tcp6")
        if Path(f"/proc/{pid}/net/{name}").exists()
    )
    listening = {
        f"socket:[{row.split()[9]}]" for row in tables.splitlines() if row.split()[3] == "0A"
    }
    own = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            own.add(os.readlink(descriptor))
    return own & listening


def test_strangers_neither_join_nor_stop_a_run(tmp_path):
    run, port = Run(tmp_path, mesh={"dp": 2}), free_ports(1)[0]
    draw = random.Random(0)
    with Host(run, env=host_variables(0, port)) as first, contextlib.ExitStack() as strangers:
        wait_for(lambda: listening_sockets(first.process.pid))
        for _ in range(200):  # Some say too little, and stay.
            stranger = strangers.enter_context(socket.create_connection(("127.0.0.1", port)))
            stranger.sendall(draw.randbytes(draw.choice([0, 1, 50, 50, 96, 4000])))
        with Host(run, env=host_variables(1, port) | {"HONE_RUN_SECRET": "x" * 16}) as other:
            assert "the first host has another" in other.end(2)
        with Host(run, env=host_variables(1, port)) as second:
            said = first.end(0) + second.end(0)
    assert_same_curve(run, Run(tmp_path, "alone").train())
    assert SECRET not in said and not any(
        SECRET.encode() in it for it in contents(run.path).values()
    )


def test_nothing_listens_once_all_have_joined(tmp_path):
    run, port = Run(tmp_path, mesh={"dp": 2, "tp": 2}, train={"steps": 10**6}), free_ports(1)[0]
    home = {"HONE_RUN_SECRET": "", "XDG_STATE_HOME": tmp_path}
    with (
        Host(run, env=host_variables(0, port) | home) as first,
        Host(run, env=host_variables(1, port) | home) as second,
    ):
        first.reach_step(2)
        processes = [first.process.pid, second.process.pid, *first.ranks(), *second.ranks()]
        wait_for(lambda: not any(map(listening_sockets, processes)), seconds=10)
        first.reach_step(20).process.terminate()
        first.end(75), second.end(75)
    assert stat.S_IMODE((tmp_path / "hone/run-secret").stat().st_mode) == 0o600


def test_a_short_secret_is_refused(tmp_path):
    env = {key: str(value) for key, value in host_variables(0, 1).items()} | {
        "HONE_RUN_SECRET": "abc"
    }
    assert "could be guessed" in refusal("train", Run(tmp_path, mesh={"dp": 2}).file, env=env)
