"""gpu_bundle.py BUILD ARCHIVE TORCH packs a CUDA build and its checks, for a machine offline.

That machine's PyTorch wheel, of the version TORCH, supplies libtorch and CUDA's libraries. Parquet
and HDF5 are left out.
"""

import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLCHAIN = ROOT / ".toolchain/env/lib"
LIMIT = 48 << 20
COMMANDS = ["train", "eval", "plan", "devices", "generate", "chat", "serve", "export"]
SOURCES = ["bench/gpu/*.py", "tests/conftest.py", "tests/support/*.py", "tests/backends/*/*.py"]
SOURCES += ["pyproject.toml", "LICENSE"]
# A process must have only one of each, and PyTorch or the system has it.
FROM_ELSEWHERE = re.compile(r"lib(gomp|gcc_s|torch\w*|c10\w*)\.so")
PEERS = ["liger-kernel==0.8.7", "trl==1.20.0", "peft==0.22.0", "bitsandbytes==0.50.2"]
PEERS += ["datasets==5.2.0", "dill==0.4.1", "multiprocess==0.70.19"]
# bitsandbytes has a library for every version of CUDA and of ROCm.
UNNEEDED = re.compile(r"libbitsandbytes_(?!cpu|cuda130)")
CHECK = """#!/usr/bin/env bash
exec python3 "$(dirname "$0")/bench/gpu/check.py" --torch={torch} "$@"
"""


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def add_binary(source: Path, copy: Path, bundle: Path, build: Path) -> None:
    """With the libraries that it needs from the build and the toolchain."""
    if copy.exists():
        return
    copy.parent.mkdir(parents=True, exist_ok=True)
    output_of("strip", "--strip-unneeded", "-o", copy, source)
    if not source.is_relative_to(TOOLCHAIN):  # Those look in their own folder already.
        up = "../" * len(copy.parent.relative_to(bundle).parts)
        output_of("patchelf", "--set-rpath", f"$ORIGIN/{up}lib", copy)
    for name in output_of("patchelf", "--print-needed", copy).split():
        for folder in [] if FROM_ELSEWHERE.match(name) else [build / "lib", TOOLCHAIN]:
            if (folder / name).exists():
                add_binary(folder / name, bundle / "lib" / name, bundle, build)


def add_wheels(folder: Path, downloads: Path) -> None:
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
    output_of(*pip, "--dest", downloads, *PEERS)
    folder.mkdir()
    for wheel in downloads.iterdir():
        with zipfile.ZipFile(wheel) as whole, zipfile.ZipFile(folder / wheel.name, "w") as kept:
            for name in whole.namelist():
                if not UNNEEDED.search(name):
                    kept.writestr(name, whole.read(name))


def main() -> None:
    build, archive = Path(sys.argv[1]).resolve(), Path(sys.argv[2])
    with tempfile.TemporaryDirectory() as scratch:
        bundle = Path(scratch, "hone-gpu")
        modules = [f"lib/hone-{name}.so" for name in [*COMMANDS, "cuda", "ggml", "xla"]]
        stand_ins = ["tests/stand-in/hone-cuda.so", "tests/stand-in/libnvidia-ml.so.1"]
        for name in ["bin/hone", *modules, *stand_ins]:
            add_binary(build / name, bundle / name, bundle, build)
        for source in (file for pattern in SOURCES for file in ROOT.glob(pattern)):
            copy = bundle / source.relative_to(ROOT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, copy)
        add_wheels(bundle / "wheels", Path(scratch, "downloads"))
        (bundle / "check").write_text(CHECK.format(torch=sys.argv[3]))
        (bundle / "check").chmod(0o755)
        with tarfile.open(archive, "w:gz") as tar:
            tar.add(bundle, bundle.name)
    size = archive.stat().st_size
    print(f"{archive}: {size / 2**20:.1f} MiB")
    if size >= LIMIT:
        sys.exit(f"that is not under {LIMIT >> 20} MiB")


if __name__ == "__main__":
    main()
