"""Whether pip builds for GPUs: that needs a CUDA build of torch, and the nvcc of its version."""

import importlib.util
import re
import runpy
import shutil
import subprocess
import sysconfig
from pathlib import Path

TORCH = "2.13.0"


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
    text = (
        nvcc
        and subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=False).stdout
    )
    found = re.search(r"release (\d+)", text or "")
    return found[1] if found else None


def requirements() -> list[str]:
    return [f"torch=={TORCH}"] if nvcc_version() and not installed_torch() else []


def cuda_options() -> list[str]:
    torch, nvcc = installed_torch(), nvcc_version()
    if nvcc and torch and torch_in(torch) == (TORCH, nvcc):
        return ["-DHONE_CUDA=ON", f"-DHONE_TORCH={torch}"]
    print(
        "hone is built without GPUs, which need a CUDA build of torch and the nvcc of its version"
    )
    return ["-DHONE_CUDA=OFF", "-DHONE_TORCH="]
