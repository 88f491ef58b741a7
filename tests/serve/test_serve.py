"""`hone serve` as the openai client sees it, on a tiny model that knows a few texts by heart."""

import contextlib
import json
import math
import re
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
import torch
import transformers
from support import oracle, tickets
from support.program import hone, refusal
from support.runs import TINY, Run, write_rows
from support.serving import HI, KEY, serving

TEMPLATE = (
    "{% if shout %}!{% endif %}{% for m in messages %}{{ m.role[0] }}:{{ m.content }}"
    "{% if m.role == 'assistant' %}{{ eos_token }}{% endif %}|{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}"
)
GREETING = "héllo ☃ world"
# The window keeps a loop going for ever, and LongRoPE makes long requests differ from short ones.
ARCHITECTURE = TINY | {
    "model_type": "phi3",
    "vocab_size": 257,
    "max_position_embeddings": 1 << 20,
    "sliding_window": 16,
    "rope_parameters": {
        "rope_type": "longrope",
        "original_max_position_embeddings": 64,
        "attention_factor": 1.0,
        "short_factor": [1.0] * 4,
        "long_factor": [1.01] * 4,
    },
}
CACHE_GIB = 0.5

# The client marks /v1/completions as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    rows = [{"messages": [*HI, {"role": "assistant", "content": GREETING}]}, {"text": "xyz" * 30}]
    run = Run(
        tmp_path_factory.mktemp("served"),
        rows=rows,
        architecture=ARCHITECTURE,
        tokenizer={"source": "bytes", "chat_template": TEMPLATE},
        data={"max_length": 60},
        optimizer={"learning_rate": 1e-2},
        train={"steps": 120},
    )
    return run.train().path


@pytest.fixture(scope="module")
def server(model):
    flags = ["--batch-size", 4, "--queue-size", 4, "--cache-gib", CACHE_GIB]
    with serving(model, model.parent / "log", *flags) as running:
        yield running


def test_slow_uploads_hold_up_neither_others_nor_the_end(model, tmp_path):
    head = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\n"
    with serving(model, tmp_path / "log") as own, contextlib.ExitStack() as stack:
        slow = [
            stack.enter_context(socket.create_connection(("127.0.0.1", own.port)))
            for _ in range(300)
        ]
        for i, client in enumerate(slow):
            client.sendall(head if i % 2 else head[:-4])
        assert own.send("/health")[0] == 200 and own.complete().choices
        for client in slow:  # None has been given up on, so the answers did not wait for that.
            with pytest.raises(BlockingIOError):
                client.recv(1, socket.MSG_DONTWAIT)
        own.process.terminate()
        deadline = time.monotonic() + 60
        while own.process.poll() is None:
            assert time.monotonic() < deadline
            for client in slow[:2]:
                with contextlib.suppress(OSError):
                    client.sendall(b" ")
            time.sleep(0.1)


def test_a_chat_is_answered_whole(server, model):
    reply = server.chat()
    assert type(reply).model_validate(reply.to_dict())
    (choice,) = reply.choices
    assert (choice.message.role, choice.message.content) == ("assistant", GREETING)
    assert choice.finish_reason == "stop"
    assert reply.usage.prompt_tokens == len("u:hi|a:")
    assert reply.usage.completion_tokens == len(GREETING.encode()) + 1
    assert [reply.model] == [each.id for each in server.client.models.list()] == [str(model)]
    assert server.client.models.retrieve(str(model)).id == str(model)


def test_a_stream_gives_whole_characters_and_then_the_usage(server):
    *chunks, last = server.chat(stream=True, stream_options={"include_usage": True})
    assert all(type(chunk).model_validate(chunk.to_dict()) for chunk in chunks)
    assert chunks[0].choices[0].delta.role == "assistant"
    assert [chunk.choices[0].delta.content for chunk in chunks] == ["", *GREETING, None]
    assert chunks[-1].choices[0].finish_reason == "stop"
    assert (last.choices, last.usage) == ([], server.chat().usage)
    assert len({chunk.id for chunk in [*chunks, last]}) == 1
    body = json.dumps({"messages": HI, "stream": True, "max_tokens": 1})
    assert server.send("/v1/chat/completions", body)[1].endswith(b"}\n\ndata: [DONE]\n\n")


