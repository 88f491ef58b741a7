"""Sums and products in model-written words. No two problems have the same numbers."""

import random

WORDINGS = [
    ("What is {} times {}?", int.__mul__),
    ("Multiply {} by {}.", int.__mul__),
    ("A crate holds {} apples. How many are in {} crates?", int.__mul__),
    ("What is {} plus {}?", int.__add__),
    ("A shop has {} pens and sells {}. How many are left?", int.__sub__),
]


def problems(count: int, first: int = 0) -> list[dict[str, str]]:
    pairs = [(left, right) for left in range(100, 1000) for right in range(12, 100)]
    random.Random(0).shuffle(pairs)
    rows = []
    for i, pair in enumerate(pairs[first : first + count]):
        words, solve = WORDINGS[i % len(WORDINGS)]
        rows.append({"prompt": words.format(*pair), "answer": str(solve(*pair))})
    return rows
