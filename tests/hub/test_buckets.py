"""Models, data and runs in buckets."""

import base64
import gzip
import hashlib
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from support import oracle, servers
from support.meshes import assert_same_weights
from support.program import HONE, hone, refusal
from support.runs import TINY, Run, contents, token_rows, write_rows
from support.stores import SECRET

CONSTANT = {"schedule": {"name": "constant"}}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = oracle.make_model(tmp_path_factory.mktemp("model"), vocab_size=257, shard_size="60KB")
    oracle.make_tokenizer(folder)
    return folder


def upload(bucket, folder, prefix):
    for name, content in contents(folder).items():
        bucket.put(f"{prefix}/{name}", content)


def answer(source, **options):
    return hone("generate", source, "--prompt", "Hi", "--max-tokens", 5, "--json", **options).stdout


def test_a_model_and_its_data(bucket, model, machine, tmp_path):
    upload(bucket, model, "my models/a&b")
    rows = token_rows(22)
    for i, name in enumerate(["a/1.jsonl", "a/2 é.jsonl", "b/3.jsonl"]):
        write_rows(tmp_path / "part", rows[8 * i : 8 * i + 8])
        bucket.put(f"data/{name}", (tmp_path / "part").read_bytes())
    bucket.put("data/README.md", b"Not data.")
    bucket.put("data-old/4.jsonl", b"Not in the folder.")
    local = Run(tmp_path, "local", source=model, model={"lora": {}}).train()
    env = machine(bucket)
    for i, pattern in enumerate(["data", "data/", "data/*/*.jsonl", "data/**/?*.jsonl"]):
        run = Run(tmp_path, f"run{i}", source=f"{bucket.address}/my models/a&b", model={"lora": {}})
        run.train(f"data.train={bucket.address}/{pattern}", env=env)
        assert run.curve() == local.curve()
    assert answer(run.path, env=machine(bucket)) == answer(local.path)
    assert (
        hone(
            "tokenize", f"{bucket.address}/my models/a&b/tokenizer.json", stdin='"a"', env=env
        ).stdout
        == "[64]\n"
    )


def test_a_run_moves_from_machine_to_machine(bucket, machine, tmp_path):
    sections = {
        "checkpoint": {"every": 2, "keep": 2},
        "schedule": {"name": "constant"},
        "model": {"lora": {}},
    }
    sections |= {"tokenizer": {"source": "bytes"}, "architecture": TINY | {"vocab_size": 257}}
    sections |= {"data": {"eval_fraction": 0.2}, "callbacks": ["keep_best"]}
    whole = Run(tmp_path, "whole", **sections).train("train.steps=10")
    address = f"{bucket.address}/runs/one"
    run = Run(tmp_path, output_dir=address, **sections)
    first = machine(bucket)
    run.train("train.steps=4", env=first)
    assert "resuming from step 4" in run.train("train.steps=6", env=machine(bucket)).stderr
    assert "resuming from step 6" in run.train("train.steps=10", env=first).stderr
    assert "already finished" in run.train("train.steps=10", env=machine(bucket)).stderr

    stored = {name.removeprefix("runs/one/"): bucket.get(name) for name in bucket.names()}
    assert {name.split("/")[1] for name in stored if name.startswith("checkpoints/")} == {
        "step-8",
        "step-10",
    }
    assert (
        stored["final/adapter_model.safetensors"]
        == contents(whole.final)["adapter_model.safetensors"]
    )
    assert [
        json.loads(line)["loss"] for line in stored["metrics.jsonl"].splitlines()
    ] == whole.column("loss")
    assert not any(
        secret.encode() in content
        for content in stored.values()
        for secret in (SECRET, "google-secret")
    )
    assert answer(address, env=machine(bucket)) == answer(whole.path)
    assert answer(f"{address}/checkpoints/step-8", env=machine(bucket)) == answer(
        whole.path / "checkpoints/step-8"
    )
    scores = json.loads(hone("eval", run.file, "--json", env=machine(bucket)).stdout)
    assert [row["step"] for row in scores] == [8, 10]


