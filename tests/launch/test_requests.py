"""From files, targets and flags to a job, without sending it anywhere."""

import csv
import json
import subprocess

import pytest
import yaml
from support.outside import shared
from support.program import HONE, ROOT
from support.runs import TINY

ANY = ["--name=demo", "--image=image", "--command=true"]
TRAINING = {
    "output_dir": "gs://bucket/run",
    "model": {"architecture": TINY},
    "data": {"train": "gs://bucket/rows.jsonl"},
}
TARGETS = ".config/hone/targets.yaml"


def group(jobset, index=0):
    return jobset["spec"]["replicatedJobs"][index]


def pod(jobset, index=0):
    return group(jobset, index)["template"]["spec"]["template"]["spec"]


def table(name):
    with open(shared(f"launch/{name}")) as file:
        return list(csv.DictReader(file))


def test_every_tpu_shape(user):
    rows = table("tpu_machines.csv")
    assert len(rows) == 224
    for row in rows:
        ways = [["--machine", row["machine_type"], "--topology", row["topology"]]]
        ways += [["--machine", row["name"]]] * (row["xpk_default"] == "yes")
        for way in ways:
            text = user.job("submit", *ANY, *way, "--pathways", "--dry-run")
            jobset = yaml.load(text, yaml.CSafeLoader)
            hosts = group(jobset, 1)["template"]["spec"]
            assert hosts["parallelism"] == hosts["completions"] == int(row["vms"]), row
            selector = pod(jobset, 1)["nodeSelector"]
            assert selector["cloud.google.com/gke-tpu-accelerator"] == row["accelerator_label"]
            assert selector["cloud.google.com/gke-tpu-topology"] == row["topology"]
            limits = pod(jobset, 1)["containers"][0]["resources"]["limits"]
            assert limits == {"google.com/tpu": int(row["chips_per_vm"])}
            manager = pod(jobset)["initContainers"][1]
            assert f"--instance_type={row['pathways_instance_type']}" in manager["args"]


def test_every_gpu_machine(user):
    for row in table("gpu_machines.csv"):
        for name in [row["name"], row["machine_type"]]:
            spec = pod(user.manifests(*ANY, "--machine", name)[0])
            assert spec["nodeSelector"] == {
                "cloud.google.com/gke-accelerator": row["accelerator_label"]
            }
            container = spec["containers"][0]
            assert container["resources"]["limits"] == {"nvidia.com/gpu": int(row["gpus_per_vm"])}
            assert container["volumeMounts"][0]["mountPath"] == "/dev/shm"
            assert spec["volumes"][0]["emptyDir"] == {"medium": "Memory"}


def test_a_file_flags_and_overrides_say_the_same(user):
    keys = {
        "image": "image",
        "command": "true",
        "machine": "v6e-16",
        "slices": 2,
        "env": {"A": "no"},
    }
    file = user.write("Demo.yaml", {"job": keys})
    flags = user.manifests(*ANY, "--machine=V6E-16", "--slices=2", "--env=A=no")
    assert user.manifests(file) == flags
    assert "put it under `job:`" in user.refusal("submit", user.write("bare.yaml", keys))
    assert user.manifests("job.name=demo", f"job={json.dumps(keys)}") == flags


