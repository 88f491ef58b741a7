"""A tiny model that calls tools without having been taught to, and runs of GRPO on it."""

import json
from pathlib import Path

import torch
import transformers
import trl

from support import oracle
from support.policies import grpo_run
from support.runs import merged

SHORT_TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.function.description }}{% endfor %}"
    "{% for m in messages %}<|im_start|>{{ m.role[0] }}{{ m.content or '' }}"
    "{% for call in m.tool_calls or [] %}<tool_call>\n{{ call.function | tojson }}\n</tool_call>"
    "{% endfor %}<|im_end|>{% endfor %}{{ '<|im_start|>a' if add_generation_prompt }}"
)
QWEN_TEMPLATE = (Path(trl.__file__).parent / "chat_templates/qwen2_5.jinja").read_text()
ROWS = [{"prompt": [{"role": "user", "content": f"Task {i}"}], "secret": i} for i in range(6)]
LOOK = '''
def look(place: int) -> str:
    """Looks.

    Args:
        place: Where.
    """
    return "ab" * place
'''
LENGTH = """
def length(completions, **_):
    return [sum(len(m["content"]) % 5 + len(m.get("tool_calls", [])) for m in c)
            for c in completions]
"""


def call(name="look", **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def make_agent(folder, words=None, template=SHORT_TEMPLATE):
    """Each of `words` is one token, and it says only those, or ends its turn."""
    words = words or [call(place=1), call(place=2), "x"]
    tokenizer = oracle.make_tokenizer(folder)
    tokenizer.add_tokens(words)
    tokenizer.add_special_tokens(
        {"eos_token": "<|im_end|>", "pad_token": "<end>", "extra_special_tokens": ["<|im_start|>"]}
    )
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    ids = {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": None}
    oracle.make_model(folder, "phi", vocab_size=len(tokenizer), max_position_embeddings=2048, **ids)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    with torch.no_grad():
        model.lm_head.weight /= 4
        model.lm_head.bias.fill_(-30)
        model.lm_head.bias[tokenizer.convert_tokens_to_ids(words)] = 0
        model.lm_head.bias[tokenizer.eos_token_id] = 0.7
    model.save_pretrained(folder)
    return folder


def agent_run(folder, source, tools=LOOK, environment=None, code=LENGTH, rows=ROWS, **sections):
    grpo = {"max_new_tokens": 600, "max_turns": 3, "tool_workers": 2}
    for key, text in {"tools": tools, "environment": environment}.items():
        if text:
            (folder / f"{key}.py").write_text(text)
            grpo[key] = str(folder / f"{key}.py")
    defaults = {"grpo": grpo | ({} if code else {"rewards": []}), "train": {"steps": 2}}
    return grpo_run(folder, source, code or "", rows=rows, **merged(defaults, sections))


def results(lines):
    return [m["content"] for line in lines for m in line["messages"] if m["role"] == "tool"]
