import json
import random
import shutil

import pytest
from support.program import hone, refusal


@pytest.fixture(scope="session")
def material(tmp_path_factory):
    """A tiny Llama that reads bytes, and so few random rows that training on them soon overfits."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    folder = tmp_path_factory.mktemp("material")
    alphabet = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<end>"]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>").save_pretrained(
        folder / "model"
    )
    torch.manual_seed(0)
    shape = LlamaConfig(
        vocab_size=257,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=64,
        bos_token_id=None,
        eos_token_id=256,
    )
    LlamaForCausalLM(shape).save_pretrained(folder / "model")
    draw = random.Random(0)
    for name in ["train", "eval", "other"]:
        rows = [draw.choices(range(64, 72), k=16) for _ in range(4)]
        lines = [json.dumps({"input_ids": row, "labels": row}) + "\n" for row in rows]
        (folder / f"{name}.jsonl").write_text("".join(lines))
    return folder


class Run:
    """Each step trains on all four rows. Keyword arguments are top-level keys of the config."""

    def __init__(self, material, folder):
        self.folder = folder
        self.config = folder.with_suffix(".yaml")
        config = {
            "output_dir": str(folder),
            "model": {"source": str(material / "model")},
            "data": {
                "train": str(material / "train.jsonl"),
                "eval": str(material / "eval.jsonl"),
                "batch_size": 4,
            },
            "optimizer": {"learning_rate": 0.01},
            "schedule": {"name": "constant"},
            "train": {"steps": 6, "precision": "fp32", "threads": 1},
            "checkpoint": {"every": 2, "keep": 0},
        }
        self.config.write_text(json.dumps(config))

    def command(self, *overrides, **sections):
        written = [f"{key}={json.dumps(value)}" for key, value in sections.items()]
        return ["train", str(self.config), *overrides, *written]

    def train(self, *overrides, status=0, **sections):
        return hone(*self.command(*overrides, **sections), status=status).stderr

    def refusal(self, *overrides, **sections):
        return refusal(*self.command(*overrides, **sections))

    def lines(self, name="metrics.jsonl"):
        return [json.loads(line) for line in (self.folder / name).read_bytes().splitlines()]

    def column(self, metric):
        return {line["step"]: line[metric] for line in self.lines() if metric in line}

    def saved_steps(self):
        return sorted(int(path.name[5:]) for path in self.folder.glob("checkpoints/step-*"))

    def rewind(self, step):
        """Leaves the folder as a kill would whose last whole checkpoint was of `step`."""
        shutil.rmtree(self.folder / "final")
        for saved in self.saved_steps():
            if saved > step:
                shutil.rmtree(self.folder / f"checkpoints/step-{saved}")


@pytest.fixture
def run(material, tmp_path):
    return Run(material, tmp_path / "run")


@pytest.fixture
def twin(material, tmp_path):
    return Run(material, tmp_path / "twin")
