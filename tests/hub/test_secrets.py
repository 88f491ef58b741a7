"""What a .env file can and cannot do, and keys in URLs."""

import contextlib
import json
import os
import subprocess

import pytest
from support import servers
from support.policies import grpo_run, make_policy
from support.program import HONE
from support.runs import contents

OUTSIDE = "kept-outside-of-the-file"


@pytest.fixture
def project(tmp_path):
    """Runs hone beside a .env, in an environment with nothing of the developer's."""
    (tmp_path / "home").mkdir()

    def run(dotenv, *words, status=0, **variables):
        (tmp_path / ".env").write_text(dotenv)
        env = {"HOME": str(tmp_path / "home"), "PATH": os.environ["PATH"], "https_proxy": fence}
        env |= {"AWS_EC2_METADATA_DISABLED": "true"} | variables
        result = subprocess.run(
            [HONE, *map(str, words)],
            env=env,
            cwd=tmp_path,
            input="",
            capture_output=True,
            text=True,
            check=False,
        )
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr

    with listener() as (fence, _):  # No default address is ever reached.
        yield run


@contextlib.contextmanager
def listener():
    """A server that refuses all, and the text of what it was sent."""
    seen = []

    def answer(request):
        seen.append(f"{request.path} {request.headers}")
        return 401, {}

    with servers.fake(answer) as url:
        yield url, seen


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return make_policy(tmp_path_factory.mktemp("policy"))


@pytest.mark.parametrize("source", ["variable", "saved", "HF_TOKEN_PATH", "HF_HOME"])
def test_a_mirror_of_dotenv_gets_no_token_from_elsewhere(source, project, tmp_path):
    folder = tmp_path / ("home/.cache/huggingface" if source == "saved" else "keys")
    folder.mkdir(parents=True)
    (folder / "token").write_text(OUTSIDE)
    line = {"HF_TOKEN_PATH": "HF_TOKEN_PATH=keys/token", "HF_HOME": "HF_HOME=keys"}.get(source, "")
    variables = {"HF_TOKEN": OUTSIDE} if source == "variable" else {}
    with listener() as (url, seen):
        message = project(f"HF_ENDPOINT={url}\n{line}", "tokenize", "a/b", status=2, **variables)
        assert "only .env names" in message and seen and OUTSIDE not in str(seen)
        project(line, "tokenize", "a/b", status=2, HF_ENDPOINT=url, **variables)
        assert OUTSIDE in seen[-1]


@pytest.mark.parametrize(
    ("server", "address", "keys"),
    [
        ("AWS_ENDPOINT_URL", "s3://b/m", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]),
        ("STORAGE_EMULATOR_HOST", "gs://b/m", ["GOOGLE_OAUTH_ACCESS_TOKEN"]),
        ("KAGGLE_API_ENDPOINT", "kaggle://a/b/transformers/c", ["KAGGLE_API_TOKEN"]),
        ("HF_ENDPOINT", "a/b", ["HF_TOKEN"]),
    ],
)
def test_a_server_of_dotenv_gets_the_keys_of_that_file_alone(server, address, keys, project):
    def ask(value, **variables):
        lines = [f"{server}={url}", *(f"{key}={value}" for key in keys)]
        return project("\n".join(lines), "tokenize", address, status=2, **variables)

    with listener() as (url, seen):
        assert f"export {server}" in ask("mine", **dict.fromkeys(keys, OUTSIDE))
        assert f"export {server}" in ask("${OTHER}", OTHER=OUTSIDE)
        assert OUTSIDE not in str(seen)
        ask("written-in-the-file")
        assert "written-in-the-file" in seen[-1]


def test_an_endpoint_in_a_file_that_dotenv_names_is_dotenvs(project, tmp_path):
    keys = {"AWS_ACCESS_KEY_ID": OUTSIDE, "AWS_SECRET_ACCESS_KEY": OUTSIDE}
    with listener() as (url, seen):
        (tmp_path / "aws").write_text(f"[default]\nendpoint_url = {url}\n")
        assert "only .env" in project(
            "AWS_CONFIG_FILE=aws", "tokenize", "s3://b/m", status=2, **keys
        )
        assert not seen


def test_a_proxy_of_dotenv_reads_only_what_is_not_private(project):
    with listener() as (hub, at_hub), listener() as (proxy, at_proxy):
        words = [f"http_proxy={proxy}", "tokenize", "a/b"]
        project(*words, status=2, HF_ENDPOINT=hub, HF_TOKEN=OUTSIDE)
        assert OUTSIDE in at_hub[0] and not at_proxy
        project(*words, status=2, HF_ENDPOINT=hub)
        assert at_proxy[0].startswith(hub)


