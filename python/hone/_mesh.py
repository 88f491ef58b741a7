"""Runs a mesh from a fresh interpreter.

The library forks a mesh's processes, which is safe only before any thread has started. The user's
callables stay in the user's process, and the mesh calls them over a socket. So they need not be
picklable, and what they change is seen by the caller.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NamedTuple

from hone import _core, errors
from hone._hooks import Host

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
START = "import sys; sys.path.insert(0, sys.argv[1]); import hone._mesh; hone._mesh.main()"


@contextlib.contextmanager
def passing_signals_to(child: subprocess.Popen[bytes]) -> Iterator[None]:
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda *_: child.terminate()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)


class Call(NamedTuple):
    """From the host in the middle of a method: a call of the function that it was given."""

    argument: object


def serve(connection: Connection, host: Host) -> None:
    def call_back(argument: object) -> object:
        connection.send(Call(argument))
        return connection.recv()

    with contextlib.suppress(EOFError, OSError):
        while True:
            method, arguments = connection.recv()
            arguments = [call_back if it is Call else it for it in arguments]
            connection.send(getattr(host, method)(*arguments))


def fit(config: _core.Config, host: Host) -> None:
    ours, theirs = Pipe()
    with ours, tempfile.TemporaryDirectory(prefix="hone-mesh-") as name:
        folder = Path(name)
        (folder / "config.yaml").write_text(config.yaml(), encoding="utf-8")
        arguments = [str(Path(__file__).parents[1]), name, str(theirs.fileno())]
        with theirs:
            # In a session of its own, so that it hears each Ctrl-C once.
            child = subprocess.Popen(
                [sys.executable, "-P", "-c", START, *arguments],
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        with passing_signals_to(child):
            try:
                serve(ours, host)
            finally:
                ours.close()
                status = child.wait()
        if (folder / "error.json").exists():
            kind, message = json.loads((folder / "error.json").read_text())
            raise getattr(errors, kind)(message)
    if status == -signal.SIGTERM:
        raise errors.Interrupted("stopped by a signal")
    if status != 0:
        raise errors.Error(f"the mesh's supervisor ended with status {status}")


class RemoteHost:
    """Stands for the Host in every process of the mesh. They take turns on one socket."""

    def __init__(self, descriptor: int, folder: Path) -> None:
        os.set_inheritable(descriptor, False)
        self._connection = Connection(descriptor)
        self._turn = (folder / "turn").open("w")

    def __getattr__(self, method: str) -> Callable[..., object]:
        def call(*arguments: object) -> object:
            functions = [it for it in arguments if callable(it)]
            fcntl.lockf(self._turn, fcntl.LOCK_EX)
            try:
                self._connection.send((method, [Call if callable(it) else it for it in arguments]))
                while isinstance(reply := self._connection.recv(), Call):
                    self._connection.send(functions[0](reply.argument))
                return reply
            finally:
                fcntl.lockf(self._turn, fcntl.LOCK_UN)

        return call


def main() -> None:
    set_parent_death_signal = 1
    ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)
    folder = Path(sys.argv[2])
    try:
        config = _core.Config.load_resolved(str(folder / "config.yaml"))
        _core.fit(config, RemoteHost(int(sys.argv[3]), folder))
    except (errors.Error, errors.Interrupted) as error:
        (folder / "error.json").write_text(json.dumps([type(error).__name__, str(error)]))
