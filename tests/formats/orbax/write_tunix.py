"""Has Tunix 0.1.8 write checkpoints: `python write_tunix.py FOLDER`.

FOLDER/CASE/base is a tiny model of transformers. Tunix loads it, changes what it would train, and
saves that as FOLDER/CASE/1. `cases.json` gets a batch and the loss that Tunix then gives on it.
"""

import dataclasses
import json
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import nnx
from tunix.cli.utils.model import apply_lora_to_model
from tunix.models.gemma import model as gemma
from tunix.models.gemma import params_safetensors as gemma_files
from tunix.models.gemma3 import model as gemma3
from tunix.models.gemma3 import params as gemma3_flax
from tunix.models.gemma3 import params_safetensors as gemma3_files
from tunix.models.llama3 import model as llama
from tunix.models.llama3 import params as llama_files
from tunix.models.qwen2 import model as qwen2
from tunix.models.qwen2 import params as qwen2_files
from tunix.models.qwen3 import model as qwen3
from tunix.models.qwen3 import params as qwen3_files
from tunix.sft import checkpoint_manager, utils

IDS = [3, 14, 15, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3, 2, 3, 8]
LORA = {"rank": 2, "alpha": 3.0, "module_path": ".*_proj|.*_einsum"}
# A published shape to shrink, the loader, and whether only adapters are trained.
CASES = {
    "tunix-llama-lora": (llama.ModelConfig.llama3p2_1b, llama_files, True),
    "tunix-qwen2": (qwen2.ModelConfig.qwen2p5_0p5b, qwen2_files, False),
    "tunix-qwen3": (qwen3.ModelConfig.qwen3_8b, qwen3_files, False),
    "tunix-gemma2-lora": (gemma.ModelConfig.gemma2_2b, gemma_files, True),
    "tunix-gemma3": (gemma3.ModelConfig.gemma3_1b_it, gemma3_files, False),
    "flax-gemma3": (gemma3.ModelConfig.gemma3_1b_it, gemma3_files, False),
}


def shrunk(shape, keys):
    sizes = {"num_layers": keys["num_hidden_layers"], "embed_dim": keys["hidden_size"]}
    sizes |= {"hidden_dim": keys["intermediate_size"], "head_dim": keys["head_dim"]}
    sizes |= {"num_heads": keys["num_attention_heads"], "num_kv_heads": keys["num_key_value_heads"]}
    sizes |= {"vocab_size": keys["vocab_size"], "num_embed": keys["vocab_size"]}
    sizes |= {"dtype": jnp.float32, "param_dtype": jnp.float32, "norm_eps": keys["rms_norm_eps"]}
    sizes["rope_theta"] = keys["rope_parameters"].get("rope_theta")
    return dataclasses.replace(shape, **{k: v for k, v in sizes.items() if hasattr(shape, k)})


def as_published(model):
    """Flax's Gemma has flat names, and one matrix for gate and up."""
    flat = {
        "/".join(map(str, path)).replace("layers/", "layer_"): np.asarray(variable[...])
        for path, variable in nnx.to_flat_state(nnx.state(model))
    }
    tree = {}
    for path, array in flat.items():
        if "gate_proj" in path:
            array = np.stack([array.T, flat[path.replace("gate", "up")].T])
        path = path.replace("gate_proj/kernel", "gating_einsum/w")
        module, _, kind = path.replace("down_proj/kernel", "linear/w").rpartition("/")
        if "up_proj" not in module:
            tree.setdefault(f"transformer/{module}", {})[kind] = array
    return tree


def write(folder, published, files, has_lora):
    shape = shrunk(published(), json.loads((folder / "base/config.json").read_text()))
    mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(1, 1), ("fsdp", "tp"))
    with mesh:
        model = files.create_model_from_safe_tensors(str(folder / "base"), shape, mesh, jnp.float32)
        model = apply_lora_to_model(model, mesh, LORA) if has_lora else model
        draw = np.random.default_rng(0)
        trained = nnx.state(model, nnx.LoRAParam if has_lora else nnx.Param)
        nnx.update(model, jax.tree.map(lambda x: x + draw.normal(0, 0.1, x.shape), trained))
        if folder.name.startswith("flax"):
            ocp.PyTreeCheckpointer().save(folder / "1", as_published(model))
            model = gemma3_flax.create_model_from_checkpoint(folder / "1", shape, None, jnp.float32)
        else:
            manager = checkpoint_manager.CheckpointManager(str(folder))
            manager.save(1, model, save_only_lora_params=has_lora, force=True)
            manager.close()
        ids = jnp.array([IDS])
        mask = ids > 0
        logits, _ = model(
            ids, utils.build_positions_from_mask(mask), None, utils.make_causal_attn_mask(mask)
        )
    loss = optax.softmax_cross_entropy_with_integer_labels(logits[:, :-1], ids[:, 1:]).mean()
    return {"ids": IDS, "loss": float(loss)}


if __name__ == "__main__":
    root = Path(sys.argv[1]).resolve()
    cases = json.loads((root / "cases.json").read_text())
    cases |= {name: write(root / name, *case) for name, case in CASES.items()}
    (root / "cases.json").write_text(json.dumps(cases))
