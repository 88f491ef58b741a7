"""The family `hone`, as the dialects switch it, against transformers and against plain PyTorch."""

import json
import math
import re

import pytest
import torch
import torch.nn.functional as F
import yaml
from safetensors.torch import load_file, save_file
from support import oracle
from support.dialects import SMALL_SHAPE, converted
from support.meshes import assert_same_curve
from support.program import hone, refusal
from support.runs import Run

ROWS = [[(7 * i * i + 3) % 97 for i in range(23)], [5, 6, 7]]
PAX = ["--exp=tasks.lm.params.lm_cloud.LmCloudSpmdTest", SMALL_SHAPE.replace("300", "97")]
PAX += ["model.architecture.num_key_value_heads=2"]
CEREBRAS = {"vocab_size": 97, "hidden_size": 32, "num_hidden_layers": 2, "num_heads": 4}
CEREBRAS |= {"filter_size": 48, "max_position_embeddings": 64, "layer_norm_epsilon": 1e-6}
CEREBRAS |= {"position_embedding_type": "rotary", "norm_type": "rmsnorm", "use_ffn_bias": False}
CEREBRAS |= {"use_projection_bias_in_attention": False, "use_ffn_bias_in_attention": False}
CEREBRAS |= {"attention_module": "multiquery_attention"}
CEREBRAS |= {"extra_attention_params": {"num_kv_groups": 2}}


def cerebras_architecture(folder, **keys):
    init = {"model": CEREBRAS | keys, "optimizer": {"SGD": {"lr": 1}}, "loop": {"max_steps": 1}}
    rows = {"data_processor": "DummyDataProcessor", "batch_size": 1}
    trainer = {"init": init, "fit": {"train_dataloader": rows}}
    (folder / "params.yaml").write_text(yaml.safe_dump({"trainer": trainer}))
    return converted(folder / "params.yaml")["model"]["architecture"]


def save(folder, architecture, weights):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(architecture))
    save_file({name: it.contiguous() for name, it in weights.items()}, folder / "model.safetensors")
    return folder


def with_neighbours_paired(weights, head_size, turned):
    """transformers turns the i-th of each half together; Cerebras turns neighbours."""
    order = [*torch.arange(turned).view(2, -1).T.flatten().tolist(), *range(turned, head_size)]
    return {
        name: it.view(-1, head_size, it.shape[1])[:, order].flatten(0, 1)
        if re.search("[qk]_proj", name)
        else it
        for name, it in weights.items()
    }


def test_cerebrass_llama(tmp_path):
    base = oracle.make_model(tmp_path / "base")
    keys = {"rotary_dim": 8, "nonlinearity": "swiglu", "share_embedding_weights": False}
    weights = with_neighbours_paired(load_file(base / "model.safetensors"), 8, 8)
    own = save(tmp_path / "own", cerebras_architecture(tmp_path, **keys), weights)
    theirs = oracle.logits(oracle.load_model(base), ROWS)
    oracle.assert_same_logits(oracle.hone_logits(own, ROWS, tmp_path), theirs)


def test_cerebrass_gemma_2(tmp_path):
    kinds = ["full_attention", "sliding_attention"]
    base = oracle.make_model(
        tmp_path / "base", "gemma2", layer_types=kinds, hidden_activation="gelu"
    )
    keys = {"rotary_dim": 16, "attention_inner_dim": 64, "nonlinearity": "geglu"}
    keys |= {"norm_first_sandwich": True, "embeddings_scale": math.sqrt(32)}
    keys |= {"attention_logits_alpha": math.sqrt(16 / 5), "attention_sliding_window_length": 7}
    keys |= {"sliding_window_every_other_decoder_layer": True}
    keys |= {"attention_logit_softcapping": 0.5, "final_logit_softcapping": 2.0}
    weights = with_neighbours_paired(load_file(base / "model.safetensors"), 16, 16)
    weights = {name: it + ("norm" in name) for name, it in weights.items()}
    own = save(tmp_path / "own", cerebras_architecture(tmp_path, **keys), weights)
    theirs = oracle.logits(oracle.load_model(base), ROWS)
    oracle.assert_same_logits(oracle.hone_logits(own, ROWS, tmp_path), theirs)


def test_cerebras_turns_a_quarter_of_each_head_by_default(tmp_path):
    sizes = {"hidden_size": 64, "partial_rotary_factor": 0.25, "sliding_window": None}
    base = oracle.make_model(tmp_path / "base", "phi3", rms_norm_eps=1e-6, **sizes)
    weights = {}
    for name, weight in load_file(base / "model.safetensors").items():
        parts = {"qkv": (["q", "k", "v"], [64, 32, 32]), "gate_up": (["gate", "up"], 48)}
        fused = next((key for key in parts if key in name), None)
        pieces = zip(parts[fused][0], weight.split(parts[fused][1]), strict=True) if fused else []
        weights |= {name.replace(fused, part): it for part, it in pieces} or {name: weight}
    keys = {"hidden_size": 64, "nonlinearity": "swiglu", "share_embedding_weights": False}
    architecture = cerebras_architecture(tmp_path, **keys)
    own = save(tmp_path / "own", architecture, with_neighbours_paired(weights, 16, 4))
    theirs = oracle.logits(oracle.load_model(base), ROWS)
    oracle.assert_same_logits(oracle.hone_logits(own, ROWS, tmp_path), theirs)


