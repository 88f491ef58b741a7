"""Each family against transformers, on rows that are longer than its window."""

import json

import pytest
import torch
import transformers
from support import oracle
from support.program import hone
from support.runs import Run, token_rows

ROWS = token_rows(12, longest=60)
IDS = [row["input_ids"] for row in ROWS[:4]]
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0, 1.5, 2.0],
    "long_factor": [2.0, 5.0, 9.0],
}
LONGROPE |= {"partial_rotary_factor": 0.75}
TWO_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 900.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 30.0},
}
MODELS = {family: {"family": family} for family in oracle.ALL_FAMILIES if family != "gpt2"} | {
    "yarn": {"head_dim": 16, "rope_parameters": YARN | {"rope_theta": 100.0}},
    "yarn with its own ramp": {
        "head_dim": 16,
        "rope_parameters": YARN
        | {"rope_theta": 20.0, "beta_fast": 2, "beta_slow": 0.5, "truncate": False}
        | {"mscale": 2.0, "mscale_all_dim": 0.5},
    },
    "short longrope": {
        "family": "phi3",
        "rope_parameters": LONGROPE,
        "original_max_position_embeddings": 62,
        "max_position_embeddings": 248,
    },
    "two ropes": {"family": "gemma3_text", "rope_parameters": TWO_ROPES},
    "sliding smollm3": {"family": "smollm3", "use_sliding_window": True, "sliding_window": 5},
    "wide enough to remake activations": {"family": "gemma2", "hidden_size": 512},
    "dynamic": {"rope_parameters": {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 50.0}},
    "falcon 7b": {"family": "falcon", "new_decoder_architecture": False},
    "falcon 11b": {"family": "falcon", "num_ln_in_parallel_attn": 1},
    "falcon in series": {"family": "falcon", "new_decoder_architecture": False, "bias": True}
    | {"multi_query": False, "parallel_attn": False, "num_kv_heads": 6},
    "neox in series": {"family": "gpt_neox", "use_parallel_residual": False},
    "phi with norms": {"family": "phi", "qk_layernorm": True},
    "growing queries": {
        "family": "ministral3",
        "rope_parameters": YARN | {"rope_theta": 100.0, "llama_4_scaling_beta": 0.5},
    },
    "deepseek's yarn": {
        "family": "deepseek_v3",
        "rope_interleave": False,
        "rope_parameters": YARN | {"rope_theta": 100.0, "mscale": 1.0, "mscale_all_dim": 1.0},
    },
    "lfm2 with biases": {"family": "lfm2", "conv_bias": True},
    "wide delta net": {"family": "qwen3_5_text", "hidden_size": 512}
    | {"linear_key_head_dim": 72, "linear_value_head_dim": 80},
    "gemma 4 with experts": {"family": "gemma4_text"}
    | oracle.GEMMA4_EXPERTS
    | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
    | {"hidden_size_per_layer_input": 0, "num_kv_shared_layers": 0},
}


def make(folder, name):
    return oracle.make_model(folder / "base", **json.loads(json.dumps(MODELS[name])))


