"""The control: the same scores, dealt to the wrong samples, so their mean stays true."""

import random

import rewards


def shuffled(completions: list[str], answer: list[str], distractor: list[str]) -> list[float]:
    named = rewards.names_the_answer(completions, answer, distractor)
    alone = rewards.says_nothing_else(completions, answer)
    scores = [first + second for first, second in zip(named, alone, strict=True)]
    random.shuffle(scores)
    return scores
