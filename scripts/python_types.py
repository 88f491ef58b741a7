"""Writes the Python package's generated types: keys.py from the schema, _core.pyi from the module.

Run `make types` when a config key or a binding has changed.
"""

import argparse
import json
import keyword
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
HEAD = '''"""The config's keys as types. `make types` writes this file from `hone schema`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, TypedDict

from hone.callbacks import Listener

Text: TypeAlias = str | PathLike[str]
Rows: TypeAlias = Iterable[Mapping[str, Any]]
'''
SCALARS = {"boolean": "bool", "integer": "int", "number": "float", "string": "Text", "null": "None"}
# What Python may give where YAML has only text.
BESIDE_TEXT = {
    "data.train": "Rows",
    "data.train.path": "Rows",
    "data.eval": "Rows",
    "callbacks": "Listener",
    "loggers": "Listener",
    "grpo.rewards": "Callable[..., Any]",
    "grpo.rewards.name": "Callable[..., Any]",
}


class Writer:
    def __init__(self) -> None:
        self.classes: dict[str, str] = {}

    def type_of(self, schema: dict[str, Any], key: str) -> str:
        choices = list(dict.fromkeys(self.choices(schema, key)))
        return " | ".join(sorted(choices, key=lambda choice: choice == "None"))

    def choices(self, schema: dict[str, Any], key: str) -> list[str]:
        if "anyOf" in schema:
            return [choice for inner in schema["anyOf"] for choice in self.choices(inner, key)]
        if "enum" in schema:
            return [f"Literal[{', '.join(map(json.dumps, schema['enum']))}]"]
        if "$ref" in schema:
            return ["Mapping[str, Any]"]
        kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
        if kinds[0] == "array":
            return [f"Sequence[{self.type_of(schema['items'], key)}]"]
        if kinds[0] == "object":
            return [self.map_of(schema, key), *["None"] * ("null" in kinds)]
        beside = [BESIDE_TEXT[key]] if kinds[0] == "string" and key in BESIDE_TEXT else []
        return [SCALARS[kinds[0]], *beside]

    def map_of(self, schema: dict[str, Any], key: str) -> str:
        others = schema.get("additionalProperties", True)
        if others is not False:
            return f"Mapping[str, {'Any' if others is True else self.type_of(others, key)}]"
        if not all(
            word.isidentifier() and not keyword.iskeyword(word) for word in schema["properties"]
        ):
            return "Mapping[str, Any]"
        name = "".join(word.title().replace("_", "") for word in key.split(".")) or "Config"
        lines = [f"class {name}(TypedDict, total=False):"]
        for field, inner in schema["properties"].items():
            lines.append(f"    {field}: {self.type_of(inner, f'{key}.{field}'.lstrip('.'))}")
            help_text = inner["description"].replace("\\", "\\\\").replace('"', "'")
            lines += textwrap.wrap(
                f'"""{help_text}"""', 100, initial_indent=" " * 4, subsequent_indent=" " * 4
            )
        self.classes[name] = "\n".join(lines)
        return name


def output_of(*command: str | Path, stdin: str | None = None, cwd: Path = ROOT) -> str:
    done = subprocess.run(
        command, input=stdin, cwd=cwd, stdout=subprocess.PIPE, text=True, check=True
    )
    return done.stdout


def keys_module(build: Path) -> str:
    writer = Writer()
    writer.type_of(json.loads(output_of(build / "bin/hone", "schema")), "")
    return "\n\n".join([HEAD, *writer.classes.values()]) + "\n"


def core_stub(build: Path) -> str:
    # The module is loaded by its path, since the package needs the files that this script writes.
    code = """
import _core
from nanobind.stubgen import StubGen
stub = StubGen(_core)
stub.put(_core)
print(stub.get())
"""
    stub = output_of(sys.executable, "-B", "-c", code, cwd=build / "python/hone")
    return "# `make types` writes this file.\n" + stub


def generate(build: Path) -> dict[Path, str]:
    files = {"keys.py": keys_module(build), "_core.pyi": core_stub(build)}
    return {
        ROOT / "python/hone" / name: output_of(
            "ruff", "format", f"--stdin-filename={name}", stdin=text
        )
        for name, text in files.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", nargs="?", type=Path, default=ROOT / "build")
    parser.add_argument("--check", action="store_true", help="only fail if a file is out of date")
    arguments = parser.parse_args()
    for path, text in generate(arguments.build.resolve()).items():
        if not arguments.check:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{path} is out of date; run `make types`")


if __name__ == "__main__":
    main()
