"""Bases that bitsandbytes stored in 4 bits, and files with something that hone does not read."""

import json
import shutil

import bitsandbytes.functional as bnb
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import oracle
from support.meshes import Host, assert_same_curve, host_variables
from support.program import hone, refusal
from support.runs import Run, token_rows
from support.servers import free_ports

IDS = [row["input_ids"] for row in token_rows(3)]
# Each row is whole blocks; see rounded() in test_qlora.py.
SIZES = {"hidden_size": 128, "intermediate_size": 192}


def in_four_bits(folder, family="llama", spared=(), **options):
    """A base as transformers stores it, and a plain one with the values of its codes."""
    sizes = {"n_embd": 64, "n_head": 4} if family == "gpt2" else SIZES
    plain = oracle.make_model(folder / "plain", family, **sizes)
    quantization = transformers.BitsAndBytesConfig(
        load_in_4bit=True, llm_int8_skip_modules=["lm_head", *spared], **options
    )
    stored = transformers.AutoModelForCausalLM.from_pretrained(
        plain, quantization_config=quantization, dtype=torch.float32, device_map="cpu"
    )
    stored.save_pretrained(folder / "stored")
    model = oracle.load_model(plain)
    for name, weight in stored.named_parameters():
        if hasattr(weight, "quant_state"):
            values = bnb.dequantize_4bit(weight.data, weight.quant_state)
            model.get_parameter(name).data = values.T.contiguous() if family == "gpt2" else values
    model.save_pretrained(plain)
    return folder / "stored", plain


NF4 = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}


@pytest.mark.parametrize(
    "options",
    [
        NF4,
        NF4 | {"spared": ["model.layers.1.mlp"], "bnb_4bit_quant_storage": "bfloat16"},
        {"bnb_4bit_quant_type": "nf4", "family": "gpt2"},
        {"bnb_4bit_quant_type": "fp4", "family": "gpt2"},
        {"bnb_4bit_quant_type": "fp4", "bnb_4bit_use_double_quant": True},
    ],
    ids=str,
)
def test_an_adapter_on_a_base_in_four_bits(options, tmp_path):
    stored, plain = in_four_bits(tmp_path, **options)
    model = oracle.make_adapter(tmp_path / "adapter", plain, noise=0.02)
    oracle.edit_json(tmp_path / "adapter/adapter_config.json", base_model_name_or_path=str(stored))
    expected = oracle.logits(model, IDS)
    oracle.assert_same_logits(oracle.hone_logits(tmp_path / "adapter", IDS, tmp_path), expected)
    hone("export", tmp_path / "adapter", tmp_path / "merged", "--merge")
    assert "quantization_config" not in (tmp_path / "merged/config.json").read_text()
    oracle.assert_same_logits(oracle.logits(oracle.load_model(tmp_path / "merged"), IDS), expected)


def test_training_on_a_base_in_four_bits(tmp_path):
    stored, plain = in_four_bits(tmp_path, spared=["0.self_attn.q_proj"], **NF4)
    sections = {
        "model": {"lora": {"dora": True}},
        "optimizer": {"name": "sgd", "learning_rate": 0.1},
    }
    sections["schedule"] = {"name": "constant", "warmup_steps": 0}
    expected = Run(tmp_path, "expected", source=plain, **sections).train("train.steps=4")
    run = Run(tmp_path, source=stored, **sections).train("train.steps=2", "mesh={fsdp: 2, tp: 2}")
    assert_same_curve(run.train("train.steps=4"), expected)

    def planned(run):
        return json.loads(hone("plan", run.file, "model.lora.rank=1", "--json").stdout)["memory"]

    assert planned(run)["weights"] < 0.35 * planned(expected)["weights"]
    other = Run(tmp_path, "other", source=stored)
    assert "model.lora" in refusal("train", other.file)
    assert "stored in nf4" in refusal("train", other.file, "model.lora={}", "model.quantize=int8")
    other.train("model.lora={}", "model.quantize=nf4", "train.steps=1")
    assert oracle.hone_logits(other.path, IDS, tmp_path).isfinite().all()


def edit_tensors(folder, changes):
    """A value of None removes the tensor."""
    file = folder / "model.safetensors"
    tensors = load_file(file) | changes
    save_file({k: v.clone() for k, v in tensors.items() if v is not None}, file, {"format": "pt"})