@pytest.mark.parametrize("fault", ["no manifest", "damaged"])
def test_a_checkpoint_counts_only_when_it_is_whole(fault, google, machine, tmp_path):
    whole = Run(tmp_path, "whole", **CONSTANT).train()
    run = Run(tmp_path, output_dir="gs://b/run", checkpoint={"every": 2}, **CONSTANT)
    run.train("train.steps=4", env=machine(google))
    for name in google.names():
        if "/final/" in name:
            google.remove(name)
    if fault == "damaged":
        google.put("run/checkpoints/step-4/model.safetensors", b"rubbish")
    else:
        google.remove("run/checkpoints/step-4/manifest.json")
    assert "resuming from step 2" in run.train(env=machine(google)).stderr
    assert google.get("run/final/model.safetensors") == contents(whole.final)["model.safetensors"]
    step_2 = [
        (method, name.split("/")[-1])
        for method, name in google.log
        if "step-2/" in name and method != "GET"
    ]
    assert step_2[2:4] == [("POST", "manifest.json"), ("DELETE", "manifest.json")]


def test_large_files_go_in_parts_and_come_back(bucket, machine, tmp_path):
    bucket.chunk_faults = [None, 1 << 18, 0]
    wide = TINY | {"vocab_size": 270_000}
    run = Run(
        tmp_path,
        output_dir=f"{bucket.address}/large",
        architecture=wide,
        optimizer={"name": "sgd", "momentum": 0},
    )
    run.train("train.steps=1", env=machine(bucket))
    hone("export", f"{bucket.address}/large", tmp_path / "out", env=machine(bucket))
    stored = bucket.get("large/final/model.safetensors")
    assert len(stored) > 64 << 20 and stored == contents(tmp_path / "out")["model.safetensors"]
    if bucket.address.startswith("gs"):
        assert bucket.chunk_faults == [] and len(bucket.sessions) == 2


@pytest.mark.parametrize(
    "names",
    [
        ["checkpoints/step-3/weights.bin"],
        ["final/model.safetensors"],
        [".lock", "checkpoints/step-3/manifest.json", "config.yaml"],
        ["tokenizer/vocab.txt"],
        ["profile.json"],
    ],
)
def test_what_is_in_a_bucket_and_no_runs_is_left_alone(names, google, machine, tmp_path):
    for name in names:
        google.put(f"run/{name}", b"another program's")
    run = Run(tmp_path, output_dir="gs://b/run", callbacks=["profile"], train={"steps": 2})
    assert " no run" in refusal("train", run.file, env=machine(google))
    assert all(google.get(f"run/{name}") == b"another program's" for name in names)
    assert len(google.names()) == len(names)


def test_a_released_run_in_a_bucket_goes_on(google, machine, tmp_path):
    released = Path(__file__).parents[1] / "train/released/v2"
    shutil.copytree(released / "full", tmp_path / "full", ignore=lambda *_: ["final", "step-6"])
    upload(google, tmp_path / "full", "run")
    google.put("run/checkpoints/step-3/notes.txt", b"mine")
    words = ["train", "full/config.yaml", "output_dir=gs://b/run", "checkpoint.keep=1"]
    assert "resuming from step 3" in hone(*words, cwd=released, env=machine(google)).stderr
    assert [name for name in google.names() if "step-3" in name] == [
        "run/checkpoints/step-3/notes.txt"
    ]


def test_an_outage_is_waited_out_and_the_logs_move_with_the_run(google, machine, tmp_path):
    failures = iter(range(12))  # More than one request's tries.
    google.is_down = lambda: (
        "run/config.yaml" in google.objects and next(failures, None) is not None
    )
    loggers = [{"name": "lines", "outputs": [{"format": "{step}", "file": "log.txt"}]}]
    loggers.append({"name": "tensorboard", "copy": "summaries"})
    run = Run(tmp_path, output_dir="gs://b/run", schedule={"name": "constant"}, loggers=loggers)
    run.train("train.steps=2", env=machine(google)).train("train.steps=3", env=machine(google))
    assert google.get("run/log.txt") == b"1\n2\n3\n"
    assert len([name for name in google.names() if "/summaries/" in name]) == 2


