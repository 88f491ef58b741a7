"""Configs to train from, and what a run leaves behind."""

import json
import random
from pathlib import Path

import yaml

from support.program import hone

TINY = {
    "model_type": "llama",
    "vocab_size": 97,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
}


def merged(base, changes):
    result = dict(base)
    for key, value in changes.items():
        both_maps = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_maps else value
    return result


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def token_rows(count, vocab_size=97, longest=40, seed=0):
    """Counting sequences, which can be learned, of uneven lengths and with unscored prompts."""
    draw = random.Random(seed)
    rows = []
    for _ in range(count):
        length, start = draw.randint(3, longest), draw.randrange(vocab_size)
        ids = [(start + i) % vocab_size for i in range(length)]
        prompt = draw.randint(1, length - 1)
        rows.append({"input_ids": ids, "labels": [-100] * prompt + ids[prompt:]})
    return rows


class Run:
    """A config in `folder`: by default, a tiny random Llama on 22 rows of tokens."""

    def __init__(self, folder, name="run", source=None, rows=None, architecture=TINY, **sections):
        self.path = Path(folder) / name
        self.file = Path(folder) / f"{name}.yaml"
        self.final = self.path / "final"
        self.rows = rows or token_rows(22)
        self.data = Path(folder) / (f"{name}.jsonl" if rows else "rows.jsonl")
        defaults = {
            "output_dir": str(self.path),
            "model": {"source": str(source)} if source else {"architecture": architecture},
            "data": {"train": write_rows(self.data, self.rows), "batch_size": 4},
            "optimizer": {"learning_rate": 3e-3},
            "train": {"steps": 8, "precision": "fp32", "threads": 1},
        }
        self.file.write_text(yaml.safe_dump(merged(defaults, sections)))

    def train(self, *overrides, **options):
        self.stderr = hone("train", self.file, *overrides, **options).stderr
        return self

    def metrics(self):
        return [json.loads(line) for line in (self.path / "metrics.jsonl").read_text().splitlines()]

    def column(self, name):
        return [line[name] for line in self.metrics()]

    def curve(self):
        """The metrics that do not depend on the clock."""
        return [line | {"seconds": None} for line in self.metrics()]

    def steps_saved(self):
        return sorted(int(path.name[5:]) for path in self.path.glob("checkpoints/step-*"))


def contents(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
