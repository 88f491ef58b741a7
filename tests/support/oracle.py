"""transformers and peft: models made by them, and the numbers that they give."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import peft
import tokenizers
import torch
import transformers
from safetensors.torch import load_file

from support.program import HONE
from support.runs import TINY

transformers.logging.disable_progress_bar()
torch.set_num_threads(2)

TINY_GPT2 = {"model_type": "gpt2", "vocab_size": 97, "n_embd": 36, "n_layer": 2, "n_head": 3}
TINY_GPT2 |= {"n_positions": 64, "bos_token_id": 1, "eos_token_id": 2}
# Like the other families; test_dropout.py compares dropout.
TINY_GPT2 |= {"embd_pdrop": 0.0, "resid_pdrop": 0.0, "attn_pdrop": 0.0}
IDS = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
BUFFERS = ("e_score_correction_bias", "layer_scalar")
WINDOW = {"sliding_window": 7}
# Caps so low that the scores and logits of a tiny model reach them.
CAPS = {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0}
LATER_GEMMA = WINDOW | {"head_dim": 16, "query_pre_attn_scalar": 5}
GRANITE = {"embedding_multiplier": 3.0, "residual_multiplier": 0.5}
GRANITE |= {"attention_multiplier": 0.25, "logits_scaling": 2.0}
FAMILIES = {"llama": TINY, "gpt2": TINY_GPT2} | {
    family: TINY | IDS | {"model_type": family} | keys
    for family, keys in {
        "gemma": {"head_dim": 16},
        "gemma2": LATER_GEMMA | CAPS,
        "gemma3_text": LATER_GEMMA | {"num_hidden_layers": 6},
        "granite": GRANITE,
        "granitemoe": GRANITE | {"num_local_experts": 5, "num_experts_per_tok": 2},
        "mistral": WINDOW,
        "phi3": WINDOW,
        "qwen2": WINDOW | {"use_sliding_window": True, "max_window_layers": 1},
        "qwen3": {"head_dim": 16},
        "smollm3": {"num_hidden_layers": 4},
    }.items()
}

EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 12}
SHARED = {"shared_expert_intermediate_size": 20}
GROUPS = {"n_routed_experts": 8, "num_experts_per_tok": 3, "n_group": 4, "topk_group": 2}
GROUPS |= {"moe_intermediate_size": 12, "first_k_dense_replace": 1, "num_hidden_layers": 3}
GROUPS |= {"routed_scaling_factor": 1.5}
LATENT = {"kv_lora_rank": 10, "qk_rope_head_dim": 4, "qk_nope_head_dim": 8, "v_head_dim": 6}
LATENT |= {"num_key_value_heads": TINY["num_attention_heads"]}
DELTA = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 8}
DELTA |= {"linear_value_head_dim": 6, "head_dim": 16, "num_hidden_layers": 3}
DELTA |= {"layer_types": ["linear_attention", "full_attention", "linear_attention"]}
GEMMA4 = WINDOW | {"head_dim": 8, "global_head_dim": 16, "num_hidden_layers": 5}
GEMMA4 |= {"layer_types": ["sliding_attention", "full_attention"] * 2 + ["full_attention"]}
GEMMA4 |= {"hidden_size_per_layer_input": 16, "vocab_size_per_layer_input": TINY["vocab_size"]}
GEMMA4 |= {"num_kv_shared_layers": 3, "use_double_wide_mlp": True, "final_logit_softcapping": 2.0}
OLD_SIZES = {"vocab_size": 97, "hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 6}
# For the tests of whole families. The slower tests of every feature take FAMILIES.
ALL_FAMILIES = FAMILIES | {
    family: TINY | IDS | {"model_type": family} | keys
    for family, keys in {
        "cohere": {"logit_scale": 0.5},
        "cohere2": WINDOW | {"logit_scale": 0.5, "sliding_window_pattern": 2},
        "deepseek_v2": GROUPS
        | LATENT
        | {"q_lora_rank": None, "topk_method": "group_limited_greedy"},
        "deepseek_v3": GROUPS | LATENT | {"q_lora_rank": 14},
        "exaone4": WINDOW | {"sliding_window_pattern": 2},
        "gemma4_text": GEMMA4,
        "glm": {"head_dim": 16},
        "glm4": {"head_dim": 16},
        "glm4_moe": GROUPS | {"head_dim": 16, "use_qk_norm": True, "attention_bias": True},
        "gpt_oss": WINDOW | {"num_local_experts": 5, "num_experts_per_tok": 2, "head_dim": 16},
        "lfm2": {"full_attn_idxs": [1], "num_hidden_layers": 3, "block_multiple_of": 8},
        "ministral": WINDOW
        | {"head_dim": 16, "layer_types": ["sliding_attention", "full_attention"]},
        "ministral3": {"head_dim": 16},
        "mixtral": WINDOW | {"num_local_experts": 5},
        "olmo2": {},
        "olmo3": WINDOW | {"num_hidden_layers": 4},
        "olmoe": {"num_experts": 6, "num_experts_per_tok": 2},
        "phi": {},
        "qwen2_moe": EXPERTS | SHARED | {"mlp_only_layers": [0]},
        "qwen3_5_moe_text": DELTA | EXPERTS | SHARED,
        "qwen3_5_text": DELTA,
        "qwen3_moe": EXPERTS | {"head_dim": 16, "norm_topk_prob": True},
        "qwen3_next": DELTA | EXPERTS | SHARED,
        "starcoder2": WINDOW,
    }.items()
}
ALL_FAMILIES |= {
    family: OLD_SIZES | IDS | {"model_type": family} | keys
    for family, keys in {
        "bloom": {},
        "falcon": {"new_decoder_architecture": True, "num_kv_heads": 2},
        "gpt_neox": {"intermediate_size": 40, "rotary_pct": 0.5},
        "gptj": {"rotary_dim": 4},
    }.items()
}
GEMMA4_EXPERTS = {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2}
GEMMA4_EXPERTS |= {"moe_intermediate_size": 12, "use_double_wide_mlp": False}
# Between them, these have every block that FAMILIES lacks.
WITH_NEWER_BLOCKS = [
    "bloom",
    "deepseek_v3",
    "gemma4_text",
    "gpt_oss",
    "lfm2",
    "olmoe",
    "qwen3_next",
]


def jitter(parameters, size):
    """Zero biases and unit norms would hide a weight that is read wrongly."""
    with torch.no_grad():
        for parameter in parameters:
            parameter.add_(torch.randn_like(parameter) * size)


def make_model(folder, family="llama", dtype=torch.float32, shard_size="1GB", **changes):
    torch.manual_seed(0)
    keys = ALL_FAMILIES[family] | changes
    if "vocab_size_per_layer_input" in keys:
        keys["vocab_size_per_layer_input"] = keys["vocab_size"]
    config = transformers.AutoConfig.for_model(**copy.deepcopy(keys))
    model = transformers.AutoModelForCausalLM.from_config(config)
    # Less in a wider model, so that its sums are as large as a tiny one's and no more.
    jitter(model.parameters(), 0.15 * min(1, (36 / config.hidden_size) ** 0.5))
    jitter([it for name, it in model.state_dict().items() if name.endswith(BUFFERS)], 0.15)
    for name, parameter in model.named_parameters():
        if name.endswith("dt_bias"):  # As in trained models. A new one forgets within a token.
            parameter.data -= 5
        if family == "gemma4_text" and "k_norm" in name:  # Its scores have no other scale.
            parameter.data /= 4
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    return folder


def make_tokenizer(folder):
    """257 ids: each byte, and an end of text."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<end>")
    tokenizer.save_pretrained(folder)
    return tokenizer


