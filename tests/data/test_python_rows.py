"""A call of a user's function as a source of data."""

import json

import pytest
from support import oracle
from support.program import hone, refusal
from support.runs import Run

CODE = """
def listed(count, word="a"):
    return [{"text": word * (i + 1)} for i in range(count)]

def yielded():
    print("Loading")
    yield from listed(3)

def texts():
    return ["a"]

def broken():
    yield {"text": "a"}
    raise KeyError("lost")
"""


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    oracle.make_model(folder / "base", vocab_size=257)
    oracle.make_tokenizer(folder / "base")
    (folder / "mine.py").write_text(CODE)
    return Run(
        folder, "run", source=folder / "base", rows=[{"text": "a" * i} for i in (1, 2, 3)]
    ).file


@pytest.mark.parametrize(
    "call", ["mine.py:listed(3)", "mine:listed(count=3, word='a')", "mine.py:yielded()"]
)
def test_its_rows_are_those_of_a_file(call, config):
    def tokens(*words):
        shown = json.loads(hone("data", config, "--json", *words, cwd=config.parent).stdout)[
            "train"
        ]
        return shown["rows"], shown["tokens"]

    assert tokens(f"data.train={call}") == tokens()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("mine.py:missing()", "no function `missing`"),
        ("mine.py:listed(len('a'))", "plain values"),
        ("mine.py:texts()", "gave a str as a row"),
        ("mine.py:broken()", "lost"),
        ("other.py:listed(1)", "no such file"),
    ],
)
def test_a_bad_call_is_refused(call, message, config):
    assert message in refusal("data", config, f"data.train={call}", cwd=config.parent)


@pytest.mark.parametrize("command", [["data"], ["job", "submit", "--dry-run"]])
@pytest.mark.parametrize(
    "setting",
    [
        "data.train=mine.py:listed(1,token='s3cret')",
        'data.train=mine.py:listed(1, HF_TOKEN = r"s3cret")',
        "data.train=mine.py:listed(1,token='''s3cret''')",
        "data.train=mine.py:listed(1,\ttoken=(R's3cret'))",
        "data.train=mine.py:listed(1,token='' 's3cret')",
        "data.eval=mine.py:listed(1,headers={'Authorization':'s3cret'})",
    ],
)
def test_a_credential_in_a_call_is_refused(setting, command, config):
    message = refusal(*command, config, setting, cwd=config.parent)
    assert "in the clear" in message
    assert "s3cret" not in message


def test_a_marker_or_an_empty_text_is_no_credential(config):
    call = "mine.py:missing(eos_token='</s>',token='',api_key=null)"
    assert "no function" in refusal("data", config, f"data.train={call}", cwd=config.parent)
