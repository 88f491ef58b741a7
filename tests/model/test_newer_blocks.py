"""What the families with newer blocks need beyond a forward pass: adapters, files and states."""

import json

import peft
import pytest
import torch
import transformers
import transformers.integrations.mxfp4
from safetensors.torch import load_file, save_file
from support import oracle, policies
from support.program import hone, refusal
from support.runs import Run, token_rows, write_rows

IDS = [row["input_ids"] for row in token_rows(3)]
SEVEN = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
STACKS = ["experts.gate_up_proj", "experts.down_proj"]


def assert_runs_as(source, model, scratch):
    oracle.assert_same_logits(oracle.hone_logits(source, IDS, scratch), oracle.logits(model, IDS))


def names_in(folder):
    return set(load_file(folder / "model.safetensors"))


@pytest.mark.parametrize(
    "family", [*oracle.WITH_NEWER_BLOCKS, "mixtral", "gpt_neox", "gemma 4 moe"]
)
def test_adapters_go_both_ways_and_an_export_has_the_names_of_its_base(family, tmp_path):
    keys = oracle.GEMMA4_EXPERTS if family == "gemma 4 moe" else {}
    base = oracle.make_model(tmp_path / "base", "gemma4_text" if keys else family, **keys)
    more = {"target_parameters": STACKS} if keys or family == "gpt_oss" else {}
    assert_runs_as(
        tmp_path / "theirs", oracle.make_adapter(tmp_path / "theirs", base, **more), tmp_path
    )
    hone("export", tmp_path / "theirs", tmp_path / "again")
    assert_runs_as(tmp_path / "theirs", oracle.load_adapter(tmp_path / "again", base), tmp_path)

    run = Run(tmp_path, source=base, model={"lora": {"rank": 4}}).train("train.steps=3")
    assert_runs_as(run.path, oracle.load_adapter(run.final, base), tmp_path)
    hone("export", run.path, tmp_path / "merged", "--merge")
    assert_runs_as(run.path, oracle.load_model(tmp_path / "merged"), tmp_path)
    assert names_in(tmp_path / "merged") == names_in(base)


@pytest.mark.parametrize(
    ("family", "targets"),
    [("qwen3_moe", SEVEN), ("qwen2_moe", SEVEN), ("mixtral", ["q_proj", "w1", "w2", "w3"])],
)
def test_the_usual_targets_reach_the_experts_as_in_peft(family, targets, tmp_path):
    base = oracle.make_model(tmp_path / "base", family)
    run = Run(tmp_path, source=base, model={"lora": {"rank": 4, "targets": targets}})
    run.train("train.steps=2")
    theirs = oracle.make_adapter(tmp_path / "theirs", base, target_modules=targets)
    shapes = [
        {
            name: it.shape
            for name, it in load_file(folder / "adapter_model.safetensors").items()
            if "mlp.experts" in name
        }
        for folder in (run.final, tmp_path / "theirs")
    ]
    assert shapes[0] == shapes[1] != {}
    assert_runs_as(tmp_path / "theirs", theirs, tmp_path)
    assert_runs_as(run.path, oracle.load_adapter(run.final, base), tmp_path)


def test_a_key_that_restates_the_family_is_taken(tmp_path):
    base = oracle.make_model(tmp_path / "base", "qwen3_moe")
    oracle.edit_json(base / "config.json", use_qk_norm=True)
    assert_runs_as(base, oracle.load_model(base), tmp_path)


def test_targets_that_miss_the_experts_are_refused_unless_that_is_meant(tmp_path):
    base = oracle.make_model(tmp_path / "base", "qwen2_moe")
    run = Run(tmp_path, source=base, model={"lora": {"targets": r".*\.(q|gate|up)_proj"}})
    assert "miss every expert" in refusal("train", run.file)
    assert "both or neither" in refusal("train", run.file, "model.lora.targets=[up_proj]")
    run.train("train.steps=1", "model.lora.targets=all-linear", "model.lora.experts=false")
    names = load_file(run.final / "adapter_model.safetensors")
    assert any("shared_expert" in name for name in names)
    assert not any(".experts." in name for name in names)


@pytest.mark.parametrize("family", ["deepseek_v3", "gemma4_text", "gpt_oss", "qwen3_next"])
def test_a_run_from_random_weights_counts_and_resumes(family, tmp_path):
    keys = {"architecture": oracle.ALL_FAMILIES[family], "checkpoint": {"every": 2}}
    whole = Run(tmp_path, "whole", **keys).train("train.steps=4", "schedule.name=constant")
    parts = Run(tmp_path, "parts", **keys).train("train.steps=2", "schedule.name=constant")
    parts.train("train.steps=4", "schedule.name=constant")
    assert parts.column("loss") == whole.column("loss")
    model = oracle.load_model(whole.final)
    assert_runs_as(whole.path / "checkpoints/step-4", model, tmp_path)
    plan = json.loads(hone("plan", whole.file, "--json").stdout)
    assert plan["parameters"] == sum(it.numel() for it in model.parameters())


