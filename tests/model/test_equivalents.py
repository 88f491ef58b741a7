"""`hone export` writes the family `hone` as the model of transformers that computes the same."""

import json

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from support import oracle
from support.meshes import compare
from support.program import hone
from support.runs import TINY, Run

ROWS = [[(7 * i * i + 3) % 97 for i in range(23)], [5, 6, 7]]
BIASES = {"attention_bias": True, "attention_out_bias": True, "mlp_bias": True}
GPT = {"norm": "layer", "gated_mlp": False, "hidden_act": "gelu_new"}
SANDWICH = {"norm_after_attention": True, "norm_after_mlp": True, "sliding_window": 5}
SCALES = {"embedding_multiplier": 3, "logit_multiplier": 0.4, "attention_scale_power": 1}
NEIGHBOURS = {"rope_interleaved": True}
LLAMA3 = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
LLAMA3 |= {"original_max_position_embeddings": 16}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 12}
CASES = [
    ("llama", SCALES | NEIGHBOURS | {"rope_scaling": LLAMA3, "tie_word_embeddings": True}),
    ("llama", {"attention_out_bias": True, "mlp_bias": True, "fused_qkv": True}),
    ("mistral", {"sliding_window": 5, "norm_adds_one": True}),
    ("qwen2", {"attention_bias": True, "sliding_window": 5, "window_pattern": "GL"}),
    ("qwen3", SCALES | NEIGHBOURS | {"qk_norm": True, "scale_attn_by_inverse_layer_idx": True}),
    ("gemma", {"hidden_act": "gelu_new", "tie_word_embeddings": True}),
    ("gemma2", SANDWICH | {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 2}),
    (
        "gemma3_text",
        SANDWICH | {"qk_norm": True, "window_pattern": "LG", "rope_local_base_freq": 50},
    ),
    ("mixtral", EXPERTS),
    ("qwen3_moe", EXPERTS | {"qk_norm": True, "norm_topk_prob": False}),
    ("gpt2", GPT | BIASES | SCALES | {"positions": "learned", "scale_positions": True}),
    ("gpt2", GPT | {"positions": "learned", "norm_adds_one": True, "tie_word_embeddings": True}),
    (
        "bloom",
        GPT | BIASES | {"positions": "alibi", "embedding_norm": True, "intermediate_size": 128},
    ),
    (
        "gptj",
        GPT | {"parallel_block": "one_norm", "lm_head_bias": True, "partial_rotary_factor": 0.5},
    ),
    ("falcon", GPT | NEIGHBOURS | {"parallel_block": "one_norm"}),
    ("falcon", GPT | BIASES | {"parallel_block": "two_norms"}),
    ("starcoder2", GPT | BIASES | NEIGHBOURS | {"sliding_window": 5}),
    ("gpt_neox", GPT | BIASES | NEIGHBOURS | {"partial_rotary_factor": 0.5}),
]


def own_model(folder, keys):
    """With no weight at a value that would hide a mistake."""
    run = Run(folder, architecture=TINY | {"model_type": "hone"} | keys, train={"steps": 1}).train()
    weights = {name: it.clone() for name, it in load_file(run.final / "model.safetensors").items()}
    torch.manual_seed(0)
    oracle.jitter(weights.values(), 0.2)
    save_file(weights, run.final / "model.safetensors")
    return run.final, weights


@pytest.mark.parametrize(("family", "keys"), CASES, ids=[family for family, _ in CASES])
def test_transformers_gives_the_same_logits(family, keys, tmp_path):
    own, _ = own_model(tmp_path, keys)
    hone("export", own, tmp_path / "out")
    assert json.loads((tmp_path / "out/config.json").read_text())["model_type"] == family
    theirs = oracle.logits(oracle.load_model(tmp_path / "out"), ROWS)
    oracle.assert_same_logits(oracle.hone_logits(own, ROWS, tmp_path), theirs)


def test_a_model_without_an_equivalent_stays_as_it_is(tmp_path):
    own, weights = own_model(tmp_path, {"positions": "alibi"})
    assert "only hone loads it" in hone("export", own, tmp_path / "out").stderr
    torch.testing.assert_close(load_file(tmp_path / "out/model.safetensors"), weights)


CEREBRAS = EXPERTS | {"mlp_bias": True, "null_expert_bias": 1.1}
CEREBRAS |= {"shared_expert_intermediate_size": 12}


class CerebrasExperts(torch.nn.Module):
    """The sum that the Model Zoo's SparseMoEBlock computes, with every expert on every token."""

    def __init__(self, weights):
        super().__init__()
        self.w = weights

    def mlp(self, x, name, biases):
        gate, up, down = (self.w[f"{name}.{part}_proj.weight"] for part in ("gate", "up", "down"))
        return F.linear(F.silu(x @ gate.T + biases[0]) * (x @ up.T + biases[1]), down, biases[2])

    def forward(self, x):
        chances = (x @ self.w["gate.weight"].T).softmax(-1)
        kept = chances * (chances >= chances.topk(2).values[..., 1:])
        gates = kept / (kept.sum(-1, keepdim=True) + 1.1)
        biases = [self.w[f"shared_expert.{part}_proj.bias"] for part in ("gate", "up", "down")]
        y = self.mlp(x, "shared_expert", biases)
        for i in range(4):
            biases = [*self.w["experts.gate_up_proj_bias"][i].chunk(2)]
            biases.append(self.w["experts.down_proj_bias"][i])
            y = y + gates[..., i, None] * self.mlp(x, f"experts.{i}", biases)
        return y


def test_cerebrass_experts(tmp_path):
    own, weights = own_model(tmp_path, CEREBRAS)
    model = oracle.load_model(oracle.make_model(tmp_path / "llama"))
    assert not any("mlp" not in name for name in model.load_state_dict(weights, strict=False)[0])
    for i, layer in enumerate(model.model.layers):
        start = f"model.layers.{i}.mlp."
        layer.mlp = CerebrasExperts({name.removeprefix(start): it for name, it in weights.items()})
    oracle.assert_same_logits(oracle.hone_logits(own, ROWS, tmp_path), oracle.logits(model, ROWS))
    keys = {"source": own, "optimizer": {"name": "sgd", "learning_rate": 0.1}}
    compare(lambda name: Run(tmp_path, name, **keys), "{ep: 2, tp: 2}")