@pytest.mark.parametrize(
    ("options", "text", "reason"),
    [
        ({"stop": "☃ w"}, "héllo ", "stop"),
        ({"stop": ["world", "lo"]}, "hél", "stop"),
        ({"stop": ["llama", "world!"]}, GREETING, "stop"),
        ({"stop": "llama", "max_tokens": 5}, "héll", "length"),
        ({"max_completion_tokens": 2}, "h\ufffd", "length"),
    ],
)
def test_an_answer_ends_before_a_stop_text_or_at_its_limit(server, options, text, reason):
    (choice,) = server.chat(**options).choices
    assert (choice.message.content, choice.finish_reason) == (text, reason)
    choices = [chunk.choices[0] for chunk in server.chat(stream=True, **options)]
    assert "".join(choice.delta.content or "" for choice in choices) == text
    assert choices[-1].finish_reason == reason


def test_messages_reach_the_template_in_its_own_form(server):
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    earlier = server.chat().choices[0].message.model_dump()
    messages = [{"role": "developer", "content": "x"}, {"role": "user", "content": parts}, earlier]
    extra = {"chat_template_kwargs": {"shout": True}}
    reply = server.chat([*messages, *HI], max_tokens=1, extra_body=extra)
    assert reply.usage.prompt_tokens == len(f"!s:x|u:onetwo|a:{GREETING}$|u:hi|a:".encode())


def test_completions_take_texts_and_ids_and_can_echo(server):
    reply = server.complete(["xyzx", [ord("x"), ord("y")]], n=2, max_tokens=4, echo=True)
    assert type(reply).model_validate(reply.to_dict())
    texts = ["xyzxyzxy", "xyzxyzxy", "xyzxyz", "xyzxyz"]
    assert [(choice.index, choice.text) for choice in reply.choices] == list(enumerate(texts))
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (6, 16)
    assert "".join(chunk.choices[0].text for chunk in server.complete(stream=True)) == "yzxyzxyz"


def test_samples_and_their_scores_are_those_of_generate(server, model):
    flags = ["--raw", "--prompt", "Q", "--temperature", 1, "--seed", 7, "--max-tokens", 12]
    theirs = json.loads(hone("generate", model, *flags, "--top-k", 20, "--json").stdout)
    options = {"temperature": 1, "max_tokens": 12, "extra_body": {"top_k": 20}}
    (ours,) = server.complete("Q", seed=7, logprobs=3, **options).choices
    assert ours.text == theirs["text"]
    scores = ours.logprobs.token_logprobs
    assert scores == pytest.approx(theirs["log_probabilities"][: len(scores)], abs=1e-4)
    assert all(len(top) in (3, 4) for top in ours.logprobs.top_logprobs)
    assert ours.logprobs.text_offset[0] == 1
    assert len({server.complete("Q", temperature=2).choices[0].text for _ in range(12)}) > 1


def test_penalties_change_the_logits_as_openai_and_transformers_define(server, model):
    theirs, ids = oracle.load_model(model / "final"), list(b"xyzx")
    for _ in range(16):
        logits = oracle.logits(theirs, [ids])[-1:].clone()
        logits[0, ord("y")] -= 3
        logits[0, 128:] -= 100
        logits = transformers.RepetitionPenaltyLogitsProcessor(1.5)(torch.tensor([ids]), logits)
        counts = torch.bincount(torch.tensor(ids[4:], dtype=torch.long), minlength=257)
        ids.append((logits - counts * 1.5 - (counts > 0) * 0.5).argmax().item())
    bias = {str(token): -100 for token in range(128, 257)} | {str(ord("y")): -3}
    options = {"frequency_penalty": 1.5, "presence_penalty": 0.5, "logit_bias": bias}
    ours = server.complete(max_tokens=16, extra_body={"repetition_penalty": 1.5}, **options)
    assert ours.choices[0].text == bytes(ids[4:]).decode() != "yzx" * 5 + "y"


def test_requests_start_from_generation_config(model, tmp_path):
    folder = shutil.copytree(model / "final", tmp_path / "model")
    settings = {"temperature": 2.0, "top_k": 9, "min_p": 0.001, "repetition_penalty": 3.0}
    oracle.edit_json(folder / "generation_config.json", do_sample=True, **settings)

    def generated(**settings):
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
        usual = ["--raw", "--prompt=xyzx", "--seed=3", "--max-tokens=20", "--json"]
        return json.loads(hone("generate", model, *usual, *flags).stdout)["text"]

    with serving(folder, tmp_path / "log", "--max-tokens", 20, "--top-k", 5) as server:

        def served(**fields):
            body = json.dumps({"prompt": "xyzx", "seed": 3} | fields)
            return json.loads(server.send("/v1/completions", body)[1])["choices"][0]["text"]

        assert served() == generated(**settings | {"top_k": 5}) != generated()
        assert served(min_p=1, repetition_penalty=1) == generated()
    assert "temperature 2, top_k 5, min_p 0.001, repetition_penalty 3" in server.log.read_text()


