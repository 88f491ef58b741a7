"""Runs the built program as a user would."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HONE = os.environ.get("HONE", str(ROOT / "build/bin/hone"))


def hone(*args, status=0, stdin=None, env=None, cwd=None):
    result = subprocess.run(
        [HONE, *map(str, args)],
        input=stdin,
        env=os.environ | (env or {}),
        cwd=cwd,
        capture_output=True,
        encoding="utf-8",
        timeout=600,
        check=False,
    )
    assert result.returncode == status, result.stderr
    return result


def refusal(*args, **options):
    """The one error message of a command that must exit with status 2."""
    stderr = hone(*args, status=2, **options).stderr
    assert stderr.count("error: ") == 1, stderr
    return stderr[stderr.index("error: ") :]
