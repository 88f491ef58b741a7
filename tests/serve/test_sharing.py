"""What requests share in `hone serve`: prefixes, steps and a base model."""

import random
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import torch
from support import oracle
from support.program import refusal
from support.serving import serving

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")
IDS = random.Random(0).choices(range(256), k=700)


def make_model(folder, family="llama"):
    oracle.make_model(
        folder, family, vocab_size=257, eos_token_id=256, max_position_embeddings=1 << 16
    )
    oracle.make_tokenizer(folder)
    return folder


def scores_of(reply):
    return reply.choices[0].logprobs.token_logprobs


def expected_scores(model, ids):
    with torch.no_grad():
        logits = model(torch.tensor([ids])).logits[0, :-1]
    return logits.log_softmax(-1)[range(len(ids) - 1), ids[1:]].tolist()


@pytest.mark.parametrize(
    ("family", "block"), [("llama", 64), ("gemma3_text", 64), ("lfm2", 256), ("qwen3_next", 256)]
)
def test_a_cached_prefix_changes_no_bit_and_prompts_are_scored(family, block, tmp_path):
    model = make_model(tmp_path / "model", family)
    other = IDS[:600] + IDS[:30]
    with serving(model, tmp_path / "log", "--prefix-tokens", 0) as server:
        fresh = [server.complete(other, logprobs=1) for _ in range(2)]
        assert fresh[1].usage.prompt_tokens_details.cached_tokens == 0
    with serving(model, tmp_path / "log") as server:
        server.complete(IDS)
        again = server.complete(other, logprobs=1)
        assert again.usage.prompt_tokens_details.cached_tokens == 600 // block * block
        assert scores_of(again) == scores_of(fresh[0])

        echoed = server.complete(IDS, echo=True, logprobs=1, max_tokens=0)
        assert scores_of(echoed)[0] is None
        assert scores_of(echoed)[1:] == pytest.approx(
            expected_scores(oracle.load_model(model), IDS), abs=1e-4
        )
        assert echoed.usage.completion_tokens == 0
        stopped = server.complete(
            IDS[:9], echo=True, logprobs=1, max_tokens=1, logit_bias={"256": 100}
        )
        assert len(scores_of(stopped)) == 10


def test_the_prefixes_that_were_used_longest_ago_go_first(tmp_path):
    with serving(
        make_model(tmp_path / "model"), tmp_path / "log", "--prefix-tokens", 256
    ) as server:
        starts = [0, 200, 0, 400, 0, 200]
        replies = [server.complete(IDS[at : at + 130]) for at in starts]
    assert [it.usage.prompt_tokens_details.cached_tokens for it in replies] == [
        0,
        0,
        128,
        0,
        128,
        0,
    ]


def test_a_short_request_is_answered_while_a_long_prompt_is_read(tmp_path):
    with (
        serving(make_model(tmp_path / "model"), tmp_path / "log") as server,
        server.complete(IDS * 90, stream=True, max_tokens=1),
    ):
        server.wait_for(running=1)
        assert server.complete(IDS[:5], max_tokens=2).usage.completion_tokens == 2
        server.wait_for(running=1)


def test_adapters_share_a_base_and_are_chosen_by_name(tmp_path):
    base = make_model(tmp_path / "model")
    options = {"one": {}, "two": {"r": 2, "use_dora": True, "modules_to_save": ["lm_head"]}}
    models = {
        name: oracle.make_adapter(tmp_path / name, base, **more) for name, more in options.items()
    }
    models["base"] = oracle.load_model(base)
    flags = ["--name", "base", *(f"--adapter={name}={tmp_path / name}" for name in options)]

    def check(name):
        reply = server.complete(IDS[:130], model=name, logprobs=0, logit_bias={"256": -100})
        ids = IDS[:130]
        for score in scores_of(reply):
            with torch.no_grad():
                best = models[name](torch.tensor([ids])).logits[0, -1].log_softmax(-1)[:256].max(-1)
            assert score == pytest.approx(best.values.item(), abs=1e-4)
            ids = [*ids, best.indices.item()]
        assert reply.model == name

    with serving(base, tmp_path / "log", *flags) as server, ThreadPoolExecutor(6) as pool:
        list(pool.map(check, [*models] * 2))
        assert {it.id for it in server.client.models.list()} == set(models)
        with pytest.raises(openai.NotFoundError, match="`one`"):
            server.complete(model="on")

    other = oracle.make_model(tmp_path / "other", dtype=torch.bfloat16, vocab_size=257)
    oracle.make_tokenizer(other)
    assert "other weights" in refusal(
        "serve", other, "--port", 0, f"--adapter=a={tmp_path / 'one'}"
    )
    assert "no LoRA adapter" in refusal("serve", base, "--port", 0, f"--adapter=a={base}")
