"""A checkpoint from any mesh opens on any other."""

import json
import shutil

import pytest
from support.meshes import assert_same_curve, assert_same_weights
from support.program import hone
from support.runs import Run, contents

KINDS = {
    "full": {"sparsity": {"algorithm": "set", "level": 0.5, "every": 2}},
    "qlora": {"model": {"lora": {"rank": 4, "dora": True}, "quantize": "nf4"}},
    "adafactor": {"optimizer": {"name": "adafactor"}},
}


def cut_back(run, step):
    shutil.rmtree(run.final)
    for later in run.steps_saved():
        if later > step:
            shutil.rmtree(run.path / f"checkpoints/step-{later}")


@pytest.mark.parametrize("kind", KINDS)
def test_from_mesh_to_mesh_to_one_process_and_back(kind, tmp_path):
    sections = KINDS[kind] | {"checkpoint": {"every": 2, "keep": 0}}
    alone = Run(tmp_path, "alone", **sections).train()
    run = Run(tmp_path, **sections).train("mesh={fsdp: 2, tp: 2}")
    files = {path.name for path in (run.path / "checkpoints/step-2").iterdir()}
    assert {f"model.{rank}.safetensors" for rank in range(4)} <= files
    for step, mesh in [(2, "{fsdp: 4}"), (4, "{dp: 1}"), (6, "{tp: 2}")]:
        cut_back(run, step)
        assert f"resuming from step {step}" in run.train(f"mesh={mesh}").stderr
        assert_same_curve(run, alone)
        assert_same_weights(run.final, alone.final)


@pytest.mark.parametrize("memory", ["auto", 0.01], ids=["in the background", "tensor by tensor"])
def test_a_resume_on_the_same_mesh_changes_no_byte(memory, tmp_path):
    sections = {"mesh": {"fsdp": 2, "tp": 2}, "checkpoint": {"every": 4}}
    run = Run(tmp_path, train={"memory_gib": memory}, **sections).train()
    before = contents(run.final), contents(run.path / "checkpoints")
    cut_back(run, 4)
    run.train()
    assert (contents(run.final), contents(run.path / "checkpoints")) == before
    assert "already finished" in run.train().stderr


def test_other_commands_read_it_and_damage_is_found(tmp_path):
    sections = {"mesh": {"fsdp": 2}, "data": {"eval_fraction": 0.2}, "checkpoint": {"every": 4}}
    run = Run(tmp_path, **sections).train()
    last = run.path / "checkpoints/step-8"
    hone("export", last, tmp_path / "exported")
    assert_same_weights(tmp_path / "exported", run.final, tolerance=0)
    scores = json.loads(hone("eval", run.file, "--json").stdout)
    assert scores[-1]["loss"] == pytest.approx(run.metrics()[-1]["eval_loss"], abs=1e-5)

    shutil.rmtree(run.final)
    (last / "optimizer.1.safetensors").unlink()
    stderr = run.train().stderr
    assert "optimizer.1.safetensors is missing" in stderr
    assert "resuming from step 4" in stderr