def test_targets_give_defaults_and_decide_the_place(user):
    prod = {"image": "usual", "queue": "team", "kubernetes": {"namespace": "prod"}}
    user.write(TARGETS, {"prod": prod | {"output_root": "gs://runs"}, "hpc": {"backend": "slurm"}})
    own = {"image": "mine", "kubernetes": {"namespace": "dev"}}
    file = user.write("train.yaml", TRAINING | {"output_dir": "runs/a", "job": own})
    jobset, files = user.manifests(file, "--on", "prod")
    assert jobset["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "team"
    assert jobset["metadata"]["namespace"] == files["metadata"]["namespace"] == "prod"
    assert pod(jobset)["containers"][0]["image"] == "mine"
    assert yaml.safe_load(files["data"]["config.yaml"])["output_dir"] == "gs://runs/runs/a"
    for words in [["--on=prod", "job.kubernetes.namespace=dev"], ["job.target=prod"]]:
        assert user.manifests(file, *words)[0]["metadata"]["namespace"] == "dev"

    assert user.job("submit", file, "--on=hpc", "--dry-run").startswith("#!/bin/bash\n#SBATCH")
    assert "job.image has no effect on the slurm back end" in user.stderr
    assert "add it, or use `hpc` or `prod`" in user.refusal("submit", file, "--on=prd")
    user.write(TARGETS, "prod:\n  image: a\n  qeue: b\n")
    assert "targets.yaml:3: job.qeue: unknown key" in user.refusal("submit", file, "--on=prod")


def test_files_as_windows_saves_them(user):
    user.write(TARGETS, "").write_text("\ufeffprod:\r\n  backend: Kubernetes\r\n  image: image\r\n")
    (user.home / "demo.yaml").write_text("job:\r\n  command: 'true'\r\n", encoding="utf-16")
    user.write("vars", "\ufeff# Comment\r\nA=b c\r\n\r\nHOME\r\n")
    expected = user.manifests(*ANY, "--env=A=b c", f"--env=HOME={user.home}")
    assert user.manifests("demo.yaml", "--on=prod", "--env-file=vars") == expected


def test_a_sweep_is_a_grid(user):
    file = user.write("train.yaml", TRAINING)
    axes = ["--sweep=seed=1,2,3", "--sweep=optimizer.betas=[0.9, 0.95],[0.8, 0.9]"]
    manifests = user.manifests(file, "--image=image", "seed=9", *axes)
    assert [each["metadata"]["name"] for each in manifests[::2]] == [f"train-{n}" for n in "123456"]
    configs = [yaml.safe_load(each["data"]["config.yaml"]) for each in manifests[1::2]]
    points = [(config["seed"], config["optimizer"]["betas"][0]) for config in configs]
    assert points == [(seed, beta) for seed in [1, 2, 3] for beta in [0.9, 0.8]]
    assert len({config["output_dir"] for config in configs}) == 6
    assert configs[0]["output_dir"].startswith("gs://bucket/run/seed-1_betas-")


def test_reward_files_go_along(user):
    user.write("code/rewards.py", "import helper\n")
    user.write("code/helper.py", "# é\n")
    grpo = {"task": "grpo", "grpo": {"rewards": ["gsm8k", "code/rewards.py:length"]}}
    file = user.write("train.yaml", TRAINING | grpo)
    jobset, files = user.manifests(file, "--image=image", "--file=code/helper.py")
    items = pod(jobset)["volumes"][-1]["configMap"]["items"]
    shipped = {f"/hone/{item['path']}": files["data"][item["key"]] for item in items}
    assert pod(jobset)["containers"][0]["command"] == ["hone", "train", "/hone/config.yaml"]
    rewards = yaml.safe_load(shipped.pop("/hone/config.yaml"))["grpo"]["rewards"]
    assert [each["name"] for each in rewards] == ["gsm8k", "/hone/files/code/rewards.py:length"]
    assert shipped == {
        "/hone/files/code/rewards.py": "import helper\n",
        "/hone/files/code/helper.py": "# é\n",
    }


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--name=Demo_1"], "--name: job.name: `Demo_1` is not a DNS label"),
        (["--name=1st"], "not a DNS label"),
        ([f"--name={'a' * 60}"], "too long at 60 characters; use at most 47"),
        ([f"--name={'a' * 45}", "--machine=v6e-256", "--slices=256"], "use at most 44"),
        ([f"--name={'a' * 23}", "--machine=v6e-8", "--pathways"], "at most 22 under Pathways"),
        (["--machine=ct6e-standard-4t", "--topology=3x3"], "2x2, 2x4, 4x4, 4x8, 8x8, 8x16, 16x16"),
        (["--machine=ct5p-hightpu-4t"], "set the topology to 2x2x1, 2x2x2"),
        (["--machine=v6e-16", "--topology=2x4"], "set the topology to 4x4"),
        (["--machine=v6e-12"], "use v6e-1, v6e-4, v6e-8"),
        (["--machine=ct6e-standrd-4t"], "did you mean `ct6e-standard-4t`"),
        (["--machine=l4-1", "--topology=2x2"], "no TPU"),
        (["--machine=l4-1", "--gpus=2"], "has 1"),
        (["--machine=v6e-16", "--hosts=3"], "slice has 4"),
        (["--machine=v3-8"], "use --backend tpu-vm"),
        (["--pathways"], "runs on TPUs"),
        (["--slices=100000"], "at most 4096"),
        (["--memory=16"], "with a unit"),
        (["--grace=soon"], "--grace: job.grace: not a length of time"),
        (["--mount=data:here"], "no mount"),
        (["--mount=./data:/data"], "the cluster cannot see"),
        (["--mount=a:/data", "--mount=b:/data/"], "/data is taken"),
        (["--env=NO VALUE=1"], "no variable's name"),
        (["--secret=A=Bad Name/key"], "not the name of a Kubernetes object"),
        (["--backend=local"], "--image: job.image: the local back end has no use for it"),
        (["--setup=true"], "the kubernetes back end has no use for it"),
        (["--hosts=2", "--num-nodes=3"], "both set job.hosts"),
        (["--hots=2"], "see `hone job submit --help`"),
        (["train.steps=3"], "the job runs a command"),
        (["--sweep=seed"], "no axis"),
        ([f"--sweep=job.env.{name}={'1,' * 16}1" for name in "AB"], "1 to 256 points"),
        (["--file=missing.py"], "job.files: missing.py"),
        (["--env", b"A=\xff".decode(errors="surrogateescape")], "not UTF-8"),
    ],
)
def test_a_bad_flag_is_refused(user, words, message):
    usual = ANY[1:] if words[0].startswith("--name") else ANY
    assert message in user.refusal("submit", "--dry-run", *usual, *words)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--machine=v6e-16", "mesh.fsdp=8"], "there are 16; remove it, or use one such as"),
        (["--machine=tpu7x-16", "--slices=2", "mesh.fsdp=16"], "such as {dp: 2, fsdp: 16}"),
        (["--machine=v6e-16", "--slices=2", "mesh.tp=2"], "{dp: 2, fsdp: 8, tp: 2}"),
        (["--machine=v6e-16", "mesh={fsdp: -1, tp: 3}"], "3 devices, which does not divide 16"),
        (["--machine=v6e-16", "train.remat=none"], "XLA computes every layer again"),
        (["--machine=tpu7x-16", "--use-parallel-containers"], "in one process"),
        (["--machine=v6e-16", "device=cuda"], "set it to tpu or auto"),
        (["--machine=l4-1", "device=tpu"], "the job asks for none"),
        (["--machine=v6e-16", "--slices=2", "--pathways"], "CONFIG --machine v6e-16 --slices 2`"),
        (["data.train=rows.jsonl"], "data.train: rows.jsonl is a local path"),
        (["data.eval=r*.jsonl"], "data.eval: r*.jsonl is a local path"),
        (["model={source: ., architecture: null}"], "model.source: . is a local path"),
        (["output_dir=runs/a"], "output_dir: runs/a is a local path"),
        (["output_dir=/data/../a", "--mount=disk:/data:rw"], "is a local path"),
        (["output_dir=/data/a", "--mount=disk:/data"], "end its mount with :rw"),
        (["--file=large"], "job.files: large"),
        (["--hosts=2"], "2 hosts cannot share a mesh of 1"),
        (["--sweep=seed=1,1"], "two jobs would write to"),
        (["--sweep=seed=1,x"], "--sweep: seed: got `x`"),
    ],
)
def test_a_config_that_cannot_run_there_is_refused(user, words, message):
    user.write("rows.jsonl", "")
    user.write("large", "x" * 2**20)
    file = user.write("train.yaml", TRAINING)
    assert message in user.refusal("submit", file, "--image=image", "--dry-run", *words)


