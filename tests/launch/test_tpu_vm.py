import json
import os
import signal
import sys
from pathlib import Path

import pytest
from launch.systems.tools import until
from launch.systems.user import AWKWARD, ECHO, ECHOED, SAVER

TPU = ["--name=demo", "--backend=tpu-vm", "--machine=v4-16", "--zone=us-central2-b"]
QUEUED = "job.tpu_vm.queued=true"
# It only passes on where its first volume is.
DOCKER = """#!/bin/bash
IFS=: read -r OUTSIDE INSIDE _ <<<"$7"
until [ "$1" = image ]; do shift; done
OUTSIDE=$OUTSIDE INSIDE=$INSIDE exec "${@:2}"
"""
TRAINER = f"""#!{sys.executable}
import os, sys, yaml
def read(path):
    return open(path.replace(os.getenv("INSIDE", ""), os.getenv("OUTSIDE", ""), 1)).read()
config = yaml.safe_load(read(sys.argv[2]))
print(sys.argv[1], config["device"], read(config["data"]["train"][0]), end="")
"""


class Cloud:
    def __init__(self, folder):
        self.folder, self.tpu = folder, folder / "demo"

    def calls(self, verb):
        calls = map(json.loads, (self.folder / "calls").read_text().splitlines())
        return [call[4:] for call in calls if call[3:4] == [verb]]

    def fail_once(self, verb):
        (self.folder / f"fail-{verb}").touch()


@pytest.fixture(autouse=True)
def cloud(user, tmp_path):
    folder = tmp_path / "cloud"
    folder.mkdir()
    source = (Path(__file__).parent / "systems/gcloud.py").read_text()
    user.write("bin/gcloud", f"#!{sys.executable} -S\n{source}").chmod(0o755)
    user.env |= {"CLOUD": str(folder), "PATH": f"{user.home}/bin:{user.env['PATH']}"}
    return Cloud(folder)


def test_a_tpu_is_made_set_up_used_and_deleted(user, cloud):
    user.write("code/train.py", "shipped\n")
    flags = [f"--env=TEXT={AWKWARD}", "--secret=HF_TOKEN=hub", "--file=code/train.py"]
    flags += ["--setup=echo installed >~/package", "--project=acme", "--spot"]
    flags += ["job.tpu_vm={network: ours, service_account: a@example.org}"]
    command = ECHO + "; echo $HF_TOKEN; cat ~/package $JOB_FILES/code/train.py"
    assert user.outcome(*TPU, *flags, "--command", command) == ("succeeded", 0, 0)
    expected = f"{ECHOED}value of --secret=hub\ninstalled\nshipped\n"
    assert user.job("logs", "demo", "--main-only") == expected
    assert user.job("logs", "demo").count("[1] ") == 5
    (create,) = cloud.calls("create")
    assert {"--accelerator-type=v4-16", "--spot", "--project=acme", "--network=ours"} < set(create)
    assert len(cloud.calls("delete")) == 1
    assert not cloud.tpu.exists()


def test_an_image_runs_under_docker(user):
    user.write("bin/sudo", '#!/bin/bash\nshift; exec "$@"').chmod(0o755)
    docker = '#!/bin/bash\necho "$@" | head -n 1; until [ "$1" = image ]; do shift; done; "${@:2}"'
    user.write("bin/docker", docker).chmod(0o755)
    user.outcome(*TPU, "--image=image", "--command", ECHO, f"--env=TEXT={AWKWARD}")
    call, output = user.job("logs", "demo", "--main-only").split("\n", 1)
    assert call.startswith("run --rm --privileged --network=host ")
    assert " -e TEXT image bash " in call
    assert output == ECHOED


def test_docker_logs_in_to_googles_registries_alone(user):
    def script(image):
        return user.job("submit", *TPU, "--dry-run", "--command=true", f"--image={image}")

    assert "configure-docker us-docker.pkg.dev --quiet" in script("us-docker.pkg.dev/p/i/hone")
    assert "configure-docker" not in script("example.com/gcr.io/hone")