@pytest.mark.parametrize("family", ["lfm2", "qwen3_5_text"])
@pytest.mark.parametrize("kernels", ["fused", "reference"])
def test_a_state_forks_at_a_shared_prompt(family, kernels, tmp_path):
    base = policies.make_policy(tmp_path / "base", family)
    oracle.edit_json(base / "config.json", max_position_embeddings=256)
    rows = [{"prompt": "Say " * n, "chosen": " yes" * 20, "rejected": " no"} for n in (1, 20)]
    keys = {"task": "dpo", "dpo": {"beta": 0.1}, "data": {"batch_size": 2}}
    keys |= {"optimizer": policies.DESCENT | {"learning_rate": 1}, "schedule": {"name": "constant"}}
    run = Run(tmp_path, source=base, rows=rows, **keys)
    after = oracle.load_model(run.train("train.steps=1", f"train.kernels={kernels}").final)

    model, tokenizer = oracle.load_model(base), transformers.AutoTokenizer.from_pretrained(base)
    for row in rows:
        for answer, sign in (("chosen", 1), ("rejected", -1)):
            prompt = tokenizer(row["prompt"])["input_ids"]
            ids = [*tokenizer(row[answer])["input_ids"], tokenizer.eos_token_id]
            logits = model(torch.tensor([prompt + ids]), use_cache=False).logits[
                0, len(prompt) - 1 : -1
            ]
            # The policy is still its reference, where the loss has the slope -beta / 2.
            (-0.05 * sign * logits.log_softmax(1)[range(len(ids)), ids].sum() / 2).backward()
    for name, weight in model.named_parameters():
        bound = 1e-4 * weight.grad.abs().max() + 3e-7
        change = weight - after.get_parameter(name)
        torch.testing.assert_close(change, weight.grad, atol=bound, rtol=0, msg=name)


@pytest.mark.parametrize("family", ["gemma4_text", "lfm2", "qwen3_5_text"])
def test_samples_of_several_prompts_each_have_their_own_state(family, tmp_path):
    base = policies.make_policy(tmp_path / "base", family)
    oracle.edit_json(base / "config.json", max_position_embeddings=256)
    prompts = write_rows(tmp_path / "prompts.jsonl", [{"prompt": "ab" * n} for n in (1, 50, 9)])
    flags = ["--samples=3", "--batch-size=4", "--max-tokens=20", "--temperature=1", "--json"]
    model = oracle.load_model(base)
    answers = hone("generate", base, "--input", prompts, *flags).stdout.splitlines()
    assert len(answers) == 9
    for answer in map(json.loads, answers):
        start, ids = len(answer["prompt_ids"]), answer["ids"]
        logits = oracle.logits(model, [answer["prompt_ids"] + ids])[start - 1 : -1]
        expected = logits.log_softmax(-1)[range(len(ids)), ids]
        assert answer["log_probabilities"] == pytest.approx(expected.tolist(), abs=1e-4)


