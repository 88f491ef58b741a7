"""examples/python, on a tiny model."""

import json
import shutil
from pathlib import Path

import nbclient
import nbformat
import pytest
from support import oracle
from support.policies import tokenizer_of
from support.program import ROOT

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