@pytest.mark.parametrize("how", ["--image=image", "--setup=true"])
def test_a_config_and_its_files_reach_the_trainer(user, how):
    user.write("bin/sudo", '#!/bin/bash\nshift; exec "$@"').chmod(0o755)
    user.write("bin/docker", DOCKER).chmod(0o755)
    user.write("bin/hone", TRAINER).chmod(0o755)
    user.write("rows.jsonl", "shipped\n")
    user.write("a.yaml", "{model: {source: a/b}, data: {train: rows.jsonl}, output_dir: gs://b/c}")
    assert user.outcome("a.yaml", *TPU, how, "--file=rows.jsonl") == ("succeeded", 0, 0)
    assert user.job("logs", "demo", "--main-only") == "train tpu shipped\n"


@pytest.mark.parametrize(
    ("failing", "words", "reason"),
    [
        ("create", ["--command=true"], "was not created"),
        ("scp", ["--command=true"], "were not copied"),
        ("delete", ["--command=exit 3"], "exit status 3; no restart left"),
        ("", ["--command=true", "--setup=exit 2"], "exit status 2"),
        ("", ["--command=sleep 1000", "--time-limit=1"], "time limit"),
    ],
)
def test_the_tpu_is_deleted_after_a_failure(user, cloud, failing, words, reason):
    cloud.fail_once(failing)
    user.outcome(*TPU, *words, status=1)
    assert reason in user.stderr
    assert len(cloud.calls("create")) == 1
    assert not cloud.tpu.exists()


def test_a_preempted_tpu_is_replaced_without_using_a_restart(user, cloud):
    command = "[ -e $CLOUD/deleted-* ] || { echo PREEMPTED >../state; >$CLOUD/full-zone; exit 1; }"
    outcome = user.outcome(*TPU, "--spot", "--restarts=0", "--setup=echo set up", "-e", command)
    assert outcome == ("succeeded", 1, 0)
    assert user.job("logs", "demo", "--main-only") == "set up\n" * 2
    assert (len(cloud.calls("create")), len(cloud.calls("delete"))) == (3, 2)


def test_a_queued_tpu_is_waited_for_and_replaced(user, cloud):
    (cloud.folder / "full-zone").touch()
    command = "[ -e $CLOUD/deleted-* ] || { echo PREEMPTED >../state; exit 1; }; echo ran"
    user.job("submit", *TPU, QUEUED, "--spot", "--restarts=0", "--command", command)
    until(lambda: "is queued" in user.status("demo")["reason"])
    (cloud.folder / "full-zone").unlink()
    user.await_state("demo", "succeeded")
    assert user.job("logs", "demo", "--main-only") == "ran\n"
    assert len(cloud.calls("create")) == len(cloud.calls("delete")) == 2
    assert not cloud.tpu.exists() and not (cloud.folder / "request").exists()


def test_a_queued_resource_is_deleted_when_it_fails_or_is_cancelled(user, cloud):
    (cloud.folder / "full-zone").touch()
    user.job("submit", *TPU, QUEUED, "--command=true")
    until(lambda: "is queued" in user.status("demo")["reason"])
    assert json.loads(user.job("cancel", "demo", "--json"))["state"] == "cancelled"
    assert not (cloud.folder / "request").exists()
    (cloud.folder / "no-quota").touch()
    user.outcome(*TPU, QUEUED, "--command=true", status=1)
    assert "Quota exceeded" in user.stderr and not (cloud.folder / "request").exists()


def test_a_lost_connection_is_rejoined_and_cancel_gives_time_to_save(user, cloud):
    (cloud.folder / "cut-ssh").touch()
    user.job("submit", *TPU, "--command", SAVER)
    user.await_log("demo", "up", 2)
    (cloud.folder / "cut-ssh").unlink()
    until(lambda: len(cloud.calls("ssh")) == 2)
    cancelled = json.loads(user.job("cancel", "demo", "--json"))
    assert (cancelled["state"], cancelled["restarts"]) == ("cancelled", 0)
    assert "--project=usual" in cloud.calls("delete")[0]
    assert user.job("logs", "demo") == "[0] up\n[0] saved\n[1] up\n[1] saved\n"
    assert not cloud.tpu.exists()


