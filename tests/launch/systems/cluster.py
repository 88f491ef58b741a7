"""A real etcd, kube-apiserver and Job controller on loopback, with the JobSet and Kueue CRDs."""

import contextlib
import http.client
import json
import secrets
import ssl
import subprocess

from launch.systems.tools import tools, until
from support.outside import shared
from support.servers import free_ports, program

JOBSETS = "/apis/jobset.x-k8s.io/v1alpha2"
KUEUE = "/apis/kueue.x-k8s.io/v1beta2"
BATCH = "/apis/batch/v1"
CORE = "/api/v1"
CONTEXT = "gke_acme_us-east5_research"


class Cluster:
    def __init__(self, folder, port):
        self.folder, self.port = folder, port
        self.token = secrets.token_hex(16)
        self.kubeconfig = folder / "kubeconfig"
        self.key, self.certificate = folder / "key.pem", folder / "certificate.pem"
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
        request += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", self.key]
        subprocess.run([*request, "-out", self.certificate], check=True, capture_output=True)
        self.tls = ssl.create_default_context(cafile=self.certificate)
        self.write_kubeconfig(self.kubeconfig, "default")

    def write_kubeconfig(self, path, namespace):
        server = {"server": f"https://127.0.0.1:{self.port}"}
        server["certificate-authority"] = str(self.certificate)
        context = {"cluster": "test", "user": "test", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": CONTEXT, "context": context}],
            "current-context": CONTEXT,
        }
        path.write_text(json.dumps(config))

    def call(self, method, path, body=None, allow=(), patch="merge"):
        """The server's answer, or None for a status in `allow`."""
        kind = f"application/{patch}-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self.tls)
        with contextlib.closing(connection):
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read()
        if response.status in allow:
            return None
        assert response.status < 300, text.decode()
        return json.loads(text) if text.startswith(b"{") else text

    def kubectl(self, *words, stdin=None):
        command = [tools() / "bin/kubectl", f"--kubeconfig={self.kubeconfig}", *words]
        command.append(f"--cache-dir={self.folder}/cache")
        result = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def install(self, pattern):
        files = sorted(shared("launch/crds").glob(pattern))
        self.kubectl("apply", "--server-side", *(f"--filename={file}" for file in files))
        # kubectl finds a kind by discovery, which lists it a moment after it is first served.
        for file in files:
            group, plural = file.stem.split("_")
            listing = ["api-resources", "--output=name", f"--api-group={group}"]
            until(lambda words=listing, name=f"{plural}.{group}": name in self.kubectl(*words))


@contextlib.contextmanager
def api_server(folder):
    """Gives a cluster with no CRD and no controller."""
    client, peer, port = free_ports(3)
    cluster = Cluster(folder, port)
    (folder / "tokens").write_text(f"{cluster.token},test,test,system:masters\n")
    store = f"http://127.0.0.1:{client}"
    etcd = [tools() / "bin/etcd", f"--data-dir={folder}/etcd", "--unsafe-no-fsync"]
    etcd += [f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    etcd += [f"--listen-peer-urls=http://127.0.0.1:{peer}"]
    server = [
        tools() / "bin/kube-apiserver",
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--tls-cert-file={cluster.certificate}",
        f"--tls-private-key-file={cluster.key}",
        f"--token-auth-file={folder}/tokens",
        f"--service-account-key-file={cluster.certificate}",
        f"--service-account-signing-key-file={cluster.key}",
        "--service-account-issuer=https://127.0.0.1",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--kubelet-preferred-address-types=InternalIP",
        "--disable-admission-plugins=ServiceAccount",
        "--allow-privileged",
    ]

    def is_ready():
        return cluster.call("GET", "/readyz", allow=range(400, 600))

    with (
        program(etcd, folder / "etcd.log", lambda: True),
        program(server, folder / "server.log", is_ready),
    ):
        until(lambda: cluster.call("GET", f"{CORE}/namespaces/default", allow=[404]))
        yield cluster


def job_controller(cluster):
    command = [
        tools() / "bin/kube-controller-manager",
        f"--kubeconfig={cluster.kubeconfig}",
        "--controllers=job-controller,garbage-collector-controller",
        "--leader-elect=false",
        "--secure-port=0",
    ]
    return program(command, cluster.folder / "controllers.log", lambda: True)
