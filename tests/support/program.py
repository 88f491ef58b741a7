"""Runs the built program as a user would."""

import functools
import os
import subprocess
from pathlib import Path

from support.fork_server import ForkServer

ROOT = Path(__file__).resolve().parents[2]
HONE = os.environ.get("HONE", str(ROOT / "build/bin/hone"))
MAIN_MODULE = Path(HONE).parents[1] / "tests/hone-main.so"  # An installed hone has none.
LOAD_LIBTORCH = {"train", "eval", "plan", "generate", "export", "init", "convert", "devices"}
READ_ON_LOADING = ("LD_", "OMP_", "KMP_", "MKL_", "ATEN_", "TORCH_", "MALLOC_")
TIMEOUT = 600


@functools.cache
def fork_server(variables):
    return ForkServer(MAIN_MODULE, dict(variables))


def hone(*args, status=0, stdin=None, env=None, cwd=None):
    command = [HONE, *map(str, args)]
    env = os.environ | (env or {})
    if args and args[0] in LOAD_LIBTORCH and MAIN_MODULE.exists():
        early = frozenset(item for item in env.items() if item[0].startswith(READ_ON_LOADING))
        result = fork_server(early).run(command, stdin, env, cwd, TIMEOUT)
    else:
        options = {"capture_output": True, "encoding": "utf-8", "timeout": TIMEOUT}
        result = subprocess.run(command, input=stdin, env=env, cwd=cwd, check=False, **options)
    assert result.returncode == status, result.stderr
    return result


def refusal(*args, **options):
    """The one error message of a command that must exit with status 2."""
    stderr = hone(*args, status=2, **options).stderr
    assert stderr.count("error: ") == 1, stderr
    return stderr[stderr.index("error: ") :]
