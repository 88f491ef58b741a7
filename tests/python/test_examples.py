"""examples/python, on a tiny model."""

import json
import shutil
import struct
from pathlib import Path

import nbclient
import nbformat
import pytest
from support import oracle
from support.policies import tokenizer_of
from support.program import ROOT
from support.runs import Run

import hone

EXAMPLES = ROOT / "examples/python"
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory, policy):
    folder = shutil.copytree(policy, tmp_path_factory.mktemp("chat") / "model")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    oracle.edit_json(folder / "config.json", max_position_embeddings=512)
    return folder


@pytest.mark.parametrize(
    ("name", "data", "printed"),
    [("fine_tune", "quickstart", "held-out loss"), ("grpo", "grpo", "held-out reward")],
)
def test_a_notebook_runs(tmp_path, monkeypatch, chat_model, name, data, printed):
    for variable in ["IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "HF_DATASETS_CACHE"]:
        monkeypatch.setenv(variable, str(tmp_path / variable))
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")
    notebook = nbformat.read(EXAMPLES / f"{name}.ipynb", as_version=4)
    (cell,) = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])]
    assert f'DATA = "../{data}"' in cell.source
    cell.source += f"\nMODEL, DATA = {str(chat_model)!r}, {str(ROOT / 'examples' / data)!r}"
    cell.source += "\nOUTPUT, STEPS = 'run', 4"
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=300)
    assert printed in json.dumps([cell.get("outputs") for cell in notebook.cells])
    assert [line["step"] for line in hone.Result("run").metrics] == [1, 2, 3, 4]


def test_a_chat_is_rendered_as_transformers_renders_it(chat_model):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
    theirs = tokenizer_of(chat_model).apply_chat_template(chat, add_generation_prompt=True)
    model = hone.load(chat_model)
    for prompt in [chat, chat[1:], "Why?"]:
        ((sample,),) = model.sample(prompt, system="Be brief.", max_tokens=1)
        assert sample.prompt_ids == theirs["input_ids"]


def test_the_own_loop_runs(python, chat_model):
    printed = python(EXAMPLES / "own_loop.py", f"model.source={chat_model}", "train.steps=2")
    assert printed.count(" tokens\n") == 2
    assert Path("runs/brief/final/adapter_config.json").exists()


def wandb_records(file):
    """LevelDB's log format, after a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    block, content, place, record = 32768, file.read_bytes(), 7, b""
    while place + 7 <= len(content):
        _, size, kind = struct.unpack_from("<IHB", content, place)
        record += content[place + 7 : place + 7 + size]
        place += 7 + size
        if -place % block < 7:
            place += -place % block
        if kind in {1, 4}:  # A whole record, or the last part of one.
            yield Record.FromString(record)
            record = b""


def test_wandb_gets_every_loss(tmp_path, python):
    run = Run(tmp_path)
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    python(EXAMPLES / "log_to_wandb.py", run.file, **offline)
    (file,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    items = [item for record in wandb_records(file) for item in record.history.item]
    logged = [float(item.value_json) for item in items if "loss" in [item.key, *item.nested_key]]
    assert logged == run.column("loss")


def test_mlflow_gets_every_loss(tmp_path, python):
    run = Run(tmp_path)
    # The small edition of MLflow has no database to log to.
    in_files = {"MLFLOW_TRACKING_URI": str(tmp_path / "mlruns"), "MLFLOW_ALLOW_FILE_STORE": "true"}
    python(EXAMPLES / "log_to_mlflow.py", run.file, MLFLOW_DISABLE_TELEMETRY="true", **in_files)
    (file,) = tmp_path.glob("mlruns/*/*/metrics/loss")
    logged = [line.split()[1:3] for line in file.read_text().splitlines()]
    assert [(int(step), float(loss)) for loss, step in logged] == list(
        enumerate(run.column("loss"), 1)
    )
