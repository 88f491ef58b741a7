import json
import shutil
import struct

import pytest
import torch
import transformers
import xxhash
from safetensors.torch import load_file, save_file
from support import oracle
from support.outside import DISTILGPT2, SMOLLM, downloaded
from support.program import ROOT, hone, refusal
from support.runs import TINY, Run, token_rows

ROWS = [row["input_ids"] for row in token_rows(3, longest=60)]
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 32}


def assert_matches(folder, scratch, rows=ROWS):
    theirs = oracle.logits(oracle.load_model(folder), rows)
    oracle.assert_same_logits(oracle.hone_logits(folder, rows, scratch), theirs)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tie_word_embeddings": True, "num_key_value_heads": 1, "dtype": torch.bfloat16},
        {"attention_bias": True, "mlp_bias": True, "head_dim": 10, "dtype": torch.float16},
        {"hidden_act": "gelu", "rms_norm_eps": 0.1, "shard_size": "20KB"},
        {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 50.0}},
        {"rope_parameters": LLAMA3 | {"rope_theta": 100.0}, "head_dim": 32},
        {"family": "gpt2"},
        {"family": "gpt2", "tie_word_embeddings": False, "n_inner": 50, "dtype": torch.bfloat16},
        {"family": "gpt2", "scale_attn_by_inverse_layer_idx": True, "activation_function": "relu"},
        {"family": "gpt2", "scale_attn_weights": False, "layer_norm_epsilon": 0.1},
    ],
    ids=str,
)
def test_packed_rows_have_the_logits_that_transformers_gives_each_alone(options, tmp_path):
    assert_matches(oracle.make_model(tmp_path / "model", **options), tmp_path)


@pytest.mark.parametrize("model_id", [SMOLLM, DISTILGPT2])
@pytest.mark.outside
def test_real_models(model_id, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(downloaded(model_id))
    texts = ["Café prices rose by 12% in May.", "The quick brown fox jumps over a dog. " * 30]
    assert_matches(downloaded(model_id), tmp_path, tokenizer(texts)["input_ids"])


def test_both_spellings_of_rope_give_the_same_logits(tmp_path):
    folder = oracle.make_model(tmp_path / "model", rope_parameters=LLAMA3 | {"rope_theta": 70.0})
    new = oracle.hone_logits(folder, ROWS, tmp_path)
    oracle.edit_json(
        folder / "config.json", rope_parameters=..., rope_scaling=LLAMA3, rope_theta=70.0
    )
    assert torch.equal(oracle.hone_logits(folder, ROWS, tmp_path), new)


def test_a_bare_body_with_old_buffers_and_unaligned_data(tmp_path):
    folder = oracle.make_model(tmp_path / "model", "gpt2")
    expected = oracle.logits(oracle.load_model(folder), ROWS)
    weights = folder / "model.safetensors"
    bare = {k.removeprefix("transformer."): v.clone() for k, v in load_file(weights).items()}
    save_file(bare | {"h.0.attn.bias": torch.ones(4, 4)}, weights)
    content = weights.read_bytes()
    end = 8 + struct.unpack("<Q", content[:8])[0]
    weights.write_bytes(struct.pack("<Q", end - 7) + content[8:end] + b" " + content[end:])
    oracle.assert_same_logits(oracle.hone_logits(folder, ROWS, tmp_path), expected)


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2"])
def test_new_weights_have_transformers_distributions(family, tmp_path):
    keys = oracle.FAMILIES[family] | {"initializer_range": 0.05}
    run = Run(tmp_path, architecture=keys, optimizer={"learning_rate": 0}).train("train.steps=1")
    ours = oracle.load_model(run.final).state_dict()
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**keys)
    for name, theirs in transformers.AutoModelForCausalLM.from_config(config).state_dict().items():
        if theirs.ndim == 1:
            assert torch.equal(ours[name], theirs), name
        else:
            assert ours[name].std() == pytest.approx(theirs.std(), rel=0.15), name
            assert ours[name].mean().abs() < 0.01, name


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return oracle.make_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def refusal_of(folder):
    run = Run(folder.parent, source=folder)
    message = refusal("train", run.file)
    assert not run.path.exists()
    return message


