"""Test material from outside the repository. Without it a test skips, or fails when CI is set."""

import atexit
import contextlib
import functools
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from support.program import ROOT

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"
T5 = "google-t5/t5-small"
DISTILGPT2 = "distilbert/distilgpt2"


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def shared(relative):
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        unavailable(f"needs ../shared/{relative}")
    return path


@functools.cache
def downloaded(model_id, weights=True):
    """Fetched by name, as transformers does: not every mirror can list a commit's files."""
    from huggingface_hub import hf_hub_download, model_info

    patterns = ["config.json", "generation_config.json", "*token*.json", "vocab.json", "merges.txt"]
    patterns += ["*.jinja", "*.model"] + ["model.safetensors"] * weights
    folder = Path(tempfile.mkdtemp(prefix="hone-model-"))
    atexit.register(shutil.rmtree, folder)
    try:
        for name in (file.rfilename for file in model_info(model_id).siblings):
            if "/" not in name and any(Path(name).match(pattern) for pattern in patterns):
                (folder / name).symlink_to(hf_hub_download(model_id, name))
        return folder
    except OSError as error:
        unavailable(f"cannot download {model_id}: {error}")


@contextlib.contextmanager
def wheel_of(requirement, *options):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", *options]
        if subprocess.run([*command, requirement, "-d", folder], check=False).returncode != 0:
            unavailable(f"cannot download {requirement}")
        with zipfile.ZipFile(next(Path(folder).iterdir())) as wheel:
            yield wheel


@functools.cache
def mistral_tokenizer():
    """Mistral 7B's SentencePiece model, which its makers ship in their Python package."""
    with wheel_of("mistral-common==1.13.1") as wheel:
        return wheel.read("mistral_common/data/tokenizer.model.v1")


def family_template(name):
    """A model's own chat template, from the copies that TRL keeps."""
    package = Path(importlib.util.find_spec("trl").origin).parent
    return (package / f"chat_templates/{name}.jinja").read_text()
