"""A stand-in for the scheduler and the kubelet.

Each container is process 1 of a sandbox that holds the system's programs, hone and the pod's
volumes, and no other file of this machine. Its environment is the manifest's alone.
"""

import base64
import contextlib
import os
import re
import signal
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from launch.systems.cluster import CORE
from launch.systems.controllers import now
from launch.systems.tools import bubblewrap
from support.program import HONE, ROOT

IMAGE = ["/usr", "/bin", "/lib", "/lib64", "/sys", Path(HONE).parents[1], ROOT / ".toolchain"]
# Stands in for the entry point of Pathways' images.
SERVER = ["bash", "-c", 'trap exit TERM; echo "$@"; while sleep 0.1; do :; done', "server"]


def expand(text, variables):
    def replacement(match):
        return "$" if match[0] == "$$" else variables.get(match[1], match[0])

    return re.sub(r"\$\$|\$\(([^)]*)\)", replacement, text)


class Container:
    def __init__(self, name, options, command, env, log, network):
        self.name, self.log, self.finished = name, log, None
        with open(log, "wb") as output:
            self.process, self.pid = bubblewrap(
                options, command, network, env=env, stdout=output, stderr=output
            )

    def signal(self, number):
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def status(self):
        code = self.process.poll()
        state = {"running": {}}
        if code is not None:
            self.finished = self.finished or now()
            state = {"terminated": {"exitCode": code, "finishedAt": self.finished}}
            if code != 0:
                state["terminated"]["message"] = self.log.read_text(errors="replace")[-2048:]
        fields = {"name": self.name, "image": "image", "imageID": "", "restartCount": 0}
        return fields | {"state": state, "ready": code is None}


class LogHandler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        _, _, _, pod, name = self.path.split("?")[0].split("/")
        container = next(c for c in self.server.kubelet.running[pod] if c.name == name)
        self.send_response(200)
        self.end_headers()
        with open(container.log, "rb") as log, contextlib.suppress(OSError):
            while "follow=true" in self.path and container.process.poll() is None:
                self.wfile.write(log.read())
                time.sleep(0.05)
            self.wfile.write(log.read())


