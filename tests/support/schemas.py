"""Seeded JSON Schemas whose values are all short."""

WORDS = ["a", "name", "x y", 'q"', "é", "id"]


def random_schema(draw, depth=2):
    low = draw.randint(-50, 50)
    leaves = [
        {"type": "boolean"},
        {"type": "null"},
        {"type": "integer", "minimum": low, "maximum": low + draw.randint(0, 500)},
        {"type": "string", "minLength": draw.randint(0, 2), "maxLength": draw.randint(2, 5)},
        {"type": "string", "pattern": "^[a-c]{1,3}-[0-9]$"},
        {"enum": [*draw.sample(WORDS, 2), 1.5, None]},
        {"const": {draw.choice(WORDS): [low]}},
    ]
    kind = draw.randrange(4) if depth else 3
    if kind == 0:
        keys = draw.sample(WORDS, draw.randint(1, 3))
        properties = {key: random_schema(draw, depth - 1) for key in keys}
        required = keys[: draw.randint(0, len(keys))]
        return {
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": False,
        }
    if kind == 1:
        return {
            "type": "array",
            "items": random_schema(draw, depth - 1),
            "minItems": draw.randint(0, 1),
            "maxItems": 3,
        }
    if kind == 2:
        return {"anyOf": [random_schema(draw, depth - 1) for _ in range(2)]}
    return draw.choice(leaves)
