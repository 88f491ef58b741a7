import os

import pytest

pytest.register_assert_rewrite("support")
# Tests run side by side, so a thread that spins would keep another test's from its core.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# Without keys, AWS's library would ask a cloud's metadata service.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["HONE_RUN_SECRET"] = "the-secret-of-the-tests"


@pytest.fixture(scope="session", autouse=True)
def private_token_cache(tmp_path_factory):
    os.environ["HONE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    from support import policies  # Here, since it loads PyTorch.

    return policies.make_policy(tmp_path_factory.mktemp("policy"))


# Fixtures that start a real server or a browser, or need a network namespace.
OUTSIDE_FIXTURES = {"seaweed", "network", "installed", "browser"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if OUTSIDE_FIXTURES & {*item.fixturenames, str(parameters.get("bucket"))}:
            item.add_marker("outside")


def pytest_addoption(parser):
    parser.addoption(
        "--real-gpu", action="store_true", help="run tests/backends/cuda without the stand-in"
    )
    parser.addoption("--plug-in", help="a PJRT plug-in of one device, for tests/backends/xla")
    parser.addoption("--record-curves", action="store_true", help="rewrite tests/train/curves.json")
