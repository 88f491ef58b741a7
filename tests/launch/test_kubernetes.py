"""Every verb through the real kubectl, API server and Job controller."""

import base64
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from launch.systems.cluster import BATCH, CONTEXT, CORE, KUEUE, api_server, job_controller
from launch.systems.controllers import Controllers, jobs_of
from launch.systems.kubelet import Kubelet
from launch.systems.tools import tools, until, xpk_packages
from launch.systems.user import AWKWARD, ECHO, ECHOED, SAVER, User
from support.program import HONE, ROOT
from support.runs import Run

NAMESPACES = (f"team-{number}" for number in itertools.count())
IMAGE = "--image=image"
EXITS = "echo >>/disk/tries; statuses=(0 {}); exit ${{statuses[$(wc -l </disk/tries)]}}"
EVERYTHING = [
    "--priority=high",
    "--time-limit=2h",
    "--spot",
    "--reservation=ours",
    "--secret=HF_TOKEN=hub/token",
    "--mount=gs://bucket/folder:/data,disk:/runs:rw,/mnt/ssd:/scratch:rw",
    "--file=notes",
    "--service-account=trainer",
    "--image-pull-secret=a,b",
    "--node-constraint=pool=x,team=y",
    "--restart-on-exit-codes=42",
    f"--env=TEXT={AWKWARD}",
]


def connect(user, cluster, namespace):
    user.env["PATH"] = f"{tools()}/bin:{user.env['PATH']}"
    user.env["KUBECONFIG"] = str(user.home / "kubeconfig")
    cluster.write_kubeconfig(user.home / "kubeconfig", namespace)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The cluster, and what a user was told before each of its parts was installed."""
    folder = tmp_path_factory.mktemp("cluster")
    with api_server(folder) as cluster:
        early, refusals = User(folder), []
        connect(early, cluster, "default")
        for part in ["jobset.*", "kueue.*"]:
            refusals.append(early.refusal("submit", "--name=early", IMAGE, "--command=true"))
            cluster.install(part)
        refusals.append(early.refusal("submit", "--name=early", IMAGE, "--command=true"))
        early.job("queues", "v6e-16", "--apply")
        with job_controller(cluster):
            yield cluster, refusals


@pytest.fixture
def cluster(installed, user):
    """With a namespace and a queue for this test's user."""
    cluster = installed[0]
    cluster.namespace = next(NAMESPACES)
    cluster.call("POST", f"{CORE}/namespaces", {"metadata": {"name": cluster.namespace}})
    queue = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "LocalQueue"}
    queue |= {"metadata": {"name": "ours"}, "spec": {"clusterQueue": "multislice-queue"}}
    cluster.call("POST", f"{KUEUE}/namespaces/{cluster.namespace}/localqueues", queue)
    connect(user, cluster, cluster.namespace)
    return cluster


@pytest.fixture
def node(cluster, network, tmp_path):
    """Runs the namespace's JobSets."""
    kubelet = Kubelet(cluster, cluster.namespace, tmp_path / "node", network)
    kubelet.controllers = Controllers(cluster, cluster.namespace)
    done = threading.Event()

    def loop():
        while not done.wait(0.1):
            kubelet.controllers.step()
            kubelet.step()

    with kubelet.serving(), ThreadPoolExecutor(1) as pool:
        looping = pool.submit(loop)
        try:
            yield kubelet
        finally:
            done.set()
            looping.result()


def validate(cluster, text):
    """The CRD leaves most of a pod unchecked, so the Jobs are put to the server too."""
    strict = ["create", "--dry-run=server", "--validate=strict", "--filename=-"]
    cluster.kubectl(*strict, stdin=text)
    jobsets = [each for each in yaml.load_all(text, yaml.CSafeLoader) if each["kind"] == "JobSet"]
    jobs = {json.dumps(job["spec"]["template"]["spec"]): job for s in jobsets for job in jobs_of(s)}
    for job in jobs.values():
        path = f"{BATCH}/namespaces/default/jobs?dryRun=All&fieldValidation=Strict"
        cluster.call("POST", path, job)


def test_what_a_cluster_lacks_is_named(installed):
    jobset, kueue, queue = installed[1]
    assert "has no JobSet CRD" in jobset
    assert "lacks Kueue's CRDs" in kueue
    assert "no LocalQueue `multislice-queue`; make one with `hone job queues --apply`" in queue