def test_a_bad_verb_or_image_is_named(user):
    assert "submt" in user.refusal("submt")
    assert "a verb is missing" in user.refusal()
    for image in ["ｉｍｇ", "my image", "-v"]:
        assert "not an image's name" in user.refusal("submit", ANY[0], ANY[2], f"--image={image}")


@pytest.mark.parametrize("verb", ["status", "logs", "cancel"])
def test_a_name_is_only_a_name(user, verb):
    assert "no local job `absent`" in user.refusal(verb, "absent")
    for name in ["../other", "a,b", "*"]:
        assert "not a DNS label" in user.refusal(verb, name, "--backend=kubernetes")


def test_no_token_is_written_out(user):
    token, shaped = "correct-horse-battery", "hf_" + "x" * 34
    user.env["WANDB_API_KEY"] = token
    user.write("leak.py", f"key = {token!r}")
    for words in [
        ["--command=true", f"--env=HF_TOKEN={token[::-1]}"],
        ["--command=true", f"--env=OTHER={token}"],
        [f"--command=train hf_access_token={shaped}"],
        ["--command=true", "--file=leak.py"],
    ]:
        message = user.refusal("submit", *ANY[:2], "--dry-run", *words)
        assert "job.secrets" in message
        assert not any(text in message for text in [token, token[::-1], shaped])
    for place in [["--image=image"], ["--backend=slurm"], ["--backend=local"]]:
        words = ["--name=a", "--command=echo $WANDB_API_KEY", "--env=MAX_TOKENS=5", *place]
        assert token not in user.job("submit", "--dry-run", *words)