def pax_logits(w, ids):
    """Praxis's TransformerLm as lm_cloud sets it."""

    def norm(x, name):
        return F.layer_norm(x, [32], 1 + w[f"{name}.weight"], w[f"{name}.bias"], 1e-6)

    def linear(x, name):
        return F.linear(x, w[f"{name}.weight"], w.get(f"{name}.bias"))

    table = w["model.embed_tokens.weight"]
    angles = torch.arange(len(ids))[:, None] * 1e4 ** -(torch.arange(16) / 15)
    x = table[ids] * math.sqrt(32) + torch.cat([angles.sin(), angles.cos()], 1)
    future = torch.full((len(ids), len(ids)), -math.inf).triu(1)
    for layer in ("model.layers.0.", "model.layers.1."):
        inputs = linear(norm(x, layer + "input_layernorm"), layer + "self_attn.qkv_proj")
        q, k, v = inputs.view(len(ids), 3, 2, 16).permute(1, 2, 0, 3)
        (scale,) = [
            it for name, it in w.items() if name.startswith(layer + "self_attn.query_scale")
        ]
        scores = (q * F.softplus(scale) * 1.442695 / 4) @ k.mT
        mixed = (50 * torch.tanh(scores / 50) + future).softmax(-1) @ v
        x = x + linear(mixed.transpose(0, 1).flatten(1), layer + "self_attn.o_proj")
        wide = linear(norm(x, layer + "post_attention_layernorm"), layer + "mlp.up_proj")
        x = x + linear(F.gelu(wide, approximate="tanh"), layer + "mlp.down_proj")
    return 30 * torch.tanh((norm(x, "model.norm") @ table.T + w["lm_head.bias"]) / 30)


def pax_losses(weights, rows, steps):
    """Adam with each tensor's update held to an RMS of 1, and then decay."""
    for weight in weights.values():
        weight.requires_grad_()
    moments = {name: [0, 0] for name in weights}
    for step in range(1, steps + 1):
        logits = torch.cat([pax_logits(weights, row[:-1]) for row in rows])
        loss = F.cross_entropy(logits, torch.tensor([it for row in rows for it in row[1:]]))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 5)
        for name, weight in weights.items():
            mean = 0.9 * moments[name][0] + 0.1 * weight.grad
            square = 0.99 * moments[name][1] + 0.01 * weight.grad**2
            moments[name], weight.grad = [mean, square], None
            update = mean / (1 - 0.9**step) / ((square / (1 - 0.99**step)).sqrt() + 1e-6)
            update /= update.square().mean().sqrt().clamp(min=1)
            weight.data -= 0.01 * (update + 1e-3 * weight.data)
        yield loss.item()


@pytest.fixture(scope="module")
def pax(tmp_path_factory):
    folder, native = tmp_path_factory.mktemp("pax"), converted(*PAX)
    architecture = native["model"]["architecture"]
    first = Run(folder, architecture=architecture, train={"steps": 1}).train()
    weights = {
        name: it.clone() for name, it in load_file(first.final / "model.safetensors").items()
    }
    torch.manual_seed(0)
    oracle.jitter(weights.values(), 0.3)
    sections = {"optimizer": native["optimizer"] | {"learning_rate": 0.01}}
    sections |= {"schedule": {"name": "constant"}, "rows": [{"input_ids": row} for row in ROWS]}
    return save(folder / "own", architecture, weights), weights, sections


@pytest.mark.parametrize("kernels", ["fused", "reference"])
def test_paxs_model_and_optimizer(kernels, pax, tmp_path):
    source, weights, sections = pax
    run = Run(tmp_path, source=source, **sections).train(f"train.kernels={kernels}")
    expected = pax_losses({name: it.clone() for name, it in weights.items()}, ROWS, 8)
    assert run.column("loss") == pytest.approx(list(expected), rel=1e-4)


def test_paxs_model_on_a_mesh(pax, tmp_path):
    source, _, sections = pax
    alone, spread = (Run(tmp_path, name, source=source, **sections) for name in "ab")
    assert_same_curve(spread.train("mesh={fsdp: 2, tp: 2}"), alone.train())


def test_paxs_model_generates_what_it_scores(pax, tmp_path):
    source, weights, _ = pax
    tokenizer = oracle.make_tokenizer(source)
    options = ["--prompt", "!#%&", "--raw", "--max-tokens", 6, "--json"]
    answer = json.loads(hone("generate", source, *options).stdout)
    ids = tokenizer.encode("!#%&") + answer["ids"]
    assert pax_logits(weights, ids).argmax(1)[3:-1].tolist() == answer["ids"]
    assert "hone" in refusal("export", source, tmp_path / "out", "--format=gguf")
