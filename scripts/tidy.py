"""Runs clang-tidy on all cores over the given files of a build made with GCC."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

RULES = Path(__file__).resolve().parents[1] / ".clang-tidy"
# Clang reads neither GCC's precompiled headers nor all of its flags.
GCC_ONLY = re.compile(r" -include \S*cmake_pch\S*| -Winvalid-pch| -fopenmp\S*| -Werror")
UNITY_MEMBER = re.compile(r'^#include "(.*\.cpp)"', re.MULTILINE)


def write_database(build: Path) -> dict[Path, Path]:
    """Writes a database for Clang, and returns the file that each source is compiled in."""
    entries = {}
    # The toolchain's GCC searches its own include folder unasked, so CMake leaves it out.
    for entry in json.loads((build / "compile_commands.json").read_text()):
        entry["command"] = GCC_ONLY.sub("", entry["command"]) + f" -isystem {sys.prefix}/include"
        entries[Path(entry["file"]).resolve()] = entry
    (build / "tidy").mkdir(exist_ok=True)
    (build / "tidy/compile_commands.json").write_text(json.dumps(list(entries.values())))
    return {
        Path(source).resolve(): unit
        for unit in entries
        for source in [unit, *UNITY_MEMBER.findall(unit.read_text())]
    }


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
    files = [file for file in files if file in built or file.parent.name != "cuda"]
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
