"""The identities that a platform gives a machine. Every issuer is on loopback."""

import contextlib
import json
from urllib.parse import parse_qs

import pytest
from support import servers
from support.program import hone, refusal
from support.runs import Run

KEYS = {"AccessKeyId": "ISSUED", "SecretAccessKey": "s", "Expiration": "2999-01-01T00:00:00Z"}
KEYS |= {"Token": "session", "SessionToken": "session", "Version": 1, "Code": "Success"}


@pytest.fixture
def s3():
    """It refuses all, and notes who asked."""

    def answer(request):
        answer.signers.append(request.headers["Authorization"])
        return 403, b"<Error><Code>AccessDenied</Code></Error>"

    answer.signers = []
    with servers.fake(answer) as url:
        answer.env = {"AWS_ENDPOINT_URL": url}
        yield answer


def metadata(request):
    return 200, KEYS if request.path.endswith("/role") else b"role"


@pytest.mark.parametrize("kind", ["process", "container", "instance"])
def test_awss_chain_of_credentials(kind, s3, machine, tmp_path):
    (tmp_path / "keys").write_text(json.dumps(KEYS))
    (tmp_path / "aws").write_text(f"[profile a]\ncredential_process = cat {tmp_path}/keys\n")
    with servers.fake(metadata) as url:
        variables = {
            "process": {"AWS_CONFIG_FILE": str(tmp_path / "aws"), "AWS_PROFILE": "a"},
            "container": {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{url}/role"},
            "instance": {"AWS_EC2_METADATA_SERVICE_ENDPOINT": url, "AWS_EC2_METADATA_DISABLED": ""},
        }[kind]
        message = refusal("tokenize", "s3://b/m", stdin="", env=machine(s3, **variables))
    assert "get-caller-identity" in message and "Credential=ISSUED/" in s3.signers[0]


def test_a_profile_of_dotenv_runs_no_program(s3, machine, tmp_path):
    (tmp_path / "aws").write_text(f"[default]\ncredential_process = touch {tmp_path}/ran\n")
    (tmp_path / ".env").write_text("AWS_CONFIG_FILE=aws\n")
    message = refusal("tokenize", "s3://b/m", stdin="", env=machine(s3), cwd=tmp_path)
    assert "aws sso login" in message and s3.signers == [None] and not (tmp_path / "ran").exists()


@contextlib.contextmanager
def federation(google, folder, lifetime):
    """Gives the variable that names an account, whose tokens last for that many seconds."""

    def exchange(request):
        assert parse_qs(request.body.decode())["subject_token"] == ["from-the-platform"]
        return 200, {"access_token": google.token, "expires_in": lifetime}

    (folder / "token").write_text("from-the-platform")
    with servers.fake(exchange) as url:
        account = {"type": "external_account", "token_url": url, "audience": "pool"}
        account["subject_token_type"] = "urn:ietf:params:oauth:token-type:jwt"
        account["credential_source"] = {"file": str(folder / "token")}
        (folder / "account.json").write_text(json.dumps(account))
        yield {"GOOGLE_APPLICATION_CREDENTIALS": str(folder / "account.json")}


def test_a_federated_account_of_google(google, machine, tmp_path):
    google.put("rows.jsonl", b'{"input_ids": [1, 2]}\n')
    words = ["data", Run(tmp_path).file, "data.train=gs://b/rows.jsonl"]
    with federation(google, tmp_path, 3600) as named:
        env = machine(google, GOOGLE_OAUTH_ACCESS_TOKEN="")
        assert "1 row" in hone(*words, env=env | named).stdout
        (tmp_path / ".env").write_text("GOOGLE_APPLICATION_CREDENTIALS=account.json\n")
        assert "is not taken from this file" in refusal(*words, env=env, cwd=tmp_path)


PREEMPT = """
import os, signal, time

def preempt(run, metrics):
    time.sleep(4)
    os.kill(os.getppid(), signal.SIGTERM)
"""


def test_the_checkpoint_after_a_signal_gets_a_new_token(google, machine, tmp_path):
    (tmp_path / "preempt.py").write_text(PREEMPT)
    run = Run(tmp_path, callbacks=[f"{tmp_path}/preempt.py:preempt"])
    with federation(google, tmp_path, 4) as named:
        env = machine(google, GOOGLE_OAUTH_ACCESS_TOKEN="", **named)
        hone("train", run.file, "output_dir=gs://b/run", env=env, status=75)
    assert any(name.startswith("run/checkpoints/") for name in google.names())
