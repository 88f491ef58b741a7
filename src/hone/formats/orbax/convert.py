"""Writes the parameters of an Orbax checkpoint of MaxText or Tunix as safetensors.

They get the names and shapes that transformers has, and so that hone reads.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore
from safetensors.numpy import save_file

Array = Any  # One of TensorStore's, which is not yet read, or NumPy's.
Config = dict[str, Any]
Named = Iterator[tuple[str, Array]]

NOT_WEIGHTS = re.compile(r"^(step|opt_state|optimizer)(/|$)|(^|/)rngs/")
IMAGES_AND_SOUND = re.compile(r"vision|siglip|audio|/mm_", re.IGNORECASE)
# For any other, MaxText's weights mean something else than those of transformers.
TYPES_OF_MAXTEXT = ("hone", "deepseek", "gpt_oss", "olmo3", "qwen3_next", "qwen3_5", "gemma4")

ENDS = {
    "token_embedder": "model.embed_tokens",
    "embedder": "model.embed_tokens",
    "position_embedder": "model.embed_positions",
    "decoder_norm": "model.norm",
    "final_norm": "model.norm",
    "logits_dense": "lm_head",
    "lm_head": "lm_head",
    "per_layer_model_projection": "model.per_layer_model_projection",
    "per_layer_projection_norm": "model.per_layer_projection_norm",
    "embed_tokens_per_layer": "model.embed_tokens_per_layer",
}
# A layer's modules, each with the names that it has in MaxText, in Tunix and in Flax's Gemma.
SPELLINGS = {
    "input_layernorm": "pre_self_attention_layer_norm pre_self_attention_norm pre_attention_norm",
    "post_attention_layernorm": "post_self_attention_layer_norm post_self_attention_norm "
    "mlp_layer_norm post_attn_norm post_attention_norm",
    "pre_feedforward_layernorm": "pre_ffw_norm",
    "post_feedforward_layernorm": "post_ffw_norm post_mlp_layer_norm",
    "self_attn.q_proj": "query q_proj q_einsum",
    "self_attn.k_proj": "key k_proj",
    "self_attn.v_proj": "value v_proj",
    "self_attn.o_proj": "out o_proj attn_vec_einsum",
    "self_attn.q_norm": "query_norm _query_norm q_norm",
    "self_attn.k_norm": "key_norm _key_norm k_norm",
    "self_attn.q_a_proj": "wq_a",
    "self_attn.q_b_proj": "wq_b",
    "self_attn.kv_a_proj_with_mqa": "wkv_a",
    "self_attn.kv_a_layernorm": "kv_norm",
    "self_attn.kv_b_proj": "wkv_b",
    "linear_attn.in_proj_qkvz": "in_proj_qkvz",
    "linear_attn.in_proj_ba": "in_proj_ba",
    "linear_attn.conv1d": "conv1d",
    "linear_attn.norm": "rms_norm",
    "linear_attn.out_proj": "out_proj",
    "mlp.gate_proj": "wi_0 gate_proj",
    "mlp.up_proj": "wi_1 wi up_proj",
    "mlp.down_proj": "wo down_proj linear",
    "mlp.gate": "gate router",
    "mlp.shared_expert_gate": "shared_expert_gate",
}
MODULES = {theirs: ours for ours, names in SPELLINGS.items() for theirs in names.split()}
LONE_TENSORS = {
    "sinks": "self_attn.sinks",
    "q_bias": "self_attn.q_proj.bias",
    "k_bias": "self_attn.k_proj.bias",
    "v_bias": "self_attn.v_proj.bias",
    "wo_bias": "mlp.experts.down_proj_bias",
    "A_log": "linear_attn.A_log",
    "dt_bias": "linear_attn.dt_bias",
    "layer_scalar": "layer_scalar",
    "per_expert_scale": "router.per_expert_scale",
    "pre_forward_scale_2": "router.scale",
}
KINDS = ("kernel", "w", "scale", "bias", "embedding", "input_embedding")


def open_arrays(folder: Path) -> dict[str, Array]:
    """By their paths, such as params/params/decoder/decoder_norm/scale."""
    metadata = json.loads((folder / "_METADATA").read_text())
    # A chunk holds a part of every layer, and would be unpacked again for each.
    context = tensorstore.Context({"cache_pool": {"total_bytes_limit": 2 << 30}})
    arrays = {}
    for entry in metadata["tree_metadata"].values():
        keys = [str(key["key"]) for key in entry["key_metadata"]]
        path = "/".join(keys).removesuffix("/value")
        if entry["value_metadata"]["skip_deserialize"] or NOT_WEIGHTS.search(path):
            continue
        store: dict[str, Any] = {"driver": "file", "path": f"{folder}/"}
        if (folder / "manifest.ocdbt").exists():
            store = {"driver": "ocdbt", "base": store, "path": ""}
        store["path"] += ".".join(keys) + "/"
        spec: dict[str, Any] = {"kvstore": store}
        spec["driver"] = "zarr3" if metadata.get("use_zarr3") else "zarr"
        # Or else a chunk that is lost reads as zeros.
        spec["fill_missing_data_reads"] = not metadata.get("store_array_data_equal_to_fill_value")
        arrays[path] = tensorstore.open(spec, read=True, context=context).result()
    return {path: array for path, array in arrays.items() if not IMAGES_AND_SOUND.search(path)}


def by_layer(arrays: dict[str, Array], config: Config) -> Iterator[tuple[int | None, str, Array]]:
    """Undoes scan_layers, which stacks layers, or groups of them, along the second axis."""
    remainder = {it[0] for it in re.finditer(r"layers_remainder/layers?_\d+", " ".join(arrays))}
    scanned = config["num_hidden_layers"] - len(remainder)
    for whole_path, array in arrays.items():
        path = re.sub(r"^((params|nnx_aux|model|base|decoder|transformer)/)+", "", whole_path)
        found = re.fullmatch(
            r"(layers_remainder/layer|dense_layer|moe_layer|layer|scanned_block)s?(?:[_/](\d+))?/"
            r"(?:(global_layer|local_layers)/|layers?_(\d+)/)?(.*)",
            path,
        )
        if not found:
            yield None, path, array
            continue
        stack, number, group, place, rest = found.groups()
        first = {
            "moe_layer": config.get("first_k_dense_replace"),
            "layers_remainder/layer": scanned,
        }
        start = first.get(stack, 0)
        # Gemma 2's layers come in pairs.
        pair = re.search(r"_(local|global)(?=/)", rest)
        rest = rest.replace(pair[0], "") if pair else rest
        period, offset = (2, int(pair[1] == "global")) if pair else (1, int(place or 0))
        if number:
            yield start + int(number) * period + offset, rest, array
            continue
        axis = 0 if whole_path.startswith("nnx_aux") else 1
        period = scanned // array.shape[axis] if group or place else period
        for i in range(array.shape[axis]):
            own = array[:, i] if axis else array[i]
            if group == "local_layers":
                yield from ((i * period + j, rest, own[:, j]) for j in range(period - 1))
            else:
                yield start + i * period + (period - 1 if group else offset), rest, own


def matrix(kernel: Array, module: str) -> Array:
    """[out, in], from a kernel whose inputs come first, and which may have an axis for heads."""
    shape = (-1, kernel.shape[-1]) if module.endswith("o_proj") else (len(kernel), -1)
    return kernel.reshape(shape).T


def fused_parts(module: str, kind: str, array: Array, config: Config) -> Named:
    """The modules that are stored as this one, each with its inputs first."""
    if module == "gating_einsum" and array.shape[1] != config["hidden_size"]:
        array = array.swapaxes(1, 2)
    if kind == "w" and module.endswith("_einsum") and module != "attn_vec_einsum":
        array = np.moveaxis(array, -2, 0)  # Gemma's have their heads first.
    if module == "wi" and array.ndim == 3 and kind == "kernel":
        module = "gating_einsum"
    parts = {
        "qkv_proj": ["query", "key", "value"],
        "qkv_einsum": ["query", "key", "value"],
        "kv_einsum": ["key", "value"],
        "gating_einsum": ["wi_0", "wi_1"],
    }.get(module, [module])
    if len(parts) == 1 or kind.endswith("lora_a"):
        return ((part, array) for part in parts)
    return zip(parts, np.split(array, len(parts), axis=0 if kind == "bias" else 1), strict=True)


def experts(path: str, layer: dict[str, Array], config: Config) -> Named:
    stack = "experts" if config["model_type"].startswith("gemma4") else "mlp.experts"
    name = path.rpartition("/")[2]
    if config["model_type"] != "gpt_oss":
        part = MODULES[name].removeprefix("mlp.")
        for number, kernel in enumerate(np.asarray(layer[path])):
            yield f"{stack}.{number}.{part}.weight", kernel.T
    elif name == "wo":
        yield f"{stack}.down_proj", np.asarray(layer[path])
    elif name.startswith("wi_0"):  # Its gates and ups alternate.
        both = np.stack([layer[path], layer[path.replace("wi_0", "wi_1")]], axis=-1)
        ending = name.removeprefix("wi_0")
        yield f"{stack}.gate_up_proj{ending}", both.reshape(*both.shape[:-2], -1)


def delta_net_apart(name: str, weight: Array, config: Config) -> Named:
    """Qwen3.5 has four projections where MaxText has two, laid out by heads of keys."""
    heads = config["linear_num_key_heads"]
    by_head = weight.reshape(heads, -1, weight.shape[-1])
    keys = config["linear_key_head_dim"]
    values = (by_head.shape[1] - 2 * keys) // 2
    cuts = 2 if name.endswith("ba") else [keys, 2 * keys, 2 * keys + values]
    parts = [part.reshape(-1, weight.shape[-1]) for part in np.split(by_head, cuts, axis=1)]
    names = "ba" if name.endswith("ba") else ["qkv", "z"]
    for own, part in zip(names, [np.concatenate(parts[:-1]), parts[-1]], strict=True):
        yield f"linear_attn.in_proj_{own}.weight", part


def module_name(module: str, path: str, layer: dict[str, Array], config: Config) -> str:
    name, family = MODULES.get(module, module), config["model_type"]
    has_norms_after = any(re.match("post_(ffw|self_attention|attn)_norm", it) for it in layer)
    if module == "pre_ffw_norm" and not has_norms_after:
        return "post_attention_layernorm"
    if module == "q_norm" and family.startswith("deepseek"):
        return "self_attn.q_a_layernorm"
    if name == "mlp.gate" and family.startswith(("gpt_oss", "gemma4")):
        return "mlp.router" if family == "gpt_oss" else "router.proj"
    shared = re.search(r"shared_experts?(?=/)", path)
    if shared and not family.startswith("gemma4"):
        return name.replace("mlp.", f"mlp.{shared[0]}.")
    return name


def check_heads(heads: int, config: Config) -> None:
    """Once a kernel is a matrix, more and narrower heads would fit it too."""
    if heads != config["num_attention_heads"]:
        raise ValueError(
            f"the checkpoint has {heads} heads of queries, and the config "
            f"{config['num_attention_heads']}; give the keys that it was trained with"
        )


def of_layer(path: str, layer: dict[str, Array], config: Config) -> Named:
    module, kind = ["", *path.split("/")][-2:]
    if kind in LONE_TENSORS:
        yield LONE_TENSORS[kind], np.asarray(layer[path])
        return
    if kind not in KINDS and "lora" not in kind:
        if kind not in ("gating_einsum", "linear"):
            yield from experts(path, layer, config)
            return
        module, kind = kind, "w"
    for part, array in fused_parts(module, kind, np.asarray(layer[path]), config):
        name = module_name(part, path, layer, config)
        if name.endswith(("q_proj", "q_b_proj")) and kind in ("kernel", "w") and array.ndim > 2:
            check_heads(array.shape[-2], config)
        if kind.endswith("lora_a"):
            yield f"{name}.lora_A.weight", array.reshape(-1, array.shape[-1]).T
        elif kind.endswith("lora_b"):
            yield f"{name}.lora_B.weight", array.reshape(len(array), -1).T
        elif name == "mlp.gate" and kind == "bias":
            yield "mlp.gate.e_score_correction_bias", array
        elif kind == "bias" or array.ndim == 1:
            yield f"{name}.{'bias' if kind == 'bias' else 'weight'}", array.ravel()
        elif module == "conv1d":
            yield f"{name}.weight", array.T
        elif module.startswith("in_proj") and config["model_type"].startswith("qwen3_5"):
            yield from delta_net_apart(name, array.T, config)
        else:
            yield f"{name}.weight", matrix(array, name)


def with_rows(table: Array, rows: int) -> Array:
    """Flax and transformers pad Gemma's vocabulary to different sizes, with rows of no token."""
    if not 0 < abs(rows - len(table)) <= 128 or rows < 256_000:
        return table
    mean = table.mean(axis=0, dtype=np.float32).astype(table.dtype)
    return np.concatenate([table[:rows], np.tile(mean, (max(rows - len(table), 0), 1))])


