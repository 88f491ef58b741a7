"""Test material from outside the repository. Without it a test skips, or fails when CI is set."""

import functools
import os
from pathlib import Path

import pytest

from support.program import ROOT

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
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
def downloaded(model_id):
    from huggingface_hub import snapshot_download

    try:
        patterns = ["*.json", "*.jinja", "merges.txt", "model.safetensors"]
        return Path(snapshot_download(model_id, allow_patterns=patterns, ignore_patterns=["*/*"]))
    except OSError as error:
        unavailable(f"cannot download {model_id}: {error}")
