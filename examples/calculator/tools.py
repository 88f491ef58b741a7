"""A tool in TRL's convention: type hints and a docstring tell the model how to call it."""

import re

OPERATIONS = {"+": int.__add__, "-": int.__sub__, "*": int.__mul__}


def calculator(expression: str) -> int:
    """Adds, subtracts or multiplies two whole numbers.

    Args:
        expression: Such as 12 * 34.
    """
    # The model writes this text, so it is parsed and never given to eval().
    parts = re.fullmatch(r"\s*(\d{1,12})\s*([-+*])\s*(\d{1,12})\s*", expression)
    if parts is None:
        raise ValueError("write two numbers with +, - or * between them")
    return OPERATIONS[parts[2]](int(parts[1]), int(parts[3]))