@pytest.mark.parametrize("name", MODELS)
def test_logits_gradients_and_ten_steps(name, tmp_path):
    base = make(tmp_path, name)
    model = oracle.load_model(base)
    oracle.assert_same_logits(oracle.hone_logits(base, IDS, tmp_path), oracle.logits(model, IDS))

    # One step of plain descent at the rate 1 takes the gradient off each weight.
    keys = {"source": base, "rows": ROWS, "data": {"shuffle": False}}
    descent = {"name": "sgd", "momentum": 0, "learning_rate": 1, "max_grad_norm": None}
    step = Run(tmp_path, "step", optimizer=descent, schedule={"name": "constant"}, **keys)
    after = oracle.load_model(step.train("train.steps=1").final).state_dict()
    model(**oracle.padded(ROWS[:4])).loss.backward()
    for key, weight in model.named_parameters():
        bound = 1e-4 * weight.grad.abs().max() + 3e-7
        torch.testing.assert_close(weight - after[key], weight.grad, atol=bound, rtol=0, msg=key)

    model.zero_grad()
    run = Run(tmp_path, schedule={"name": "cosine", "warmup_steps": 0}, **keys)
    # At the usual rate it is chaotic: transformers' own losses move by 1e-3 with its rounding.
    rate = 3e-4 if name == "wide delta net" else 3e-3
    run.train("train.steps=10", "train.remat=full", f"optimizer.learning_rate={rate}")
    expected = oracle.train(model, ROWS, steps=10, batch_size=4, rate=rate)
    assert run.column("loss") == pytest.approx([line["loss"] for line in expected], rel=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_generation_with_the_cache(name, tmp_path):
    base = oracle.make_model(
        tmp_path / "base", **json.loads(json.dumps(MODELS[name])), vocab_size=257
    )
    oracle.make_tokenizer(base)
    oracle.edit_json(base / "generation_config.json", eos_token_id=256)
    options = ["--max-tokens", 30, "--temperature", 1, "--json"]
    answer = json.loads(hone("generate", base, "--prompt", "A rather long prompt", *options).stdout)
    start, ids = len(answer["prompt_ids"]), answer["ids"]
    logits = oracle.logits(oracle.load_model(base), [answer["prompt_ids"] + ids])[start - 1 : -1]
    expected = logits.log_softmax(-1)[range(len(ids)), ids]
    assert answer["log_probabilities"] == pytest.approx(expected.tolist(), abs=1e-4)


def test_longrope_follows_the_longest_row_of_a_step(tmp_path):
    keys = {"rope_parameters": dict(LONGROPE), "original_max_position_embeddings": 40}
    base = oracle.make_model(tmp_path / "base", "phi3", **keys)
    longest = [max(len(row["input_ids"]) for row in ROWS[i : i + 2]) for i in range(0, 12, 2)]
    assert min(longest) <= 40 < max(longest)
    run = Run(tmp_path, source=base, rows=ROWS, data={"shuffle": False, "batch_size": 2})
    run.train("train.steps=6", "train.micro_batch_tokens=1", "optimizer.learning_rate=0")
    expected = oracle.train(oracle.load_model(base), ROWS, steps=6, batch_size=2, rate=0)
    assert run.column("loss") == pytest.approx([line["loss"] for line in expected], rel=1e-5)


OLD_SPELLINGS = {
    "two ropes": {
        "rope_theta": 900.0,
        "rope_local_base_freq": 30.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        "sliding_window_pattern": 6,
    },
    "gemma2": {"rope_theta": 10000.0},
    "qwen2": {"rope_theta": 10000.0, "rope_scaling": None},
    "smollm3": {"rope_theta": 2e6, "no_rope_layers": ...},
    "yarn": {"rope_theta": 100.0, "rope_scaling": YARN | {"type": "yarn"}},
    "gemma": {"hidden_act": "gelu"},
}


@pytest.mark.parametrize("name", OLD_SPELLINGS)
def test_the_config_as_transformers_4_wrote_it(name, tmp_path):
    base = make(tmp_path, name)
    new = oracle.hone_logits(base, IDS, tmp_path)
    oracle.edit_json(
        base / "config.json", rope_parameters=..., layer_types=..., **OLD_SPELLINGS[name]
    )
    assert torch.equal(oracle.hone_logits(base, IDS, tmp_path), new)
    hone("export", base, tmp_path / "export")
    oracle.assert_same_logits(new, oracle.logits(oracle.load_model(tmp_path / "export"), IDS))


@pytest.mark.parametrize("kernels", ["fused", "reference"])
def test_logits_far_beyond_the_cap(kernels, tmp_path):
    base = oracle.make_model(tmp_path / "base", "gemma2", final_logit_softcapping=30.0)
    model = oracle.load_model(base)
    model.model.norm.weight.data.fill_(40)
    model.save_pretrained(base)
    hidden = model.model(torch.tensor(IDS[:1])).last_hidden_state
    assert model.lm_head(hidden).max() > 90
    run = Run(tmp_path, source=base, rows=ROWS, data={"shuffle": False})
    run.train("train.steps=1", f"train.kernels={kernels}")
    expected = oracle.train(model, ROWS, steps=1, batch_size=4, rate=0)[0]
    assert run.column("loss") == pytest.approx([expected["loss"]], rel=1e-5)
    assert run.column("grad_norm") == pytest.approx([expected["grad_norm"]], rel=1e-3)


def test_the_text_part_of_a_gemma_that_sees_images(tmp_path):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 1, "image_size": 8, "patch_size": 4}
    config = transformers.Gemma3Config(
        text_config=oracle.FAMILIES["gemma3_text"], vision_config=vision, mm_tokens_per_image=4
    )
    model = transformers.Gemma3ForConditionalGeneration(config).eval()
    oracle.jitter(model.parameters(), 0.15)
    model.save_pretrained(tmp_path / "base")
    expected = oracle.logits(model, IDS)
    oracle.assert_same_logits(oracle.hone_logits(tmp_path / "base", IDS, tmp_path), expected)
    hone("export", tmp_path / "base", tmp_path / "text")
    oracle.assert_same_logits(oracle.logits(oracle.load_model(tmp_path / "text"), IDS), expected)
