"""The control: the same scores, dealt to the wrong samples, so their mean stays true."""

import random

import rewards


def shuffled(completions: list[str], answer: list[str], distractor: list[str]) -> list[float]:
    scores = rewards.names_the_answer(completions, answer, distractor)
    random.shuffle(scores)
    return scores
