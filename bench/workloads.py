"""What bench/train.py measures."""

from dataclasses import dataclass, field

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
LEARNING_RATE = 1e-4
LORA_RANK = 16


@dataclass(frozen=True)
class Workload:
    rows: int  # In each step.
    length: int | None  # Of random rows; None takes GSM8K's.
    lora: bool = False
    architecture: dict[str, object] = field(default_factory=dict)  # If empty, SmolLM2's weights.
    steps_per_turn: int = 1
    # `batch` is a step's rows at once, padded; `rows` takes them one by one, without padding.
    peers: tuple[str, ...] = ("batch", "rows", "batch-compiled")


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


WORKLOADS = {
    "lora": Workload(rows=4, length=512, lora=True),
    "full": Workload(rows=4, length=512),
    "gsm8k": Workload(rows=8, length=None, lora=True, peers=("batch", "rows", "rows-compiled")),
    "characters": Workload(
        rows=16,
        length=256,
        architecture=gpt2(n_layer=4, n_embd=128, n_head=4, n_positions=256, vocab_size=66),
        steps_per_turn=30,
        peers=("batch", "batch-compiled"),
    ),
    "gpt2": Workload(rows=2, length=1024, architecture=gpt2()),
    **{name: family(name) for name in ("llama", "gemma", "phi3", "qwen2", "qwen3", "smollm3")},
    "gemma2": family("gemma2", sliding_window=256),
    "gemma3": family("gemma3_text", sliding_window=256),
    "mistral": family("mistral", sliding_window=256),
}
