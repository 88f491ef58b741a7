"""`device: cuda` against the CPU: on a stand-in for a GPU or, with --real-gpu, on a real one."""

import json
from pathlib import Path

import pytest
from support import oracle, policies
from support.meshes import assert_same_curve, assert_same_weights
from support.program import HONE, hone, refusal
from support.runs import TINY, Run, merged

STAND_IN = {"LD_LIBRARY_PATH": str(Path(HONE).parents[1] / "tests/stand-in")}
DESCENT = {"optimizer": {"name": "sgd", "learning_rate": 0.1}, "train": {"steps": 4}}
LORA = {"rank": 4, "dropout": 0.2}


@pytest.fixture
def gpu(request):
    return {} if request.config.getoption("--real-gpu") else STAND_IN


@pytest.fixture
def stand_in(gpu):
    if not gpu:
        pytest.skip("needs the stand-in's faults")
    return gpu


def devices(*flags, **options):
    return json.loads(hone("devices", "--json", *flags, **options).stdout)


def compare(make_run, gpu, *overrides, tolerance=1e-4):
    on_cpu = make_run("cpu").train("device=cpu")
    on_gpu = make_run("gpu").train("device=cuda", *overrides, env=gpu)
    assert (
        devices(env=gpu)["gpus"][0]["name"] in on_gpu.stderr or "reference kernels" in on_gpu.stderr
    )
    assert_same_curve(on_gpu, on_cpu, tolerance)
    assert_same_weights(on_gpu.final, on_cpu.final, tolerance)
    return on_cpu, on_gpu


def test_every_kernel_agrees_with_its_reference(gpu):
    checks = devices("--check", env=gpu)["checks"]
    assert [check["fault"] for check in checks] == [None] * 9


CASES = {
    "adamw": {"optimizer": {"name": "adamw", "learning_rate": 1e-3}, "model": {"dropout": 0.1}},
    "recomputed": {"train": {"remat": "full", "micro_batch_tokens": 40}},
    "reference": {"train": {"kernels": "reference"}, "model": {"dropout": 0.1}},
    "lora with the head": {"model": {"lora": LORA | {"targets": ".*(proj|lm_head)"}}},
    "attention dropout": {
        "model": {"architecture": {"attention_dropout": 0.3}},
        "train": {"remat": "full"},
    },
    "embeddings and copies": {
        "model": {"lora": {"targets": ["embed_tokens"], "modules_to_save": ["lm_head", "q_proj"]}}
    },
    "nf4 and dora": {"model": {"lora": LORA | {"dora": True}, "quantize": "nf4"}},
    "int8": {"model": {"lora": LORA, "quantize": "int8"}},
    "muon and rigl": {
        "optimizer": {"name": "muon", "learning_rate": 3e-3},
        "sparsity": {"algorithm": "rigl", "level": 0.5, "every": 2},
    },
    "adafactor and callbacks": {
        "optimizer": {"name": "adafactor", "learning_rate": 3e-3},
        "data": {"eval_fraction": 0.2},
        "callbacks": ["norms", "optimizer_values", "keep_best"],
    },
}


@pytest.mark.parametrize("case", CASES)
def test_ways_to_train(case, gpu, tmp_path):
    _, run = compare(lambda name: Run(tmp_path, name, **merged(DESCENT, CASES[case])), gpu)
    assert "warning" not in run.stderr


PAIRS = [{"prompt": "Say " + "a" * i, "chosen": " yes", "rejected": " no"} for i in range(40)]


@pytest.mark.parametrize("work", ["lamb", "adafactor", "muon", "asgd", "lora", "dpo", "distill"])
def test_a_step_waits_for_the_device_once(work, stand_in, policy, tmp_path):
    sections = {
        "lora": {"model": {"lora": LORA}},
        "dpo": {"task": "dpo", "dpo": {}, "source": policy, "rows": PAIRS},
        "distill": {"task": "distill", "distill": {"teacher": str(policy)}, "source": policy},
    }.get(work, {"optimizer": {"name": work}})
    reads = []
    for steps in (2, 5):
        train = {"steps": steps, "micro_batch_tokens": 40}
        log = tmp_path / f"reads-{steps}"
        run = Run(tmp_path, f"run-{steps}", train=train, **sections)
        run.train("device=cuda", env=stand_in | {"STAND_IN_READS": str(log)})
        reads.append(len(log.read_text().splitlines()))
    assert reads[1] - reads[0] == 3


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "phi3", "qwen3", "granitemoe"])
def test_families(family, gpu, tmp_path):
    base = oracle.make_model(tmp_path / "base", family)
    compare(lambda name: Run(tmp_path, name, source=base, **DESCENT), gpu)


