"""`device: cuda` against the CPU and transformers: on a stand-in or, with --real-gpu, on a GPU."""

import json
import math
import os
import subprocess
import urllib.request

import pytest
import torch
from safetensors.torch import load_file
from support import oracle, other_tasks, policies
from support.gpus import stand_in
from support.meshes import assert_same_curve, assert_same_weights
from support.program import HONE, hone
from support.runs import Run, merged, token_rows, write_rows

DESCENT = {"optimizer": {"name": "sgd", "learning_rate": 0.1}, "train": {"steps": 4}}
LORA = {"rank": 4, "dropout": 0.2}


@pytest.fixture
def gpu(request):
    return {} if request.config.getoption("--real-gpu") else stand_in()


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
    checks = devices("--check", env=gpu | {"STAND_IN_THREADS": "3"})["checks"]
    assert [check["fault"] for check in checks] == [None] * 16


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


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "phi3", "qwen3", "granitemoe"])
def test_families(family, gpu, tmp_path):
    base = oracle.make_model(tmp_path / "base", family)
    compare(lambda name: Run(tmp_path, name, source=base, **DESCENT), gpu)


@pytest.mark.parametrize("family", oracle.WITH_NEWER_BLOCKS)
def test_the_newer_blocks(family, gpu, tmp_path):
    base = policies.make_policy(tmp_path / "base", family)
    keys = merged(DESCENT, {"train": {"steps": 2}})
    compare(lambda name: policies.grpo_run(tmp_path, base, name=name, **keys), gpu)
    runs = [Run(tmp_path, name, source=base, **keys) for name in ("fp32", "bf16")]
    runs[0].train("device=cpu")
    runs[1].train("train.precision=bf16", env=gpu)
    assert runs[1].column("loss") == pytest.approx(runs[0].column("loss"), rel=2**-6)
    flags = ["--prompt=abc", "--max-tokens=4", "--device=cuda", "--json"]
    assert json.loads(hone("generate", base, *flags, env=gpu).stdout)["ids"]


def test_attention_in_several_blocks(gpu, tmp_path):
    architecture = oracle.FAMILIES["gemma2"] | {"max_position_embeddings": 1024}
    architecture |= {"sliding_window": 150, "attention_dropout": 0.2}
    sections = {"architecture": architecture, "rows": token_rows(4, longest=400)}
    compare(lambda name: Run(tmp_path, name, **merged(DESCENT, sections)), gpu)


def change_of(run, start):
    after = load_file(next(run.final.glob("*.safetensors")))
    before = load_file(next(start.glob("*.safetensors")))
    return {name: after[name].float() - before[name].float() for name in after}


# The family, the adapter, and other keys. The weights are stored in bf16, as published ones are.
IN_BF16 = {
    "every weight": ("mistral", None, {}),
    "every weight under fsdp": ("qwen3", None, {"mesh": {"fsdp": 2}}),
    "biases and transposed weights": ("gpt2", {}, {}),
    "lora, recomputed": ("llama", {}, {"train": {"remat": "full", "micro_batch_tokens": 40}}),
    "lora on some, with dropout": (
        "qwen2",
        {"targets": ["k_proj", "up_proj"], "dropout": 0.2},
        {},
    ),
    "lora on shared projections": ("phi3", {}, {}),
    "lora on a mesh": ("gemma3_text", {}, {"mesh": {"fsdp": 2, "tp": 2}}),
    "dora": ("gemma2", {"dora": True}, {}),
    "qlora": ("llama", {}, {"model": {"quantize": "nf4"}}),
    "experts": ("granitemoe", None, {}),
    "rows of one length": (
        "llama",
        {},
        {"rows": [{"input_ids": list(range(i, 90 + i)) * 3} for i in range(4)]},
    ),
}


@pytest.mark.parametrize("case", IN_BF16)
def test_bf16_changes_each_weight_as_the_cpu_does_in_fp32(case, gpu, tmp_path):
    family, lora, sections = IN_BF16[case]
    mesh = sections.get("mesh", {})
    if len(devices(env=gpu)["gpus"]) < mesh.get("fsdp", 1) * mesh.get("tp", 1):
        pytest.skip("needs more GPUs")
    longer = {} if family == "gpt2" else {"max_position_embeddings": 512}
    start = oracle.make_model(tmp_path / "base", family, torch.bfloat16, **longer)
    if lora is not None:
        lora = {"rank": 4, "alpha": 8} | lora
        theirs = {"use_dora": lora.get("dora", False), "lora_dropout": lora.get("dropout", 0)}
        theirs |= {"target_modules": lora.get("targets", "all-linear"), "r": lora["rank"]}
        oracle.make_adapter(tmp_path / "adapter", start, **theirs)
        start = tmp_path / "adapter"
    keys = {"train": {"steps": 2}, "schedule": {"name": "constant", "warmup_steps": 0}}
    keys |= {"model": {"lora": lora}}
    keys = merged(merged(DESCENT, keys), sections)
    on_cpu = Run(tmp_path, "cpu", source=start, **keys).train("device=cpu", "mesh={fsdp: 1, tp: 1}")
    on_gpu = Run(tmp_path, "gpu", source=start, **keys).train("train.precision=auto", env=gpu)
    assert "bf16" in on_gpu.stderr
    assert "replaced" not in on_gpu.stderr
    assert on_gpu.column("loss") == pytest.approx(on_cpu.column("loss"), rel=2**-7)
    ours, theirs = change_of(on_gpu, start), change_of(on_cpu, start)
    # A term that is left out, or a wrong scale, is off by half or more.
    for name, change in theirs.items():
        assert (ours[name] - change).norm() <= 0.15 * change.norm() + 1e-4, name


