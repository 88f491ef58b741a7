"""other_torch.py BUILD VERSION checks that hone's libraries also compile against that PyTorch."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = tuple(f"torch/include/{name}/" for name in ("ATen", "c10", "caffe2", "torch"))


def fetch_headers(version: str) -> Path:
    folder = ROOT / f".toolchain/torch-{version}-headers"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            pip = [
                sys.executable,
                "-m",
                "pip",
                "download",
                "--quiet",
                "--no-deps",
                "--no-cache-dir",
            ]
            subprocess.run([*pip, "--dest", scratch, f"torch=={version}"], check=True)
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                wheel.extractall(scratch, [it for it in wheel.namelist() if it.startswith(FOLDERS)])
            Path(scratch, "torch/include").rename(folder)
    return folder


def uses_libtorch(unit: dict[str, str]) -> bool:
    """The commands add nothing of libtorch's to what the libraries use."""
    output = unit["output"]
    is_library = "src/hone/" in output and "/cli/" not in output and "cmake_pch" not in output
    return is_library and any(
        mark in unit["command"] for mark in ("cmake_pch", "xla.", "cuda_driver.")
    )


def compiles(unit: dict[str, str], headers: Path) -> bool:
    words = shlex.split(unit["command"])
    for flag in {"-include", "-o"} & set(words):  # The first is a header of the usual version.
        del words[words.index(flag) : words.index(flag) + 2]
    command = [words[0], "-isystem", str(headers), *words[1:], "-fsyntax-only"]
    return subprocess.run(command, cwd=unit["directory"], check=False).returncode == 0


def main() -> None:
    build, version = Path(sys.argv[1]), sys.argv[2]
    headers = fetch_headers(version)
    units = list(filter(uses_libtorch, json.loads((build / "compile_commands.json").read_text())))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda unit: compiles(unit, headers), units))
    print(f"{sum(results)} of {len(units)} units compile against PyTorch {version}")
    sys.exit(not units or not all(results))


if __name__ == "__main__":
    main()
