"""A reply is read back as the message from which the family's template wrote it."""

import random

import pytest
from support import oracle
from support.outside import family_template

# With the token that ends a reply that calls tools.
FAMILIES = {
    **dict.fromkeys(["qwen2_5", "qwen3", "qwen3_coder", "qwen3_5_think", "qwen3_6"], "<|im_end|>"),
    **dict.fromkeys(["nemotron_3_nano", "lfm2_2_5", "olmo3_instruct"], "<|"),
    **dict.fromkeys(["llama3_1", "llama3_2"], "<|eot_id|>"),
    **dict.fromkeys(["glm4moe", "glm4_7"], "<|observation|>"),
    **dict.fromkeys(["mistral_medium_3_5"], "</s>"),
    **dict.fromkeys(["deepseekv3", "deepseekv3_v3"], "<｜end▁of▁sentence｜>"),
    "gemma4": "<|tool_response>",
    "gptoss": "<|call|>",
}
ONE_CALL = {"llama3_1", "llama3_2", "gptoss"}
TYPES = {"city": "string", "zip": "string", "days": "integer", "hot": "boolean", "at": "array"}
PARAMETERS = {
    "type": "object",
    "properties": {key: {"type": kind, "description": "A part."} for key, kind in TYPES.items()},
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "tide", "description": "Tides.", "parameters": PARAMETERS},
    }
]
CALLS = [
    {"name": "tide", "arguments": {"city": "Brést, (FR) <b>", "zip": "29200", "days": 2}},
    {"name": "tide", "arguments": {"hot": True, "at": [1.5, "x"]}},
]
ASKED = [{"role": "user", "content": "When?"}]


def load(driver, folder, name):
    tokenizer = oracle.make_tokenizer(folder)
    tokenizer.add_special_tokens({"bos_token": "<s>", "eos_token": "</s>"})
    tokenizer.chat_template = family_template(name)
    tokenizer.save_pretrained(folder)
    driver("load", folder=folder)
    return tokenizer


def read(driver, text, prompt="", **more):
    """The same however it is cut."""
    whole = driver("reply", prompt=prompt, pieces=[text], **more)
    assert driver("reply", prompt=prompt, pieces=list(text), **more) == whole
    cuts = sorted(random.Random(0).choices(range(len(text)), k=5))
    pieces = [text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True)]
    assert driver("reply", prompt=prompt, pieces=pieces, **more) == whole
    return whole


@pytest.mark.parametrize("name", FAMILIES)
def test_calls_are_read_back(name, driver, tmp_path):
    tokenizer = load(driver, tmp_path, name)
    for calls in [CALLS[:1], CALLS[1:]] if name in ONE_CALL else [CALLS]:
        message = {
            "role": "assistant",
            "content": "",
            "tool_calls": [
                {"type": "function", "id": "abcdefghi", "function": call} for call in calls
            ],
        }
        if name.startswith("deepseek"):  # Its template takes the arguments as text.
            text = driver(
                "prompt", messages=[*ASKED, message, {"role": "tool", "content": "x"}], tools=TOOLS
            )
        else:
            text = tokenizer.apply_chat_template([*ASKED, message], tools=TOOLS, tokenize=False)
        after = text.rpartition("When?")[2]
        headers = [
            "assistant<|end_header_id|>\n\n",
            "assistant\n",
            "model\n",
            "<|assistant|>",
            "[/INST]",
            "assistant",
            "Assistant｜>",
        ]
        header = next(it for it in headers if it in after)
        written = after.partition(header)[2]
        for end in [
            "<|im_end|>",
            "<|endoftext|>",
            "</s>",
            FAMILIES[name] * (FAMILIES[name] != "<|"),
        ]:
            written = written.partition(end)[0] if end else written
        parts = read(driver, written.removeprefix("</think>"), header, tools=TOOLS)
        assert (parts["calls"], parts["content"].strip()) == (calls, ""), written


@pytest.mark.parametrize(
    ("name", "prompt", "text"),
    [
        ("qwen3", "assistant\n", "<think>\nHm < 2.\n</think>\n\nAt six."),
        ("qwen3_5_think", "assistant\n<think>\n", "Hm < 2.\n</think>\n\nAt six."),
        ("gemma4", "model\n", "<|channel>thought\nHm < 2.\n<channel|>At six."),
        (
            "gptoss",
            "assistant",
            "<|channel|>analysis<|message|>Hm < 2.<|end|>"
            "assistant<|channel|>final<|message|>At six.",
        ),
    ],
)
def test_reasoning_is_set_apart(name, prompt, text, driver, tmp_path):
    load(driver, tmp_path, name)
    assert read(driver, text, prompt) == {"reasoning": "Hm < 2.", "content": "At six.", "calls": []}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("qwen2_5", '<tool_call>\n{"name": "tide", "arguments": {"days": }\n</tool_call>'),
        ("qwen2_5", '<tool_call>{"name": "tide", "argu'),
        ("qwen2_5", "  1 <thin <tool_ \n"),
        ("llama3_1", '{"name": "Ann", "age": 3}'),
        ("lfm2_2_5", "<|tool_call_start|>[tide(" + "[" * 10_000),
    ],
)
def test_what_is_no_call_stays_text(name, text, driver, tmp_path):
    load(driver, tmp_path, name)
    assert read(driver, text, tools=TOOLS) == {"reasoning": "", "content": text, "calls": []}