@pytest.mark.parametrize("verb", ["create", "scp", "ssh"])
def test_a_job_starts_once_this_machine_is_online_again(user, cloud, verb):
    (cloud.folder / f"offline-after-{verb}").touch()
    user.job("submit", *TPU, "--restarts=0", "--command=echo ran")
    until(lambda: "waiting to reach" in user.status("demo")["reason"])
    (cloud.folder / "offline").unlink()
    user.await_state("demo", "succeeded")
    assert user.job("logs", "demo", "--main-only") == "ran\n"
    assert len(cloud.calls("create")) == len(cloud.calls("delete")) == 1


def test_a_job_runs_on_while_this_machine_is_offline(user, cloud):
    (cloud.folder / "cut-ssh").touch()
    command = "echo up; until [ -e $CLOUD/offline ]; do sleep 0.1; done; echo done"
    user.job("submit", *TPU, "--restarts=0", "--command", command)
    user.await_log("demo", "up", 2)
    (cloud.folder / "offline").touch()
    (cloud.folder / "cut-ssh").unlink()
    user.await_state("demo", "running", "waiting to reach")
    until(lambda: len(cloud.calls("describe")) > 4)
    assert not cloud.calls("delete")
    cloud.fail_once("ssh")  # With status 1, as a command might.
    (cloud.folder / "offline").unlink()
    assert user.await_state("demo", "succeeded")["restarts"] == 0
    assert user.job("logs", "demo", "--main-only") == "up\ndone\n"


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_cancel_deletes_what_a_killed_supervisor_left(user, cloud, stop):
    wait = "echo up; while [ -e $CLOUD/demo ]; do sleep 0.1; done"
    user.job("submit", *TPU, "--command", wait)
    user.await_log("demo", "up", 2)
    os.kill(int((cloud.folder / "caller").read_text()), stop)
    user.await_state("demo", "failed", "may still be billed")
    assert cloud.tpu.exists()
    assert user.job("cancel", "demo") == "demo: cancelled\n"
    assert not cloud.tpu.exists()


def test_another_tpu_of_the_name_is_left_alone(user, cloud):
    user.outcome(*TPU, "--command=exit 2", status=1)
    user.run("gcloud", "compute", "tpus", "tpu-vm", "create", "demo", "--labels=owner=other")
    assert "in use by a TPU" in user.refusal("submit", *TPU, "--command=true")
    user.job("cancel", "demo")
    assert cloud.tpu.exists()


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ("v3-8", ["--version=tpu-vm-base", "--accelerator-type=v3-8"]),
        ("v5e-16", ["--version=v2-alpha-tpuv5-lite", "--accelerator-type=v5litepod-16"]),
        ("v4-4x4x16", ["--version=tpu-ubuntu2204-base", "--type=v4", "--topology=4x4x16"]),
    ],
)
def test_a_dry_run_calls_nothing(user, cloud, machine, expected):
    words = [*TPU[:2], TPU[3], f"--machine={machine}", "--command=true", "--dry-run"]
    lines = [line.split() for line in user.job("submit", *words).splitlines()]
    calls = [line[4:] for line in lines if line[:1] == ["gcloud"]]
    assert [call[0] for call in calls] == ["create", "scp", "ssh", "delete"]
    assert set(expected) < set(calls[0])
    assert not (cloud.folder / "calls").exists()


def test_what_gcloud_cannot_make_is_refused(user):
    for machine, message in [("v5p-4x4x16", "ask for v5p-512"), ("tpu7x-8", "only on GKE")]:
        words = [*TPU[:2], TPU[3], f"--machine={machine}", "--command=true"]
        assert message in user.refusal("submit", *words)
