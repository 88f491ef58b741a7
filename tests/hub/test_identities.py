"""The identities that a platform gives a machine. Every issuer is on loopback."""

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


def test_a_federated_account_of_google(google, machine, tmp_path):
    def exchange(request):
        assert parse_qs(request.body.decode())["subject_token"] == ["from-the-platform"]
        return 200, {"access_token": google.token, "expires_in": 3600}

    google.put("rows.jsonl", b'{"input_ids": [1, 2]}\n')
    (tmp_path / "token").write_text("from-the-platform")
    words = ["data", Run(tmp_path).file, "data.train=gs://b/rows.jsonl"]
    with servers.fake(exchange) as url:
        account = {"type": "external_account", "token_url": url, "audience": "pool"}
        account["subject_token_type"] = "urn:ietf:params:oauth:token-type:jwt"
        account["credential_source"] = {"file": str(tmp_path / "token")}
        (tmp_path / "account.json").write_text(json.dumps(account))
        env = machine(google, GOOGLE_OAUTH_ACCESS_TOKEN="")
        named = {"GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "account.json")}
        assert "1 row" in hone(*words, env=env | named).stdout
        (tmp_path / ".env").write_text("GOOGLE_APPLICATION_CREDENTIALS=account.json\n")
        assert "is not taken from this file" in refusal(*words, env=env, cwd=tmp_path)