def test_every_kind_of_manifest_is_valid(user, cluster):
    (user.home / "notes").write_bytes(b"\xff\x00")
    machines = [
        "--cpus=2 --memory=1.5G --hosts=3",
        "--machine=n2-standard-32",
        "--machine=h100-80gb-8 --hosts=2",
        "--machine=gb200-4",
        "--machine=v6e-1",
        "--machine=v5p-128 --slices=256",
        "--machine=tpu7x-128 --use-parallel-containers",
        "--machine=v6e-8 --slices=2 --pathways --elastic-slices=1 job.pathways.sidecar_image=s",
    ]
    lines = [[example] for example in (ROOT / "deploy/examples").glob("*.yaml")]
    assert len(lines) == 5
    lines.append(["--name=headless", "--machine=v6e-8", "--pathways-headless"])
    for number, (machine, more) in enumerate(itertools.product(machines, [[], EVERYTHING])):
        lines.append([f"--name=n{number}", IMAGE, "-e", ECHO, *machine.split(), *more])
    validate(cluster, "---\n".join(user.job("submit", "--dry-run", *line) for line in lines))


def test_xpks_storage_is_mounted(user, cluster):
    words = ["--command=true", IMAGE, "--priority=high"]
    assert "no Storage `data`" in user.refusal("submit", "--name=a", *words, "--storage=data")
    cluster.kubectl("apply", f"--filename={xpk_packages()}/xpk/api/storage_crd.yaml")
    until(lambda: "storages" in cluster.kubectl("api-resources", "--api-group=xpk.x-k8s.io"))
    for name, kind, always in [
        ("data", "gcsfuse", False),
        ("home", "pd", True),
        ("x", "pd", False),
    ]:
        spec = {"type": kind, "auto_mount": always, "mount_point": f"/{name}", "pvc": f"{name}-pvc"}
        spec |= {"readonly": not always, "cluster": "c", "manifest": "m", "pv": "v"}
        storage = {"apiVersion": "xpk.x-k8s.io/v1", "kind": "Storage", "metadata": {"name": name}}
        cluster.call("POST", "/apis/xpk.x-k8s.io/v1/storages", storage | {"spec": spec})

    def mounts(name, *more):
        user.job(*more, *words, "--storage=data")
        jobset = json.loads(
            cluster.kubectl("get", "jobset", name, "-ojson", f"-n{cluster.namespace}")
        )
        pod = jobset["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]
        assert pod["metadata"]["annotations"]["gke-gcsfuse/volumes"] == "true"
        pairs = zip(
            pod["spec"]["volumes"], pod["spec"]["containers"][0]["volumeMounts"], strict=True
        )
        return {
            (volume["persistentVolumeClaim"]["claimName"], at["mountPath"], "readOnly" in at)
            for volume, at in pairs
            if "persistentVolumeClaim" in volume
        }

    named = {("data-pvc", "/data", True)}
    assert mounts("a", "submit", "--name=a") == named
    assert mounts("b", "workload", "create", "--workload=b") == named | {
        ("home-pvc", "/home", False)
    }
    cluster.kubectl("delete", "storages", "--all")
    user.job("submit", "--name=c", *words, "--storage=data", "--dry-run")
    assert "lacks the mounts" in user.stderr


def test_kustomize_builds_what_submit_sends(user, cluster):
    user.write("script.py", AWKWARD)
    first = ["--name=a", IMAGE, "-e", ECHO, "--machine=v6e-16", "--sweep=job.env.RATE=1,2"]
    later = ["--name=b", "--image=other", "-e", "true", "--file=script.py", "--namespace=default"]
    for flags, overlays in [(first, ["a-1", "a-2"]), (later, ["b"])]:
        user.job("submit", *flags, "--emit-kustomize=out")
        built = [
            manifest
            for name in overlays
            for manifest in yaml.safe_load_all(
                user.run("kubectl", "kustomize", f"out/overlays/{name}")
            )
        ]
        assert sorted(built, key=lambda each: each["kind"] != "JobSet") == user.manifests(*flags)
    validate(cluster, user.run("kubectl", "kustomize", "out/base"))
    assert "exists" in user.refusal("submit", *later, "--emit-kustomize=out")
    assert json.loads(user.job("list", "--backend=kubernetes", "--json")) == []


def quotas(text):
    queue = next(each for each in yaml.safe_load_all(text) if each["kind"] == "ClusterQueue")
    (group,) = queue["spec"]["resourceGroups"]
    for flavor in group["flavors"]:
        assert [each["name"] for each in flavor["resources"]] == group["coveredResources"]
    return {
        (flavor["name"], resource["name"]): resource["nominalQuota"]
        for flavor in group["flavors"]
        for resource in flavor["resources"]
        if resource["nominalQuota"] not in [0, 1_000_000, "1Ei"]
    }


def test_queues(user, cluster):
    for api in ["v1beta1", "v1beta2"]:
        text = user.job("queues", "v6e-16=4", "l4-2=3", "n2-standard-32=2", f"--kueue-api={api}")
        cluster.kubectl("apply", "--dry-run=server", "--validate=strict", "-f-", stdin=text)
    assert quotas(text) == {
        ("cpu", "cpu"): 64,
        ("tpu-v6e-slice-4x4", "google.com/tpu"): 64,
        ("nvidia-l4", "nvidia.com/gpu"): 6,
    }
    (jobset,) = user.manifests("--name=a", IMAGE, "--command=true", "--machine=v6e-16")
    labels = next(jobs_of(jobset))["spec"]["template"]["spec"]["nodeSelector"]
    assert list(yaml.safe_load_all(text))[1]["spec"]["nodeLabels"] == labels

    for name in ["tpu-a", "tpu-b"]:
        status = {"capacity": {"google.com/tpu": "4", "cpu": "180"}}
        host = {"metadata": {"name": name, "labels": labels}, "status": status}
        cluster.call("POST", f"{CORE}/nodes", host)
    assert quotas(user.job("queues")) == {("tpu-v6e-slice-4x4", "google.com/tpu"): 8}


def test_a_queue_of_xpks_is_left_alone(user, cluster):
    assert "can use it as it is" in user.refusal("queues", "v6e-16", "--queue=ours", "--apply")


def test_nothing_is_sent_unless_all_can_be(user, cluster):
    flags = [IMAGE, "--command=true"]
    user.job("submit", "--name=n-2", *flags)
    for words, message in [
        (["--name=n", "--sweep=job.env.A=1,2"], "`n-2` is in use"),
        (["--name=n", "--queue=theirs"], "no LocalQueue `theirs`; use `ours`"),
        (["--name=n", "--priority=urgent"], "no PriorityClass `urgent`"),
        (["--name=n", "--node-constraint=pool=a b"], "nodeSelector: Invalid value"),
        (["--name=n", "--context=other"], "kubectl has no `other`"),
        (["--name=n", "--cluster=other"], "give --location"),
    ]:
        assert message in user.refusal("submit", *flags, *words)
    listed = json.loads(user.job("list", "--cluster", CONTEXT, "--json"))
    assert [job["name"] for job in listed] == ["n-2"]


def test_missing_credentials_are_fetched(user, cluster):
    (user.home / "kubeconfig").rename(user.home / "fetched")
    script = '#!/bin/bash\necho "$@" >>calls\n[ $5 = --location=us-east5 ] && cp fetched kubeconfig'
    user.write("bin/gcloud", script).chmod(0o755)
    user.env["PATH"] = f"{user.home}/bin:{user.env['PATH']}"
    for _ in range(2):
        user.job("list", "--cluster=research", "--project=acme", "--zone=us-east5-b")
    assert (user.home / "calls").read_text().splitlines() == [
        f"container clusters get-credentials research --location={place} --quiet --project=acme"
        for place in ["us-east5-b", "us-east5"]
    ]


def test_text_files_and_secrets_arrive_unchanged(user, cluster, node):
    secret = {"metadata": {"name": "hub"}, "stringData": {"token": "swordfish"}}
    cluster.call("POST", f"{node.api}/secrets", secret)
    user.write("a b/$x.txt", "").write_bytes(AWKWARD.encode())
    user.write("bytes", "").write_bytes(bytes(range(256)))
    command = ECHO + '; echo $HF_TOKEN; cat "$JOB_FILES"/a*/* "$JOB_FILES"/bytes | base64 -w0'
    flags = [f"--env=TEXT={AWKWARD}", "--secret=HF_TOKEN=hub/token", "--file=a b/$x.txt"]
    outcome = user.outcome("--name=echo", IMAGE, "-e", command, *flags, "--file=bytes")
    assert outcome == ("succeeded", 0, 0)
    files = base64.b64encode(AWKWARD.encode() + bytes(range(256))).decode()
    assert user.job("logs", "echo") == f"{ECHOED}swordfish\n{files}\n"
    owner = cluster.call("GET", f"{node.api}/configmaps/echo-files")["metadata"]["ownerReferences"]
    assert owner[0]["name"] == "echo"


@pytest.mark.parametrize(
    ("statuses", "flags", "outcome"),
    [
        ("75 1 3 0", ["--restarts=1"], ("failed", 2, 3)),
        ("2 0", ["--restarts=5"], ("failed", 0, 2)),
        ("42 75 1", ["--restarts=5", "--restart-on-exit-codes=42"], ("failed", 2, 1)),
    ],
)
def test_restarts(user, node, statuses, flags, outcome):
    command = "echo the cause; " + EXITS.format(statuses)
    words = ["--name=job", IMAGE, "--mount=disk:/disk:rw", "--command", command, *flags]
    assert user.outcome(*words, status=1) == outcome
    assert ": the cause" in user.stderr


def test_status_says_why_a_job_waits_and_cancel_touches_one(user, cluster, node):
    node.controllers.lack, node.lack = "insufficient unused quota", "0/1 nodes are available"
    user.write("notes", "")
    flags = [IMAGE, "--command", SAVER, "--file=notes"]
    user.job("submit", "--name=run", *flags, "--hosts=2")
    user.job("submit", "--name=run-2", *flags)
    user.await_state("run", "queued", "insufficient unused quota")
    assert "insufficient unused quota" in user.job("list", "--backend=kubernetes")
    follower = user.start(HONE, "job", "logs", "run", "--follow")
    node.controllers.lack = None
    user.await_state("run", "starting", "0/1 nodes are available")
    node.lack = None
    user.await_state("run", "running")
    assert [follower.stdout.readline().split("] ")[1] for _ in range(2)] == ["up\n"] * 2

    # The job is found where it was submitted, whatever kubectl has been pointed at since.
    cluster.write_kubeconfig(user.home / "kubeconfig", "default")
    assert user.job("cancel", "run") == "run: cancelled\n"
    assert follower.communicate(timeout=60)[0].count("/main] saved\n") == 2
    assert [pod["metadata"]["name"][:11] for pod in node.pods()] == ["run-2-slice"]
    files = cluster.call("GET", f"{node.api}/configmaps")["items"]
    assert [each["metadata"]["name"] for each in files] == ["run-2-files"]
    assert "there is no job `run`" in user.refusal("status", "run")


def test_gclusters_pathways_lines(user, node):
    place = ["--cluster=research", "--project=acme", "--location=us-east5"]
    command = "echo $JAX_BACKEND_TARGET; until [ -e /disk/release ]; do sleep 0.1; done"
    line = "--pathways --pathways-gcs-location=gs://b/pathways-artifacts --name=demo --num-slices=2"
    line += " --compute-type=ct6e-standard-4t --topology=2x4 --image=IMAGE --mount=disk:/disk"
    user.job("submit", *line.split(), f"--command={command}", *place)
    assert user.await_state("demo", "running")["hosts"] == 5
    logs = user.job("logs", "demo", *place)
    assert logs.count("--resource_manager_address=demo-pathways-head-0-0.demo:29001") == 5
    assert "--instance_count=2 --instance_type=tpuv6e:2x4" in logs
    (node.claim("disk") / "release").touch()
    main = user.job("logs", "demo", "--main-only", "--follow", *place)
    assert main == "grpc://demo-pathways-head-0-0.demo:29000\n"
    until(lambda: [pod["status"]["phase"] for pod in node.pods()] == ["Succeeded"])
    assert user.job("cancel", "demo", *place) == "demo: succeeded\n"


def test_two_pods_train_through_a_preemption(user, node):
    steps = 300
    sections = {"train": {"steps": steps}, "checkpoint": {"every_minutes": 0}}
    alone = Run(user.home, "alone", **sections).train()
    run = Run(node.claim("disk"), mesh={"dp": 2}, **sections)
    paths = ["output_dir=/disk/run", "data.train=/disk/rows.jsonl", "--mount=disk:/disk:rw"]
    user.job("submit", run.file, IMAGE, "--hosts=2", "--restarts=0", *paths)
    metrics = run.path / "metrics.jsonl"
    until(lambda: metrics.exists() and metrics.stat().st_size > 0)
    node.evict(max(pod["metadata"]["name"] for pod in node.pods()))
    assert user.await_state("run", "succeeded")["restarts"] == 1
    assert 0 < run.steps_saved()[0] < steps
    assert "resuming" in user.job("logs", "run", "--main-only").lower()
    assert run.column("step") == list(range(1, steps + 1))
    assert run.column("loss") == pytest.approx(alone.column("loss"), abs=1e-4)
