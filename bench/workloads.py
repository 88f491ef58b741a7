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
}
