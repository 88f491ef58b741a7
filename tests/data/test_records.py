"""TFRecord and ArrayRecord files, written by TensorBoard's and ArrayRecord's own code."""

import gzip
import json
import struct

import pytest
from array_record.python.array_record_module import ArrayRecordWriter
from support.program import hone, refusal
from tensorboard.summary.writer.record_writer import RecordWriter

ROWS = [{"prompt": f"Frage {i} – ü?", "completion": "ja\n" * i, "id": -i} for i in range(1, 40)]
NAMES = ["a.tfrecord", "a.TFRecords.gz", "c4-train.tfrecord-00000-of-00002", "a.array_record"]


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def example(row):
    """A tf.train.Example, by the field numbers in TensorFlow's feature.proto."""
    features = b""
    for name, value in row.items():
        values = value if isinstance(value, list) else [value]
        if isinstance(values[0], int):
            feature = field(3, field(1, b"".join(map(varint, values))))
        elif isinstance(values[0], float):
            feature = field(2, field(1, struct.pack(f"<{len(values)}f", *values)))
        else:
            texts = [text.encode(errors="surrogateescape") for text in values]
            feature = field(1, b"".join(field(1, text) for text in texts))
        features += field(1, field(1, name.encode()) + field(2, feature))
    return field(1, features)


def write(path, records):
    if "array" in path.name:
        writer = ArrayRecordWriter(str(path), "group_size:4")
    else:
        writer = RecordWriter((gzip.open if path.suffix == ".gz" else open)(path, "wb"))
    for record in records:
        writer.write(record if isinstance(record, bytes) else example(record))
    writer.close()
    return path.name


@pytest.mark.parametrize("name", NAMES)
def test_the_rows_are_those_of_json_lines(name, project):
    project.write("a.jsonl", ROWS)
    assert project.texts(train=write(project.folder / name, ROWS)) == project.texts()


def test_numbers_lists_and_more_than_one_answer(project):
    rows = [{"text": f"{i} " + "x" * 3000, "weight": 0.5, "tags": ["a", "b"]} for i in range(800)]
    derive = {"text": "{{ text[:4] }}{{ weight }}{{ tags[1] }}"}
    texts = project.learned(
        train=write(project.folder / "a.tfrecord", rows), derive=derive, pack=False
    )
    assert len(texts) == 800 and "99 0.5b" in texts[-1][0]


@pytest.mark.parametrize("name", NAMES[::3])
def test_damage_is_named_with_its_row(name, project):
    path = project.folder / name
    write(path, [*ROWS[:2], b'{"text": "JSON"}'])
    assert "row 3: the record is no tf.train.Example" in project.refusal(train=name)
    write(path, [ROWS[0], {"prompt": "\udcff", "completion": "a"}])
    assert "row 2: `prompt` is not UTF-8" in project.refusal(train=name)
    write(path, ROWS)
    whole = path.read_bytes()
    for broken in (whole[:300], whole[:150] + bytes([whole[150] ^ 1]) + whole[151:], b"text\n" * 9):
        path.write_bytes(broken)
        assert "copy" in project.refusal(train=name)


@pytest.mark.parametrize("keys", ["tfds", "grain", "tokens"])
def test_maxtexts_keys_find_the_files(keys, tmp_path):
    folder = tmp_path / "c4/en/3.1.0"
    folder.mkdir(parents=True)
    rows = [{"text": f"Row {i}.", "ids": [i + 1, 2, 3]} for i in range(6)]
    write(folder / "c4-train.tfrecord-00000-of-00001", rows)
    write(folder / "c4-validation.tfrecord-00000-of-00001", rows[:1])
    write(tmp_path / "train.array_record-00000-of-00001", rows)
    grain = "dataset_type=grain grain_train_files=train.array_record*"
    words = {"tfds": "dataset_path=.", "grain": grain}
    words["tokens"] = f"{grain} tokenize_train_data=false train_data_columns=[ids]"
    common = ["packing=false", "per_device_batch_size=1", "tokenizer.source=bytes", "--json"]
    shown = json.loads(hone("data", "maxtext", *words[keys].split(), *common, cwd=tmp_path).stdout)
    assert shown["train"]["rows"] == 6
    first = shown["train"]["examples"][0]
    assert first["input_ids"][:3] == ([1, 2, 3] if keys == "tokens" else list(b"Row"))


@pytest.mark.parametrize("ending", [".tfrecord", ".array_record"])
@pytest.mark.parametrize("source", ["tfds", "tfds/*"])
def test_a_folder_of_tfds_gives_every_shard(ending, source, project):
    (project.folder / "tfds").mkdir()
    for name in ("features.json", "dataset_info.json"):
        (project.folder / "tfds" / name).write_text("{}")
    for i, rows in enumerate([ROWS[:5], [], ROWS[5:]]):
        write(project.folder / f"tfds/set{ending}-{i:05}-of-00003", rows)
    project.write("a.jsonl", ROWS)
    assert project.texts(train=source) == project.texts()


def test_maxtexts_splits_and_tokens(tmp_path):
    (tmp_path / "set").mkdir()
    write(tmp_path / "set/train.tfrecord", [{"text": [5, 6]}])
    write(tmp_path / "set/test.tfrecord", [{"text": [1, 2, 3]}, {"text": 7}, {"text": [8, 9]}])
    words = ["data", "maxtext", "dataset_type=hf", "hf_path=set", "tokenize_train_data=false"]
    words += ["packing=false", "per_device_batch_size=1", "tokenizer.source=bytes", "--json"]
    shown = json.loads(hone(*words, "train_split=test", cwd=tmp_path).stdout)["train"]
    assert (shown["rows"], shown["dropped"]) == (2, 1)
    assert "one whole split" in refusal(*words, "train_split=train[:5%]", cwd=tmp_path)
    assert "must be text" in refusal(*words, "use_sft=true", cwd=tmp_path)