def of_ends(path: str, array: Array, config: Config, is_maxtext: bool) -> Named:
    module, kind = ["", *path.split("/")][-2:]
    name = ENDS.get(kind, ENDS.get(module, path))
    values = np.asarray(array)
    if name == "model.embed_tokens" and config["model_type"].startswith("gemma"):
        values = with_rows(values, config["vocab_size"])
        if is_maxtext:  # It stores the table times the scale that transformers applies.
            values = values.astype(np.float32) / np.float32(config["hidden_size"] ** 0.5)
    if kind in ("kernel", "w") and values.ndim == 2:
        values = values.T
    yield f"{name}.{'bias' if kind == 'bias' else 'weight'}", values


def check_family(is_maxtext: bool, config: Config) -> None:
    family = config["model_type"]
    if is_maxtext and not family.startswith(TYPES_OF_MAXTEXT):
        raise ValueError(
            f"MaxText scales and orders these weights otherwise than a {family} model does; "
            "describe the model with `hone maxtext model_name=NAME load_parameters_path=FOLDER`"
        )
    if not is_maxtext and family == "hone":
        raise ValueError("this is no checkpoint of MaxText; name its base model in model.source")


def answer(request: dict[str, Any]) -> None:
    config, out = request["config"], Path(request["to"])
    arrays = open_arrays(Path(request["from"]))
    is_maxtext = any("token_embedder" in path for path in arrays)
    check_family(is_maxtext, config)
    if config.get("tie_word_embeddings") and any("logits_dense" in path for path in arrays):
        raise ValueError("the checkpoint has a head of its own; set logits_via_embedding=false")
    entries = list(by_layer(arrays, config))
    layers: dict[int | None, dict[str, Array]] = {}
    for number, path, array in entries:
        layers.setdefault(number, {})[path] = array
    for file, (number, path, array) in enumerate(entries):
        if number is None:
            tensors = dict(of_ends(path, array, config, is_maxtext))
        else:
            own = of_layer(path, layers[number], config)
            tensors = {f"model.layers.{number}.{name}": values for name, values in own}
        tensors = {name: np.ascontiguousarray(values) for name, values in tensors.items()}
        save_file(tensors, out / f"{file}.safetensors")
