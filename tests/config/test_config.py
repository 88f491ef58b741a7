"""Layers, messages and the dump, with PyYAML and jsonschema as the other readers."""

import json
import os
import subprocess
from pathlib import Path

import jsonschema
import pytest
import yaml
from support.program import HONE, ROOT, hone

DUMP = Path(HONE).resolve().parents[1] / "tests/bin/config_dump"
MODEL = "model: {source: m}\n"
EXAMPLE = """\
task: sft  # a comment
output_dir: runs/démo😀
seed: 0
device: auto
model:
  source: HuggingFaceTB/SmolLM2-135M-Instruct
  lora: {rank: 16, alpha: 32, targets: all-linear}
tokenizer: {source: null}
data:
  train: data/train.jsonl
  eval: data/eval.jsonl
  columns: {prompt: question, completion: answer}
  max_length: 512
  batch_size: 8
  shuffle: true
optimizer: {name: adamw, learning_rate: 2e-4, weight_decay: 0, betas: [0.9, 0.999], eps: 1e-8,
            max_grad_norm: 1}
schedule: {name: cosine, warmup_steps: 10}
train: {steps: 100, eval_every: 50, precision: auto, micro_batch_tokens: auto, remat: auto,
        threads: auto}
checkpoint: {every: 50, keep: 3}
mesh: {dp: 1, fsdp: 1, tp: 1}
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dump(content, *overrides, form="json", status=0, **env):
    Path("a.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    result = subprocess.run(
        [DUMP, form, "a.yaml", *overrides],
        env=os.environ | env,
        capture_output=True,
        encoding="utf-8",
        timeout=60,
        check=False,
    )
    assert result.returncode == status, result.stderr or result.stdout
    return result


def resolve(*args, **env):
    return json.loads(dump(*args, **env).stdout)


def refusal(*args, **env):
    return dump(*args, status=2, **env).stderr


def test_each_layer_beats_the_ones_before():
    def keys(first, value):
        return f"model: {{architecture: {dict.fromkeys('abcdef'[first:], value)}}}\n"

    Path("sub").mkdir()
    Path("sub/root.yaml").write_text(keys(0, "root"))
    Path("sub/base.yaml").write_text("extends: root.yaml\n" + keys(1, "base"))
    Path("site.yaml").write_text(keys(3, "site"))
    config = resolve(
        "extends: [sub/base.yaml]\n" + keys(2, "file"),
        "model.architecture.f=argument",
        "override_config_file=site.yaml",
        HONE_MODEL__ARCHITECTURE__E="variable",
        HONE_MODEL_ARCHITECTURE_F="variable",
    )
    winners = ["root", "base", "file", "site", "variable", "argument"]
    assert list(config["model"]["architecture"].values()) == winners


def test_an_empty_section_keeps_what_the_base_gave():
    Path("base.yaml").write_text(MODEL + "train: {steps: 7}")
    assert resolve("extends: base.yaml\ntrain:\n  # steps: 9\n")["train"]["steps"] == 7


def test_the_stronger_of_steps_and_epochs_wins():
    train = resolve(MODEL + "train: {steps: 7}", "train.epochs=2")["train"]
    assert (train["steps"], train["epochs"]) == (None, 2)
    train = resolve(MODEL + "train: {epochs: 2}", HONE_TRAIN_STEPS="7")["train"]
    assert (train["steps"], train["epochs"]) == (7, None)


def test_an_override_reaches_into_a_list():
    config = resolve(MODEL + "callbacks: [a, b]", "callbacks.1.patience=3")
    assert config["callbacks"] == ["a", {"name": "b", "patience": 3}]


def test_dotenv_is_weaker_than_the_environment():
    Path(".env").write_bytes("HONE_SEED=3\r\nHONE_TRAIN_STEPS=3\r\n".encode("utf-16"))
    config = resolve(MODEL + "seed: 1", HONE_TRAIN_STEPS="7")
    assert (config["seed"], config["train"]["steps"]) == (3, 7)


def test_the_program_reads_dotenv():
    Path(".env").write_text("# A token with no name:\nhf_secret\n")
    message = hone("schema", status=2).stderr
    assert message == "error: .env:2: write NAME=value, or start the line with #\n"


def test_escapes_mean_what_they_do_in_json_and_nothing_in_plain_text():
    text = "😀\\ud83d\\ude00\\😀é"
    assert resolve(MODEL, f"output_dir={json.dumps(text)}")["output_dir"] == text
    assert resolve(f"{{{MODEL}, output_dir: '{text}'}}")["output_dir"] == text


@pytest.mark.parametrize("text", ["café", '"wait…"'])
def test_a_value_in_another_encoding_is_refused(text):
    saved = f"{MODEL}output_dir: {text}".encode("cp1252")
    message = refusal(saved)
    assert "a.yaml:2: the byte 0x" in message and "is not UTF-8" in message


def test_home_expands():
    assert resolve(MODEL, "output_dir=~/runs", HOME="/home/x")["output_dir"] == "/home/x/runs"


@pytest.mark.parametrize(
    ("text", "overrides", "env"),
    [
        ("optimizer: {learning_rate: 1e-5}", [], {}),
        ("", ["optimizer.learning_rate=1e-5"], {}),
        ("", [], {"HONE_OPTIMIZER_LEARNING_RATE": "1e-5"}),
        ("", [], {"HONE_OPTIMIZER__LEARNING_RATE": "1e-5"}),
    ],
)
def test_1e_5_is_a_number_in_every_layer(text, overrides, env):
    written = dump(MODEL + text, *overrides, form="yaml", **env).stdout
    assert "learning_rate: 1.0e-05\n" in written
    assert yaml.safe_load(written)["optimizer"]["learning_rate"] == 1e-5


def test_pyyaml_and_hone_read_the_dump_alike():
    texts = ["no", "Y", "1.0", "1e5", "null", "~", "", " a", "a: b", "a #b", "*x", "2001-02-03"]
    texts += [
        "1:30",
        "0x1F",
        ".inf",
        "<<",
        "=",
        "-",
        "é\u00a0😀",
        "\x85\u2028\ufeff\x7f",
        '"\\\n\t',
    ]
    texts += ["“a”", "a\u00a0", "\u200b"]
    free = {text: text for text in texts} | {"n": [1, 1.0, 1e-7, 1e22, None, True, {"a": []}]}
    override = "model=" + json.dumps({"source": None, "architecture": free}, ensure_ascii=False)
    expected = resolve(EXAMPLE, override)
    assert json.dumps(expected["model"]["architecture"]) == json.dumps(free)
    written = dump(EXAMPLE, override, form="yaml").stdout
    assert json.dumps(yaml.safe_load(written)) == json.dumps(expected)
    assert dump(written, form="yaml").stdout == written
    theirs = yaml.safe_dump(expected)
    # PyYAML takes 1e5 for text and writes it without quotes; to hone it is then a number.
    expected["model"]["architecture"]["1e5"] = 1e5
    assert resolve(theirs) == expected


def test_anchors_and_merges_follow_pyyaml():
    text = """
