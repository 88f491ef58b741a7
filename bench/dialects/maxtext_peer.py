"""Runs MaxText's own training command: `maxtext_peer.py FOLDER METRICS key=value ...`.

Before the first step it writes its weights, under hone's names, and its batch into FOLDER. After
each step it logs a line to METRICS.
"""

import json
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import transformers
from maxtext.checkpoint_conversion import to_huggingface
from maxtext.checkpoint_conversion.utils import utils
from maxtext.trainers.pre_train import train
from safetensors.numpy import save_file

MODULES = {
    "token_embedder": "model.embed_tokens",
    "position_embedder": "model.embed_positions",
    "decoder_norm": "model.norm",
    "logits_dense": "lm_head",
    "pre_self_attention_layer_norm": "input_layernorm",
    "pre_self_attention_norm": "input_layernorm",
    "post_self_attention_layer_norm": "post_attention_layernorm",
    "post_self_attention_norm": "post_attention_layernorm",
    "pre_ffw_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
    "mlp_layer_norm": "post_attention_layernorm",
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "out": "self_attn.o_proj",
    "query_norm": "self_attn.q_norm",
    "key_norm": "self_attn.k_norm",
    "wi_0": "mlp.gate_proj",
    "wi_1": "mlp.up_proj",
    "wi": "mlp.up_proj",
    "wo": "mlp.down_proj",
}


def unstacked(state: Any) -> Iterator[tuple[str, Any]]:
    """Each layer's parameters apart, by paths such as layers_0/mlp/wo/kernel."""
    for keys, value in jax.tree_util.tree_flatten_with_path(state)[0]:
        path = jax.tree_util.keystr(keys, simple=True, separator="/").removesuffix("/value")
        if not path.startswith("model/") or "rng" in path:
            continue
        array = np.asarray(value, np.float32)
        if "/layers/" in path:
            for i in range(array.shape[1]):
                yield path.replace("/layers/", f"/layers_{i}/"), array[:, i]
        elif "/qkv_proj/" in path:
            axis = 1 if path.endswith("kernel") else 0
            for i, name in enumerate(["query", "key", "value"]):
                yield path.replace("qkv_proj", name), array.take(i, axis)
        else:
            yield path, array


def renamed(path: str, array: Any, block: str) -> tuple[str, Any]:
    *_, module, kind = re.sub("_(local|global)", "", path).split("/")
    name = MODULES[module]
    if block == "gemma" and module == "pre_ffw_norm":
        name = "post_attention_layernorm"
    if layer := re.search(r"/layers_(\d+)/", path):
        index = 2 * int(layer[1]) + ("_global" in path) if block == "gemma2" else int(layer[1])
        name = f"model.layers.{index}.{name}"
    if kind == "bias":
        return f"{name}.bias", array.ravel()
    if kind == "kernel":
        array = array.reshape((-1, array.shape[-1]) if module == "out" else (len(array), -1)).T
    return f"{name}.weight", np.ascontiguousarray(array)


def own_weights(state: Any, block: str) -> Iterator[tuple[str, Any]]:
    """For hone's own family."""
    for path, array in unstacked(state):
        if moe := re.search(r"layers_(\d+)/(?:moe_block|MoeBlock_0)/(\w+)", path):
            mlp = f"model.layers.{moe[1]}.mlp"
            if moe[2] == "gate":
                yield f"{mlp}.gate.weight", np.ascontiguousarray(array.T)
                continue
            part = MODULES[moe[2]].removeprefix("mlp.")
            for i, matrix in enumerate(array):
                yield f"{mlp}.experts.{i}.{part}.weight", np.ascontiguousarray(matrix.T)
        else:
            yield renamed(path, array, block)


def exported_weights(state: Any, config: Any, folder: Path) -> Iterator[tuple[str, Any]]:
    """For a family of transformers, by MaxText's own converter."""
    keys = json.loads((folder / "config.json").read_text())
    # Its own lists of shapes lack some models and some names.
    shapes = json.loads((folder / "shapes.json").read_text())
    listed = to_huggingface.HF_SHAPE.get(config.model_name, lambda _: {})
    to_huggingface.HF_SHAPE[config.model_name] = lambda it: shapes | (listed(it) or {})
    arrays = {"params-" + path[6:].replace("/", "-"): array for path, array in unstacked(state)}
    whole = transformers.AutoConfig.for_model(**keys).to_dict() | keys
    if keys["model_type"].endswith("_text"):
        whole = {"text_config": whole}
    maps = to_huggingface._get_model_mappings(config.model_name, False, whole, config)
    names, hooks = maps["param_mapping"], maps["hook_fn_mapping"]
    for key in utils.validate_and_filter_param_map_keys(names.keys(), arrays.keys()):
        value = [arrays[it] for it in key] if isinstance(key, tuple) else arrays[key]
        for name, array in utils.process_maxtext_param(
            key, value, names, hooks, maps["shape_mapping"], config
        ):
            yield name, np.array(array, np.float32, order="C")


def write_start(folder: Path, state: Any, batch: Any, config: Any) -> None:
    if not (folder / "shapes.json").exists():
        weights = dict(own_weights(state, config.decoder_block.value))
    else:
        weights = dict(exported_weights(state, config, folder))
    save_file(weights, folder / "model.safetensors")
    ids = np.concatenate([batch["inputs"], batch["targets"][:, -1:]], axis=1).tolist()
    (folder / "rows.jsonl").write_text("".join(json.dumps({"input_ids": i}) + "\n" for i in ids))


def main() -> None:
    folder, log = Path(sys.argv[1]), Path(sys.argv[2]).open("w", buffering=1)  # noqa: SIM115
    iterate = train.training_loop_iteration

    def logged(
        device: dict[str, Any], host: dict[str, Any], fixed: Any, *rest: Any, **named: Any
    ) -> Any:
        config = fixed["config"]
        began = time.perf_counter()
        if host["step"] == 0:
            batch = next(host["data_iterator"])
            write_start(folder, device["state"], batch, config)
        writing = time.perf_counter() - began
        metrics = iterate(device, host, fixed, *rest, **named)
        jax.block_until_ready(device["state"])
        figures = metrics["scalar"]
        line = {"loss": figures["learning/loss"], "tokens": figures["learning/total_weights"]}
        line["seconds_of_writing"] = writing
        log.write(json.dumps({name: float(value) for name, value in line.items()}) + "\n")
        return metrics

    train.training_loop_iteration = logged
    train.main(["train", *sys.argv[3:]])


if __name__ == "__main__":
    main()
