"""Runs hone's main() in forks of a process that has loaded libtorch already.

Loading it takes half a second, which is most of the time of a tiny run.
"""

import ctypes
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor


class ForkServer:
    """It ends with this process."""

    def __init__(self, module, env):
        self.socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-IS", __file__, module], stdin=theirs, env=env
            )

    def run(self, args, stdin, env, cwd, timeout):
        """As subprocess.run() with captured text."""
        pipes = [os.pipe() for _ in range(4)]
        (given, feed), (out, _), (errors, _), (status, _) = pipes
        theirs = [given, *(pipe[1] for pipe in pipes[1:])]
        with tempfile.TemporaryFile("w+") as request:
            json.dump([args, env, os.path.abspath(cwd or ".")], request, default=os.fspath)
            request.seek(0)
            socket.send_fds(self.socket, [b"."], [*theirs, request.fileno()])
        for descriptor in theirs:
            os.close(descriptor)
        with ThreadPoolExecutor() as pool, open(status, "rb", buffering=0) as lines:
            pool.submit(write_text, feed, stdin or "")
            texts = pool.map(read_text, [out, errors])
            pid = int(lines.readline())
            if not select.select([lines], [], [], timeout)[0]:
                os.kill(pid, signal.SIGKILL)
            return subprocess.CompletedProcess(args, int(lines.readline()), *texts)


def read_text(descriptor):
    with open(descriptor, encoding="utf-8") as pipe:
        return pipe.read()


def write_text(descriptor, text):
    with open(descriptor, "w", encoding="utf-8") as pipe:
        pipe.write(text)


def become_hone(main, streams, request):
    with open(request) as file:
        args, env, cwd = json.load(file)
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
    os.closerange(3, 64)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    libc = ctypes.CDLL(None)
    # hone's own handlers at exit come before this one, and libtorch's slow ones after it.
    libc.on_exit(libc._exit, None)
    status = main(len(args), (ctypes.c_char_p * (len(args) + 1))(*map(os.fsencode, args)))
    libc.fflush(None)
    libc.exit(status)


def serve(module):
    main = ctypes.CDLL(module, os.RTLD_GLOBAL).main
    requests = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(requests, 1, 5)[1]:
        *streams, status, request = descriptors
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            if (pid := os.fork()) == 0:
                become_hone(main, streams, request)
            os.write(status, b"%d\n" % pid)
            os.write(status, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


if __name__ == "__main__":
    serve(sys.argv[1])