class Kubelet:
    def __init__(self, cluster, namespace, folder, network):
        self.cluster, self.node, self.folder, self.network = cluster, namespace, folder, network
        self.api = f"{CORE}/namespaces/{namespace}"
        self.running, self.reported, self.stopping = {}, {}, {}
        self.lack = None  # While it is a text, no pod is scheduled, for that reason.

    def claim(self, name):
        path = self.folder / "claims" / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    @contextlib.contextmanager
    def serving(self):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.cluster.certificate, self.cluster.key)
        with ThreadingHTTPServer(("127.0.0.1", 0), LogHandler) as server:
            server.kubelet, server.socket = self, tls.wrap_socket(server.socket, server_side=True)
            status = {
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": server.server_port}},
            }
            node = {"metadata": {"name": self.node}, "status": status}
            self.cluster.call("POST", f"{CORE}/nodes", node)
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield
            finally:
                for container in (c for pod in self.running.values() for c in pod):
                    container.signal(signal.SIGKILL)
                    container.process.wait()
                server.shutdown()
                self.cluster.call("DELETE", f"{CORE}/nodes/{self.node}")

    def pods(self):
        return self.cluster.call("GET", f"{self.api}/pods")["items"]

    def evict(self, pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        self.cluster.call("POST", f"{self.api}/pods/{pod}/eviction", eviction)

    def step(self):
        pods = self.pods()
        for pod in pods:
            name = pod["metadata"]["name"]
            if name in self.running:
                self.watch(pod)
            elif self.lack:
                waiting = {"type": "PodScheduled", "status": "False", "message": self.lack}
                self.report(name, {"conditions": [waiting]})
            elif "nodeName" not in pod["spec"]:
                binding = {"metadata": {"name": name}, "target": {"name": self.node}}
                self.cluster.call("POST", f"{self.api}/pods/{name}/binding", binding, [404, 409])
            elif "deletionTimestamp" in pod["metadata"]:
                self.running[name] = []
            else:
                self.start(pod, pods)

    def report(self, name, status):
        if self.reported.get(name) != status:
            self.reported[name] = status
            path = f"{self.api}/pods/{name}/status"
            self.cluster.call("PATCH", path, {"status": status}, [404], "strategic-merge")

    def variables(self, pod, container):
        env = {"PATH": f"{Path(HONE).parent}:/usr/bin:/bin", "HOME": "/tmp"}
        for entry in container.get("env", []):
            source = entry.get("valueFrom", {})
            if field := source.get("fieldRef"):
                table, key = re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", field["fieldPath"]).groups()
                env[entry["name"]] = pod["metadata"][table][key]
            elif secret := source.get("secretKeyRef"):
                data = self.cluster.call("GET", f"{self.api}/secrets/{secret['name']}")["data"]
                env[entry["name"]] = base64.b64decode(data[secret["key"]]).decode()
            else:
                env[entry["name"]] = expand(entry.get("value", ""), env)
        return env

    def volume(self, volume, folder):
        """Its folder on this machine, or None while its ConfigMap is missing."""
        if claim := volume.get("persistentVolumeClaim"):
            return self.claim(claim["claimName"])
        folder = folder / volume["name"]
        folder.mkdir(exist_ok=True)
        if source := volume.get("configMap"):
            files = self.cluster.call("GET", f"{self.api}/configmaps/{source['name']}", allow=[404])
            if not files:
                return None
            contents = {key: text.encode() for key, text in files.get("data", {}).items()}
            contents |= {k: base64.b64decode(v) for k, v in files.get("binaryData", {}).items()}
            for item in source["items"]:
                (folder / item["path"]).parent.mkdir(parents=True, exist_ok=True)
                (folder / item["path"]).write_bytes(contents[item["key"]])
        return folder

    def start(self, pod, pods):
        name, spec = pod["metadata"]["name"], pod["spec"]
        folder = self.folder / name
        folder.mkdir(parents=True, exist_ok=True)
        volumes = {volume["name"]: self.volume(volume, folder) for volume in spec["volumes"]}
        if None in volumes.values():
            return
        names = [f"{p['spec']['hostname']}.{p['spec']['subdomain']}" for p in pods]
        # Until the first pod is made, its name is unknown, here as in a cluster.
        (self.folder / "hosts").write_text(
            "".join(f"127.0.0.1 {host} {host.split('.')[0]}\n" for host in ["localhost", *names])
        )
        common = ["--unshare-pid", "--as-pid-1", "--unshare-uts", "--hostname", spec["hostname"]]
        common += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--chdir", "/"]
        common += ["--ro-bind", self.folder / "hosts", "/etc/hosts"]
        common += [word for path in IMAGE for word in ["--ro-bind-try", path, path]]
        containers = []
        for container in spec.get("initContainers", []) + spec["containers"]:
            options = list(common)
            for mount in container.get("volumeMounts", []):
                options.append("--ro-bind" if mount.get("readOnly") else "--bind")
                options += [volumes[mount["name"]], mount["mountPath"]]
            env = self.variables(pod, container)
            words = container.get("command", SERVER) + container.get("args", [])
            command, log = [expand(word, env) for word in words], folder / container["name"]
            containers.append(
                Container(container["name"], options, command, env, log, self.network)
            )
        self.running[name] = containers

    def watch(self, pod):
        name, spec = pod["metadata"]["name"], pod["spec"]
        containers, sidecars = self.running[name], len(spec.get("initContainers", []))
        is_deleted = "deletionTimestamp" in pod["metadata"]
        if is_deleted or all(c.process.poll() is not None for c in containers[sidecars:]):
            # Once a second, since process 1 loses a signal that it has no handler for yet.
            began, last = self.stopping.setdefault(name, (time.monotonic(), 0))
            if time.monotonic() - last > 1:
                self.stopping[name] = began, time.monotonic()
                is_late = time.monotonic() - began > spec["terminationGracePeriodSeconds"]
                for container in containers:
                    container.signal(signal.SIGKILL if is_late else signal.SIGTERM)
        statuses = [container.status() for container in containers]
        codes = [status["state"].get("terminated", {}).get("exitCode") for status in statuses]
        phase = "Running"
        if None not in codes:
            phase = "Succeeded" if set(codes[sidecars:]) == {0} else "Failed"
        status = {
            "phase": phase,
            "conditions": [{"type": "Ready", "status": str(phase == "Running")}],
            "initContainerStatuses": statuses[:sidecars],
            "containerStatuses": statuses[sidecars:],
        }
        self.report(name, status)
        if is_deleted and phase != "Running":
            self.cluster.call("DELETE", f"{self.api}/pods/{name}?gracePeriodSeconds=0", allow=[404])
