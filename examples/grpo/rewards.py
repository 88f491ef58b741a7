"""Rewards in the convention of Tunix and TRL: lists in, a list of scores out.

Each column of the data arrives as a keyword, with one value for each completion.
"""


def names_the_answer(
    completions: list[str], answer: list[str], distractor: list[str], **_: object
) -> list[float]:
    """Naming both candidates is no answer."""
    return [
        float(right.lower() in text.lower() and wrong.lower() not in text.lower())
        for text, right, wrong in zip(completions, answer, distractor, strict=True)
    ]
