"""Writes the rows that a user's function returns as JSON lines, in a folder named by their hash."""

import ast
import hashlib
import importlib
import json
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hone_worker import load_file

WORDS = {"true": True, "false": False, "null": None}  # So that JSON is an argument too.


class JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(WORDS[node.id]) if node.id in WORDS else node


def names_in(module: str) -> dict[str, Any]:
    if not module.endswith(".py"):
        sys.path.insert(0, "")
        return vars(importlib.import_module(module))
    if not Path(module).is_file():
        raise ValueError("no such file; check the path")
    return vars(load_file(Path(module).resolve()))


def rows_of(module: str, text: str) -> Any:
    try:
        call: Any = JsonWords().visit(ast.parse(text, mode="eval").body)
        name, arguments = call.func.id, [ast.literal_eval(it) for it in call.args]
        keywords = {it.arg: ast.literal_eval(it.value) for it in call.keywords}
    except (SyntaxError, AttributeError, ValueError):
        raise ValueError("write a call with plain values, as in rows(split='train')") from None
    function = names_in(module).get(name)
    if not callable(function):
        raise ValueError(f"there is no function `{name}`; check the name")
    rows = function(*arguments, **keywords)
    return rows.to_dict("records") if hasattr(rows, "iloc") else rows


def plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode()
    if hasattr(value, "tolist"):
        return value.tolist()
    raise ValueError(f"a row holds a {type(value).__name__}; give texts, numbers, lists and maps")


def answer(request: dict[str, str]) -> str:
    digest, cache = hashlib.sha256(), Path(request["folder"])
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as staging:
        draft = Path(staging, "rows.jsonl")
        with draft.open("wb") as file:
            for row in rows_of(request["module"], request["call"]):
                if not isinstance(row, Mapping):
                    raise ValueError(f"gave a {type(row).__name__} as a row; return maps")
                line = json.dumps(dict(row), default=plain).encode() + b"\n"
                digest.update(line)
                file.write(line)
        whole = cache / digest.hexdigest()[:32] / draft.name
        whole.parent.mkdir(exist_ok=True)
        if not whole.exists():
            draft.replace(whole)
    return str(whole)
