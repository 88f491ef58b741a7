"""What can go stale between runs of scripts/check-install."""

import re
import runpy
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml
from support.program import HONE, ROOT

import hone

BUILD = Path(HONE).parents[1]
FOR_BUILDING = (ROOT / "environment.yml").read_text().partition("# Tests")[0]
PINS = dict(re.findall(r"^  - ([\w.-]+)=([\d.]+)", FOR_BUILDING, re.MULTILINE))


def test_the_generated_types_are_current(python):
    python(ROOT / "scripts/python_types.py", BUILD, "--check")


def test_the_conda_recipe_has_the_toolchains_versions():
    recipe = yaml.safe_load((ROOT / "conda/recipe.yaml").read_text())
    listed = " | ".join(recipe["requirements"]["build"] + recipe["requirements"]["host"])
    pins = {name: version for name, version in PINS.items() if name != "cxx-compiler"}
    assert dict(re.findall(r"([\w.-]+) ([\d.]*\d)", listed)) == pins
    assert recipe["package"]["version"] == hone.__version__


def test_the_wheel_asks_for_the_libraries_that_it_is_compiled_against():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = [f"torch=={PINS['libtorch']}", f"pyarrow=={PINS['libarrow']}.*"]
    assert project["project"]["dependencies"] == wanted
    assert f"nanobind=={PINS['nanobind']}.*" in project["build-system"]["requires"]


@pytest.mark.parametrize(
    ("torch", "cuda", "nvcc", "is_on", "fetches"),
    [
        ("2.13.0+cu130", "13.0", "13.1", True, False),
        ("2.13.0+cpu", None, "13.0", False, False),
        ("2.13.0+cu130", "13.0", "12.4", False, False),
        ("2.13.0+cu130", "13.0", None, False, False),
        ("2.9.0+cu130", "13.0", "13.0", False, True),
    ],
)
def test_pip_builds_for_gpus_where_it_can(torch, cuda, nvcc, is_on, fetches, tmp_path, monkeypatch):
    gpus = runpy.run_path(ROOT / "python/packaging/gpus.py")
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/version.py").write_text(f"__version__ = {torch!r}\ncuda = {cuda!r}\n")
    (tmp_path / "nvcc").write_text(f"#!/bin/sh\necho Cuda compilation tools, release {nvcc}, V1")
    (tmp_path / "nvcc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("sysconfig.get_path", lambda _: str(tmp_path))
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    assert (f"-DHONE_TORCH={tmp_path}/torch" in gpus["cuda_options"]()) == is_on
    assert gpus["requirements"]() == [f"torch=={PINS['libtorch']}"] * fetches


def test_an_installed_package_uses_its_own_libraries_and_program(tmp_path, python):
    for component in ["program", "python"]:
        command = ["cmake", "--install", BUILD, "--prefix", tmp_path, "--component", component]
        subprocess.run(command, check=True, capture_output=True)
    (packages,) = tmp_path.glob("lib/python3*/site-packages")
    code = "import hone; print(hone._core.program(), hone.jobs.render(job={'command': 'true'}))"
    assert python("-c", code, PYTHONPATH=str(packages)).split()[0] == str(tmp_path / "bin/hone")
    linked = subprocess.run(
        ["ldd", tmp_path / "lib/hone-train.so"], capture_output=True, text=True, check=True
    )
    assert f"{tmp_path}/lib/../lib/libhone_tasks.so" in linked.stdout
    assert f"{BUILD}/" not in linked.stdout
