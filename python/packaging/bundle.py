"""bundle.py PACKAGE TOOLCHAIN makes the wheel's package independent of the toolchain.

It does auditwheel's job, which refuses a C++ library newer than the system's. Each library that the
package needs is copied in under a name of its own, but for those that a process must have only one
of: they come from the wheels of torch and pyarrow.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

FROM_ELSEWHERE = re.compile(r"lib(torch\w*|c10\w*|gomp|arrow|parquet|gcc_s)\.so")
NEIGHBOURS = ["torch/lib", "pyarrow"]
CXX_LIBRARY = "libstdc++.so.6"
SYSTEM_CERTIFICATES = b"/etc/ssl/certs/ca-certificates.crt"


def patchelf(*arguments: str | Path) -> str:
    command = ["patchelf", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def trust_system_certificates(library: Path, toolchain: Path) -> None:
    """conda writes its prefix into libcurl, and pads it with zeros that leave room for this."""
    old = os.fsencode(toolchain / "ssl/cacert.pem")
    size = max(len(old), len(SYSTEM_CERTIFICATES)) + 1
    content = library.read_bytes()
    content = content.replace(old.ljust(size, b"\0"), SYSTEM_CERTIFICATES.ljust(size, b"\0"))
    if SYSTEM_CERTIFICATES not in content:
        sys.exit(f"{library}: cannot find the path of its certificates, {os.fsdecode(old)}")
    library.write_bytes(content)


class Bundle:
    def __init__(self, package: Path, toolchain: Path) -> None:
        self.package, self.toolchain = package, toolchain
        self.copies: dict[str, str] = {}

    def copy_in(self, name: str) -> str:
        if name not in self.copies:
            self.copies[name] = name.replace(".so", "-hone.so", 1)
            copy = self.package / "lib" / self.copies[name]
            shutil.copyfile(self.toolchain / "lib" / name, copy)
            if name.startswith("libcurl."):
                trust_system_certificates(copy, self.toolchain)
            patchelf("--set-soname", copy.name, copy)
            self.relink(copy)
        return self.copies[name]

    def relink(self, file: Path) -> None:
        needed = patchelf("--print-needed", file).split()
        renames = [
            word
            for name in needed
            if (self.toolchain / "lib" / name).exists() and not FROM_ELSEWHERE.match(name)
            for word in ["--replace-needed", name, self.copy_in(name)]
        ]
        if renames:
            patchelf(*renames, file)
        if CXX_LIBRARY in needed:
            # This goes first. The system's library then holds all state, as it does for torch, and
            # the copy supplies only the few functions that an older one lacks.
            patchelf("--add-needed", CXX_LIBRARY, file)
        folders = [self.package / "lib", *(self.package.parent / name for name in NEIGHBOURS)]
        path = ":".join(f"$ORIGIN/{os.path.relpath(folder, file.parent)}" for folder in folders)
        patchelf("--force-rpath", "--set-rpath", path, file)

    def notice(self) -> str:
        lines = ["These packages of conda-forge are bundled here, each under its own licence.", ""]
        copied = {f"lib/{name}" for name in self.copies}
        for record in sorted(self.toolchain.glob("conda-meta/*.json")):
            facts = json.loads(record.read_text())
            if copied.intersection(facts["files"]):
                lines.append(f"{facts['name']} {facts['version']}: {facts['license']}")
        return "\n".join(lines) + "\n"


def main() -> None:
    package, toolchain = Path(sys.argv[1]), Path(sys.argv[2])
    bundle = Bundle(package, toolchain)
    for file in [package / "bin/hone", *package.rglob("*.so")]:
        bundle.relink(file)
    (package / "lib/BUNDLED.txt").write_text(bundle.notice())


if __name__ == "__main__":
    main()
