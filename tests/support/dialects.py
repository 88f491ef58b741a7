"""Command lines of Tunix, MaxText, Cerebras and Pax."""

import json

import yaml

from support.outside import shared
from support.program import hone

SMALL_SHAPE = (
    "model.architecture={hidden_size: 32, intermediate_size: 48, num_hidden_layers: 2, "
    "num_attention_heads: 2, num_key_value_heads: 1, head_dim: 16, vocab_size: 300}"
)
SMALL_DATA = ["data.train=synthetic", "data.batch_size=2", "data.max_length=16"]
SHRUNK = [SMALL_SHAPE, *SMALL_DATA, "train.steps=2", "train.threads=1"]


def corpus(relative):
    return shared(f"corpus/{relative}")


def plan(*words, **options):
    return json.loads(hone("plan", *words, "--json", **options).stdout)


def converted(*words, **options):
    return yaml.safe_load(hone("convert", *words, **options).stdout)


def note_on(plan, *words):
    """The one note that has all these words."""
    (note,) = [note for note in plan["notes"] if all(word in note for word in words)]
    return note


def metrics_of(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