@pytest.mark.parametrize(
    ("changes", "parts"),
    [
        ({"model_type": "mamba"}, ["config.json", "`mamba` is not supported", "llama, ministral"]),
        ({"rope_scaling": {"type": "ntk", "factor": 2}}, ["rope_type", "`ntk`"]),
        ({"attention_multiplier": 0.2}, ["attention_multiplier", "not supported"]),
        ({"use_bidirectional_attention": True}, ["use_bidirectional_attention"]),
        ({"partial_rotary_factor": 0.5}, ["partial_rotary_factor"]),
        ({"model_type": "qwen3", "layer_types": ["linear_attention"] * 2}, ["linear_attention"]),
        ({"hidden_act": "mish"}, ["hidden_act", "`mish`"]),
        ({"hidden_size": "32"}, ["hidden_size", "whole number"]),
        ({"num_key_value_heads": 3}, ["num_key_value_heads", "does not divide"]),
        ({"quantization_config": {"bits": 4}}, ["quantization_config"]),
        ({"num_hidden_layers": 3}, ["lack model.layers.2."]),
        ({"intermediate_size": 50}, ["gate_proj", "[48, 32]", "[50, 32]"]),
    ],
    ids=str,
)
def test_a_config_that_is_unsupported_or_wrong_is_refused(changes, parts, folder):
    oracle.edit_json(folder / "config.json", **changes)
    message = refusal_of(folder)
    assert all(part in message for part in parts), message


def with_tensor(shape, offsets):
    text = json.dumps({"w": {"dtype": "F32", "shape": shape, "data_offsets": offsets}}).encode()
    return struct.pack("<Q", len(text)) + text + bytes(16)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: content[:-1], "truncated"),
        (lambda content: content[:100], "truncated"),
        (lambda content: b"", "truncated"),
        (lambda content: content[:8] + b"x" + content[9:], "damaged"),
        (lambda content: b"<html>Sign in</html>", "not a safetensors file"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda content: with_tensor([2**62, 4], [0, 0]), "does not fit"),
        (lambda content: with_tensor([0, 2**62, 4], [0, 0]), "does not fit"),
        (lambda content: with_tensor([1.5], [0, 4]), "does not fit"),
        (lambda content: with_tensor([1], [-4, 1e30]), "does not fit"),
    ],
)
def test_damaged_weights_are_refused(damage, cause, folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(damage(weights.read_bytes()))
    message = refusal_of(folder)
    assert "model.safetensors" in message and cause in message


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"files": []}, "has no valid `files`"),
        ({"files": {}}, "lists no file of the model"),
        ({"files": {"../step-3/model.safetensors": ""}}, "no file of a checkpoint"),
        ({"adapter": {}}, "has no valid `base_checksum`"),
        ({"step": "6"}, "has no valid `step`"),
        ({"updates": -1}, "has no valid `updates`"),
        ({"precision": "fp8"}, "has no valid `precision`"),
        ({"loss_scale": {"factor": 1.0}}, "has no valid `streak`"),
    ],
    ids=str,
)
def test_a_manifest_with_a_true_checksum_may_still_be_damaged(changes, cause, tmp_path):
    shutil.copytree(ROOT / "tests/train/released/v1", tmp_path, dirs_exist_ok=True)
    file = tmp_path / "full/checkpoints/step-6/manifest.json"
    manifest = json.loads(file.read_text()) | changes
    del manifest["checksum"]
    checksum = xxhash.xxh3_128_hexdigest(json.dumps(manifest, separators=(",", ":")).encode())
    file.write_text(json.dumps(manifest | {"checksum": checksum}))
    messages = hone("train", "full/config.yaml", "output_dir=full", cwd=tmp_path).stderr
    assert "step 6 is damaged" in messages and cause in messages


def test_pickled_weights_are_refused_with_the_way_to_convert_them(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    message = refusal_of(folder)
    assert "pickled" in message and "save_pretrained" in message


def test_a_key_that_nothing_reads_is_named(folder):
    oracle.edit_json(folder / "config.json", favourite_colour="blue")
    assert "does not read: favourite_colour" in Run(folder.parent, source=folder).train().stderr


def test_a_mistyped_architecture_key_names_the_nearest(tmp_path):
    run = Run(tmp_path, architecture=TINY | {"hiden_act": "gelu"})
    assert "did you mean `hidden_act`" in refusal("train", run.file)


def test_a_model_too_large_for_the_machine_is_refused_before_it_is_made(tmp_path):
    run = Run(tmp_path, architecture=TINY | {"hidden_size": 2**17, "num_hidden_layers": 100})
    assert "it would fit with" in refusal("train", run.file, "model.architecture.head_dim=4096")
