"""scripts/setup-env in a scratch checkout, with stand-ins for the managers and the release page."""

import hashlib
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support.program import ROOT

TOOLS = ["bash", "chmod", "cmp", "cp", "curl", "cut", "dirname", "mkdir", "mv", "rm", "sha256sum"]
ASSET = "/download/2.3.3-0/micromamba-linux-64"
# As strict as the real ones together: an old conda refuses --yes, and mamba needs a yes.
MANAGER = b"""#!/usr/bin/env bash
echo "${0##*/}" >>"$HOME/calls"
[ "$*" = "env create --quiet --prefix $PWD/.toolchain/env --file environment.yml" ] || exit 2
[ "$MAMBA_ALWAYS_YES" = true ] && mkdir -p .toolchain && mkdir "$5" || exit 1
echo "$MAMBA_ROOT_PREFIX" >"$5/root"
[ ! -e "$HOME/fail" ]
"""


class Releases(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        self.server.requests.append(self.path)
        self.send_response(200 if self.path in self.server.assets else 404)
        self.end_headers()
        self.wfile.write(self.server.assets.get(self.path, b""))


class Checkout:
    def __init__(self, home, releases):
        self.home, self.releases = home, releases
        self.root = home / "my checkout"
        self.toolchain = self.root / ".toolchain"
        (self.root / "scripts").mkdir(parents=True)
        shutil.copy(ROOT / "scripts/setup-env", self.root / "scripts")
        shutil.copy(ROOT / "environment.yml", self.root)
        (home / "bin").mkdir()
        for tool in TOOLS:
            (home / "bin" / tool).symlink_to(shutil.which(tool))
        self.pretend_platform("Linux x86_64")

    def put_on_path(self, name, script=MANAGER):
        (self.home / "bin" / name).write_bytes(script)
        (self.home / "bin" / name).chmod(0o755)

    def pretend_platform(self, platform):
        self.put_on_path("uname", f"#!/usr/bin/env bash\necho {platform}\n".encode())

    def set_up(self, status=0):
        result = subprocess.run(
            [self.root / "scripts/setup-env"],
            env={
                "HOME": str(self.home),
                "PATH": str(self.home / "bin"),
                "MICROMAMBA_RELEASES": f"http://127.0.0.1:{self.releases.server_port}",
            },
            cwd=self.home,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
        assert result.returncode == status, result.stderr
        return result.stderr

    @property
    def calls(self):
        log = self.home / "calls"
        return log.read_text().split() if log.exists() else []


@pytest.fixture
def releases():
    with HTTPServer(("127.0.0.1", 0), Releases) as server:
        checksum = hashlib.sha256(MANAGER).hexdigest().encode()
        server.assets, server.requests = {ASSET: MANAGER, ASSET + ".sha256": checksum}, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def checkout(tmp_path, releases):
    return Checkout(tmp_path, releases)


@pytest.mark.parametrize(
    "managers", [["micromamba", "mamba", "conda"], ["mamba", "conda"], ["conda"]]
)
def test_the_quickest_manager_on_path_is_used(checkout, releases, managers):
    for name in managers:
        checkout.put_on_path(name)
    checkout.set_up()
    assert checkout.calls == managers[:1]
    assert releases.requests == []


def test_without_a_manager_micromamba_is_fetched_into_the_checkout(checkout):
    checkout.set_up()
    assert checkout.calls == ["micromamba"]
    assert (checkout.toolchain / "micromamba").read_bytes() == MANAGER
    assert (checkout.toolchain / "env/root").read_text() == f"{checkout.toolchain}/mamba\n"


@pytest.mark.parametrize(
    ("name", "content"), [(ASSET, MANAGER + b"#"), (ASSET + ".sha256", b"")], ids=["file", "sum"]
)
def test_a_wrong_checksum_is_refused(checkout, releases, name, content):
    releases.assets[name] = content
    assert "does not match its published checksum" in checkout.set_up(status=1)
    assert checkout.calls == []
    assert list(checkout.toolchain.iterdir()) == []


@pytest.mark.parametrize("name", [ASSET, ASSET + ".sha256"])
def test_a_failed_download_says_what_to_install(checkout, releases, name):
    del releases.assets[name]
    assert "install micromamba, mamba or conda" in checkout.set_up(status=1)
    assert checkout.calls == []


def test_a_second_run_does_nothing_until_the_environment_changes(checkout, releases):
    checkout.set_up()
    releases.requests.clear()
    assert checkout.set_up() == ""
    assert len(checkout.calls) == 1
    (checkout.root / "environment.yml").write_text("dependencies: []\n")
    checkout.set_up()
    assert len(checkout.calls) == 2
    assert releases.requests == []


def test_a_failed_install_is_done_again(checkout):
    (checkout.home / "fail").touch()
    assert "could not install the toolchain" in checkout.set_up(status=1)
    (checkout.home / "fail").unlink()
    checkout.set_up()
    assert len(checkout.calls) == 2


@pytest.mark.parametrize("platform", ["Linux aarch64", "Darwin arm64", "Darwin x86_64"])
def test_another_platform_is_refused_before_any_work(checkout, platform):
    checkout.put_on_path("conda")
    checkout.pretend_platform(platform)
    assert f"for Linux x86_64, and this is {platform}" in checkout.set_up(status=1)
    assert checkout.calls == []
