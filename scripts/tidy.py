"""Runs clang-tidy on all cores over the given files of a build made with GCC."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Clang reads neither GCC's precompiled headers nor all of its flags.
GCC_ONLY = re.compile(r" -include \S*cmake_pch\S*| -Winvalid-pch| -fopenmp\S*| -Werror")


def write_database(build: Path) -> set[Path]:
    """Writes a database for Clang with one entry per file, and returns those files."""
    entries = {}
    # The toolchain's GCC searches its own include folder unasked, so CMake leaves it out.
    for entry in json.loads((build / "compile_commands.json").read_text()):
        entry["command"] = GCC_ONLY.sub("", entry["command"]) + f" -isystem {sys.prefix}/include"
        entries[Path(entry["file"]).resolve()] = entry
    (build / "tidy").mkdir(exist_ok=True)
    (build / "tidy/compile_commands.json").write_text(json.dumps(list(entries.values())))
    return set(entries)


def is_clean(build: Path, file: Path) -> bool:
    command = ["clang-tidy", "--quiet", "-p", str(build / "tidy"), str(file)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    build = Path(sys.argv[1])
    files = [Path(name).resolve() for name in sys.argv[2:] if name.endswith(".cpp")]
    built = write_database(build)
    if unbuilt := [str(file) for file in files if file not in built]:
        print("not part of the build:", *unbuilt)
        return 1
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda file: is_clean(build, file), files))
    print(f"clang-tidy: {sum(results)} of {len(results)} files clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
