"""Kubernetes, bubblewrap and xpk, installed below .toolchain when a test first needs them."""

import contextlib
import fcntl
import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import time

from support.outside import unavailable
from support.program import ROOT

XPK = "xpk==1.16.0"
# What xpk imports, which is a third of what it asks for.
XPK_IMPORTS = [
    "argcomplete==3.6.3",
    "docker==7.1.0",
    "google-cloud-filestore==1.12.0",
    "google-cloud-resource-manager",
    "google-cloud-storage",
    "jinja2==3.1.6",
    "kubernetes==35.0.0",
    "ruamel.yaml==0.18.10",
    "setuptools-scm",
    "tabulate==0.9.0",
]
# The resolver takes a host with no address but 127.0.0.1 to have no IPv4, so this adds one.
SECOND_ADDRESS = """
import fcntl, os, socket, struct, time
SIOCSIFADDR = 0x8916
address = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton("127.0.0.2"))
fcntl.ioctl(socket.socket(), SIOCSIFADDR, address)
print(flush=True)
time.sleep(1e6)
"""


@contextlib.contextmanager
def alone():
    """Keeps parallel test processes from installing over each other."""
    with open(ROOT / ".toolchain/installing", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@functools.cache
@alone()
def tools():
    """The environment of tests/launch/environment.yml."""
    command = [ROOT / "scripts/setup-env", "clusters", "tests/launch/environment.yml"]
    if subprocess.run(command, check=False).returncode != 0:
        unavailable("cannot install tests/launch/environment.yml")
    return ROOT / ".toolchain/clusters"


@functools.cache
@alone()
def xpk_packages():
    folder = ROOT / ".toolchain" / XPK.replace("==", "-")
    if not (folder / "xpk").exists():
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--target", folder]
        for packages in [XPK_IMPORTS, ["--no-deps", XPK]]:
            if subprocess.run([*pip, *packages], check=False).returncode != 0:
                unavailable(f"cannot install {XPK}")
    return folder


def until(probe, seconds=90):
    """The first answer of `probe` that is true."""
    deadline = time.monotonic() + seconds
    while not (answer := probe()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return answer


def bubblewrap(options, command, network=(), **popen):
    """Starts `command` in a sandbox, and returns the sandbox and the id of the first process."""
    reading, writing = os.pipe()
    words = [*network, tools() / "bin/bwrap", "--info-fd", writing, *options, "--", *command]
    process = subprocess.Popen(list(map(str, words)), pass_fds=[writing], **popen)
    os.close(writing)
    with open(reading) as info:
        text = info.read()
    if not text:
        unavailable("bubblewrap cannot make a sandbox here")
    return process, json.loads(text)["child-pid"]


@contextlib.contextmanager
def private_network():
    """Gives the words that run a program on a host named localhost, with only a loopback device."""
    options = ["--dev-bind", "/", "/", "--unshare-net", "--unshare-uts", "--hostname", "localhost"]
    options += ["--die-with-parent", "--cap-add", "CAP_NET_ADMIN"]
    command = [sys.executable, "-c", SECOND_ADDRESS]
    process, inner = bubblewrap(options, command, stdout=subprocess.PIPE)
    with process:
        if not process.stdout.readline():
            unavailable("bubblewrap cannot make a private network here")
        as_user = ["--user", "--preserve-credentials"] if os.getuid() != 0 else []
        try:
            yield [shutil.which("nsenter"), f"--target={inner}", "--net", "--uts", *as_user]
        finally:
            os.kill(inner, signal.SIGKILL)
