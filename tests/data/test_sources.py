"""Paths, packing, mixtures and evaluation sets."""

import json
from array import array

import pytest

EOS = 256


def numbered(first, count):
    return [{"input_ids": [number, number]} for number in range(first, first + count)]


def numbers(dataset):
    return [example["input_ids"][0] for example in dataset["examples"]]


@pytest.mark.parametrize("isolate", [True, False])
def test_packing_loses_no_token(project, isolate):
    documents = ["x" * length for length in (3, 40, 1, 15, 16, 7, 100, 4)]
    project.write("a.jsonl", [{"text": text} for text in documents])
    rows = project.examples("task=pretrain", max_length=16, isolate_documents=isolate)
    stream = [token for text in documents for token in [*text.encode(), EOS]]
    assert [row["input_ids"] for row in rows] == [
        stream[first : first + 16] for first in range(0, len(stream), 16)
    ]
    for row in rows:
        tokens = row["input_ids"]
        starts = [i for i in range(1, len(tokens)) if isolate and tokens[i - 1] == EOS]
        assert row["borders"] == starts
        assert row["labels"] == [-100 if i in [0, *starts] else t for i, t in enumerate(tokens)]


def test_pack_overrides_the_task(project):
    project.write("a.jsonl", numbered(0, 4))
    assert len(project.examples("task=pretrain", pack=False)) == 4
    assert len(project.examples("task=sft")) == 4
    assert len(project.examples("task=sft", pack=True)) == 1


def test_a_flat_token_file_is_read_in_place(project, tmp_path):
    (tmp_path / "a.bin").write_bytes(array("H", [1, EOS, 3, 4, 5, 6, 7, 8, 9]).tobytes())
    rows = project.examples(train="a.bin", max_length=4)
    assert [row["input_ids"] for row in rows] == [[1, EOS, 3, 4], [5, 6, 7, 8], [8, 9]]
    assert [row["borders"] for row in rows] == [[2], [], []]
    assert not project.cache.exists()
    message = project.refusal("model.architecture.vocab_size=9", train="a.bin")
    assert "a.bin: token 2: the token id 256 is beyond" in message


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("d", [1, 2, 3]),
        ("d/*.jsonl", [1, 2]),
        ("d/**/*.jsonl", [1, 2, 3]),
        ("*/s?b", [3]),
        ("d/b[1].jsonl", [2]),
        (["d/sub/c.jsonl", "d/a.jsonl"], [3, 1]),
    ],
)
def test_folders_globs_and_lists(project, source, expected):
    for number, name in enumerate([".hidden", "a", "b[1]", "sub/c"]):
        project.write(f"d/{name}.jsonl", numbered(number, 1))
    project.write("d/README.md", "About the data.")
    assert numbers(project.show(train=source)["train"]) == expected


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"train": "a.json"}, "did you mean a.jsonl"),
        ({"train": "synthetik"}, "did you mean synthetic"),
        ({"train": "*.csv"}, "no file matches"),
        ({"train": "notes"}, "holds no data file"),
        ({"train": "empty.jsonl"}, "empty.jsonl"),
        ({"train": None}, "data.train: missing"),
        ({"train": ["synthetic", "a.jsonl"]}, "cannot be mixed"),
        ({"train": [{"path": "a.jsonl", "weight": 0}]}, "weight"),
        ({"eval": "absent/b.jsonl"}, "no such file"),
        ({"eval_fraction": 0.9}, "leaves none to train on"),
    ],
)
def test_a_bad_source_is_refused(project, data, cause):
    project.write("a.jsonl", numbered(0, 2))
    project.write("empty.jsonl", "")
    project.write("notes/README.md", "Nothing yet.")
    assert cause in project.refusal(**data)


def test_a_mixture_repeats_no_held_out_row(project):
    project.write("a.jsonl", numbered(0, 10))
    project.write("b.jsonl", numbered(100, 50))
    shown = project.show(train=[{"path": "a.jsonl", "weight": 3}, "b.jsonl"], eval_fraction=0.2)
    train, held = numbers(shown["train"]), numbers(shown["eval"]["eval"])
    assert (sum(number < 100 for number in train), len(train), len(held)) == (120, 160, 12)
    assert sorted([*set(train), *held]) == [*range(10), *range(100, 150)]


def test_the_held_out_rows_follow_the_seed(project):
    project.write("a.jsonl", numbered(0, 100))
    first, again, other = (project.show(f"seed={seed}", eval_fraction=0.1) for seed in (1, 1, 2))
    assert first == again
    assert numbers(first["eval"]["eval"]) != numbers(other["eval"]["eval"])
    assert first["train"]["fingerprint"] != other["train"]["fingerprint"]


