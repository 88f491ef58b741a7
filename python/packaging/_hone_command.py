"""The wheel's `hone` command. It stands outside the package, whose import would load libtorch."""

import os
import signal
import sys


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that.
    os.environ.setdefault("HONE_PYTHON", sys.executable)  # It has the extras.
    program = os.path.join(os.path.dirname(__file__), "hone", "bin", "hone")
    os.execv(program, [program, *sys.argv[1:]])
