"""What a step asks of a GPU, as the stand-in counts it."""

import collections
import functools
import json
import math
import re
import struct
from typing import NamedTuple

import pytest
from support import oracle
from support.gpus import stand_in
from support.program import hone
from support.runs import Run

PAIRS = [{"prompt": "Say " + "a" * i, "chosen": " yes", "rejected": " no"} for i in range(40)]
LORA = {"rank": 8, "dropout": 0.2}


@pytest.mark.parametrize(
    "work", ["lamb", "adafactor", "muon", "asgd", "lora", "dpo", "distill", "experts", "capped"]
)
def test_a_step_waits_for_the_device_once(work, policy, tmp_path):
    sections = {
        "lora": {"model": {"lora": LORA}},
        "dpo": {"task": "dpo", "dpo": {}, "source": policy, "rows": PAIRS},
        "distill": {"task": "distill", "distill": {"teacher": str(policy)}, "source": policy},
        "experts": {"architecture": oracle.FAMILIES["granitemoe"], "model": {"lora": {"rank": 8}}},
        "capped": {"architecture": oracle.FAMILIES["gemma2"], "model": {"dropout": 0.1}},
    }.get(work, {"optimizer": {"name": work}})
    waits = []
    for steps in (2, 5):
        train = {"steps": steps, "micro_batch_tokens": 40, "precision": "bf16"}
        log = tmp_path / f"log-{steps}"
        Run(tmp_path, f"run-{steps}", train=train, **sections).train(env=stand_in(log=log))
        waits.append(log.read_text().splitlines().count("wait"))
    assert waits[1] - waits[0] == 3


def test_decoding_is_one_graph_and_one_wait_for_each_token(policy, tmp_path):
    def log_of(tokens):
        flags = ["--prompt=a", f"--max-tokens={tokens}", "--json"]
        output = hone("generate", policy, *flags, env=stand_in(log=tmp_path / str(tokens))).stdout
        assert len(json.loads(output)["ids"]) == tokens
        return collections.Counter(
            re.sub(r"\t\d+", "", (tmp_path / str(tokens)).read_text()).split("\n")
        )

    more = log_of(6) - log_of(4)
    del more["launch\tcopy"], more["launch\taten::cat"]  # They move a token's inputs and result.
    assert more == {"wait": 2, "launch\tgraph": 2, "launch\thone::kernels::gpu::Sample": 2}


def write_llama_8b(folder, layers):
    """With so many layers, and zeros that take no room on the disk."""
    hidden, mlp, vocabulary = 4096, 14336, 128256
    shapes = {"model.embed_tokens": (vocabulary, hidden), "lm_head": (vocabulary, hidden)}
    shapes["model.norm"] = (hidden,)
    of_layer = {f"self_attn.{name}_proj": (hidden, hidden) for name in "qo"}
    of_layer |= {f"self_attn.{name}_proj": (1024, hidden) for name in "kv"}
    of_layer |= {f"mlp.{name}_proj": (mlp, hidden) for name in ("gate", "up")}
    of_layer |= {"mlp.down_proj": (hidden, mlp)}
    of_layer |= dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (hidden,))
    for layer in range(layers):
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in of_layer.items()}
    header, end = {}, 0
    for name, shape in shapes.items():
        offsets = [end, end := end + 2 * math.prod(shape)]
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    folder.mkdir()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)
    config = {"model_type": "llama", "hidden_size": hidden, "intermediate_size": mlp}
    config |= {"num_hidden_layers": layers, "num_attention_heads": 32, "num_key_value_heads": 8}
    config |= {"vocab_size": vocabulary, "max_position_embeddings": 8192, "dtype": "bfloat16"}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


class Counts(NamedTuple):
    launches: list[str]
    traffic: int
    peak_gib: float
    planned_gib: float


@pytest.fixture(scope="module")
def count(tmp_path_factory):
    """Of the third of four steps, each with one micro-batch of rows of 2,048 tokens."""
    folder = tmp_path_factory.mktemp("counts")
    models = {layers: write_llama_8b(folder / str(layers), layers) for layers in (2, 4)}

    @functools.cache
    def count(layers, rows, *keys):
        name = f"run-{count.cache_info().currsize}"
        train = {"steps": 4, "precision": "bf16", "micro_batch_tokens": 2048 * rows}
        run = Run(
            folder,
            name,
            source=models[layers],
            rows=[{"input_ids": [1] * 2048}] * rows,
            model={"lora": {"rank": 16}},
            data={"batch_size": rows},
            train=train,
            checkpoint={"every_minutes": 0, "at_end": False},
        )
        log = folder / f"{name}.log"
        run.train(*keys, env=stand_in(log=log, skips=1, bytes=80 << 30))
        # What lies between two waits is a whole step, so it has one.
        steps = [it.splitlines() for it in log.read_text().split("wait\n") if "Rotate" in it]
        lines = [line.split("\t") for line in steps[-2]]
        sizes = re.search(r"at most ([\d.]+) GiB .* had ([\d.]+) GiB", run.stderr).groups()
        return Counts([it[1] for it in lines], sum(int(it[2]) for it in lines), *map(float, sizes))

    return count


def test_a_layer_of_llama_8b_takes_60_launches(count):
    few, more = count(2, 2).launches, count(4, 2).launches
    assert (len(more) - len(few)) / 2 <= 60
    assert more.count("cuDNN attention") == 4
    assert sum("NormBackward" in name for name in more) == 2 * 4
    assert sum("AdamW" in name for name in more) == 1


def test_a_token_moves_1_3_megabytes_in_a_layer(count):
    def of_layer(rows):
        return (count(4, rows).traffic - count(2, rows).traffic) / 2

    assert 1e6 < (of_layer(4) - of_layer(2)) / (2 * 2048) <= 1.3e6


@pytest.mark.parametrize("keys", [(), ("train.remat=full",)])
def test_the_plan_is_within_a_tenth_of_the_peak(keys, count):
    # Without the 3.6 GiB of weights, which would hide a wrong count of the rest.
    weights = (2 * 128256 * 4096 + 4 * 218_103_808) * 2 / 2**30
    counts = count(4, 8, *keys)
    assert counts.planned_gib - weights == pytest.approx(counts.peak_gib - weights, rel=0.1)


@pytest.mark.parametrize("gib", [4, 9, 13])
@pytest.mark.parametrize("lora", [None, {}])
def test_each_remedy_for_too_little_memory_is_enough(gib, lora, tmp_path):
    base = write_llama_8b(tmp_path / "base", 32)
    data = {"train": "synthetic", "max_length": 8192}
    run = Run(tmp_path, source=base, model={"lora": lora}, data=data, train={"precision": "bf16"})

    def notes(*keys):
        plan = hone("plan", run.file, "--json", *keys, env=stand_in(bytes=gib << 30))
        return " ".join(json.loads(plan.stdout)["notes"])

    remedies = notes().split("it would fit with ")[1].split(", or ")
    for remedy in remedies:
        if "=" in remedy and "mesh" not in remedy:
            assert "it would fit with" not in notes(*remedy.split(" and ")), remedy
