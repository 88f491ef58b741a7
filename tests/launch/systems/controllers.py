"""Stand-ins for the controllers of JobSet and Kueue, which no package registry has.

They do what those projects' sources do with the fields that hone's manifests use.
"""

import copy
import re
import time

from launch.systems.cluster import BATCH, JOBSETS, KUEUE

PREFIX = "jobset.sigs.k8s.io/"


def now():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def condition(kind, status="True", message=""):
    fields = {"type": kind, "status": status, "reason": kind, "message": message}
    return fields | {"lastTransitionTime": now()}


def holds(thing, kind):
    conditions = thing.get("status", {}).get("conditions") or []
    return next((c for c in conditions if c["type"] == kind and c["status"] == "True"), None)


def owned_by(jobset):
    owner = {key: jobset["metadata"][key] for key in ["name", "uid"]}
    return [owner | {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet"}]


def jobs_of(jobset, attempt=0):
    """The Jobs that the JobSet controller makes."""
    name, spec = jobset["metadata"]["name"], jobset["spec"]
    for group in spec["replicatedJobs"]:
        for index in range(group["replicas"]):
            marks = {
                "jobset-name": name,
                "jobset-uid": jobset["metadata"].get("uid", "none"),
                "replicatedjob-name": group["name"],
                "replicatedjob-replicas": group["replicas"],
                "job-index": index,
                "restart-attempt": attempt,
            }
            if "coordinator" in spec:
                marks["coordinator"] = f"{name}-{spec['coordinator']['replicatedJob']}-0-0.{name}"
            job = copy.deepcopy(group["template"]) | {"apiVersion": "batch/v1", "kind": "Job"}
            for thing in [job, job["spec"]["template"]]:
                for field in ["labels", "annotations"]:
                    entries = thing.setdefault("metadata", {}).setdefault(field, {})
                    entries.update({PREFIX + key: str(value) for key, value in marks.items()})
            job["metadata"]["name"] = f"{name}-{group['name']}-{index}"
            if spec["network"]["enableDNSHostnames"]:
                job["spec"]["template"]["spec"]["subdomain"] = name
            yield job


def action_after(policy, failures):
    for rule in policy.get("rules", []):
        for failure in failures:
            patterns = rule.get("onJobFailureMessagePatterns", [""])
            if failure["reason"] in rule["onJobFailureReasons"] and any(
                re.search(pattern, failure["message"]) for pattern in patterns
            ):
                return rule["action"]
    return "RestartJobSet"


def mark(job, name):
    return job["metadata"]["labels"][PREFIX + name]


class Controllers:
    def __init__(self, cluster, namespace):
        self.cluster = cluster
        self.jobsets = f"{JOBSETS}/namespaces/{namespace}/jobsets"
        self.workloads = f"{KUEUE}/namespaces/{namespace}/workloads"
        self.jobs = f"{BATCH}/namespaces/{namespace}/jobs"
        self.lack = None  # While it is a text, Kueue admits nothing and gives that reason.
        self.admissions = {}

    def step(self):
        jobsets = self.cluster.call("GET", self.jobsets)["items"]
        jobs = self.cluster.call("GET", self.jobs)["items"]
        for jobset in jobsets:
            own = [job for job in jobs if mark(job, "jobset-name") == jobset["metadata"]["name"]]
            if not self.admit(jobset) or holds(jobset, "Completed") or holds(jobset, "Failed"):
                self.delete(j for j in own if not holds(j, "Complete") and not holds(j, "Failed"))
            else:
                self.reconcile(jobset, own)

    def patch(self, jobset, body):
        path = f"{self.jobsets}/{jobset['metadata']['name']}" + "/status" * ("status" in body)
        self.cluster.call("PATCH", path, body, allow=[404])

    def delete(self, jobs):
        for job in jobs:
            if "deletionTimestamp" not in job["metadata"]:
                path = f"{self.jobs}/{job['metadata']['name']}?propagationPolicy=Foreground"
                self.cluster.call("DELETE", path, allow=[404])

    def admit(self, jobset):
        metadata, lack = jobset["metadata"], self.lack
        queue = metadata["labels"].get("kueue.x-k8s.io/queue-name")
        name = f"jobset-{metadata['name']}-{metadata['uid'][:5]}"
        if queue and self.admissions.get(name, "new") != lack:
            pods = [
                {
                    "name": group["name"],
                    "count": 1,
                    "template": group["template"]["spec"]["template"],
                }
                for group in jobset["spec"]["replicatedJobs"]
            ]
            workload = {
                "apiVersion": "kueue.x-k8s.io/v1beta2",
                "kind": "Workload",
                "metadata": {"name": name, "ownerReferences": owned_by(jobset)},
                "spec": {"queueName": queue, "podSets": pods},
            }
            self.cluster.call("POST", self.workloads, workload, allow=[409])
            conditions = [condition("QuotaReserved"), condition("Admitted")]
            if lack:
                conditions = [condition("QuotaReserved", "False", lack)]
            status = {"status": {"conditions": conditions}}
            self.cluster.call("PATCH", f"{self.workloads}/{name}/status", status, allow=[404])
            self.patch(jobset, {"spec": {"suspend": bool(lack)}})
            self.admissions[name] = lack
        return not (queue and lack)

    def reconcile(self, jobset, own):
        spec, status = jobset["spec"], jobset.get("status", {})
        attempt, counted = status.get("restarts", 0), status.get("restartsCountTowardsMax", 0)
        if stale := [job for job in own if int(mark(job, "restart-attempt")) < attempt]:
            self.delete(stale)
            return
        wanted = list(jobs_of(jobset, attempt))
        targets = spec.get("successPolicy", {}).get("targetReplicatedJobs")
        deciding = [j for j in wanted if not targets or mark(j, "replicatedjob-name") in targets]
        complete = {job["metadata"]["name"] for job in own if holds(job, "Complete")}
        news = {"restarts": attempt, "replicatedJobsStatus": list(self.counts(spec, own))}
        if failures := [holds(job, "Failed") for job in own if holds(job, "Failed")]:
            action = action_after(spec["failurePolicy"], failures)
            counted += action == "RestartJobSet"
            if action == "FailJobSet" or counted > spec["failurePolicy"]["maxRestarts"]:
                news["conditions"] = [condition("Failed", message="jobset failed")]
            else:
                news |= {"restarts": attempt + 1, "restartsCountTowardsMax": counted}
        elif all(job["metadata"]["name"] in complete for job in deciding):
            news["conditions"] = [condition("Completed")]
        elif len(own) < len(wanted):
            for job in wanted:
                job["metadata"]["ownerReferences"] = owned_by(jobset)
                self.cluster.call("POST", self.jobs, job, allow=[409])
        if status | news != status:
            self.patch(jobset, {"status": news})

    @staticmethod
    def counts(spec, own):
        for group in spec["replicatedJobs"]:
            counts = dict.fromkeys(["ready", "succeeded", "failed", "active", "suspended"], 0)
            for job in own:
                if mark(job, "replicatedjob-name") == group["name"]:
                    up = job["status"].get("ready", 0) + job["status"].get("succeeded", 0)
                    ready = up >= job["spec"]["parallelism"]
                    counts["succeeded" if holds(job, "Complete") else "ready"] += ready
            yield counts | {"name": group["name"]}
