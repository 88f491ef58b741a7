"""Where the check finds hone, PyTorch's libraries and the peers."""

import ctypes
import importlib.util
import os
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]  # Of the bundle, or of a checkout.


def folders_of(package: str) -> list[Path]:
    spec = importlib.util.find_spec(package)
    return [Path(it) for it in spec.submodule_search_locations or []] if spec else []


def search_path(variable: str, folders: list[Path]) -> dict[str, str]:
    entries = [*map(str, folders), os.environ.get(variable)]
    return {variable: os.pathsep.join(filter(None, entries))}


def has_gpu() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return bool(driver.cuInit(0) == 0)


class Machine:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.has_gpu = has_gpu()
        self.hone = Path(os.environ.get("HONE", ROOT / "bin/hone"))
        for wheel in ROOT.glob("wheels/*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(scratch / "peers")
        self.libraries = [it / "lib" for it in folders_of("torch")]
        self.libraries += [lib for it in folders_of("nvidia") for lib in it.glob("*/lib")]
        self.env = {"HONE_CACHE": str(scratch / "cache"), "HF_HUB_OFFLINE": "1"}
        self.env |= search_path("PYTHONPATH", [scratch / "peers"])
        self.env |= search_path("LD_LIBRARY_PATH", self.libraries)

    def gpu_env(self) -> dict[str, str]:
        """Without a GPU, the tests' stand-in takes its place."""
        stand_in = [] if self.has_gpu else [self.hone.parents[1] / "tests/stand-in"]
        return self.env | search_path("LD_LIBRARY_PATH", stand_in + self.libraries)

    def pjrt_plugin(self) -> Path | None:
        package, pattern = (
            ("jax_plugins", "xla_cuda*/xla_cuda_plugin.so")
            if self.has_gpu
            else ("xla_plugins", "xla_cpu_pjrt/*.so")
        )
        return next((file for it in folders_of(package) for file in it.glob(pattern)), None)