def test_hosts_compare_the_codes_of_a_base_in_four_bits(tmp_path):
    stored, _ = in_four_bits(tmp_path, **NF4)
    copy = shutil.copytree(stored, tmp_path / "other/stored")
    name = "model.layers.0.mlp.up_proj.weight"
    edit_tensors(copy, {name: 255 - load_file(copy / "model.safetensors")[name]})
    run = Run(tmp_path, source="stored", model={"lora": {}}, mesh={"dp": 2})
    port = free_ports(1)[0]
    with (
        Host(run, env=host_variables(0, port), prefix=["env", "-C", tmp_path]) as first,
        Host(run, env=host_variables(1, port), prefix=["env", "-C", copy.parent]) as second,
    ):
        for host in (first, second):
            assert "error: model.weights: rank " in host.end(2)


def test_a_damaged_four_bit_state_is_refused(tmp_path):
    stored, _ = in_four_bits(tmp_path, **NF4)
    weight = "model.layers.0.mlp.up_proj.weight"
    state = weight + ".quant_state.bitsandbytes__nf4"
    tensors = load_file(stored / "model.safetensors")
    keys = json.loads(bytes(tensors[state].tolist()))
    texts = [json.dumps(keys | {key: value}) for key in keys for value in (-1, "x", [2**40, 3])]
    texts = [text for text in texts if json.loads(text)["dtype"] != "x"]
    texts = [text for text in texts if json.loads(text)["nested_dtype"] == keys["nested_dtype"]]
    damages = [
        {state: torch.tensor(list(text.encode()), dtype=torch.uint8)} for text in [*texts, "[", "3"]
    ]
    for name in (name for name in tensors if name.startswith(weight)):
        damages += [{name: None}, {name: tensors[name][:-1]}, {name: tensors[name][:0]}]
    for damage in damages:
        folder = shutil.copytree(stored, tmp_path / "damaged", dirs_exist_ok=True)
        edit_tensors(folder, damage)
        assert "up_proj" in refusal("export", folder, tmp_path / "out"), damage


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = oracle.make_model(tmp_path_factory.mktemp("model"), vocab_size=257)
    oracle.make_tokenizer(folder)
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


@pytest.mark.parametrize(
    "change",
    [
        {"sliding_window": 4},
        {"is_causal": False},
        {"auto_map": {"AutoModelForCausalLM": "modeling_mine.MyLlamaForCausalLM"}},
        {"quantization_config": {"quant_method": "awq", "bits": 4}},
        {"model.layers.0.self_attn.q_proj.bias": torch.ones(32)},
        {"model.layers.2.input_layernorm.weight": torch.ones(32)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_every_command_refuses_what_hone_does_not_understand(change, folder, tmp_path):
    name = next(iter(change))
    if name.startswith("model."):
        edit_tensors(folder, change)
    else:
        oracle.edit_json(folder / "config.json", **change)
    run = Run(tmp_path, source=folder, data={"eval_fraction": 0.2})
    for command in (
        ["generate", folder, "--prompt", "a"],
        ["serve", folder, "--port", "0"],
        ["export", folder, tmp_path / "out"],
        ["plan", run.file],
        ["eval", run.file, "--checkpoint", "base"],
        ["train", run.file],
    ):
        assert name in refusal(*command), command
    assert not run.path.exists()


def test_what_published_models_carry_without_effect_loads(folder, original, tmp_path):
    keys = {"unsloth_fixed": True, "rope_interleaved": False, "is_causal": True, "logit_scale": 1}
    keys |= {"layer_types": ["full_attention"] * 2, "sliding_window": None, "full_attn_mod": 1}
    keys["auto_map"] = {"AutoModelForCausalLM": "owner/name--modeling_llama.LlamaForCausalLM"}
    oracle.edit_json(folder / "config.json", **keys)
    rope = "model.layers.0.self_attn.rotary_emb"
    edit_tensors(folder, {f"{rope}.inv_freq": torch.ones(4), f"{rope}.cos_cached": torch.ones(4)})
    ours = oracle.hone_logits(folder, IDS, tmp_path)
    assert torch.equal(ours, oracle.hone_logits(original, IDS, tmp_path))
    hone("plan", Run(tmp_path, source=folder).file)


def test_a_mistral_whose_layers_differ_in_their_windows(tmp_path):
    base = oracle.make_model(tmp_path / "base", "mistral")
    everywhere = oracle.hone_logits(base, IDS, tmp_path)
    oracle.edit_json(base / "config.json", layer_types=["full_attention", "sliding_attention"])
    expected = oracle.logits(oracle.load_model(base), IDS)
    assert (expected - everywhere).abs().max() > 0.01
    oracle.assert_same_logits(oracle.hone_logits(base, IDS, tmp_path), expected)
    hone("export", base, tmp_path / "out")
    oracle.assert_same_logits(oracle.logits(oracle.load_model(tmp_path / "out"), IDS), expected)
