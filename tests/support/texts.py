"""Text that tokenizers trip over."""

import json
import random

from support.program import hone

FRAGMENTS = [
    *" \t\n\r\x00\x04\x1c\x7f\x85\xa0\xad\u180e\u2003\u200b\u200d\u2028\u3000\ufeff\ufffd",
    *"aZ09.'-_$ßİſǅ²½Ⅷ٣४ﬁÅ\u212b\u0301\u0323正体ひカ한\u1112\u1161\u11abאعก😀\U0010ffff",
    *["  ", "\r\n", "'s", "'LL", " Việt", "Vie\u0323\u0302t", "12345", "👩‍👩‍👧", "🇫🇷", " the user"],
    *["<s>", "</s>", "<|end|>", "<|end", "<|endoftext|>", "<|im_start|>", "a:<s>->"],
]
RNG = random.Random(0)
AWKWARD = ["", *FRAGMENTS, *("".join(RNG.choices(FRAGMENTS, k=10)) for _ in range(1000))]


def tokenize(model, rows, *options):
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    output = hone("tokenize", model, *options, stdin=lines).stdout
    return [json.loads(line) for line in output.splitlines()]