def test_launching_loads_no_libtorch(user):
    command = [HONE, "job", "submit", *ANY, "--dry-run"]
    env = user.env | {"LD_DEBUG": "files"}
    loaded = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stderr
    assert "libhone_launch.so" in loaded
    assert "libtorch" not in loaded


def test_cloud_build_names_files_that_exist():
    build = yaml.safe_load((ROOT / "deploy/cloudbuild.yaml").read_text())
    words = [word for step in build["steps"] for word in step.get("args", [])]
    assert (ROOT / next(word for word in words if word.startswith("--file="))[7:]).is_file()
    for name in build["substitutions"]:
        assert f"{{{name}}}" in json.dumps(build["steps"]), name


@pytest.mark.parametrize(
    ("words", "hosts", "limit"),
    [
        ("--compute-type=v6e-8", 1, {"google.com/tpu": 8}),
        ("--tpu-type=v6e-8", 2, {"google.com/tpu": 4}),
        ("--compute-type=v4-8", 1, {"google.com/tpu": 4}),
        ("--compute-type=tpu7x-32 --topology=2x4x4", 8, {"google.com/tpu": 4}),
        ("--compute-type=tpu-v6e-slice --topology=4x4", 4, {"google.com/tpu": 4}),
        ("--machine=g2-standard-8", 1, {"nvidia.com/gpu": 1}),
        ("--machine=a100-80gb-4", 1, {"nvidia.com/gpu": 4}),
        ("--machine=g4-standard-96", 1, {"nvidia.com/gpu": 2}),
    ],
)
def test_each_launchers_names_of_machines(user, words, hosts, limit):
    (jobset,) = user.manifests(*ANY, *words.split())
    assert group(jobset)["template"]["spec"]["parallelism"] == hosts
    assert pod(jobset)["containers"][0]["resources"]["limits"] == limit


@pytest.mark.parametrize("name", ["g5-standard-8", "g2-standard-64", "ct9-standard-4"])
def test_an_unknown_accelerator_is_no_cpu(user, name):
    assert "unknown machine" in user.refusal("submit", *ANY, "--machine", name)


