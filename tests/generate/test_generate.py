import json
import shutil

import pytest
import torch
import transformers
from support import oracle
from support.outside import DISTILGPT2, SMOLLM, downloaded
from support.program import hone, refusal


def generate(model, prompt, *flags):
    return json.loads(hone("generate", model, "--prompt", prompt, "--json", *flags).stdout)


def greedy(model, ids, count):
    out = model.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)
    return out[0, len(ids) :].tolist()


@pytest.fixture(scope="module", params=oracle.FAMILIES)
def tiny(request, tmp_path_factory):
    # More rows than the tokenizer has ids: sampling one must not end the run.
    folder = tmp_path_factory.mktemp("model")
    oracle.make_model(folder, request.param, vocab_size=320, eos_token_id=256)
    oracle.make_tokenizer(folder)
    return folder


def test_greedy_ids_equal_transformers(tiny):
    ours = generate(tiny, "Héllo", "--max-tokens", 50)
    assert ours["ids"] == greedy(oracle.load_model(tiny), ours["prompt_ids"], 50)
    assert hone("generate", tiny, "--prompt", "Héllo", "--max-tokens", 50).stdout.split() == (
        ours["text"].split()
    )


def test_samples_stay_within_what_transformers_filters_leave(tiny):
    flags = ["--temperature", 0.7, "--top-k", 12, "--top-p", 0.6, "--max-tokens", 50]
    ours = generate(tiny, "Hi", *flags)
    assert ours == generate(tiny, "Hi", *flags) != generate(tiny, "Hi", *flags, "--seed", 1)
    ids = torch.tensor(ours["ids"]).unsqueeze(1)
    scores = oracle.logits(oracle.load_model(tiny), [ours["prompt_ids"] + ours["ids"]])[1:-1] / 0.7
    expected = scores.log_softmax(-1).gather(1, ids).flatten().tolist()
    assert ours["log_probabilities"] == pytest.approx(expected, abs=1e-4)
    for keep in (transformers.TopKLogitsWarper(12), transformers.TopPLogitsWarper(0.6)):
        scores = keep(None, scores)
    assert scores.gather(1, ids).isfinite().all()
    assert (scores.argmax(-1, keepdim=True) != ids).any()


def test_every_stop_id_of_generation_config_stops(tiny, tmp_path):
    ids = generate(tiny, "Hi", "--max-tokens", 8)["ids"]
    folder = shutil.copytree(tiny, tmp_path / "model")
    oracle.edit_json(folder / "generation_config.json", eos_token_id=[256, ids[-1]])
    stopped = generate(folder, "Hi")
    assert (stopped["ids"], stopped["ending"]) == (ids[: ids.index(ids[-1]) + 1], "stop_token")


def test_generation_ends_at_the_last_position(tiny):
    ours = generate(tiny, "a" * 60)
    assert (len(ours["ids"]), ours["ending"]) == (5, "last_position")
    assert "64 positions" in refusal("generate", tiny, "--prompt", "a" * 65)


@pytest.mark.parametrize(
    "flag",
    [
        "--temperature=-1",
        "--top-p=0",
        "--top-p=1.5",
        "--top-k=-1",
        "--max-tokens=0",
        "--min-p=2",
        "--repetition-penalty=0",
    ],
)
def test_a_bad_flag_is_named(flag):
    assert flag.split("=")[0] in refusal("generate", "unused", "--prompt", "Hi", flag)


@pytest.mark.parametrize(
    ("model_id", "raw"), [(SMOLLM, False), (SMOLLM, True), (DISTILGPT2, False)]
)
@pytest.mark.outside
def test_greedy_text_of_real_models_equals_transformers(model_id, raw):
    folder, prompt = downloaded(model_id), "What is the capital of France?"
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    if tokenizer.chat_template and not raw:
        chat = [{"role": "user", "content": prompt}]
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    else:
        ids = tokenizer(prompt)["input_ids"]
    expected = greedy(oracle.load_model(folder), ids, 24)
    ours = generate(model_id, prompt, "--max-tokens", 24, *["--raw"] * raw)
    assert (ours["prompt_ids"], ours["ids"]) == (ids, expected)
    assert ours["text"] == tokenizer.decode(expected, skip_special_tokens=True)


@pytest.mark.outside
def test_a_chat_remembers_its_turns_until_it_is_reset():
    folder = downloaded(SMOLLM)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    model = oracle.load_model(folder)
    messages, expected = [{"role": "system", "content": "Be brief."}], ""
    for question in ("My name is Ada.\nI like maths.", "What is my name?"):
        messages.append({"role": "user", "content": question})
        ids = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        answer = model.generate(**ids, max_new_tokens=20, do_sample=False)[
            0, ids["input_ids"].shape[1] :
        ]
        messages.append(
            {"role": "assistant", "content": tokenizer.decode(answer, skip_special_tokens=True)}
        )
        expected += messages[-1]["content"] + "\n"
    typed = "My name is Ada.\\\r\nI like maths.\n\nWhat is my name?\n"
    options = ["--system", "Be brief.", "--max-tokens", 20]
    assert (
        hone("chat", folder, *options, stdin=f"{typed}/reset\n{typed}/exit\nMore").stdout
        == expected * 2
    )


def test_a_file_of_prompts_gives_the_same_answers_in_any_batch(tmp_path):
    base = oracle.make_model(
        tmp_path / "base", "gemma3_text", vocab_size=257, max_position_embeddings=256
    )
    oracle.make_tokenizer(base)
    oracle.edit_json(base / "generation_config.json", eos_token_id=list(range(250, 257)))
    # Prompts and answers that end before, at and after the 64 tokens of a page.
    prompts = ["x" * length for length in (1, 63, 64, 65, 130)]
    (tmp_path / "prompts.csv").write_text(
        "id,Question\n" + "".join(f"0,{text}\n" for text in prompts)
    )
    (tmp_path / "prompts.txt").write_text("\n\n".join(prompts))

    def answers(file, *more):
        options = ["--samples", 3, "--temperature", 0.8, "--max-tokens", 70, "--json", *more]
        return hone("generate", base, "--input", tmp_path / file, *options).stdout

    text = answers("prompts.csv")
    assert text == answers("prompts.csv", "--batch-size", 4)
    lines = [json.loads(line) for line in text.split("\n")[:-1]]
    plain = map(json.loads, answers("prompts.txt", "--batch-size", 1).split("\n")[:-1])
    assert lines == [line | {"id": "0", "Question": line["prompt"]} for line in plain]
    assert [(line["prompt"], line["sample"]) for line in lines] == [
        (p, s) for p in prompts for s in (1, 2, 3)
    ]
    assert {line["ending"] for line in lines} == {"stop_token", "max_tokens"}
    model = oracle.load_model(base)
    for line in lines:
        logits = oracle.logits(model, [line["prompt_ids"] + line["ids"]])[
            len(line["prompt"]) - 1 : -1
        ]
        expected = (logits / 0.8).log_softmax(-1)[range(len(line["ids"])), line["ids"]]
        assert line["log_probabilities"] == pytest.approx(expected.tolist(), abs=1e-4)