def test_experts_on_two_gpus_change_as_on_one(gpu, tmp_path):
    """Not against fp32, where a few tokens go to other experts."""
    if len(devices(env=gpu)["gpus"]) < 2:
        pytest.skip("needs more GPUs")
    start = oracle.make_model(tmp_path / "base", "qwen3_moe", moe_intermediate_size=16)
    keys = {"train": {"steps": 1, "precision": "bf16"}, "schedule": {"warmup_steps": 0}}
    one, two = (Run(tmp_path, name, source=start, **merged(DESCENT, keys)) for name in "ab")
    ours = change_of(two.train("mesh.ep=2", env=gpu), start)
    for name, change in change_of(one.train(env=gpu), start).items():
        assert (ours[name] - change).norm() <= 2**-6 * change.norm(), name


def test_training_follows_transformers(gpu, tmp_path):
    base = oracle.make_model(tmp_path / "base", "qwen3")
    schedule = {"name": "cosine", "warmup_steps": 0}
    run = Run(tmp_path, source=base, data={"shuffle": False}, schedule=schedule)
    run.train("device=cuda", env=gpu)
    theirs = oracle.train(oracle.load_model(base), run.rows, steps=8, batch_size=4, rate=3e-3)
    for name in ("loss", "grad_norm"):
        assert run.column(name) == pytest.approx([line[name] for line in theirs], rel=1e-4)


@pytest.fixture(scope="module")
def speaker(tmp_path_factory):
    """An adapter on a model with a window, whose answers are longer than a page."""
    folder = tmp_path_factory.mktemp("speaker")
    keys = {"vocab_size": 257, "max_position_embeddings": 256, "sliding_window": 70}
    base = oracle.make_model(folder / "base", "gemma2", torch.bfloat16, eos_token_id=None, **keys)
    oracle.make_tokenizer(base)
    oracle.make_adapter(folder / "adapter", base)
    oracle.make_tokenizer(folder / "adapter")
    return folder / "adapter", oracle.load_adapter(folder / "adapter", base)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("auto", 2**-4)])
def test_generation_follows_transformers(precision, tolerance, speaker, gpu, tmp_path):
    source, model = speaker
    prompts = write_rows(tmp_path / "prompts.jsonl", [{"prompt": "a" * n} for n in (3, 100)])
    flags = ["--device=cuda", f"--precision={precision}", "--max-tokens=70", "--temperature=1"]
    output = hone("generate", source, "--input", prompts, "--samples=2", "--json", *flags, env=gpu)
    answers = [json.loads(line) for line in output.stdout.splitlines()]
    assert len({str(answer["ids"]) for answer in answers}) == 4
    for answer in answers:
        ids = torch.tensor(answer["ids"])
        logits = model(torch.tensor([answer["prompt_ids"] + answer["ids"]])).logits[0]
        theirs = logits[-len(ids) - 1 : -1].log_softmax(1).gather(1, ids[:, None])[:, 0]
        assert answer["log_probabilities"] == pytest.approx(theirs.tolist(), abs=tolerance)


def test_a_top_k_that_cuts_nothing_changes_nothing(speaker, gpu):
    flags = ["--prompt=abc", "--device=cuda", "--max-tokens=9", "--temperature=1", "--json"]
    answers = [hone("generate", speaker[0], *flags, f"--top-k={k}", env=gpu) for k in (0, 257)]
    assert json.loads(answers[0].stdout)["ids"] == json.loads(answers[1].stdout)["ids"]


def test_the_server_answers_as_generate_does_on_the_cpu(speaker, gpu):
    flags = ["--device=cuda", "--precision=fp32", "--port=0"]
    command = [HONE, "serve", speaker[0], *flags]
    expected = hone(
        "generate", speaker[0], "--prompt=abc", "--device=cpu", "--max-tokens=9", "--json"
    )
    with subprocess.Popen(
        command, env=os.environ | gpu, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = server.stdout.readline().strip() + "/completions"
            for more in ({}, {"logprobs": 2}):
                body = json.dumps({"prompt": "abc", "max_tokens": 9, "temperature": 0} | more)
                request = urllib.request.Request(
                    url, body.encode(), {"Content-Type": "application/json"}
                )
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                    request
                ) as reply:
                    assert (
                        json.load(reply)["choices"][0]["text"]
                        == json.loads(expected.stdout)["text"]
                    )
        finally:
            server.terminate()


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


@pytest.mark.parametrize("task", other_tasks.NAMES)
def test_other_tasks(task, gpu, policy, tmp_path):
    compare(lambda name: other_tasks.make_run(task, tmp_path, policy, name, **DESCENT), gpu)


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


def test_a_new_policy_equals_its_reference_in_bf16(gpu, policy, tmp_path):
    rows = [{"prompt": "p" * i, "chosen": "c" * (8 - i), "rejected": "r" * i} for i in range(1, 8)]
    keys = {"task": "dpo", "model": {"lora": {}}, "train": {"steps": 1, "precision": "bf16"}}
    run = Run(tmp_path, source=policy, rows=rows, **keys).train("device=cuda", env=gpu)
    assert run.column("loss") == [pytest.approx(math.log(2), abs=1e-6)]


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
