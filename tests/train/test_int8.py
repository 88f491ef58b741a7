"""`train.precision: int8`. tests/ops compares its kernels with their reference."""

import json

import pytest
import torch
import transformers
from support import oracle, policies
from support.gpus import stand_in
from support.outside import downloaded
from support.program import hone, refusal
from support.runs import Run, contents, merged

# Narrower layers stay in 16 or 32 bits.
WIDE = {"hidden_size": 128, "intermediate_size": 192, "num_attention_heads": 2, "vocab_size": 257}
INT8 = {"train": {"precision": "int8"}, "schedule": {"name": "constant", "warmup_steps": 0}}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = oracle.make_model(tmp_path_factory.mktemp("int8") / "base", "llama", **WIDE)
    oracle.make_tokenizer(folder)
    return folder


def test_it_follows_transformers_in_fp32_closely_but_not_exactly(base, tmp_path):
    keys = merged(INT8, {"schedule": {"name": "cosine"}, "data": {"shuffle": False}})
    run = Run(tmp_path, source=base, **keys).train()
    theirs = oracle.train(oracle.load_model(base), run.rows, steps=8, batch_size=4, rate=3e-3)
    assert run.column("loss") == pytest.approx([line["loss"] for line in theirs], rel=0.01)
    assert run.column("grad_norm")[0] == pytest.approx(theirs[0]["grad_norm"], rel=0.02)
    wider = Run(tmp_path, "wider", source=base, **keys).train("train.precision=auto")
    assert run.column("loss")[0] != wider.column("loss")[0]


@pytest.mark.parametrize("lora", [None, {"rank": 4, "dropout": 0.1}, {"dora": True}], ids=str)
def test_threads_recomputing_and_a_resume_leave_the_bytes(lora, base, tmp_path):
    whole, broken = (Run(tmp_path, it, source=base, model={"lora": lora}, **INT8) for it in "ab")
    whole.train()
    broken.train("train.steps=3", "train.threads=3").train("train.remat=full")
    assert "int8" in broken.stderr
    assert contents(broken.final) == contents(whole.final)


def test_an_allowed_change_of_precision_takes_effect(base, tmp_path):
    run = Run(tmp_path, source=base, model={"lora": {}}, **INT8).train("train.steps=2")
    for steps, precision in [(3, "fp16"), (4, "fp32")]:
        keys = [f"train.steps={steps}", f"train.precision={precision}"]
        assert f"steps: {precision}," in run.train(*keys, "checkpoint.may_change=[train]").stderr
    assert ["loss_scale" in line for line in run.metrics()] == [False, False, True, False]


def test_experts_on_two_ranks_are_in_int8_too(tmp_path):
    base = oracle.make_model(tmp_path / "base", "qwen3_moe", moe_intermediate_size=64, **WIDE)
    keys = merged(INT8, {"train": {"steps": 1}, "model": {"lora": {"rank": 4}}})
    one, two = (Run(tmp_path, name, source=base, **keys) for name in "ab")
    assert two.train("mesh.ep=2").column("loss") == pytest.approx(
        one.train().column("loss"), rel=1e-6
    )


def test_grpo_samples_from_the_policy_that_it_trains(base, tmp_path):
    keys = merged(INT8, {"train": {"steps": 2}, "model": {"lora": {"rank": 4}}})
    assert max(policies.grpo_run(tmp_path, base, **keys).train().column("sampler_gap")) < 0.1


@pytest.mark.parametrize(("precision", "least", "most"), [("int8", 1e-4, 0.1), ("int4", 0.01, 1)])
def test_generation_follows_transformers(precision, least, most, base):
    flags = ["--prompt=abc", "--max-tokens=9", "--temperature=1", "--json"]
    answer = json.loads(hone("generate", base, f"--precision={precision}", *flags).stdout)
    ids = torch.tensor(answer["ids"])
    logits = oracle.load_model(base)(torch.tensor([answer["prompt_ids"] + answer["ids"]])).logits[0]
    theirs = logits[-len(ids) - 1 : -1].log_softmax(1).gather(1, ids[:, None])[:, 0].tolist()
    assert answer["log_probabilities"] == pytest.approx(theirs, abs=most)
    assert answer["log_probabilities"] != pytest.approx(theirs, abs=least)


