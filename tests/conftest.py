import os

import pytest

pytest.register_assert_rewrite("support")


@pytest.fixture(scope="session", autouse=True)
def private_token_cache(tmp_path_factory):
    os.environ["HONE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


def pytest_addoption(parser):
    parser.addoption("--real-gpu", action="store_true", help="run tests/cuda without the stand-in")
