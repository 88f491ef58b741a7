"""The package is imported from the build folder of the program under test."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.program import HONE

PACKAGES = str(Path(HONE).parents[1] / "python")
sys.path.insert(0, PACKAGES)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", PACKAGES)


@pytest.fixture
def python():
    """Runs a fresh interpreter, and gives its standard output."""

    def run(*arguments, **variables):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
