"""Runs Tunix's trainer as peft_main does: `tunix_peer.py FOLDER METRICS key=value ...`.

Its command knows only gated models and two data sets, so this gives the same parts SmolLM2, which
is a Llama, and FOLDER/pairs.jsonl. It writes the adapter that it starts from into FOLDER.
"""

import json
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx
from safetensors.numpy import save_file
from tunix.cli import config
from tunix.cli.utils import model as model_utils
from tunix.examples.data import translation_dataset
from tunix.models.llama3 import model as llama
from tunix.models.llama3 import params
from tunix.sft import peft_trainer, utils
from tunix.utils import mesh as meshes


def load_model(source: Path, mesh: Any) -> Any:
    keys = json.loads((source / "config.json").read_text())
    shape = llama.ModelConfig(
        num_layers=keys["num_hidden_layers"],
        vocab_size=keys["vocab_size"],
        embed_dim=keys["hidden_size"],
        hidden_dim=keys["intermediate_size"],
        num_heads=keys["num_attention_heads"],
        head_dim=keys["hidden_size"] // keys["num_attention_heads"],
        num_kv_heads=keys["num_key_value_heads"],
        rope_theta=keys["rope_theta"],
        norm_eps=keys["rms_norm_eps"],
        weight_tying=keys["tie_word_embeddings"],
    )
    return params.create_model_from_safe_tensors(str(source), shape, mesh, jax.numpy.float32)


def write_adapter(folder: Path, model: Any, source: str, lora: dict[str, Any]) -> None:
    weights, modules = {}, set()
    for path, variable in nnx.to_flat_state(nnx.state(model, nnx.LoRAParam)):
        _, layer, part, module, kind = path
        array, is_a = np.asarray(variable[...], np.float32), kind.endswith("lora_a")
        array = array.reshape((-1, lora["rank"]) if is_a else (lora["rank"], -1)).T
        name = f"layers.{layer}.{'self_attn' if part == 'attn' else part}.{module}"
        side = "A" if is_a else "B"
        weights[f"base_model.model.model.{name}.lora_{side}.weight"] = np.ascontiguousarray(array)
        modules.add(module)
    folder.mkdir(exist_ok=True)
    save_file(weights, folder / "adapter_model.safetensors")
    keys = {"peft_type": "LORA", "base_model_name_or_path": source, "r": lora["rank"]}
    keys |= {"lora_alpha": lora["alpha"], "target_modules": sorted(modules)}
    (folder / "adapter_config.json").write_text(json.dumps(keys))


def model_inputs(batch: Any) -> dict[str, Any]:
    is_token = batch.input_tokens != 0
    return {
        "input_tokens": batch.input_tokens,
        "input_mask": batch.input_mask,
        "positions": utils.build_positions_from_mask(is_token),
        "attention_mask": utils.make_causal_attn_mask(is_token),
    }


def main() -> None:
    folder, log = Path(sys.argv[1]), Path(sys.argv[2]).open("w", buffering=1)  # noqa: SIM115
    settings = config.HyperParameters(["peft_main", "base_config.yaml", *sys.argv[3:]])
    keys = settings.config
    source, lora = keys["tokenizer_config"]["tokenizer_path"], keys["model_config"]["lora_config"]
    mesh = meshes.create_mesh(*settings.parse_mesh_config("model_config"))
    with mesh:
        model = model_utils.apply_lora_to_model(load_model(Path(source), mesh), mesh, lora)
    write_adapter(folder / "adapter", model, source, lora)

    class Trainer(peft_trainer.PeftTrainer):  # type: ignore[misc]
        def _buffer_metrics(self, *arguments: Any, **named: Any) -> Any:
            loss = named["loss"]
            value = float(loss.compute() if hasattr(loss, "compute") else loss)
            jax.block_until_ready(nnx.state(self.model))
            log.write(json.dumps({"loss": value, "tokens": 1}) + "\n")
            return super()._buffer_metrics(*arguments, **named)

    rows = translation_dataset._build_data_loader(
        data_source=[
            json.loads(line) for line in (folder / "pairs.jsonl").read_text().splitlines()
        ],
        batch_size=keys["batch_size"],
        num_epochs=1,
        max_seq_len=keys["max_target_length"],
        tokenizer=model_utils.create_tokenizer(keys["tokenizer_config"], source),
        input_template=translation_dataset.INPUT_TEMPLATE,
    )
    training = peft_trainer.TrainingConfig(
        **settings.obtain_training_config_dict("training_config")
    )
    trainer = Trainer(model, settings.create_optimizer("optimizer_config"), training)
    with mesh:
        trainer.with_gen_model_input_fn(model_inputs).train(rows, None)


if __name__ == "__main__":
    main()