def load_model(folder):
    """In evaluation mode, which turns dropout off and leaves gradients on."""
    # Only this attention applies Gemma 2's cap on the scores.
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        str(folder), dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not report["missing_keys"]
    # In fp32, its delta rule in chunks is itself 4e-4 off in the gradients of the decay.
    code = sys.modules[type(model).__module__]
    if hasattr(code, "torch_chunk_gated_delta_rule"):
        code.torch_chunk_gated_delta_rule = code.torch_recurrent_gated_delta_rule
    return model.eval()


def make_adapter(folder, base, **options):
    return adapt(load_model(base), folder, **options)


def adapt(model, folder, noise=0.05, **options):
    torch.manual_seed(1)
    options = {"r": 4, "lora_alpha": 8, "target_modules": "all-linear"} | options
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **options))
    jitter([p for p in model.parameters() if p.requires_grad], noise)
    model.save_pretrained(folder)
    return model.eval()


def load_adapter(folder, base):
    return peft.PeftModel.from_pretrained(load_model(base), str(folder)).eval()


def edit_json(path, **changes):
    """A value of ... removes the key."""
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in content.items() if value is not ...}))


def hone_logits(source, rows, scratch):
    """The rows go through the model together, in one batch."""
    out = scratch / "logits.safetensors"
    program = Path(HONE).parents[1] / "tests/bin/logits"
    subprocess.run([program, source, json.dumps(rows), out], check=True)
    return load_file(out)["logits"].clone()


def logits(model, rows):
    with torch.no_grad():
        return torch.cat([model(input_ids=torch.tensor([row])).logits[0] for row in rows])


def assert_same_logits(ours, theirs):
    assert ours.shape == theirs.shape
    assert (ours - theirs).abs().max() <= 1e-4 * theirs.abs().max()


def padded(rows):
    longest = max(len(row["input_ids"]) for row in rows)

    def pad(lists, value):
        return torch.tensor([row + [value] * (longest - len(row)) for row in lists])

    return {
        "input_ids": pad([row["input_ids"] for row in rows], 0),
        "labels": pad([row["labels"] for row in rows], -100),
        "attention_mask": pad([[1] * len(row["input_ids"]) for row in rows], 0),
    }


def train(model, rows, *, steps, batch_size, rate, warmup=0, decay=0.0, max_value=None):
    """What transformers' Trainer does, on the rows in order. Gives each step's metrics."""
    trained = [p for p in model.parameters() if p.requires_grad]
    groups = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": decay},
        {"params": [p for p in trained if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=rate)
    schedule = transformers.get_cosine_schedule_with_warmup(optimizer, warmup, steps)
    batches = [rows[i : i + batch_size] for i in range(0, len(rows), batch_size)]
    history = []
    for step in range(steps):
        loss = model(**padded(batches[step % len(batches)]), use_cache=False).loss
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(trained, 1.0)
        if max_value:
            torch.nn.utils.clip_grad_value_(trained, max_value)
        rate_now = schedule.get_last_lr()[0]
        history.append({"loss": loss.item(), "grad_norm": norm.item(), "learning_rate": rate_now})
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return history
