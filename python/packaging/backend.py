"""pip's build back end: scikit-build-core, with the compiler and libraries of environment.yml."""

import filecmp
import importlib.util
import os
import re
import runpy
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from scikit_build_core import build

ROOT = Path(__file__).resolve().parents[2]
TORCH = "2.13.0"

build_sdist = build.build_sdist
prepare_metadata_for_build_wheel = build.prepare_metadata_for_build_wheel


def make_toolchain() -> Path:
    """In the cache, so that it outlives pip's copy of the source and no other user can write it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hone")
    home = Path(os.environ.get("HONE_CACHE") or cache, "toolchain").absolute()
    (home / "scripts").mkdir(parents=True, exist_ok=True)
    for script in ["setup-env", "in-env"]:
        shutil.copy(ROOT / "scripts" / script, home / "scripts")
    for_building = (ROOT / "environment.yml").read_text().partition("  # Tests")[0]
    # pip has brought nanobind, for the Python that the wheel is for.
    (home / "environment.yml").write_text(re.sub(r"  - nanobind.*\n", "", for_building))
    subprocess.run([home / "scripts/setup-env"], check=True)
    return home / ".toolchain/env"


def find_toolchain() -> Path:
    own = ROOT / ".toolchain/env"
    stamp = own / ".environment.yml"
    is_current = stamp.exists() and filecmp.cmp(stamp, ROOT / "environment.yml", shallow=False)
    return own if is_current else make_toolchain()


def torch_in(folder: Path) -> tuple[str, str | None] | None:
    """Its version, and the major one of its CUDA. Importing it would take seconds."""
    if not (folder / "version.py").exists():
        return None
    facts = runpy.run_path(str(folder / "version.py"))
    return facts["__version__"].partition("+")[0], facts["cuda"] and facts["cuda"].partition(".")[0]


def installed_torch() -> Path | None:
    """Of the environment that hone is for, which pip hides from a build, or else of the build."""
    spec = importlib.util.find_spec("torch")
    folders = [Path(sysconfig.get_path("purelib"), "torch")]
    folders += [Path(spec.origin).parent] if spec and spec.origin else []
    return next((it for it in folders if (torch_in(it) or [None])[0] == TORCH), None)


def nvcc_version() -> str | None:
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    text = nvcc and subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
    found = re.search(r"release (\d+)", text or "")
    return found[1] if found else None


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    return [f"torch=={TORCH}"] if nvcc_version() and not installed_torch() else []


def cuda_options() -> list[str]:
    torch, nvcc = installed_torch(), nvcc_version()
    if nvcc and torch and torch_in(torch) == (TORCH, nvcc):
        return ["-DHONE_CUDA=ON", f"-DHONE_TORCH={torch}"]
    print(
        "hone is built without GPUs, which need a CUDA build of torch and the nvcc of its version"
    )
    return ["-DHONE_CUDA=OFF", "-DHONE_TORCH="]


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    toolchain = find_toolchain()
    for name in ["CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS"]:
        os.environ.pop(name, None)
    os.environ.update(
        PATH=f"{toolchain}/bin{os.pathsep}{os.environ['PATH']}",
        CMAKE_PREFIX_PATH=str(toolchain),
        CC=str(toolchain / "bin/cc"),
        CXX=str(toolchain / "bin/c++"),
        # pip builds in a new folder each time.
        CCACHE_BASEDIR=str(ROOT),
        CCACHE_NOHASHDIR="1",
    )
    settings = {"cmake.args": ["-UTORCH_*", *cuda_options()]} | (config_settings or {})
    return str(build.build_wheel(wheel_directory, settings, metadata_directory))
