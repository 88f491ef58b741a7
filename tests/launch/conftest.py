import json

import pytest
from launch.systems.tools import private_network
from launch.systems.user import User


@pytest.fixture
def user(tmp_path):
    home = tmp_path / "a user's 100% home"
    home.mkdir()
    someone = User(home)
    yield someone
    for backend in ["local", "tpu-vm"]:
        if (home / ".local/state/hone/jobs" / backend).exists():
            for job in json.loads(someone.job("list", "--backend", backend, "--json")):
                someone.job("cancel", job["name"], "--backend", backend)


@pytest.fixture(scope="package")
def network():
    with private_network() as words:
        yield words