@pytest.mark.parametrize("lost", ["step-8/manifest.json", "final/config.json"])
def test_what_was_not_uploaded_stays_and_goes_at_the_next_start(lost, google, machine, tmp_path):
    whole = Run(tmp_path, "whole").train()
    run = Run(tmp_path, output_dir="gs://b/run", checkpoint={"every": 2, "keep": 1})
    env = machine(google)
    google.refuse_upload = lambda name: name.endswith(lost)
    run.train(env=env, status=1)
    assert list(Path(env["HONE_CACHE"]).rglob("step-8"))
    assert "stays" in hone("cache", "--prune", "--days=0", "--runs", env=env).stderr
    google.refuse_upload = lambda name: False
    assert "uploading what the last attempt could not" in run.train(env=env).stderr
    set_aside = next(Path(env["HONE_CACHE"]).rglob("synced.json")).with_name("unsent.2")
    set_aside.mkdir()
    assert "stays" in hone("cache", "--prune", "--days=0", "--runs", env=env).stderr
    set_aside.rmdir()
    hone("cache", "--prune", "--days=0", "--runs", env=env)
    assert not list(Path(env["HONE_CACHE"]).rglob("step-8"))
    assert google.get("run/final/model.safetensors") == contents(whole.final)["model.safetensors"]
    assert "run/final/config.json" in google.names()
    assert "run/checkpoints/step-8/manifest.json" in google.names()


def test_one_writer_has_an_address_until_it_falls_silent(bucket, machine, tmp_path):
    run = Run(tmp_path, output_dir=f"{bucket.address}/run", checkpoint={"every_minutes": 0})
    command = [HONE, "train", run.file, "train.steps=1000000000"]
    env = os.environ | machine(bucket)
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as first:
        try:
            while "run/config.yaml" not in bucket.names():
                assert first.poll() is None
                time.sleep(0.1)
            assert "another run is using" in refusal("train", run.file, env=machine(bucket))
            first.send_signal(signal.SIGSTOP)
            run.train("seed=1", env=machine(bucket))
            stored = {name: bucket.get(name) for name in bucket.names()}
            first.terminate()  # It would save now.
            first.send_signal(signal.SIGCONT)
            assert "has taken over" in first.communicate()[1] and first.returncode == 1
        finally:
            first.kill()
    assert {name: bucket.get(name) for name in bucket.names()} == stored


def test_cut_and_altered_downloads_are_fetched_again(google, model, machine):
    upload(google, model, "m")
    google.faults = ["cut", "busy", "altered"]
    env = machine(google)
    assert answer("gs://b/m", env=env) == answer(model)
    assert google.faults == []
    google.log.clear()
    answer("gs://b/m", env=env)
    assert {name for _, name in google.log} == {""}
    google.faults = ["altered"] * 2
    assert (
        "does not match its hash"
        in hone("generate", "gs://b/m", "--prompt", "a", env=machine(google), status=1).stderr
    )


def test_s3s_pages_regions_and_hashes_of_parts(machine, tmp_path):
    content = b"".join(json.dumps(row).encode() + b"\n" for row in token_rows(9))
    hashes = hashlib.md5(content[:1500]).digest() + hashlib.md5(content[1500:]).digest()
    etag = f"&quot;{hashlib.md5(hashes).hexdigest()}-2&quot;"
    sent = [content[:-2] + b" \n"]

    def s3(request):
        query = parse_qs(urlsplit(request.path).query)
        if "/eu-west-1/s3/" not in (
            request.headers["Authorization"] or query["X-Amz-Credential"][0]
        ):
            return 301, b"", {"x-amz-bucket-region": "eu-west-1"}
        if "list-type" not in query:
            return 200, content[:1500] if "partNumber" in query else (
                sent.pop() if sent else content
            )
        first = query.get("continuation-token") != ["a/b="]
        page = f"<Contents><Key>d/{first}&amp;.jsonl</Key>"
        page += f"<Size>{len(content)}</Size><ETag>{etag}</ETag></Contents>"
        page += (
            "<IsTruncated>true</IsTruncated><NextContinuationToken>a/b=</NextContinuationToken>"
            * first
        )
        return 200, f"<ListBucketResult>{page}</ListBucketResult>".encode()

    assert 1500 < len(content) <= 3000
    with servers.fake(s3) as url:
        s3.env = {"AWS_ENDPOINT_URL_S3": url}
        env = machine(s3, AWS_SHARED_CREDENTIALS_FILE=str(tmp_path / "keys"), AWS_PROFILE="work")
        (tmp_path / "keys").write_text(
            "[default]\naws_access_key_id=\n"
            "[work]\r\naws_access_key_id = a\r\naws_secret_access_key = b\r\n"
        )
        result = hone("data", Run(tmp_path).file, "data.train=s3://bucket/d", "--json", env=env)
    assert json.loads(result.stdout)["train"]["rows"] == 18
    assert "does not match its hash; starting over" in result.stderr


