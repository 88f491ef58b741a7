"""`device: tpu` on a stand-in for libtpu, which computes on the CPU."""

import json
from pathlib import Path

import pytest
from support.meshes import assert_same_curve
from support.program import HONE, hone, refusal
from support.runs import Run

STAND_INS = Path(HONE).parents[1] / "tests/stand-in"
MESH = {"fsdp": 2}


@pytest.fixture
def tpu(xla):
    return xla | {
        "PYTHONPATH": str(STAND_INS),
        "TPU_LIBRARY_PATH": "",
        "STAND_IN_PLUGIN": xla["HONE_PJRT_PLUGIN"],
        "STAND_IN_BYTES": str(16 << 30),
    }


def test_a_run_is_refused_if_its_compiled_step_is_too_large(tpu, tmp_path):
    run = Run(tmp_path, "tpu", mesh=MESH, train={"steps": 3})
    plan = json.loads(hone("plan", run.file, "device=tpu", "--compile", "--json", env=tpu).stdout)
    peak = max(program["peak_bytes"] for program in plan["programs"].values())

    message = refusal("train", run.file, "device=tpu", env=tpu | {"STAND_IN_BYTES": str(peak - 1)})
    assert "on each device" in message
    assert "mesh.fsdp" in message
    assert not run.path.exists()

    on_tpu = run.train("device=tpu", env=tpu | {"STAND_IN_BYTES": str(peak)})
    assert_same_curve(on_tpu, Run(tmp_path, "cpu", train={"steps": 3}).train("device=cpu"))


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"PYTHONPATH": ""}, "pip install libtpu"),
        ({"PATH": "/nowhere"}, "set TPU_LIBRARY_PATH"),
        ({"TPU_LIBRARY_PATH": "/no/libtpu.so"}, "/no/libtpu.so"),
        ({"STAND_IN_VERSION": "70"}, "has version 0.70 of PJRT"),
        ({"MEGASCALE_NUM_SLICES": "2", "MEGASCALE_SLICE_ID": "0"}, "one host"),
    ],
)
def test_a_tpu_needs_its_library_and_one_host(variables, cause, tpu, tmp_path):
    run = Run(tmp_path)
    assert cause in refusal("train", run.file, "device=tpu", env=tpu | variables)
    assert not run.path.exists()
