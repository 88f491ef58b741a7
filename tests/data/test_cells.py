"""A cell means the same in every format, and a row's form does not change with a null."""

import csv
import io
import json

import pytest
from support.program import refusal

END = "<|endoftext|>"


def write_both(project, rows):
    table = io.StringIO()
    writer = csv.DictWriter(table, dict.fromkeys(name for row in rows for name in row))
    writer.writeheader()
    for row in rows:
        writer.writerow({k: json.dumps(v) if isinstance(v, list) else v for k, v in row.items()})
    project.write("a.csv", table.getvalue())
    project.write("a.jsonl", rows)


def train_of_both(project):
    train = project.show()["train"]
    assert project.show(train="a.csv")["train"] == train
    return train


@pytest.mark.parametrize("null_comes_first", [False, True])
def test_a_row_without_its_answer_is_dropped_and_no_other_column_stands_in(
    project, null_comes_first
):
    rows = [
        {"question": "Sky?", "answer": "Blue.", "text": "A note."},
        {"question": "Sea?", "answer": None, "text": "Another note."},
        {"question": None, "answer": None, "text": "A third note."},
    ]
    write_both(project, rows[::-1] if null_comes_first else rows)
    train = train_of_both(project)
    assert [row["text"] for row in train["examples"]] == [f"Sky?⟦Blue.{END}⟧"]
    assert train["dropped"] == 2


@pytest.mark.parametrize("has_template", [False, True])
def test_an_answer_to_an_empty_turn_is_dropped_and_counted(project, has_template):
    if has_template:
        project.use_template()
    asked = [("Sky?", None), (None, "Sky?"), (None, None), ("", "")]
    write_both(project, [{"instruction": a, "input": b, "output": "Blue."} for a, b in asked])
    train = train_of_both(project)
    assert (train["rows"], train["dropped"]) == (2, 2)
    warning = "a.jsonl:3: dropped this row and 1 more, with no question or nothing to score\n"
    assert warning in project.run().stderr


def test_a_number_is_an_answer(project):
    answers = [12, 0.75, -3, 0, 1e-07]
    write_both(project, [{"question": "x=", "answer": answer} for answer in answers])
    texts = [row["text"] for row in train_of_both(project)["examples"]]
    assert texts == [f"x=⟦{answer}{END}⟧" for answer in answers]


def test_a_list_of_messages_in_a_cell_is_a_chat(project):
    project.use_template()
    turns = [{"role": "user", "content": "Sky?"}, {"role": "assistant", "content": "Blue."}]
    write_both(project, [{"messages": turns}, {"prompt": turns[:1], "completion": turns[1:]}])
    texts = [row["text"] for row in train_of_both(project)["examples"]]
    assert texts == ["<user>Sky?<end><assistant>⟦Blue.<end>⟧"] * 2


def test_a_column_that_starts_late_is_read_or_reported(project):
    project.use_template()
    row = {"prompt": "a", "completion": "b"}
    write_both(project, [row] * 250 + [row | {"system": "Be brief.", "source": "web"}])
    last = train_of_both(project)["examples"][-1]["text"]
    assert last == "<system>Be brief.<end><user>a<end><assistant>⟦b<end>⟧"
    for name in ["a.jsonl", "a.csv"]:
        assert f"{name}: not read: `source`" in project.run(train=name).stderr


@pytest.mark.parametrize(("column", "good", "bad"), [("label", True, False), ("kto_tag", 1, 0)])
def test_an_answer_that_is_labelled_bad_is_never_learned(project, column, good, bad):
    write_both(project, [{"prompt": "a", "completion": "b", column: it} for it in (good, bad)])
    cause = "marks an answer that the model must not learn"
    for name, line in [("a.jsonl", 2), ("a.csv", 3)]:
        message = project.refusal(train=name)
        assert message.startswith(f"error: {name}:{line}: `{column}` is ")
        assert cause in message
    assert cause in refusal("init", "a.jsonl", "task=sft", "-o", "-", cwd=project.folder)


def test_the_config_names_the_encoding(project):
    text = "prompt,completion\nPrice?,5 € – très cher\n"
    (project.folder / "a.csv").write_bytes(text.encode("windows-1252"))
    assert "data.encoding" in project.refusal(train="a.csv")
    shown = project.show(train="a.csv", eval="a.csv", encoding="windows-1252")
    for rows in [shown["train"], shown["eval"]["eval"]]:
        assert [row["text"] for row in rows["examples"]] == [f"Price?⟦5 € – très cher{END}⟧"]
    # The cache holds the first reading of these bytes.
    assert project.learned(train="a.csv", encoding="windows-1251") == [[f"5 Ђ – trиs cher{END}"]]
