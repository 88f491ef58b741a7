"""pip's build back end: scikit-build-core, with the compiler and libraries of environment.yml."""

import filecmp
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

import gpus
from scikit_build_core import build

ROOT = Path(__file__).resolve().parents[2]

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


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    return gpus.requirements()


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
    settings = {"cmake.args": ["-UTORCH_*", *gpus.cuda_options()]} | (config_settings or {})
    return str(build.build_wheel(wheel_directory, settings, metadata_directory))