def test_named_evaluation_sets(project):
    project.write("a.jsonl", numbered(0, 10))
    project.write("b.jsonl", numbered(20, 2))
    data = {"eval": {"other": "b.jsonl", "both": ["a.jsonl", "b.jsonl"]}, "eval_fraction": 0.3}
    sets = project.show(**data)["eval"]
    sizes = [(name, dataset["rows"]) for name, dataset in sets.items()]
    assert sizes == [("other", 2), ("both", 12), ("held_out", 3)]
    assert "a.jsonl is in both data.train and data.eval" in project.run(**data).stderr


def test_synthetic_rows_are_full_new_and_within_the_vocabulary(project):
    overrides = ["tokenizer.source=null", "model.architecture.vocab_size=11", "train.steps=5"]
    shown = project.show(*overrides, rows=16, train="synthetic", eval="synthetic", max_length=32)
    rows = [row["input_ids"] for row in shown["train"]["examples"]]
    rows += [row["input_ids"] for row in shown["eval"]["eval"]["examples"]]
    assert shown["train"]["rows"] > 10**10
    assert {len(row) for row in rows} == {32}
    assert {token for row in rows for token in row} == set(range(11))
    assert len(set(map(tuple, rows))) == 32


def test_characters_come_from_training_and_evaluation_text(project):
    project.write("a.jsonl", [{"text": "cab", "note": "0"}])
    project.write("b.txt", "éb")
    shown = project.show("tokenizer.source=characters", eval="b.txt")
    assert shown["train"]["examples"][0]["input_ids"] == [2, 0, 1, 4]
    assert shown["eval"]["eval"]["examples"][0]["input_ids"] == [3, 1, 4]


@pytest.mark.parametrize(
    ("keys", "whole", "packed"),
    [
        ({}, 2048, 2048),
        ({"n_positions": 64}, 64, 64),
        ({"max_position_embeddings": 8192}, 8192, 2048),
    ],
)
def test_the_automatic_length_follows_the_model(project, keys, whole, packed):
    project.write("a.jsonl", numbered(0, 1))
    project.config["model"]["architecture"] |= keys
    assert project.show()["max_length"] == whole
    assert project.show(pack=True)["max_length"] == packed


@pytest.mark.parametrize("source", ["./base", "./run/final", "./run"])
def test_a_length_beyond_the_models_positions_is_refused(project, source):
    project.write("a.jsonl", numbered(0, 1))
    project.write("base/config.json", json.dumps({"vocab_size": 9, "n_positions": 64}))
    project.write("run/config.yaml", "")
    project.write("run/.hone-run", "")
    project.write("run/final/adapter_config.json", '{"base_model_name_or_path": "./base"}')
    project.use_model(source)
    assert "data.max_length: 65 is more than the model's 64" in project.refusal(max_length=65)


def test_a_source_with_columns_of_its_own_follows_no_others(project):
    project.write("a.jsonl", [{"q": "A", "a": "1", "completion": "decoy"}])
    project.write("b.jsonl", [{"n": 2, "q": "decoy", "a": "decoy"}])
    project.write("c.csv", "Frage,Antwort\nC,3\n")
    derived = {"path": "b.jsonl", "derive": {"prompt": "B", "completion": "{{ n }}"}}
    named = {"path": "c.csv", "columns": {"prompt": "Frage", "completion": "Antwort"}}
    data = {"train": ["a.jsonl", derived, named], "columns": {"prompt": "q", "completion": "a"}}
    assert project.learned(**data, shuffle=False) == [[f"{n}<|endoftext|>"] for n in (1, 2, 3)]
    assert "of all sources together" in project.refusal("train.steps=1", **data, stream=True)
    named["columns"]["label"] = "ok"
    assert "data.train[2].columns.label: only" in project.refusal(**data)


def test_only_selected_columns_are_read(project):
    project.use_template()
    row = {"Q": "Hi", "a": "Yo", "System": "Be", "history": "since 1999", "label": "bad"}
    project.write("a.jsonl", [row])
    data = {"columns": {"prompt": "q"}, "derive": {"completion": "{{ a }} {{ history }}"}}
    assert project.texts(**data, select_columns=["system"]) == [
        "<system>Be<end><user>Hi<end><assistant>⟦Yo since 1999<end>⟧"
    ]
    assert "<system>" not in project.texts(**data, select_columns=["q"])[0]
    assert "did you mean `System`" in project.refusal(**data, select_columns=["sytem"])
