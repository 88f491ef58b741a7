"""Whatever runs on one process gives the same numbers on any mesh."""

import json

import pytest
from support import oracle, policies
from support.meshes import assert_same_curve, assert_same_weights, compare
from support.runs import TINY, Run, merged, token_rows, write_rows

BOTH = "{fsdp: 2, tp: 2}"


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    """Grouped heads, tied embeddings, rows of uneven length, and a last batch of one row."""
    folder = tmp_path_factory.mktemp("tied")
    base = oracle.make_model(folder / "base", tie_word_embeddings=True)
    rows = token_rows(21)
    data = {"shuffle": False, "eval": write_rows(folder / "three.jsonl", token_rows(3, seed=1))}
    sections = {"data": data, "train": {"steps": 20, "eval_every": 10, "micro_batch_tokens": 40}}
    sections["schedule"] = {"name": "cosine", "warmup_steps": 2}
    expected = oracle.train(
        oracle.load_model(base), rows, steps=20, batch_size=4, rate=3e-3, warmup=2
    )

    def make_run(name):
        return Run(folder, name, source=base, rows=rows, **sections)

    return make_run, make_run("alone").train(), expected


@pytest.mark.parametrize(
    "mesh",
    ["{dp: 4}", "{fsdp: 3}", "{fsdp: 4}", "{tp: 2}", BOTH, "{dp: 2, fsdp: 2}", "{dp: 2, tp: 2}"],
)
def test_twenty_steps_equal_one_process_and_transformers(mesh, tied):
    make_run, alone, expected = tied
    run = make_run("".join(filter(str.isalnum, mesh))).train(f"mesh={mesh}")
    assert_same_curve(run, alone)
    assert_same_weights(run.final, alone.final)
    for name in ("loss", "grad_norm"):
        assert run.column(name) == pytest.approx([step[name] for step in expected], abs=1e-4)
    assert run.stderr.count("step 20/20  loss") == 1


DESCENT = {"name": "sgd", "learning_rate": 0.1}


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "gemma3_text", "phi3", "qwen2", "qwen3"])
def test_families(family, tmp_path):
    sizes = {"n_head": 4} if family == "gpt2" else {}
    base = oracle.make_model(tmp_path / "base", family, **sizes)
    compare(lambda name: Run(tmp_path, name, source=base, optimizer=DESCENT), BOTH, weights=1e-5)


@pytest.mark.parametrize("family", [*oracle.WITH_NEWER_BLOCKS, "falcon"])
@pytest.mark.parametrize("model", [{}, {"lora": {"rank": 4}, "quantize": "nf4"}], ids=str)
def test_the_newer_blocks(family, model, tmp_path):
    base = oracle.make_model(tmp_path / "base", family)
    keys = {"source": base, "optimizer": DESCENT, "model": model}
    keys["train"] = {"steps": 3, "remat": "none" if model else "full"}
    compare(lambda name: Run(tmp_path, name, **keys), BOTH)


LORA = {"rank": 4, "dropout": 0.2}
CASES = {
    "random weights and dropout": {"model": {"dropout": 0.1}},
    "recomputed layers": {"model": {"dropout": 0.1}, "train": {"remat": "full"}},
    "reference kernels": {"train": {"kernels": "reference"}},
    "frozen parts": {"model": {"freeze": ["embed_tokens", "layers.0"]}},
    "a loss scale": {"train": {"loss_scale": 64, "loss_reduction": "sequence_mean"}},
    "lora with the head": {"model": {"lora": LORA | {"targets": ".*(proj|lm_head)"}}},
    "nf4 and dora": {"model": {"lora": LORA | {"dora": True}, "quantize": "nf4"}},
    "int8": {"model": {"lora": LORA, "quantize": "int8"}},
    **{
        name: {"optimizer": {"name": name, "learning_rate": 3e-3, "weight_decay": 0.1}}
        for name in ["adafactor", "lamb", "muon"]
    },
    "rigl": {"sparsity": {"algorithm": "rigl", "level": 0.5, "every": 2}},
    "gmp": {"sparsity": {"algorithm": "gmp", "level": 0.5, "every": 2}},
    "measurements": {
        "optimizer": {"name": "adafactor", "learning_rate": 3e-3},
        "callbacks": [{"name": "norms", "by_layer": True}, "optimizer_values"],
    },
}


