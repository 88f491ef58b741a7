"""A GPU that is missing, broken or full."""

import json
import shutil
from pathlib import Path

import pytest
from support import oracle
from support.gpus import stand_in
from support.meshes import assert_same_curve
from support.program import HONE, hone, refusal
from support.runs import Run, token_rows


def test_kernels_that_fail_give_way_to_their_references(tmp_path):
    broken = stand_in(is_broken=1)
    model = {"lora": {"rank": 4, "dropout": 0.2, "dora": True}, "quantize": "nf4"}
    on_cpu, on_gpu = (Run(tmp_path, name, model=model, train={"steps": 4}) for name in "ab")
    assert_same_curve(on_gpu.train(env=broken), on_cpu.train("device=cpu"))
    assert on_gpu.stderr.count("replaced by its slower reference") == 11
    assert "11 of the GPU's kernels" in hone("devices", "--check", env=broken, status=1).stderr


def test_what_is_missing_is_named(tmp_path):
    run, no_card = Run(tmp_path, device="cuda"), stand_in(has_no_card=1)
    assert "no GPU is visible" in refusal("train", run.file, env=no_card)
    assert "no GPU" in refusal("train", run.file, env={"CUDA_VISIBLE_DEVICES": ""})
    assert "this machine has 4" in refusal("train", run.file, "mesh.dp=5", env=stand_in())
    assert "stand-in" not in run.train("device=auto", env=no_card).stderr


def test_a_broken_driver_is_reported_in_cudas_words(policy, tmp_path):
    run, env = Run(tmp_path), stand_in(has_old_driver=1)
    for words in (["train", run.file], ["devices"], ["generate", policy, "--prompt=a"]):
        assert "driver version is insufficient" in refusal(*words, env=env)
    assert not run.path.exists()
    run.train("device=cpu", env=env)


def test_a_build_without_cuda_says_how_to_get_it(tmp_path):
    if json.loads(hone("devices", "--json").stdout)["built_with_cuda"]:
        pytest.skip("needs a build without CUDA")
    shutil.copy(Path(HONE).parents[1] / "tests/stand-in/libnvidia-ml.so.1", tmp_path)
    env = {"LD_LIBRARY_PATH": str(tmp_path)}
    assert "has a GPU, but this build" in Run(tmp_path).train(env=env).stderr
    assert "GPU" not in Run(tmp_path, "asked").train("device=cpu", env=env).stderr
    assert "nvcc" in refusal("train", Run(tmp_path, "cuda").file, "device=cuda", env=env)


@pytest.mark.parametrize(
    ("visible", "count"), [("3,1", 2), ("0, 2,7,1", 2), ("GPU-ab,GPU-cd", 2), ("1,1", 1), ("-1", 1)]
)
def test_an_open_axis_takes_the_visible_gpus(visible, count, tmp_path):
    env = stand_in() | {"CUDA_VISIBLE_DEVICES": visible}
    plan = json.loads(hone("plan", Run(tmp_path).file, "mesh.fsdp=-1", "--json", env=env).stdout)
    assert plan["mesh"]["fsdp"] == count


def test_running_out_of_memory_names_keys_that_fit(tmp_path):
    run = Run(tmp_path, rows=token_rows(200), data={"batch_size": 200}, train={"steps": 1})
    env = stand_in(free_bytes=16 << 20)
    message = hone("train", run.file, env=env, status=1).stderr
    assert "error: CUDA out of memory. Tried to allocate" in message
    assert "train.remat=full, or train.micro_batch_tokens=40" in message
    run.train("train.micro_batch_tokens=40", "train.remat=full", env=env)


def test_a_model_that_is_too_large_to_answer_is_named(tmp_path):
    source = oracle.make_model(tmp_path, vocab_size=200_000)
    oracle.make_tokenizer(source)
    env = stand_in(free_bytes=16 << 20)
    assert "try --device cpu" in hone("generate", source, "--prompt=a", env=env, status=1).stderr
    config = Run(tmp_path, source=source, data={"eval_fraction": 0.2}).file
    assert "device=cpu" in hone("eval", config, env=env, status=1).stderr


def test_the_listing_agrees_with_the_system():
    cpu = json.loads(hone("devices", "--json").stdout)["cpu"]
    flags = Path("/proc/cpuinfo").read_text()
    assert cpu["name"] in flags
    assert ("avx2" in cpu["instruction_sets"]) == (" avx2" in flags)
    assert f"{cpu['cores']} cores" in hone("devices").stdout
