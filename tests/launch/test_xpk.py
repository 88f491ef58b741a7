"""The same command line, given to the real xpk and to hone."""

import re
import sys

import pytest
import yaml
from launch.systems.tools import xpk_packages

COMMON = "--workload=demo --cluster=research --zone=us-east5-b --project=acme"
COMMON += " --docker-image=gcr.io/acme/maxtext:1 --command=true"
PATHWAYS = "create-pathways --pathways-gcs-location=gs://b/pathways"
# Without TPUs, xpk leaves the machine to Kueue's flavor and takes a whole node pool. hone names it.
SELECTORS = {
    "create --device-type=n2-standard-32-4": {"node.kubernetes.io/instance-type": "n2-standard-32"},
    "create --device-type=l4-4 --num-nodes=2": {"cloud.google.com/gke-accelerator": "nvidia-l4"},
}
LINES = [
    *SELECTORS,
    "create --tpu-type=v6e-16 --num-slices=2",
    "create --tpu-type=v5p-256 --priority=high --max-restarts=3 --env=A=b -tgps=90"
    " --ttl-seconds-after-finished=60 --docker-image-pull-secret=registry --scheduler=other",
    "create --tpu-type=tpu7x-4x4x4 --use-parallel-containers",
    f"{PATHWAYS} --tpu-type=v6e-8 --num-slices=2 --env=A=b",
    f"{PATHWAYS} --tpu-type=v5litepod-32 --num-slices=3 --elastic-slices=1 --max-slice-restarts=5"
    " --server-image=s --proxy-server-image=p --colocated-python-sidecar-image=c"
    " --custom-pathways-server-args=--a=1 --custom-pathways-proxy-server-args=--b=2"
    " --custom-pathways-worker-args=--c=3",
]
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
# xpk's notes to its own scripts.
UNUSED = {"COMMAND", "USE_GPUDIRECT"}


def container_essentials(container):
    is_server = "command" not in container
    return {
        "image": container["image"],
        "limits": {k: str(v) for k, v in container["resources"].get("limits", {}).items()}
        if "resources" in container
        else {},
        "privileged": container.get("securityContext", {}).get("privileged"),
        "restartPolicy": container.get("restartPolicy"),
        "ports": container.get("ports"),
        "args": sorted(container.get("args", [])),
        "env": sorted(map(str, map(sorted, map(dict.items, container["env"])))) if is_server else 0,
    }


def containers_of(pod):
    return pod.get("initContainers", []) + pod["containers"]


def essentials(jobset):
    spec = jobset["spec"]
    for group in spec["replicatedJobs"]:
        job = group["template"]["spec"]
        pod = job["template"]["spec"]
        annotations = jobset["metadata"].get("annotations") or {}
        annotations |= group["template"].get("metadata", {}).get("annotations") or {}
        fields = ["hostNetwork", "dnsPolicy", "restartPolicy", "nodeSelector"]
        yield {
            "queue": jobset["metadata"]["labels"]["kueue.x-k8s.io/queue-name"],
            "size": (group["replicas"], job["parallelism"], job["completions"]),
            "backoffLimit": job["backoffLimit"],
            "exclusive": annotations.get(EXCLUSIVE),
            "tolerations": pod.get("tolerations"),
            "containers": [container_essentials(each) for each in containers_of(pod)],
            **{field: pod.get(field) for field in fields},
            **{key: spec.get(key) for key in ["coordinator", "successPolicy", "startupPolicy"]},
        }


def last_pod(jobset):
    return jobset["spec"]["replicatedJobs"][-1]["template"]["spec"]["template"]["spec"]


def program_variables(jobset):
    pod = jobset["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]
    return {entry["name"]: entry.get("value") for entry in pod["containers"][0].get("env") or []}


@pytest.fixture
def xpk(user, network):
    """Runs it with no way out of this machine."""
    settings = {"TELEMETRY_ENABLED": "false", "PYTHONDONTWRITEBYTECODE": ""}
    user.env |= settings | {"PYTHONPATH": str(xpk_packages())}
    return lambda *words: user.run(*network, sys.executable, "-S", "-m", "xpk.main", *words)


@pytest.mark.parametrize("verb", ["create", "create-pathways"])
def test_every_flag_is_known(user, xpk, verb):
    usage = xpk("workload", verb, "--help").split("\n\n")[0]
    flags = set(re.findall(r"--[a-z-]+", usage))
    assert len(flags) > 30
    for flag in flags:
        user.refusal("workload", verb, flag)
        assert "not expected" not in user.stderr, flag


@pytest.mark.parametrize("line", LINES)
def test_manifests_agree(user, xpk, line):
    words = ["workload", *line.split(), *COMMON.split(), "--dry-run", "--output-manifest-file=out"]
    xpk(*words, "--skip-validation")
    theirs = yaml.safe_load((user.home / "out").read_text())
    (user.home / "out").unlink()
    user.job(*words)
    ours = yaml.safe_load((user.home / "out").read_text())

    expected = list(essentials(theirs))
    if selector := SELECTORS.get(line):
        expected[0] |= {"nodeSelector": selector, "exclusive": None}
    assert list(essentials(ours)) == expected

    for key in ["priorityClassName", "terminationGracePeriodSeconds"]:
        assert last_pod(ours)[key] == last_pod(theirs)[key]
    restarts = theirs["spec"]["failurePolicy"].get("maxRestarts", 0)
    assert ours["spec"]["failurePolicy"]["maxRestarts"] == restarts
    if "pathways" not in line:
        assert ours["spec"]["ttlSecondsAfterFinished"] == theirs["spec"]["ttlSecondsAfterFinished"]
    if "--scheduler" in line:
        for key in ["schedulerName", "imagePullSecrets"]:
            assert last_pod(ours)[key] == last_pod(theirs)[key]
    variables = program_variables(ours)
    for name, value in program_variables(theirs).items():
        if name not in UNUSED and value is not None and "$(JOBSET_NAME)" not in value:
            assert variables[name] == value
