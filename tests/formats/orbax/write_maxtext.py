"""Has MaxText 0.2.7 write checkpoints: `python write_maxtext.py FOLDER [CASE ...]`.

Each is a tiny model after one large step on one batch. `cases.json` has its command line, that
batch, and the loss that MaxText then gives on it.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from maxtext.trainers.pre_train import train

TINY = (
    "override_model_config=true base_emb_dim=16 base_mlp_dim=12 head_dim=8 base_num_query_heads=4 "
    "base_num_kv_heads=2 base_num_decoder_layers=2 vocab_size=24 max_target_length=16 "
    "per_device_batch_size=1 dtype=float32"
)
RUN = (
    "run_name=run steps=2 checkpoint_period=10 async_checkpointing=false dataset_type=synthetic "
    "reuse_example_batch=1 attention=dot_product skip_jax_distributed_system=true hardware=cpu "
    "opt_type=sgd learning_rate=0.5 warmup_steps_fraction=0 enable_tensorboard=false "
    "log_config=false save_checkpoint_on_completion=false remat_policy=none"
)
EXPERTS = (
    "num_experts=4 num_experts_per_tok=2 base_moe_mlp_dim=12 load_balance_loss_weight=0 "
    "megablox=false sparse_matmul=false"
)
LATENT = (
    f"{EXPERTS} base_num_decoder_layers=3 base_num_kv_heads=4 first_num_dense_layers=1 "
    "kv_lora_rank=8 qk_nope_head_dim=4 qk_rope_head_dim=4 v_head_dim=4"
)
DELTA = (
    f"{EXPERTS} base_num_decoder_layers=4 inhomogeneous_layer_cycle_interval=2 gdn_key_head_dim=4 "
    "gdn_value_head_dim=4 gdn_num_key_heads=2 gdn_num_value_heads=4 gdn_chunk_size=8"
)
WINDOW = "sliding_window_size=4"
CASES = {
    "llama3.1": "model_name=llama3.1-8b",
    "llama3.1-apart": "model_name=llama3.1-8b scan_layers=false checkpoint_storage_use_ocdbt=false "
    "checkpoint_storage_use_zarr3=false",
    "mistral": "model_name=mistral-7b fused_qkv=true fused_mlp=true base_num_kv_heads=4",
    "gemma": "model_name=gemma-2b",
    "gemma2": f"model_name=gemma2-2b {WINDOW} attn_logits_soft_cap=2",
    "gemma3": f"model_name=gemma3-4b {WINDOW} base_num_decoder_layers=7",
    "qwen2": "model_name=qwen2.5-1.5b",
    "qwen3": "model_name=qwen3-0.6b",
    "gpt3": "model_name=gpt3-52k head_dim=4 base_num_kv_heads=4 trainable_position_size=20",
    "mixtral": f"model_name=mixtral-8x7b {EXPERTS}",
    "qwen3_moe": f"model_name=qwen3-30b-a3b {EXPERTS}",
    "deepseek2": f"model_name=deepseek2-16b {LATENT}",
    "deepseek3": f"model_name=deepseek3-671b {LATENT} q_lora_rank=8 routed_bias_update_rate=0.1",
    "deepseek3-apart": f"model_name=deepseek3-671b {LATENT} q_lora_rank=8 scan_layers=false",
    "gpt_oss": f"model_name=gpt-oss-20b {EXPERTS} {WINDOW} base_num_decoder_layers=4",
    "olmo3": f"model_name=olmo3-7b {WINDOW} base_num_decoder_layers=4",
    "qwen3_next": f"model_name=qwen3-next-80b-a3b {DELTA}",
    "qwen3_5": f"model_name=qwen3.5-35b-a3b {DELTA} mrope_section=[1,0,0]",
    "gemma4": f"model_name=gemma4-26b {EXPERTS} {WINDOW} base_num_decoder_layers=6 "
    "global_head_dim=8 global_num_kv_heads=1",
    "gemma4_small": f"model_name=gemma4-e2b {WINDOW} base_num_decoder_layers=10 global_head_dim=8 "
    "num_kv_shared_layers=5 hidden_size_per_layer_input=4 vocab_size_per_layer_input=24 "
    "base_num_query_heads=2 base_num_kv_heads=1 scan_layers=false",
}


def write(root, name):
    words = list({word.split("=")[0]: word for word in f"{TINY} {CASES[name]}".split()}.values())
    # That key only makes the router's bias differ from 0.
    case = {"words": [word for word in words if not word.startswith("routed_bias_update")]}
    iterate = train.training_loop_iteration

    def watched(device, host, *rest, **named):
        batch = next(host["data_iterator"])
        case["ids"] = np.append(batch["inputs"][0], batch["targets"][0, -1]).tolist()
        metrics = iterate(device, host, *rest, **named)
        case["loss"] = float(metrics["scalar"]["learning/lm_loss"])
        return metrics

    train.training_loop_iteration = watched
    try:
        with tempfile.TemporaryDirectory() as folder:
            train.main(["train", *words, *RUN.split(), f"base_output_directory={folder}"])
            shutil.rmtree(root / name, ignore_errors=True)
            shutil.copytree(f"{folder}/run/checkpoints/0/items", root / name)
    finally:
        train.training_loop_iteration = iterate
    return case


if __name__ == "__main__":
    index = Path(sys.argv[1]) / "cases.json"
    for name in sys.argv[2:] or CASES:
        cases = json.loads(index.read_text()) if index.exists() else {}
        cases[name] = write(index.parent, name)
        index.write_text(json.dumps(cases))