@pytest.mark.parametrize("name", ["d/../../escape.jsonl", "d//escape.jsonl", "d/./a.jsonl"])
def test_a_listed_name_cannot_leave_its_folder(name, google, machine, tmp_path):
    google.put(name, b'{"input_ids": [1, 2]}\n')
    assert "no name of a file inside" in refusal(
        "data", Run(tmp_path).file, "data.train=gs://b/d", env=machine(google)
    )
    assert list(tmp_path.rglob("escape.jsonl")) == []


def test_refusals_say_what_to_do_and_show_no_key(bucket, machine):
    wrong = {"AWS_SECRET_ACCESS_KEY": "wrong-secret", "GOOGLE_OAUTH_ACCESS_TOKEN": "wrong-secret"}
    message = refusal("tokenize", f"{bucket.address}/m", stdin="", env=machine(bucket, **wrong))
    assert "refuses" in message and "wrong-secret" not in message
    assert "no such folder" in refusal(
        "generate", f"{bucket.address}/m", "--prompt", "a", env=machine(bucket)
    )
    assert "no such" in refusal(
        "tokenize", f"{bucket.address}-other/m", stdin="", env=machine(bucket)
    )


def test_objects_that_google_keeps_gzipped(google, model, machine):
    for name, content in contents(model).items():
        google.put(f"m/{name}", gzip.compress(content))
        google.gzipped.add(f"m/{name}")
    assert answer("gs://b/m", env=machine(google)) == answer(model)


def decoded(part):
    return base64.urlsafe_b64decode(part + "==")


@pytest.mark.parametrize("kind", ["service_account", "authorized_user", "machine"])
def test_each_way_to_get_googles_token(kind, google, model, machine, tmp_path):
    pem = tmp_path / "key.pem"
    subprocess.run(["openssl", "genpkey", "-quiet", "-algorithm", "RSA", "-out", pem], check=True)
    asked = []

    def issuer(request):
        asked.append(request)
        return 200, {"access_token": google.token, "expires_in": 3600}

    upload(google, model, "m")
    with servers.fake(issuer) as url:
        key = {"type": kind, "token_uri": url + "/token", "client_email": "a@example.org"}
        key |= {
            "private_key": pem.read_text(),
            "client_id": "id",
            "client_secret": "s&",
            "refresh_token": "r/",
        }
        (tmp_path / "key.json").write_text(json.dumps(key))
        source = {"GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "key.json")}
        if kind == "machine":
            source = {"GCE_METADATA_HOST": url.removeprefix("http://")}
        assert answer(
            "gs://b/m", env=machine(google, GOOGLE_OAUTH_ACCESS_TOKEN="", **source)
        ) == answer(model)
    (request,) = asked
    form = {key: values[0] for key, values in parse_qs(request.body.decode()).items()}
    if kind == "machine":
        assert request.headers["Metadata-Flavor"] == "Google" and request.path.endswith(
            "/default/token"
        )
    elif kind == "authorized_user":
        assert form == {
            "grant_type": "refresh_token",
            "client_id": "id",
            "client_secret": "s&",
            "refresh_token": "r/",
        }
    else:
        signed, _, signature = form["assertion"].rpartition(".")
        expected = subprocess.run(
            ["openssl", "dgst", "-sha256", "-sign", pem],
            input=signed.encode(),
            capture_output=True,
            check=True,
        )
        assert decoded(signature) == expected.stdout
        claims = json.loads(decoded(signed.split(".")[1]))
        assert (claims["iss"], claims["aud"]) == ("a@example.org", url + "/token")


def test_a_mesh_saves_to_a_bucket_and_another_resumes(bucket, machine, tmp_path):
    sections = {"schedule": {"name": "constant"}}
    whole = Run(tmp_path, "whole", **sections).train()
    address = f"{bucket.address}/runs/mesh"
    run = Run(tmp_path, output_dir=address, **sections)
    run.train("train.steps=4", "mesh.fsdp=2", env=machine(bucket))
    assert "resuming from step 4" in run.train("mesh.tp=2", env=machine(bucket)).stderr
    lines = bucket.get("runs/mesh/metrics.jsonl").splitlines()
    assert [json.loads(line)["loss"] for line in lines] == pytest.approx(
        whole.column("loss"), abs=1e-4
    )
    hone("export", f"{address}/checkpoints/step-8", tmp_path / "out", env=machine(bucket))
    assert_same_weights(tmp_path / "out", whole.final)
