"""Makes the masks of constrained decoding, for grammars.cpp."""

import json
import re
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from typing import Any

from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper
from llguidance.gbnf_to_lark import any_to_lark

# Compact JSON, or the spaces that Python writes. Free space would let a model write it for ever.
LAYOUT = {"item_separator": ", ?", "key_separator": ": ?", "whitespace_flexible": False}
# The model chooses the tokens of a text that is forced, so no real tokenizer is needed.
OPTIONS = '%llguidance {"no_forcing": true}\n'


class Vocabulary:
    bos_token_id = None

    def __init__(self, given: dict[str, Any]) -> None:
        self.tokens = [b64decode(token) for token in given["tokens"]]
        self.special_token_ids = given["special"]
        self.eos_token_id = given["stops"][0]
        self.bytes = {token[0]: i for i, token in enumerate(self.tokens) if len(token) == 1}

    def __call__(self, text: bytes) -> list[int]:
        return [self.bytes[byte] for byte in text if byte in self.bytes]


@dataclass
class Grammar:
    start: LLMatcher
    matchers: dict[int, LLMatcher] = field(default_factory=dict)  # For each answer,
    masks: dict[int, bytes] = field(default_factory=dict)  # and the last that was sent.


tokenizers: dict[int, LLTokenizer] = {}
grammars: dict[int, Grammar] = {}


def lark_of(source: dict[str, Any]) -> str:
    if "grammar" in source:
        try:
            return str(any_to_lark(source["grammar"]))
        except Exception as error:
            raise ValueError(f"it is neither GBNF nor Lark: {error}") from None
    forms, rules = [], []
    for i, each in enumerate(source["alternatives"]):
        before, after = (json.dumps(each[key]) if each[key] else "" for key in ("before", "after"))
        forms.append(f"{before} json_{i} {after}")
        rules.append(f"json_{i}: %json {json.dumps(each['schema'] | {'x-guidance': LAYOUT})}")
    return "\n".join(["start: " + " | ".join(forms), *rules])


def cause_of(matcher: LLMatcher) -> str:
    """Without the places in a grammar that the client never wrote."""
    lines = [line for line in matcher.get_error().splitlines() if not re.match(r"\s*\d+ \|", line)]
    return re.sub(r"at \d+\(\d+\): ", "", " ".join(lines[:2]))[:300]


def compile_grammar(request: dict[str, Any]) -> str | None:
    model = request["model"]
    if given := request.get("vocabulary"):
        wrapper = TokenizerWrapper(Vocabulary(given))
        tokenizers[model] = LLTokenizer(wrapper, eos_token=given["stops"])
    if model not in tokenizers:
        return None
    grammar = LLMatcher.grammar_from_lark(OPTIONS + lark_of(request["source"]))
    matcher = LLMatcher(tokenizers[model], grammar, log_level=0)
    mask = matcher.compute_bitmask()
    if matcher.is_error():
        raise ValueError(f"it cannot be enforced: {cause_of(matcher)}; leave that part out")
    grammars[request["compile"]] = Grammar(matcher)
    return b64encode(mask).decode()


def next_mask(number: int, choice: int, tokens: list[int]) -> str | dict[str, str] | None:
    """None if it has not changed, as within a string."""
    grammar = grammars[number]
    if choice not in grammar.matchers:
        grammar.matchers[choice] = grammar.start.deep_copy()
    matcher = grammar.matchers[choice]
    matcher.consume_tokens(tokens)
    mask = matcher.compute_bitmask()
    if matcher.is_error():
        return {"error": cause_of(matcher)}
    if grammar.masks.get(choice) == mask:
        return None
    grammar.masks[choice] = mask
    return b64encode(mask).decode()


def answer(request: dict[str, Any]) -> Any:
    for number in request["released"]:
        grammars.pop(number, None)
    if "compile" in request:
        return compile_grammar(request)
    return [next_mask(*step) for step in request["steps"]]