def test_a_chat_gives_the_likeliest_tokens(server):
    tokens = server.chat(logprobs=True, top_logprobs=20).choices[0].logprobs.content
    assert b"".join(bytes(token.bytes) for token in tokens) == GREETING.encode()
    for token in tokens:
        scores = [each.logprob for each in token.top_logprobs]
        assert scores == sorted(scores, reverse=True) and scores[0] == token.logprob
        assert 0.5 < sum(map(math.exp, scores)) <= 1.0001


def test_requests_join_a_running_batch_and_get_the_answers_they_would_alone(server, model):
    prompts = ["Q", "xy", "u:hi|a:", "zzzz", "u:", "a long and unseen prompt", "y"]
    file = write_rows(model.parent / "prompts.jsonl", [{"prompt": text} for text in prompts])
    lines = hone("generate", model, "--raw", "--input", file, "--max-tokens", 8).stdout

    def ask(prompt):
        return server.complete(prompt, logprobs=0).choices[0]

    alone = list(map(ask, prompts))
    assert [each.text for each in alone] == [json.loads(x)["text"] for x in lines.split("\n")[:-1]]
    with server.endless(), ThreadPoolExecutor(len(prompts)) as pool:
        server.wait_for(running=1)
        assert list(pool.map(ask, prompts)) == alone
        server.wait_for(running=1)
    server.wait_for(running=0)


def test_a_full_queue_is_refused_until_clients_leave(server):
    # A token's bytes depend on the CPU's vectors.
    with pytest.raises(openai.BadRequestError, match="raise --cache-gib") as refused:
        server.complete(n=4, max_tokens=1_000_000)
    gib_per_token = float(re.search(r"need ([\d.]+) GiB", str(refused.value))[1]) / 4e6
    tokens = int(0.29 * CACHE_GIB / gib_per_token)
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(server.endless(tokens)) for _ in range(8)]
        server.wait_for(running=3, waiting=5)  # The cache has no room for a fourth.
        with pytest.raises(openai.RateLimitError) as refused:
            server.chat()
        assert refused.value.response.headers["Retry-After"] == "1"
        streams[0].close()
        assert next(streams[3]).choices[0].text == "y"
    server.wait_for(running=0)
    with contextlib.ExitStack() as stack:
        for _ in range(5):
            connection = stack.enter_context(server.connect())
            body = {"prompt": "xyzx", "temperature": 0, "max_tokens": 100_000}
            connection.request("POST", "/v1/completions", json.dumps(body))
        server.wait_for(running=4, waiting=1)
    server.wait_for(running=0)
    assert server.chat().choices[0].message.content == GREETING


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"messages": []}, "the chat is empty"),
        ({"messages": None}, "messages: missing"),
        ({"messages": [{"role": "asistant", "content": "x"}]}, "did you mean assistant"),
        ({"messages": [{"role": "user", "content": None}]}, "has no `content`"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "reads only text"),
        ({"temperature": 2.5}, "temperature: give a number from 0 to 2"),
        ({"max_tokens": 0}, "max_tokens: give a whole number"),
        ({"max_tokens": 2**64 - 1}, "max_tokens: give a whole number"),
        ({"n": 5}, "n: give a whole number from 1 to 4"),
        ({"stop": [""]}, "stop: give up to 16 texts"),
        ({"stream": "yes"}, "stream: give true or false"),
        ({"presence_penalty": 2.5}, "presence_penalty: give a number from -2 to 2"),
        ({"logit_bias": {"257": 1}}, "logit_bias: give token ids below 257"),
        ({"logit_bias": {"1x": 1}}, "logit_bias: give token ids"),
        ({"logit_bias": {"1": 101}}, "a number from -100 to 100"),
        ({"tools": [{"type": "function"}]}, "tools[0]: give a tool"),
        ({"response_format": {"type": "json"}}, "response_format: give the `type`"),
        ({"top_logprobs": 2}, "set `logprobs`"),
        ({"temprature": 1}, "did you mean `temperature`?"),
    ],
)
def test_a_bad_parameter_is_named(server, extra, message):
    with pytest.raises(openai.BadRequestError) as refused:
        server.chat(extra_body=extra)
    assert message in refused.value.body["message"]


