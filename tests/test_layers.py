"""The shape of src/hone: which folder may include what, and what the executable links."""

import re
import subprocess
from pathlib import Path

import pytest
from support.program import HONE, ROOT

SOURCES = ROOT / "src/hone"
LAYERS = re.search(r"set\(HONE_LAYERS ([^)]+)\)", (ROOT / "CMakeLists.txt").read_text())[1].split()
INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)', re.MULTILINE)


def includes(folder):
    """(file, opening mark, header) for each #include below the folder."""
    return [
        (str(file.relative_to(ROOT)), mark, header)
        for file in sorted(folder.rglob("*"))
        if file.suffix in {".h", ".cpp", ".cu", ".cuh"}
        for mark, header in INCLUDE.findall(file.read_text(encoding="utf-8"))
    ]


def test_every_folder_is_a_layer():
    assert sorted(path.name for path in SOURCES.iterdir()) == sorted(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_includes_only_those_before_it(layer):
    allowed = tuple(f"hone/{name}/" for name in LAYERS[: LAYERS.index(layer) + 1])
    own = [
        (file, header)
        for file, mark, header in includes(SOURCES / layer)
        if mark == '"' or header.startswith("hone/")
    ]
    assert [(f, h) for f, h in own if not h.startswith(allowed) or ".." in h] == []


def test_libtorch_enters_at_ops():
    def uses_libtorch(layer):
        headers = (header for _, _, header in includes(SOURCES / layer))
        return any(header.startswith(("ATen/", "c10/", "torch/")) for header in headers)

    assert next(filter(uses_libtorch, LAYERS)) == "ops"


def test_nobody_includes_the_whole_of_libtorch():
    whole = {"torch/torch.h", "torch/all.h", "torch/extension.h"}
    folders = [ROOT / name for name in ["src", "tests", "bench", "examples"]]
    assert [found for folder in folders for found in includes(folder) if found[2] in whole] == []


def test_the_executable_starts_without_libtorch():
    linked = subprocess.run(["ldd", HONE], capture_output=True, text=True, check=True).stdout
    names = [Path(line.split()[0]).name for line in linked.splitlines()]
    assert "libhone_base.so" in names
    assert [name for name in names if name.startswith(("libtorch", "libc10"))] == []