def test_bf16_with_flash_attention_is_the_default(gpu, tmp_path):
    architecture = TINY | {"model_type": "mistral", "sliding_window": 7}

    def make_run(name):
        return Run(
            tmp_path,
            name,
            architecture=architecture,
            **merged(DESCENT, {"train": {"precision": "bf16"}}),
        )

    _, run = compare(make_run, gpu, "train.precision=auto", tolerance=2**-7)  # One step of bf16.
    assert "bf16" in run.stderr


def test_grpo(gpu, policy, tmp_path):
    sections = DESCENT | {"model": {"lora": {"rank": 4}}, "grpo": {"num_iterations": 2}}
    rows = [{"prompt": "Say " + "a" * length} for length in (3, 50, 7, 9)]
    runs = compare(
        lambda name: policies.grpo_run(tmp_path, policy, name=name, rows=rows, **sections), gpu
    )
    on_cpu, on_gpu = ([line["ids"] for line in policies.completions(run)] for run in runs)
    assert on_gpu == on_cpu

    halves = policies.grpo_run(tmp_path, policy, name="bf16", rows=rows, **sections)
    halves.train("device=cuda", "train.precision=bf16", "train.steps=1", env=gpu)
    assert halves.column("sampler_gap")[0] < 0.1


def test_dpo_with_new_tokens(gpu, policy, tmp_path):
    rows = [
        {"prompt": "p" * i, "chosen": "<a>" * (8 - i), "rejected": "r" * i} for i in range(1, 8)
    ]
    sections = DESCENT | {
        "task": "dpo",
        "model": {"lora": {"rank": 4}},
        "tokenizer": {"special_tokens": ["<a>"]},
    }
    compare(lambda name: Run(tmp_path, name, source=policy, rows=rows, **sections), gpu)


@pytest.mark.parametrize("divergence", ["forward", "reverse"])
def test_distillation(divergence, gpu, tmp_path):
    teacher = oracle.make_model(tmp_path / "teacher", "qwen3", hidden_size=48, vocab_size=104)
    keys = {"teacher": str(teacher), "divergence": divergence, "temperature": 2.0}
    compare(lambda name: Run(tmp_path, name, task="distill", distill=keys, **DESCENT), gpu)


@pytest.mark.parametrize("mesh", ["{fsdp: -1}", "{fsdp: 2, tp: 2}"])
def test_a_mesh_of_gpus(mesh, gpu, tmp_path):
    if "tp" in mesh and len(devices(env=gpu)["gpus"]) < 4:
        pytest.skip("needs four GPUs")
    compare(lambda name: Run(tmp_path, name, **DESCENT), gpu, f"mesh={mesh}")


def test_a_run_moves_between_devices(gpu, tmp_path):
    sections = {
        "schedule": {"name": "constant"},
        "data": {"eval_fraction": 0.2},
        "train": {"eval_every": 2},
    }
    run = Run(tmp_path, **sections)
    for steps, device in [(2, "cuda"), (4, "cpu"), (8, "cuda")]:
        run.train(f"train.steps={steps}", f"device={device}", env=gpu)
    assert_same_curve(run, Run(tmp_path, "unbroken", device="cpu", **sections).train())
    scores = json.loads(hone("eval", run.file, "device=cuda", "--json", env=gpu).stdout)
    assert scores[-1]["loss"] == pytest.approx(run.metrics()[-1]["eval_loss"], abs=1e-5)


def test_kernels_that_fail_give_way_to_their_references(stand_in, tmp_path):
    broken = stand_in | {"STAND_IN_IS_BROKEN": "1"}
    sections = merged(CASES["nf4 and dora"], {"train": {"steps": 4}})
    _, run = compare(lambda name: Run(tmp_path, name, **sections), broken)
    assert run.stderr.count("replaced by its slower reference") == 7
    assert (
        "7 of the GPU's kernels failed" in hone("devices", "--check", env=broken, status=1).stderr
    )


def test_what_is_missing_is_named(stand_in, tmp_path):
    run, no_card = Run(tmp_path, device="cuda"), stand_in | {"STAND_IN_HAS_NO_CARD": "1"}
    assert "no GPU is visible" in refusal("train", run.file, env=no_card)
    assert "no GPU" in refusal("train", run.file, env={"CUDA_VISIBLE_DEVICES": ""})
    assert "this machine has 4" in refusal("train", run.file, "mesh.dp=5", env=stand_in)
    assert "stand-in" not in run.train("device=auto", env=no_card).stderr


def test_the_listing_agrees_with_the_system():
    cpu = devices()["cpu"]
    flags = Path("/proc/cpuinfo").read_text()
    assert cpu["name"] in flags
    assert ("avx2" in cpu["instruction_sets"]) == (" avx2" in flags)
    assert f"{cpu['cores']} cores" in hone("devices").stdout