model:
  architecture:
    a: &a {x: 1, y: 1}
    b: &b {y: 2, z: 2}
    c: {x: 3, <<: [*a, *b]}
    d: *b
"""
    assert resolve(text)["model"]["architecture"] == yaml.safe_load(text)["model"]["architecture"]


@pytest.mark.parametrize(
    "saved",
    [
        EXAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
        EXAMPLE.replace("\n", "\r").encode(),
        EXAMPLE.encode("utf-16"),
        ("\ufeff" + EXAMPLE).encode("utf-16-be"),
        f"%YAML 1.2\n---\n{EXAMPLE}...\n".encode(),
        f"---\n{EXAMPLE}---\n".encode(),
        b"# a tab\n\t\n" + EXAMPLE.encode(),
        json.dumps(yaml.safe_load(EXAMPLE), indent="\t").encode(),
    ],
    ids=["bom-crlf", "cr", "utf-16", "utf-16-be", "marks", "empty-document", "tab", "json"],
)
def test_the_way_a_file_was_saved_changes_nothing(saved):
    assert resolve(saved) == resolve(EXAMPLE)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("optimizer:\n  learning_rte: 1", ["a.yaml:3: optimizer.learning_rte", "learning_rate`?"]),
        ("learning_rate: 1", ["a.yaml:2: learning_rate", "`optimizer.learning_rate`"]),
        ("lr: 1", ["`optimizer.learning_rate`"]),
        ("train: {batchsize: 1}", ["`data.batch_size`"]),
        ("train.steps: 1", ["nest it"]),
        ("checkpoint: {qqqqqq: 1}", ["unknown key", "`keep`"]),
        ("optimizer: {}\nseed: 1\noptimizer: {}", ["a.yaml:4: optimizer", "a.yaml:2"]),
        ("train: {steps: 1.5}", ["a.yaml:2: train.steps", "`1.5`", "whole number"]),
        ("train: {steps: 0}", ["at least 1"]),
        ("seed: 99999999999999999999", ["seed", "whole number"]),
        ("seed:", ["a.yaml:2: seed", "no value"]),
        ("optimizer:\n  learning_rate: 0,1", ["without commas"]),
        ("optimizer: {learning_rate: nan}", ["a number"]),
        ("optimizer: {betas: [0.9]}", ["a list of 2"]),
        ("optimizer: {betas: [0.9, 1]}", ["optimizer.betas[1]", "below 1"]),
        ("train: {precision: bf61}", ["did you mean `bf16`"]),
        ("train: 5", ["train", "a map"]),
        ("train: {steps: 1, epochs: 1}", ["a.yaml:2: train.epochs", "keep one"]),
        ("task: distill", ["distill.teacher", "missing"]),
        ("task: grpo", ["grpo.rewards", "missing"]),
        ("grpo: {num_generations: 1}", ["grpo.num_generations", "at least 2"]),
        ("mesh: {tp: 0}", ["mesh.tp", "1 or more"]),
        ("callbacks: [{patience: 3}]", ["callbacks[0].name: missing"]),
        ("train:\n\tsteps: 1", ["a.yaml:3", "tab"]),
        ("train:\n\u00a0\u00a0steps: 1", ["a.yaml:3", "no-break space"]),
        ("task:\u00a0sft\nseed: 1", ["a.yaml:2", "no-break space"]),
        ("output_dir: runs\u200b", ["a.yaml:2", "zero-width"]),
        ("output_dir: “runs”", ["a.yaml:2", "curly quotes"]),
        ("```", ["a.yaml:2", "Markdown code fence"]),
        ("// note\nseed: 1", ["a.yaml:2", "comments with #"]),
        ("---\nseed: 1", ["a.yaml:2", "second YAML document"]),
        ('output_dir: "runs\nseed: 1\n', ["not valid YAML"]),
        ("loggers: [a\nseed: 1", ["not valid YAML"]),
        ("seed: !python/name:x 1", ["unknown tag"]),
        ("seed: \0", ["a.yaml:2", "control character"]),
        ("extends: a.yaml", ["a.yaml:2: extends", "cycle"]),
        ("extends: b.yaml", ["a.yaml:2: extends", "does not exist"]),
        ("a: &a [*a]", ["its own anchor"]),
    ],
)
def test_a_bad_file_gets_a_message(text, parts):
    message = refusal(MODEL + text)
    assert all(part in message for part in parts), message


@pytest.mark.parametrize(
    ("override", "part"),
    [
        (
            "model.lora.r=4",
            "command line: model.lora.r: unknown key; did you mean `model.lora.rank",
        ),
        ("model.lora.targets=[]", "list of module names"),
        ("model.source=null", "model.architecture"),
        ("seed", "key=value"),
        ("model.lora=", "give a value"),
        ("train..steps=1", "is not a key"),
        ("output_dir=*x", "quotes"),
        ("override_config_file=absent.yaml", "absent.yaml: no such file"),
    ],
)
def test_a_bad_override_gets_a_message(override, part):
    assert part in refusal(MODEL, override)


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("HONE_SEED", "HONE_SEED: seed: got `x`"),
        ("HONE_SEDE", "did you mean HONE_SEED?"),
        ("HONE_LR", "did you mean HONE_OPTIMIZER_LEARNING_RATE?"),
        ("HONE_DATA_EVAL_FRACTON", "did you mean HONE_DATA_EVAL_FRACTION?"),
        ("HONE_TRAIN_QQQQQQQQQQ", "matches no config key"),
    ],
)
def test_a_bad_variable_gets_a_message(name, part):
    assert part in refusal(MODEL, **{name: "x"})


def test_other_variables_only_warn():
    names = ["HONE_TRAIN_PORT", "HONE_TRAIN_SERVICE_HOST", "HONE_PORT_80_TCP", "HONE_DASHBOARD"]
    warnings = dump(MODEL, HONE_ISA="x", **dict.fromkeys(names, "x")).stderr
    assert len(warnings.splitlines()) == len(names)
    assert all(name in warnings for name in names)


def test_the_schema_accepts_what_hone_does_and_refuses_mistakes():
    schema = json.loads(hone("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    validator.validate(yaml.safe_load(EXAMPLE))
    validator.validate(resolve(EXAMPLE, "callbacks={name: a, b: 1}", "data.eval={a: x, b: [y]}"))
    for right, wrong in [
        ("rank", "rnak"),
        ("rank: 16", "rank: 0"),
        ("task: sft", "task: sfx"),
        ("2e-4", "fast"),
    ]:
        assert not validator.is_valid(yaml.safe_load(EXAMPLE.replace(right, wrong))), wrong


def test_the_reference_page_is_current():
    page = (ROOT / "docs/reference/keys.md").read_text()
    assert page == hone("schema", "--markdown").stdout, (
        "run: build/bin/hone schema --markdown > docs/reference/keys.md"
    )