def test_values_that_ask_for_nothing_are_taken(server):
    idle = {"frequency_penalty": 0.0, "logit_bias": {}, "tools": [], "user": "me", "seed": None}
    reply = server.chat(response_format={"type": "text"}, tool_choice="none", **idle)
    assert reply.choices[0].message.content == GREETING


def test_a_bad_http_request_gets_a_json_error(server):
    path, large = "/v1/completions", b" " * (2 << 20)
    cases = {
        "not valid JSON": (400, path, "{prompt: 1}"),
        "send an object": (400, path, "[]"),
        "nested more than": (400, path, "[" * 100_000 + "]" * 100_000),
        "the model has 257 tokens": (400, path, '{"prompt": [257]}'),
        "a list of token ids": (400, path, '{"prompt": [-1]}'),
        "raise --batch-size": (400, path, '{"prompt": ["a", "b", "c"], "n": 2}'),
        "more than 1,048,576 bytes": (413, path, large),
        "raise --max-request-bytes": (413, path, iter([large[: (1 << 20) + 1]])),
        "must be JSON": (415, path, "x", {"Content-Type": "multipart/form-data; boundary=x"}),
        "takes POST": (405, path),
        "ends in /v1": (404, "/chat/completions", "{}"),
        "no such endpoint": (404, "/x", None, {"Connection": "Upgrade", "Upgrade": "websocket"}),
        "Host or Origin": (403, "/v1/models", None, {"Host": "example.test:8000"}),
        "another machine": (403, path, "{}", {"Origin": "https://example.test"}),
    }
    for message, (expected, *request) in cases.items():
        status, body = server.send(*request)
        assert (status, message in json.loads(body)["error"]["message"]) == (expected, True), body
    as_curl_sends = {"Content-Type": "application/x-www-form-urlencoded", "Host": "localhost"}
    body = '{"prompt": "x", "max_tokens": 1}' + " " * 20_000
    assert server.send(path, body, as_curl_sends)[0] == 200


def test_a_key_guards_the_model_and_is_never_shown(model, tmp_path):
    (tmp_path / "key").write_text(f"\ufeff{KEY}\r\n")
    flags = ["--api-key-file", tmp_path / "key", "--name", "tiny", "--max-request-bytes", 1 << 22]
    with serving(model, tmp_path / "log", *flags, env={"HONE_API_KEY": "other"}) as server:
        assert server.chat(model="tiny").model == "tiny"
        with pytest.raises(openai.NotFoundError):
            server.chat(model="large")
        with pytest.raises(openai.BadRequestError) as refused:
            server.complete("x" * ((1 << 20) + 1), model="tiny")
        assert refused.value.code == "context_length_exceeded"
        for wrong in ["other", KEY + "0", KEY[:-1]]:
            with pytest.raises(openai.AuthenticationError):
                server.client.with_options(api_key=wrong).models.list()
        assert server.send(f"/{KEY}?key={KEY}")[0] == 401
        assert server.send("/health")[0] == 200
        assert KEY not in Path(f"/proc/{server.process.pid}/cmdline").read_text()
        assert "cannot listen" in refusal("serve", model, "--port", server.port)

        stream = server.complete(model="tiny", stream=True, max_tokens=100_000)
        next(stream)
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(openai.APIError, match="the server is stopping"):
            list(stream)
        assert server.process.wait(60) == 0
    assert KEY[:-1] not in server.log.read_text()
    assert "chat: 7 tokens in, 17 out" in server.log.read_text()


def test_what_would_expose_the_model_or_its_key_is_refused(tmp_path):
    # There is no such model, so none of these could ever serve.
    def refused(*flags, key=""):
        return refusal("serve", tmp_path, *flags, env={"HONE_API_KEY": key})

    assert "needs an API key" in refused("--host", "0.0.0.0")
    for message in [
        refused("--api-key", KEY),
        refused(f"--api-key={KEY}"),
        refused("--api-key-file", KEY),
        refused(key=f"{KEY} x"),
    ]:
        assert "key" in message and KEY not in message


def test_a_run_is_asked_as_it_was_trained(tmp_path):
    base = tickets.make_base(tmp_path / "base")
    run = tickets.ticket_run(tmp_path, base).train()
    with serving(run.path, tmp_path / "log") as server:
        for system in (tickets.SYSTEM, "Other."):
            told = [] if system == tickets.SYSTEM else [{"role": "system", "content": system}]
            answer = server.chat([*told, *HI], max_tokens=6)
            ids = tickets.prompt_ids(base, "hi", system)
            assert answer.usage.prompt_tokens == len(ids)
            same = server.complete(ids, max_tokens=6)
            assert answer.choices[0].message.content == same.choices[0].text