def test_what_gke_needs_of_a_pod(user):
    def spec(*words):
        return pod(user.manifests(*ANY, *words)[0])

    assert "policy" not in str(spec("--machine=tpu7x-8")) and "policy" in str(
        spec("--machine=tpu7x-16")
    )
    gpus = [
        "--machine=h100-80gb-8",
        "--hosts=2",
        "--mount=gs://b:/runs:rw,filestore://10.0.0.2/a:/a",
    ]
    assert spec(*gpus)["hostNetwork"] and "JAX_COORDINATOR_IP" in str(spec(*gpus))
    assert "hostNetwork" not in spec(*gpus, "--service-account=trainer")
    _, bucket, share = spec(*gpus, "--service-account=a", "job.kubernetes.privileged=true")[
        "volumes"
    ]
    attributes = bucket["csi"]["volumeAttributes"]
    assert "rename-dir-limit" in attributes["mountOptions"] and attributes["hostNetworkPodKSA"]
    assert share["nfs"] == {"server": "10.0.0.2", "path": "/a"}
    assert "['2x2', '4x4']" in str(spec("--node-constraint=shape=2x2|4x4")["affinity"])


def test_a_folder_goes_along_in_place_of_a_built_image(user):
    for name in [
        "run.sh",
        "lib/a.py",
        "lib/b.log",
        "lib/__pycache__/a",
        "big/a",
        ".git/a",
        "keep.log",
    ]:
        user.write(f"code/{name}", "#!/bin/sh\n")
    user.write("code/.dockerignore", "\ufeffbig/\r\n**/*.log\r\n!keep.log\r\n")
    words = ["--name=demo", "--command=./run.sh", "--base-image=python:3", "--script-dir=code"]
    jobset, _ = user.manifests(*words)
    items = pod(jobset)["volumes"][-1]["configMap"]["items"]
    assert [item["path"] for item in items] == ["app/keep.log", "app/lib/a.py", "app/run.sh"]
    assert pod(jobset)["containers"][0]["workingDir"] == "/app" and items[2]["mode"] == 0o755
    assert "/app is taken" in user.refusal("submit", *words, "--mount=gs://b:/app:rw")
    keys = user.write("code/prod.env", "A=1\nexport WANDB_API_KEY = abc\n")
    assert "holds keys" in user.refusal("submit", *words)
    keys.unlink()
    user.write("code/weights", "x" * 10**6)
    assert "build an image" in user.refusal("submit", *words)


@pytest.mark.parametrize("flag", ["--deploy-stacktrace-sidecar", "--ramdisk-directory /a"])
def test_a_flag_that_hone_cannot_honour_is_refused(user, flag):
    assert "hone does not" in user.refusal("submit", *ANY, *flag.split(), "--dry-run")


def test_xpks_filters(user):
    for name, command in [("good-1", "true"), ("bad-1", "exit 2")]:
        user.job("submit", f"--name={name}", f"--command={command}")
    user.job("workload", "list", "--wait-for-job-completion=good-1", "--timeout=60")
    user.job("workload", "list", "--wait-for-job-completion=bad-1", status=1)
    for flag in ["--filter-by-status=SUCCESSFUL", "--filter-by-job=^go+d"]:
        assert [job["name"] for job in json.loads(user.job("list", flag, "--json"))] == ["good-1"]
    assert "--force" in user.refusal("workload", "delete")
    assert "--filter-by-job" in user.refusal("workload", "delete", "good-1", "--filter-by-job=bad")
    assert user.job("workload", "delete", "--filter-by-job=bad", "--force").startswith(
        "bad-1: failed"
    )


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("--machine=v6e-8 optimizer.state_bits=8 --dry-run", "remove optimizer.state_bits"),
        ("--machine=l4-1 train.precision=int8 --dry-run", "train.precision to bf16"),
        ("--storage=data --emit-kustomize=out", "--mount"),
    ],
)
def test_what_would_fail_on_the_cluster_is_refused_here(user, words, remedy):
    user.write("a.yaml", "{model: {source: a/b}, data: {train: synthetic}, output_dir: gs://b/c}")
    assert remedy in user.refusal("submit", "a.yaml", "--image=image", *words.split())
