"""What the benchmarks train."""

from dataclasses import dataclass, field

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE_MOE = "ibm-granite/granite-3.1-1b-a400m-instruct"
LEARNING_RATE = 1e-4
LORA_RANK = 16
LOSS_TOLERANCE = {"fp32": 1e-3, "bf16": 2e-2, "int8": 2e-2}

BETA = {"grpo": 0.04, "dpo": 0.1}
PROMPTS_PER_STEP = {"grpo": 1, "dpo": 4}
SAMPLES, NEW_TOKENS = 8, 128
TURNS, TURNS_TOKENS = 3, 256

WHOLE = ("batch", "batch-compiled")


@dataclass(frozen=True)
class Workload:
    rows: int  # In each step.
    length: int | None  # Of random rows; None takes GSM8K's.
    lora: bool = False
    architecture: dict[str, object] = field(default_factory=dict)  # If empty, those of `source`.
    source: str = SMOLLM
    steps_per_turn: int = 1
    # How the peer cuts a step, as in peer.CUTS, or `trl`; `-compiled` adds torch.compile, and
    # `-looped` multiplies the experts one by one in place of transformers' grouped product.
    peers: tuple[str, ...] = ("batch", "batch-compiled", "rows-compiled")


def gpt2(**sizes: int) -> dict[str, object]:
    # PyTorch's own GELU kernel: transformers' default builds the same function from eight ops.
    fastest = {"model_type": "gpt2", "activation_function": "gelu_pytorch_tanh"}
    return {**fastest, "resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, **sizes}


def family(model_type: str, **keys: object) -> Workload:
    """LoRA on models of one size, so that only the family's switches differ."""
    sizes = {"hidden_size": 768, "intermediate_size": 2048, "num_hidden_layers": 6}
    sizes |= {"num_attention_heads": 12, "num_key_value_heads": 4, "head_dim": 64}
    sizes |= {"vocab_size": 16384, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    architecture = {"model_type": model_type, **sizes, **keys}
    return Workload(
        rows=2, length=512, lora=True, architecture=architecture, peers=("batch", "rows")
    )


def llama_1b(layers: int) -> dict[str, object]:
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": layers}
    sizes |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256}
    return {"model_type": "llama", "tie_word_embeddings": True, **sizes}


QWEN3_MOE = {"model_type": "qwen3_moe", "hidden_size": 1024, "num_hidden_layers": 10}
QWEN3_MOE |= {"num_attention_heads": 16, "head_dim": 128, "tie_word_embeddings": True}
QWEN3_MOE |= {"num_experts": 64, "moe_intermediate_size": 384, "norm_topk_prob": True}
# Qwen3.5 0.8B's.
QWEN3_5 = {"model_type": "qwen3_5_text", "hidden_size": 1024, "intermediate_size": 3584}
QWEN3_5 |= {"num_hidden_layers": 24, "num_attention_heads": 8, "num_key_value_heads": 2}
QWEN3_5 |= {"linear_num_value_heads": 16, "tie_word_embeddings": True}

WORKLOADS = {
    "lora": Workload(rows=4, length=512, lora=True),
    "full": Workload(rows=4, length=512),
    "1b-lora": Workload(rows=2, length=512, lora=True, architecture=llama_1b(16), peers=WHOLE),
    # Both sides stay in memory, and all 16 layers would need 20 GiB each.
    "1b-full": Workload(rows=2, length=512, architecture=llama_1b(2), peers=WHOLE),
    "experts": Workload(
        rows=2, length=512, lora=True, source=GRANITE_MOE, peers=(*WHOLE, "batch-looped")
    ),
    "qwen3-moe": Workload(rows=2, length=512, lora=True, architecture=QWEN3_MOE, peers=WHOLE),
    "qwen3.5": Workload(rows=2, length=512, lora=True, architecture=QWEN3_5, peers=WHOLE),
    "long": Workload(rows=1, length=4096, lora=True, peers=WHOLE),
    "gsm8k": Workload(
        rows=8, length=None, lora=True, peers=("trl", "trl-compiled", "grouped-compiled", "packed")
    ),
    # So short a step that the time until its end is that of starting.
    "start": Workload(rows=1, length=16, lora=True, peers=("batch",)),
    "characters": Workload(
        rows=16,
        length=256,
        architecture=gpt2(n_layer=4, n_embd=128, n_head=4, n_positions=256, vocab_size=66),
        steps_per_turn=30,
        peers=WHOLE,
    ),
    "gpt2": Workload(rows=2, length=1024, architecture=gpt2()),
    **{name: family(name) for name in ("llama", "gemma", "phi3", "qwen2", "qwen3", "smollm3")},
    "gemma2": family("gemma2", sliding_window=256),
    "gemma3": family("gemma3_text", sliding_window=256),
    "mistral": family("mistral", sliding_window=256),
}