@pytest.mark.parametrize("case", CASES)
def test_ways_to_train(case, tmp_path):
    sections = merged({"optimizer": DESCENT}, CASES[case])
    compare(lambda name: Run(tmp_path, name, **sections), BOTH)


@pytest.mark.parametrize("name", ["adam", "adagrad", "lion", "rmsprop"])
def test_optimizers_that_work_on_pieces(name, tmp_path):
    optimizer = {"name": name, "learning_rate": 1e-3}
    compare(lambda run: Run(tmp_path, run, optimizer=optimizer), "{fsdp: 2}", weights=2e-3)


def test_quantised_layers_that_are_fused_and_transposed(tmp_path):
    base = oracle.make_model(tmp_path / "base", "gpt2", n_head=4, n_inner=50)
    model = {"lora": LORA, "quantize": "nf4"}
    compare(lambda name: Run(tmp_path, name, source=base, model=model, optimizer=DESCENT), BOTH)


def test_an_adapter_that_is_merged_at_the_start(tmp_path):
    oracle.make_adapter(tmp_path / "adapter", oracle.make_model(tmp_path / "base"))
    compare(lambda name: Run(tmp_path, name, source=tmp_path / "adapter", optimizer=DESCENT), BOTH)


def test_new_tokens_samples_and_the_best_model(policy, tmp_path):
    rows = [{"prompt": "<a> " + "x" * i, "completion": "y<b>" * i} for i in range(1, 11)]
    sections = {
        "model": {"lora": {"rank": 4}},
        "tokenizer": {"special_tokens": ["<a>", "<b>"]},
        "data": {"eval_fraction": 0.3},
        "optimizer": DESCENT,
        "train": {"eval_every": 4},
        "callbacks": [
            "keep_best",
            {"name": "samples", "prompts": ["x"], "every": 4, "max_tokens": 6},
        ],
    }
    alone, run = compare(
        lambda name: Run(tmp_path, name, source=policy, rows=rows, **sections), BOTH
    )
    assert_same_weights(run.path / "best", alone.path / "best")
    assert (run.path / "samples.jsonl").read_text() == (alone.path / "samples.jsonl").read_text()


@pytest.mark.parametrize("lora", [None, {"rank": 4}], ids=str)
def test_dpo(lora, policy, tmp_path):
    rows = [{"prompt": "p" * i, "chosen": "c" * (8 - i), "rejected": "r" * i} for i in range(1, 8)]
    sections = {"task": "dpo", "model": {"lora": lora}, "data": {"eval_fraction": 0.3}}
    sections |= {"optimizer": DESCENT, "train": {"micro_batch_tokens": 12}}
    compare(lambda name: Run(tmp_path, name, source=policy, rows=rows, **sections), BOTH)


def test_distillation(tmp_path):
    teacher = oracle.make_model(tmp_path / "teacher", "qwen3", hidden_size=48, vocab_size=104)
    sections = {"task": "distill", "distill": {"teacher": str(teacher), "alpha": 0.7}}
    compare(
        lambda name: Run(tmp_path, name, rows=token_rows(9), optimizer=DESCENT, **sections), BOTH
    )


@pytest.mark.parametrize(("mesh", "lora"), [(BOTH, None), ("{dp: 3}", {"rank": 4})], ids=str)
def test_grpo_draws_the_same_samples(mesh, lora, policy, tmp_path):
    sections = {
        "model": {"lora": lora},
        "data": {"eval_fraction": 0.2},
        "grpo": {"num_generations": 8, "num_iterations": 2, "beta": 0.1, "entropy_weight": 0.1},
        "optimizer": DESCENT,
        "train": {"steps": 4},
    }
    runs = compare(lambda name: policies.grpo_run(tmp_path, policy, name=name, **sections), mesh)
    alone, spread = ([line["ids"] for line in policies.completions(run)] for run in runs)
    assert alone == spread
    assert len({json.dumps(ids) for ids in spread[:8]}) == 8


def test_one_layer_and_a_rest(tmp_path):
    architecture = TINY | {"num_hidden_layers": 1}
    compare(lambda name: Run(tmp_path, name, architecture=architecture), "{dp: -1, fsdp: 2}")
