"""Runs clang-tidy on all cores over the given files of a build made with GCC."""

import json
import os
import re
import shlex
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

RULES = Path(__file__).resolve().parents[1] / ".clang-tidy"
# Clang reads neither GCC's precompiled headers nor all of its flags. Its own precompiled header
# fits only units that agree on the last of these.
GCC_ONLY = re.compile(
    r" -include \S*cmake_pch\S*| -Winvalid-pch| -fopenmp\S*| -Werror| -O\w| -fPI[CE]| -pthread"
)
USES_LIBTORCH = re.compile(r'#include "hone/(ops/[^op]|model|generate|train|tasks|backends/xla)')
UNITY_MEMBER = re.compile(r'^#include "(.*\.cpp)"', re.MULTILINE)


def sources_of(unit: Path) -> list[Path]:
    return [unit, *(Path(member).resolve() for member in UNITY_MEMBER.findall(unit.read_text()))]


def precompile(command: str, header: Path, output: Path) -> None:
    """Parses the header that most units share once, with the flags of GCC's command for it."""
    compiler, *words = shlex.split(command)
    flags = words[: words.index("-x")] + words[-2:]
    clang = ["clang-22", "--driver-mode=g++", "-ccc-install-dir", str(Path(compiler).parent)]
    source = ["-fpch-instantiate-templates", "-x", "c++-header", str(header), "-o", str(output)]
    subprocess.run([*clang, *flags, "-w", *source], check=True)


def write_database(build: Path) -> dict[Path, Path]:
    """Writes a database for Clang, and returns the file that each source is compiled in."""
    entries = {}
    precompiled = build.resolve() / "tidy/libtorch.pch"
    precompiled.parent.mkdir(exist_ok=True)
    # The toolchain's GCC searches its own include folder unasked, so CMake leaves it out.
    for entry in json.loads((build / "compile_commands.json").read_text()):
        entry["command"] = GCC_ONLY.sub("", entry["command"]) + f" -isystem {sys.prefix}/include"
        unit = Path(entry["file"]).resolve()
        if unit.name.startswith("cmake_pch"):
            precompile(entry["command"], unit.with_suffix(""), precompiled)
            continue
        if any(USES_LIBTORCH.search(source.read_text()) for source in sources_of(unit)):
            entry["command"] += f" -include-pch {precompiled}"
        entries[unit] = entry
    (build / "tidy/compile_commands.json").write_text(json.dumps(list(entries.values())))
    return {source: unit for unit in entries for source in sources_of(unit)}


def is_clean(build: Path, file: Path) -> bool:
    command = ["clang-tidy", "--quiet", f"--config-file={RULES}", f"-p={build}/tidy", str(file)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    build = Path(sys.argv[1])
    files = [Path(name).resolve() for name in sys.argv[2:] if name.endswith(".cpp")]
    built = write_database(build)
    # Without nvcc, CUDA's headers are missing.
    files = [file for file in files if file in built or file.parent.name != "module"]
    if unbuilt := [str(file) for file in files if file not in built]:
        print("not part of the build:", *unbuilt)
        return 1
    # The largest first, so that the cores finish together.
    units = [unit for unit, _ in Counter(built[file] for file in files).most_common()]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda unit: is_clean(build, unit), units))
    print(f"clang-tidy: {sum(results)} of {len(results)} units clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
