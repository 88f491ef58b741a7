"""JSON, grammars, tools and reasoning, as the openai client gets them from `hone serve`."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest
from support import oracle
from support.outside import family_template
from support.runs import TINY, Run
from support.schemas import random_schema
from support.serving import HI, serving

TEMPLATE = (
    "{% if tools %}T{% endif %}{% for m in messages %}{{ m.role[0] }}:{{ m.content }}"
    "{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}"
    "{% if m.role == 'assistant' %}{{ eos_token }}{% endif %}|{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}"
)
NUMBER = {"type": "integer", "minimum": 0, "maximum": 99}
PARAMETERS = {
    "type": "object",
    "properties": {"a": {"$ref": "#/$defs/n"}},
    "required": ["a"],
    "additionalProperties": False,
    "$defs": {"n": NUMBER},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": PARAMETERS}}
    for name in ("up", "down")
]
CALLS = [{"name": "up", "arguments": {"a": 1}}, {"name": "down", "arguments": {"a": 7}}]
ASKED = [{"role": "user", "content": "go"}]


def format_of(schema):
    return {"type": "json_schema", "json_schema": {"name": "it", "schema": schema}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    calling = {"role": "assistant", "content": "", "tool_calls": [{"function": it} for it in CALLS]}
    results = [{"role": "tool", "content": text} for text in "26"]
    rows = [
        {
            "messages": [*ASKED, calling, *results, {"role": "assistant", "content": "8."}],
            "tools": TOOLS,
        },
        {"messages": [*HI, {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nYo."}]},
    ]
    run = Run(
        folder,
        rows=rows,
        architecture=TINY | {"vocab_size": 259, "hidden_size": 64, "max_position_embeddings": 1024},
        tokenizer={
            "source": "bytes",
            "chat_template": TEMPLATE,
            "special_tokens": ["<tool_call>", "</tool_call>"],
        },
        optimizer={"learning_rate": 1e-2},
        train={"steps": 250},
    )
    with serving(run.train().path, folder / "log") as running:
        yield running


def calls_of(message):
    return [
        {"name": it.function.name, "arguments": json.loads(it.function.arguments)}
        for it in message.tool_calls
    ]


@pytest.mark.parametrize("streams", [False, True])
def test_the_client_completes_a_tool_loop(server, streams):
    def ask(messages):
        if not streams:
            return server.chat(messages, tools=TOOLS).choices[0]
        with server.client.chat.completions.stream(
            model="any", messages=messages, tools=TOOLS, temperature=0
        ) as stream:
            return stream.get_final_completion().choices[0]

    first = ask(ASKED)
    assert (first.finish_reason, calls_of(first.message)) == ("tool_calls", CALLS)
    assert not first.message.content
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": text}
        for call, text in zip(first.message.tool_calls, "26", strict=True)
    ]
    assert results[0]["tool_call_id"] != results[1]["tool_call_id"]
    last = ask([*ASKED, first.message, *results])
    assert (last.finish_reason, last.message.content) == ("stop", "8.")


def test_tool_choice_and_parallel_calls_are_obeyed(server):
    one = server.chat(ASKED, tools=TOOLS, parallel_tool_calls=False).choices[0]
    assert (one.finish_reason, calls_of(one.message)) == ("tool_calls", CALLS[:1])
    assert server.chat(ASKED, tools=TOOLS, tool_choice="none").choices[0].message.tool_calls is None
    assert (
        calls_of(server.chat(ASKED, tools=TOOLS, tool_choice="required").choices[0].message)
        == CALLS[:1]
    )
    named = {"type": "function", "function": {"name": "down"}}
    for choice, names in [("required", {"up", "down"}), (named, {"down"})]:
        for answer in server.chat(
            tools=TOOLS, tool_choice=choice, temperature=2, n=8, seed=0
        ).choices:
            (call,) = calls_of(answer.message)
            assert call["name"] in names
            jsonschema.validate(call["arguments"], PARAMETERS)


def test_with_tools_and_a_format_the_answer_is_a_call_or_in_that_format(server):
    both = {"tools": TOOLS, "response_format": format_of(NUMBER)}
    assert calls_of(server.chat(ASKED, **both).choices[0].message) == CALLS
    never = {"257": -100}
    assert (
        0
        <= json.loads(server.chat(ASKED, logit_bias=never, **both).choices[0].message.content)
        <= 99
    )


def test_reasoning_has_its_own_field(server):
    message = server.chat().choices[0].message
    assert (message.reasoning_content, message.content) == ("Hm.", "Yo.")
    deltas = [chunk.choices[0].delta for chunk in server.chat(stream=True)]
    assert "".join(getattr(it, "reasoning_content", "") for it in deltas) == "Hm."
    assert "".join(it.content or "" for it in deltas) == "Yo."


def test_a_grammar_starts_after_the_reasoning_that_the_prompt_opens(server):
    begun = [*HI, {"role": "assistant", "content": "<think>\n"}]
    message = server.chat(begun, response_format=format_of(NUMBER)).choices[0].message
    assert message.reasoning_content == "Hm."
    assert 0 <= json.loads(message.content) <= 99


def test_a_pydantic_model_and_a_grammar_are_followed(server):
    class Ticket(pydantic.BaseModel):
        kind: Literal["bug", "idea"]
        urgent: bool

    reply = server.client.chat.completions.parse(model="any", messages=HI, response_format=Ticket)
    assert reply.choices[0].message.parsed.kind in {"bug", "idea"}
    for grammar in ['root ::= ("ab" | "c") [0-9]', 'start: ("ab" | "c") /[0-9]/']:
        assert re.fullmatch(
            r"(ab|c)\d", server.chat(extra_body={"grammar": grammar}).choices[0].message.content
        )


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"response_format": format_of({"type": "array", "uniqueItems": True})}, "uniqueItems"),
        (
            {
                "response_format": format_of(
                    {"type": "array", "uniqueItems": True, "x-guidance": {"lenient": True}}
                )
            },
            "uniqueItems",
        ),
        ({"response_format": format_of({"type": "string", "format": "colour"})}, "colour"),
        ({"response_format": format_of({"$ref": "#/$defs/gone"})}, "gone"),
        ({"response_format": format_of(NUMBER | {"minimum": 100})}, "minimum"),
        ({"response_format": format_of({"enum": ["x" * 70_000]})}, "the limit is 64"),
        ({"grammar": 'start: "a" missing'}, "missing"),
        ({"tool_choice": "required"}, "tool_choice: give"),
        ({"reasoning_effort": "high"}, "not supported by the model's chat template"),
    ],
)
def test_what_cannot_be_enforced_is_named(server, extra, message):
    with pytest.raises(openai.BadRequestError) as refused:
        server.chat(extra_body=extra)
    assert message in refused.value.body["message"]
    assert server.chat().choices[0].message.content == "Yo."


def test_a_thousand_schemas_give_valid_json_from_a_random_model(tmp_path):
    model = oracle.make_model(
        tmp_path / "model", vocab_size=260, eos_token_id=256, max_position_embeddings=2048
    )
    tokenizer = oracle.make_tokenizer(model)
    tokenizer.chat_template = family_template("smollm2")
    tokenizer.save_pretrained(model)

    def check(seed):
        schema = random_schema(random.Random(seed))
        body = {"prompt": "a", "response_format": format_of(schema), "seed": seed}
        (choice,) = json.loads(server.send("/v1/completions", json.dumps(body))[1])["choices"]
        assert choice["finish_reason"] == "stop"
        jsonschema.Draft202012Validator(schema).validate(json.loads(choice["text"]))
        return choice["text"]

    with serving(model, tmp_path / "log") as server, ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(check, range(1000)))) > 400
        with pytest.raises(openai.BadRequestError, match="no calls that hone can read"):
            server.chat(tools=TOOLS)
