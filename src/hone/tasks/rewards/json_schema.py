"""Checks texts against a JSON Schema, for json_schema.cpp."""

import json
from typing import Any, NoReturn

import jsonschema
import referencing


def refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def answer(request: dict[str, Any]) -> list[int]:
    schema = request["schema"]
    kind = jsonschema.validators.validator_for(schema)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(f"{error.json_path}: {error.message}; correct the schema") from None
    # With a registry of its own, it fetches no reference from the network.
    validator = kind(schema, registry=referencing.Registry())

    def fits(text: str) -> bool:
        try:
            return bool(validator.is_valid(json.loads(text, parse_constant=refuse_constant)))
        except (ValueError, RecursionError):
            return False

    return [int(fits(text)) for text in request["texts"]]