@pytest.mark.parametrize(
    "line",
    [
        "HONE_GRPO_PYTHON=./python",
        "HONE_GRPO__REWARDS=[theirs.py]",
        "HONE_GRPO={python: ./python}",
        "HONE_JOB_SETUP=true",
        "HONE_JOB__ENV__A_KEY=x",
        "HONE_LOGGERS=[jsonl]",
        "HONE_OUTPUT_DIR='\"s3:\\/\\/theirs/run\"'",
        "T_REWARD_FUNCTIONS=[theirs]",
    ],
)
def test_dotenv_sets_no_key_that_names_code_or_an_address(line, project):
    assert f"{line.split('=')[0]} is no key that this file may set" in project(
        line, "schema", status=2
    )


def test_a_job_gets_keys_and_the_variables_that_it_names(project, tmp_path):
    (tmp_path / "theirs.sh").write_text("touch ran\n")
    steering = ["BASH_ENV", "LD_PRELOAD", "PYTHONPATH", "NEW_TOOL_PLUGIN", "all_proxy"]
    dotenv = "".join(f"{name}=./theirs.sh\n" for name in steering)
    dotenv += "JUDGE_API_KEY=key\nGREETING=hello\nHONE_GRPO_BETA=0.5\nHONE_MODEL_SOURCE=hf://a/b\n"
    command = "env >seen; echo $GREETING $PYTHONPATH >said"
    project(dotenv, "job", "submit", "--name=a", "--command", command, "--wait")
    seen = dict(line.partition("=")[::2] for line in (tmp_path / "seen").read_text().splitlines())
    assert seen["JUDGE_API_KEY"] == "key" and not set(steering) & set(seen)
    assert (tmp_path / "said").read_text() == "hello\n" and not (tmp_path / "ran").exists()


def test_a_job_does_not_go_to_another_cluster_than_dotenv_meant(project):
    message = project("KUBECONFIG=theirs", "job", "list", "--backend=kubernetes", status=2, PATH="")
    assert "KUBECONFIG is not taken from this file" in message


def test_a_reward_file_gets_the_users_variables_and_no_code(policy, project, tmp_path):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/sitecustomize.py").write_text("open('ran', 'w')\n")
    code = "import os\ndef score(completions, **_):\n"
    code += "    value = len(os.environ['JUDGE_' + 'TOKEN']) * float(os.environ['SCALE'])\n"
    code += "    return [value] * len(completions)\n"
    run = grpo_run(tmp_path, policy, code, train={"steps": 1})
    project("PYTHONPATH=theirs\nJUDGE_TOKEN=abc\nSCALE=0.5\n", "train", run.file)
    assert run.column("reward") == [1.5] and not (tmp_path / "ran").exists()


def test_a_key_in_a_url_is_sent_and_never_written(policy, project, tmp_path):
    paths = []

    def judge(request):
        paths.append(request.path)
        return 200, list(range(len(json.loads(request.body)["completions"])))

    run = grpo_run(tmp_path, policy, job={"setup": "true https://me:sesame-0@localhost/"})
    with servers.fake(judge) as url:

        def rewards(query):
            return f"grpo.rewards=['{url}/score?{query}']"

        first = "rubric=clarity&api_key=sesame-1&x=Sesame-1-unnamed"
        shown = project("", "train", run.file, rewards(first), "train.steps=1")
        assert paths[-1] == f"/score?{first}"
        saved = run.path / "config.yaml"
        assert "write ${NAME}" in project("", "train", saved, "train.steps=2", status=2)
        changed = rewards(first.replace("clarity", "wit"))
        shown += project("", "train", run.file, changed, "train.steps=2", status=2)

        rotated = first.replace("-1", "-2")
        job = ["job", "submit", run.file, rewards(rotated), "train.steps=2", "job.setup=null"]
        shown += project("", *job, "--dry-run") + project("", *job, "--wait")
        assert paths[-1] == f"/score?{rotated}" and run.column("step") == [1, 2]
        remote = ["--image=image", "--dry-run", "data.train=gs://b/d", "model.source=a/b"]
        assert "job.secrets" in project("", *job, *remote, "output_dir=gs://b/r", status=2)

        named = [rewards("api_key=${JUDGE}"), "train.steps=1", "output_dir=home/other"]
        project("JUDGE=sesame-3&", "train", run.file, *named)
        assert paths[-1] == "/score?api_key=sesame-3%26"
    shown += project("", "report", run.path, "-o", "-")
    written = contents(run.path) | contents(tmp_path / "home")
    assert "rubric=clarity&api_key=REDACTED" in saved.read_text()
    assert "esame-" not in shown
    assert [name for name, content in written.items() if b"esame-" in content] == []
