"""The shape of src/hone: which folder may include what, and what stays out of which."""

import re
import subprocess
from pathlib import Path

import pytest
from support.program import HONE, ROOT

SOURCES = ROOT / "src/hone"
USES = {
    name: uses.split()[1:]
    for name, uses in re.findall(
        r"hone_folder\((\w+)([^)]*)\)", (SOURCES / "folders.cmake").read_text()
    )
}
LEAVES = ["dialects", "launch", "report", "serve", "cli"]
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)', re.MULTILINE)


def sources(*folders):
    return [
        file
        for folder in folders
        for file in sorted((SOURCES / folder).rglob("*"))
        if file.suffix in {".h", ".cpp", ".cu"}
    ]


def includes(*folders):
    return {header for file in sources(*folders) for header in INCLUDE.findall(file.read_text())}


def lines_with(pattern, files):
    return [
        f"{file.relative_to(SOURCES)}: {line.strip()}"
        for file in files
        for line in file.read_text().splitlines()
        if re.search(pattern, line.partition("//")[0])
    ]


def test_every_folder_is_declared():
    assert sorted(path.name for path in SOURCES.iterdir() if path.is_dir()) == sorted(USES)


@pytest.mark.parametrize("folder", USES)
def test_a_folder_includes_just_those_that_it_declares(folder):
    headers = includes(folder)
    assert [header for header in headers if ".." in header] == []
    used = {header.split("/")[1] for header in headers if header.startswith("hone/")}
    assert used - {folder} == set(USES[folder])


def test_the_graph_has_no_cycle_and_the_core_uses_no_leaf():
    order = list(USES)
    for folder, uses in USES.items():
        assert set(uses) <= set(order[: order.index(folder)]), folder
    assert order[-len(LEAVES) :] == LEAVES


def test_models_tasks_and_optimizers_know_no_device():
    files = sources("model", "tasks", "train/optim")
    assert lines_with(r"backends[/:]|kernels::", files) == []
    # Sharding is what moves weights between the host and the device.
    files.remove(SOURCES / "model/sharding.cpp")
    assert lines_with(r"\.is_(cpu|cuda|xla)\(|at::k(CPU|CUDA|XLA)|device\(\)\.type", files) == []
    reads = r"\.item[<(]|\.cpu\(|data_ptr|\.nonzero\(|masked_select|[.>]read\(\{"
    # These read tensors that are on the host already, or do so once in a run.
    outside_a_step = ["lazy_tensor", "token_rows", "reference", "experience"]
    # An all-to-all of processes needs its sizes on the host. XLA does not come there.
    files.remove(SOURCES / "model/expert_exchange.cpp")
    assert lines_with(reads, [file for file in files if file.stem not in outside_a_step]) == []


def test_only_base_os_knows_linux():
    own = r"\b(prctl|sched_\w+|madvise|memfd_create|renameat2|strverscmp|syscall)\b|\"/(proc|sys)\b"
    files = [file for file in sources(".") if file.parent != SOURCES / "base/os"]
    assert lines_with(own, files) == []


def test_libtorch_enters_at_ops():
    def uses_libtorch(folder):
        return any(header.startswith(("ATen/", "c10/", "torch/")) for header in includes(folder))

    assert next(filter(uses_libtorch, USES)) == "ops"
    assert not any(map(uses_libtorch, ["dialects", "launch", "report"]))


def test_nobody_includes_the_whole_of_libtorch():
    folders = [ROOT / name for name in ["src", "tests", "bench", "examples"]]
    assert includes(*folders) & {"torch/torch.h", "torch/all.h", "torch/extension.h"} == set()


def test_the_executable_starts_without_libtorch():
    linked = subprocess.run(["ldd", HONE], capture_output=True, text=True, check=True).stdout
    names = [Path(line.split()[0]).name for line in linked.splitlines()]
    assert "libhone_base.so" in names
    assert [name for name in names if name.startswith(("libtorch", "libc10"))] == []
