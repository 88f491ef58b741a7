import os

import pytest

pytest.register_assert_rewrite("support")
# Tests run side by side, so a thread that spins would keep another test's from its core.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.fixture(scope="session", autouse=True)
def private_token_cache(tmp_path_factory):
    os.environ["HONE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    from support import policies  # Here, since it loads PyTorch.

    return policies.make_policy(tmp_path_factory.mktemp("policy"))


def pytest_addoption(parser):
    parser.addoption("--real-gpu", action="store_true", help="run tests/cuda without the stand-in")
