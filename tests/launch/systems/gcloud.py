"""A stand-in for `gcloud compute tpus`, which records its calls in $CLOUD/calls.

A TPU is a folder in $CLOUD, with a home folder for each of two workers. A file $CLOUD/fail-VERB
makes that verb fail once, after doing its work if the verb is `create`. A connection made
while $CLOUD/cut-ssh exists is lost when that is removed. While $CLOUD/offline exists, every
call fails; $CLOUD/offline-after-VERB becomes that file once the verb has done its work.
A queued resource is the file $CLOUD/request, and waits while $CLOUD/full-zone exists.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

CLOUD = Path(os.environ["CLOUD"])
OFFLINE = "ERROR: gcloud crashed (ConnectionError): Max retries exceeded"
# Those of each verb's flags that hone uses, from gcloud's reference pages.
FLAGS = {
    "create": "--version= --labels= --accelerator-type= --type= --topology= --spot --reserved "
    "--network= --subnetwork= --service-account=",
    "describe": "--format=",
    "delete": "",
    "scp": "destination --worker= --recurse",
    "ssh": "--worker= --command=",
}
QUEUED_FLAGS = {
    "create": FLAGS["create"].replace("--version=", "--runtime-version= --node-id="),
    "describe": "--format=",
    "delete": "--force",
}


def parse(flags, words):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ["name", "--zone=", "--project=", "--quiet", *flags.split()]:
        is_switch = flag.startswith("--") and not flag.endswith("=")
        parser.add_argument(flag.rstrip("="), action="store_true" if is_switch else "store")
    return parser.parse_args(words)


def ssh(options, homes):
    workers = []
    for home in homes:
        env = {"HOME": str(home), "HOSTNAME": f"t1v-n-0-w-{home.name}", "CLOUD": str(CLOUD)}
        env["PATH"] = os.environ["PATH"]
        workers.append(subprocess.Popen(["bash", "-c", options.command], cwd=home, env=env))
    if (cut := CLOUD / "cut-ssh").exists():
        while cut.exists():
            time.sleep(0.05)
        return 255
    return next(filter(None, [worker.wait() for worker in workers]), 0)


def make(tpu, labels):
    for home in "01":
        (tpu / home).mkdir(parents=True)
    (tpu / "labels").write_text(json.dumps(dict([labels.split("=")])))
    (tpu / "state").write_text("READY")
    (CLOUD / "caller").write_text(str(os.getppid()))


def queued_resource(verb, options):
    request, tpu = CLOUD / "request", CLOUD / options.name
    if verb == "create":
        assert options.node_id == options.name and not request.exists()
        request.write_text(options.labels)
    elif not request.exists():
        return f"ERROR: (gcloud.compute.tpus.queued-resources.{verb}) NOT_FOUND: Not found"
    elif verb == "delete":
        assert options.force
        request.unlink()
        if tpu.exists():
            tpu.rename(CLOUD / f"deleted-{os.getpid()}")
    else:
        state = {"state": "ACTIVE"}
        if (CLOUD / "no-quota").exists():
            state = {"state": "FAILED", "failedData": {"error": {"message": "Quota exceeded"}}}
        elif (CLOUD / "full-zone").exists():
            state = {"state": "WAITING_FOR_RESOURCES"}
        elif not tpu.exists():
            make(tpu, request.read_text())
        elif "PREEMPTED" in (tpu / "state").read_text():
            state = {"state": "SUSPENDED", "stateInitiator": "SERVICE"}
        node = {"labels": dict([request.read_text().split("=")])}
        print(json.dumps({"state": state, "tpu": {"nodeSpec": [{"node": node}]}}))
    return 0


def main(words):
    with open(CLOUD / "calls", "a") as calls:
        print(json.dumps(words), file=calls)
    if words[:3] == ["secrets", "versions", "access"]:
        return print(f"value of {words[4]}")
    if words == ["config", "get", "project"]:
        return print("usual")
    if words[:3] == ["compute", "tpus", "queued-resources"]:
        return queued_resource(words[3], parse(QUEUED_FLAGS[words[3]], words[4:]))
    assert words[:3] == ["compute", "tpus", "tpu-vm"]
    verb, options = words[3], parse(FLAGS[words[3]], words[4:])
    tpu = CLOUD / (options.destination.rstrip(":") if verb == "scp" else options.name)
    homes = [tpu / "0", tpu / "1"]
    if (CLOUD / "offline").exists():
        return OFFLINE
    if verb == "create" and (full := CLOUD / "full-zone").exists():
        full.unlink()
        return "ERROR: There is no more capacity in the zone"
    if verb == "create":
        make(tpu, options.labels)
    if (outage := CLOUD / f"offline-after-{verb}").exists():
        outage.rename(CLOUD / "offline")
        return OFFLINE
    if (failure := CLOUD / f"fail-{verb}").exists():
        failure.unlink()
        return "ERROR: UNAVAILABLE: try again"
    if not tpu.exists():
        return f"ERROR: (gcloud.compute.tpus.tpu-vm.{verb}) NOT_FOUND: Resource was not found"
    if verb == "describe":
        labels = json.loads((tpu / "labels").read_text())
        print(json.dumps({"state": (tpu / "state").read_text().strip(), "labels": labels}))
    elif verb == "delete":
        tpu.rename(CLOUD / f"deleted-{os.getpid()}")
    elif verb == "scp":
        for home in homes:
            shutil.copytree(options.name, home / Path(options.name).name)
    elif verb == "ssh":
        return ssh(options, homes)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
