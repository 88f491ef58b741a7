"""What the stage `speed` trains. Without a GPU, each shape is a toy of its family."""

from dataclasses import dataclass

STEPS, WARM_STEPS = 8, 3
LEARNING_RATE, LORA_RANK = 1e-4, 16
GRPO_SAMPLES, GRPO_STEPS, GRPO_BETA = 8, 3, 0.04


@dataclass(frozen=True)
class Shape:
    family: str
    hidden: int
    mlp: int
    layers: int
    heads: int
    head_size: int
    vocabulary: int
    is_tied: bool
    rows: int  # Of a step, which both sides take in one pass.
    length: int = 2048
    kv_heads: int = 8
    new_tokens: int = 128  # Of GRPO, whose prompts are as long.

    def config(self) -> dict[str, object]:
        return {
            "model_type": self.family,
            "hidden_size": self.hidden,
            "intermediate_size": self.mlp,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "head_dim": self.head_size,
            "vocab_size": self.vocabulary,
            "tie_word_embeddings": self.is_tied,
            "max_position_embeddings": 8192,
            "bos_token_id": None,
            "eos_token_id": 256,
        }


SHAPES = {
    "8b": Shape("llama", 4096, 14336, 32, 32, 128, 128256, is_tied=False, rows=4),  # Llama 3.1
    "1b": Shape("llama", 2048, 8192, 16, 32, 64, 128256, is_tied=True, rows=8),  # Llama 3.2
    "0.6b": Shape("qwen3", 1024, 3072, 28, 16, 128, 151936, is_tied=True, rows=8),  # Qwen3
}


def shape_of(name: str, has_gpu: bool) -> Shape:
    real = SHAPES[name]
    toy = Shape(real.family, 64, 128, 2, 4, 16, 320, real.is_tied, 2, 32, kv_heads=2, new_tokens=4)
    return real if has_gpu else toy