VISION = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "patch_size": 4}
QWEN_VISION = VISION | {"depth": 1, "num_heads": 2, "out_hidden_size": 32}
WRAPPERS = {
    "qwen3_5": ("qwen3_5_text", QWEN_VISION),
    "qwen3_5_moe": ("qwen3_5_moe_text", QWEN_VISION),
    "mistral3": ("ministral3", VISION | {"model_type": "pixtral", "num_attention_heads": 2}),
    "gemma4": ("gemma4_text", VISION | {"num_attention_heads": 2, "num_key_value_heads": 2}),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_model_that_sees_images_is_tuned_and_exported_whole(wrapper, tmp_path):
    text, vision = WRAPPERS[wrapper]
    keys = json.loads(
        json.dumps({"text_config": oracle.ALL_FAMILIES[text], "vision_config": vision})
    )
    whole = transformers.AutoModelForImageTextToText
    model = whole.from_config(transformers.AutoConfig.for_model(wrapper, **keys)).eval()
    oracle.jitter(model.parameters(), 0.1)
    base = tmp_path / "base"
    model.save_pretrained(base)
    assert_runs_as(base, model, tmp_path)

    run = Run(tmp_path, source=base, model={"lora": {"rank": 4}}).train("train.steps=3")
    if wrapper == "mistral3":
        adapted = peft.PeftModel.from_pretrained(model, str(run.final))
    else:
        adapted = peft.AutoPeftModelForCausalLM.from_pretrained(str(run.final))
    assert_runs_as(run.path, adapted, tmp_path)
    hone("export", run.path, tmp_path / "merged", "--merge")
    merged, report = whole.from_pretrained(tmp_path / "merged", output_loading_info=True)
    assert not report["missing_keys"]
    assert not report["unexpected_keys"]
    assert_runs_as(run.path, merged, tmp_path)

    # The encoder also comes through a checkpoint of every weight, on a mesh.
    run = Run(tmp_path, "all", source=base).train("train.steps=2", "mesh.fsdp=2")
    run.train("train.steps=3")
    tuned, report = whole.from_pretrained(run.final, output_loading_info=True)
    assert not report["missing_keys"]
    assert not report["unexpected_keys"]
    assert_runs_as(run.path, tuned, tmp_path)
    for name, weight in whole.from_pretrained(base).state_dict().items():
        assert "vis" not in name or tuned.state_dict()[name].equal(weight)


def rewrite(base, folder, change, **config):
    """A copy of a model, with change(name, tensor) as the tensors that stand for each."""
    folder.mkdir()
    (folder / "config.json").write_text((base / "config.json").read_text())
    oracle.edit_json(folder / "config.json", **config)
    tensors = {}
    for name, tensor in load_file(base / "model.safetensors").items():
        tensors |= change(name, tensor) or {name: tensor}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def assert_trains_as(stored, plain, tmp_path):
    assert_runs_as(stored, oracle.load_model(plain), tmp_path)
    model = {"lora": {"rank": 4}, "quantize": "nf4"}
    runs = [Run(tmp_path, f"on-{it.name}", source=it, model=model) for it in (stored, plain)]
    for run in runs:
        run.train("train.steps=2")
    assert runs[0].column("loss") == runs[1].column("loss")
    assert torch.equal(*(oracle.hone_logits(run.path, IDS, tmp_path) for run in runs))


def test_weights_in_fp8_blocks_and_a_layer_for_the_second_token(tmp_path):
    base = oracle.make_model(tmp_path / "base", "deepseek_v3")

    def in_fp8(name, weight):
        if "_proj" not in name:
            return None
        torch.manual_seed(0)
        scales = torch.rand(-(-weight.shape[0] // 8), -(-weight.shape[1] // 16)) / 100 + 0.01
        each = torch.kron(scales, torch.ones(8, 16))[: weight.shape[0], : weight.shape[1]]
        codes = (weight / each).to(torch.float8_e4m3fn)
        values[name] = codes.float() * each
        extra = {"model.layers.3.eh_proj.weight": torch.ones(2, 2)}
        return {name: codes, f"{name}_scale_inv": scales} | extra

    values = {}
    keys = {"quant_method": "fp8", "weight_block_size": [8, 16]}
    stored = rewrite(
        base, tmp_path / "stored", in_fp8, quantization_config=keys, model_type="kimi_k2"
    )
    plain = rewrite(base, tmp_path / "plain", lambda name, it: {name: values.get(name, it)})
    assert_trains_as(stored, plain, tmp_path)


def test_weights_in_mxfp4(tmp_path):
    base = oracle.make_model(tmp_path / "base", "gpt_oss", intermediate_size=64)

    def in_mxfp4(name, weight):
        if not name.endswith(tuple(STACKS)):
            return None
        shape = (weight.shape[0], weight.shape[2], weight.shape[1] // 32)
        blocks = torch.randint(256, (*shape, 16), dtype=torch.uint8)
        scales = torch.randint(120, 124, shape, dtype=torch.uint8)
        unpack = transformers.integrations.mxfp4.convert_moe_packed_tensors
        values[name] = unpack(blocks, scales, dtype=torch.float32).float().contiguous()
        return {f"{name}_blocks": blocks, f"{name}_scales": scales}

    values = {}
    stored = rewrite(
        base, tmp_path / "stored", in_mxfp4, quantization_config={"quant_method": "mxfp4"}
    )
    plain = rewrite(base, tmp_path / "plain", lambda name, it: {name: values.get(name, it)})
    assert_trains_as(stored, plain, tmp_path)


def test_weights_in_the_8_bits_of_bitsandbytes(tmp_path):
    base = oracle.make_model(tmp_path / "base")
    keys = {"quantization_config": transformers.BitsAndBytesConfig(load_in_8bit=True)}
    stored = transformers.AutoModelForCausalLM.from_pretrained(base, device_map="cpu", **keys)
    stored.save_pretrained(tmp_path / "stored")
    tensors = load_file(tmp_path / "stored/model.safetensors")

    def expanded(name, _):
        largest = tensors.get(name.replace(".weight", ".SCB"))
        return None if largest is None else {name: tensors[name] * (largest[:, None] / 127)}

    assert_trains_as(tmp_path / "stored", rewrite(base, tmp_path / "plain", expanded), tmp_path)


@pytest.mark.parametrize(
    ("family", "keys", "words"),
    [
        ("llama", {"model_type": "jamba"}, "needs a state-space (Mamba) block"),
        ("falcon", {"alibi": True}, "alibi: needs"),
        ("mixtral", {"router_jitter_noise": 0.1}, "router_jitter_noise: needs"),
        ("deepseek_v3", {"topk_group": 1}, "topk_group: does not fit"),
        ("gemma4_text", {"num_kv_shared_layers": 4}, "without keys"),
        ("qwen3_next", {"layer_types": ["mamba"] * 3}, "use full_attention or linear_attention"),
    ],
)
def test_what_is_missing_is_refused_by_name(family, keys, words, tmp_path):
    run = Run(tmp_path, architecture=oracle.ALL_FAMILIES[family] | keys)
    assert words in refusal("plan", run.file)