def test_where_it_does_not_apply_it_is_refused(base, tmp_path):
    run = Run(tmp_path, source=base, model={"lora": {}}, **INT8)
    assert "model.quantize" in refusal("train", run.file, "model.quantize=nf4")
    assert "device=cpu" in refusal("train", run.file, "device=cuda", env=stand_in())
    assert "--device cpu" in refusal(
        "generate", base, "--prompt=a", "--precision=int8", env=stand_in()
    )


def test_the_plan_counts_a_byte_for_each_direction(base, tmp_path):
    run = Run(tmp_path, source=base, model={"lora": {}}, **INT8)
    narrow, wide = (
        json.loads(hone("plan", run.file, f"train.precision={it}", "--json").stdout)
        for it in ("int8", "bf16")
    )
    assert narrow["memory"]["packed_weights"] == wide["memory"]["packed_weights"] > 0


def test_the_plan_offers_it_where_it_gains(base, tmp_path):
    run = Run(tmp_path, source=base, model={"lora": {}}, train={"precision": "auto"})
    for isa in ["portable", ""]:
        env = {"HONE_ISA": isa}
        gain = json.loads(hone("plan", run.file, "--json", env=env).stdout)["int8_speedup"]
        is_offered = "train.precision=int8 would be" in hone("plan", run.file, env=env).stdout
        assert is_offered == (gain >= 1.15) and (gain < 1 or not isa)


def test_layers_with_large_weights_stay_wide_through_a_resume(base, tmp_path):
    model = oracle.load_model(base)
    with torch.no_grad():
        model.model.norm.weight.fill_(13 / model.lm_head.weight.norm(dim=1).mean())
        model.model.layers[1].self_attn.k_proj.weight[3] *= 30
    model.save_pretrained(tmp_path / "loud")
    # The decay takes the head below the limit within the first steps.
    keys = merged(INT8, {"optimizer": {"weight_decay": 20}})
    whole, broken = (Run(tmp_path, it, source=tmp_path / "loud", **keys) for it in "ab")
    assert "large weights: 2, such as lm_head" in whole.train().stderr
    assert "large weights: 2" in broken.train("train.steps=4").train().stderr
    assert contents(broken.final) == contents(whole.final)
    later = Run(tmp_path, "c", source=whole.final, **INT8).train("mesh.fsdp=2", "train.steps=1")
    assert "large weights: 1, such as model.layers.1.self_attn.k_proj" in later.stderr


@pytest.mark.outside
@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_pythia_keeps_its_loss_and_gradient(precision, tmp_path):
    """Its keys, some of its rows and its logits are each far larger than other models'."""
    source = downloaded("EleutherAI/pythia-70m")
    text = "Natalia sold 48 clips to her friends in April, and then half as many in May."
    ids = transformers.AutoTokenizer.from_pretrained(source)(text).input_ids

    def in_transformers(in_bf16):
        model = oracle.load_model(source)
        with torch.enable_grad(), torch.autocast("cpu", torch.bfloat16, enabled=in_bf16):
            loss = model(torch.tensor([ids]), labels=torch.tensor([ids])).loss
        loss.backward()
        return torch.stack(
            [loss, torch.nn.utils.get_total_norm(p.grad for p in model.parameters())]
        )

    run = Run(tmp_path, source=source, rows=[{"input_ids": ids}], train={"steps": 1})
    (line,) = run.train(f"train.precision={precision}").metrics()
    exact, rounded = in_transformers(False), in_transformers(True)
    errors = (torch.tensor([line["loss"], line["grad_norm"]]) - exact).abs()
    assert errors[0] < 0.01 * exact[0] and errors[1] < (rounded - exact).abs()[1] / 4
