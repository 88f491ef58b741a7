"""SentencePiece models and their tokenizer.json forms, against sentencepiece and tokenizers."""

import io
import json
import random

import pytest
import sentencepiece
from support.outside import SMOLLM3, T5, downloaded, mistral_tokenizer, shared
from support.program import refusal
from support.texts import AWKWARD, tokenize
from tokenizers import Tokenizer, decoders, normalizers
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

SPACES = [" a", "a ", "a  b", "   ", "a▁b", "\n\n    return x", *(" " * n + "x" for n in range(40))]
# SentencePiece has no way to write a special token in a text.
PLAIN = [text for text in AWKWARD if "<s>" not in text and "</s>" not in text] + SPACES


def gsm8k():
    rows = map(json.loads, shared("data/gsm8k/test.jsonl").read_text().splitlines())
    return [text for row in rows for text in row.values()]


def assert_same(source, texts, expected):
    for text, ours, theirs in zip(texts, tokenize(source, texts), expected, strict=True):
        assert ours == theirs, ascii(text[:200])


@pytest.fixture
def mistral(tmp_path):
    (tmp_path / "mistral").mkdir()
    (tmp_path / "mistral/tokenizer.model").write_bytes(mistral_tokenizer())
    return tmp_path / "mistral"


def test_mistrals_model_gives_sentencepieces_ids_and_text(mistral, driver, tmp_path):
    reference = sentencepiece.SentencePieceProcessor(model_proto=mistral_tokenizer())
    texts = gsm8k() + PLAIN + [character * 200_000 for character in "A\n"]
    assert_same(mistral / "tokenizer.model", texts, reference.encode(texts))
    driver("load", folder=mistral)
    driver("save", folder=tmp_path / "saved")
    saved = AutoTokenizer.from_pretrained(tmp_path / "saved")
    for text in PLAIN:
        ids = reference.encode(text)
        assert saved.encode(text) == ids
        assert driver("decode", ids=ids) == reference.decode(ids)


@pytest.mark.parametrize(
    "config",
    [{"legacy": True}, {"legacy": False}, {"add_prefix_space": False, "add_eos_token": True}],
    ids=str,
)
def test_a_llama_folder_gives_transformers_ids(config, mistral):
    config |= {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}
    (mistral / "tokenizer_config.json").write_text(json.dumps(config))
    # transformers ranks merges by id, not by score, and so cuts runs of spaces otherwise than
    # SentencePiece and the published tokenizer.json do.
    texts = [text for text in [*gsm8k()[:200], *AWKWARD, " a", "a "] if "  " not in text]
    assert_same(mistral, texts, AutoTokenizer.from_pretrained(mistral)(texts)["input_ids"])


GEMMA = {"normalization_rule_name": "identity", "add_dummy_prefix": False, "byte_fallback": True}
GEMMA |= {
    "remove_extra_whitespaces": False,
    "user_defined_symbols": ["<turn>", "\n"],
    "split_digits": True,
}


@pytest.mark.parametrize(
    "options",
    [
        {"model_type": "bpe"} | GEMMA,
        {"model_type": "bpe"},
        {"model_type": "unigram", "byte_fallback": True},
    ],
    ids=["as Gemma's", "bpe", "unigram"],
)
def test_models_trained_with_other_settings(options, tmp_path):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(gsm8k()),
        model_writer=model,
        vocab_size=900,
        minloglevel=2,
        **options,
    )
    (tmp_path / "own.model").write_bytes(model.getvalue())
    texts = gsm8k()[:600] + SPACES[:4] + ["<turn>user\nnaïve ﬁ ２ 正体字<turn>"]
    reference = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    expected = reference.encode(texts)
    ours = tokenize(tmp_path / "own.model", texts)
    for text, mine, theirs in zip(texts, ours, expected, strict=True):
        # Unigram may break a tie, such as 0 00 against 00 0, the other way.
        tied = options["model_type"] == "unigram" and sorted(mine) == sorted(theirs)
        assert mine == theirs or (tied and reference.decode(mine) == reference.decode(theirs)), text


MARK = "▁"
FALLBACK = [decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse()]
STRIPPED = decoders.Sequence([*FALLBACK, decoders.Strip(" ", 1, 0)])
FORMS = {
    "legacy Llama 2": (
        normalizers.Sequence([normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)]),
        None,
        STRIPPED,
    ),
    "Gemma": (
        normalizers.Replace(" ", MARK),
        pre.Split(" ", "merged_with_previous"),
        decoders.Sequence(FALLBACK),
    ),
    "stripped": (normalizers.Strip(), pre.Sequence([pre.Digits(True), pre.Metaspace()]), STRIPPED),
} | {
    f"Metaspace {scheme}, split {split}": (None, pre.Metaspace(MARK, scheme, split), STRIPPED)
    for scheme in ("first", "always", "never")
    for split in (False, True)
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_tokenizer_json(form, mistral, driver, tmp_path):
    driver("load", folder=mistral)
    driver("save", folder=tmp_path / "json")
    reference = Tokenizer.from_file(str(tmp_path / "json/tokenizer.json"))
    reference.normalizer, reference.pre_tokenizer, reference.decoder = FORMS[form]
    reference.save(str(tmp_path / "json/tokenizer.json"))
    texts = AWKWARD + SPACES
    expected = [row.ids for row in reference.encode_batch(texts)]
    assert_same(tmp_path / "json", texts, expected)
    driver("load", folder=tmp_path / "json")
    for ids in random.Random(0).sample(expected, 200):
        assert driver("decode", ids=ids, skip_special=True) == reference.decode(ids)


@pytest.mark.parametrize("model", [T5, SMOLLM3])
def test_real_files_of_a_unigram_model_and_of_llama_3s_vocabulary(model):
    folder = downloaded(model, weights=False)
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = gsm8k()[:600] + AWKWARD + SPACES
    assert_same(folder, texts, [row.ids for row in reference.encode_batch(texts)])
    assert model != SMOLLM3 or tokenize(folder, [" Việt"]) == [[101798]]


def test_a_space_that_the_tokenizer_inserts_is_scored_with_the_reply(mistral, driver):
    (mistral / "chat_template.jinja").write_text(
        "{% for m in messages %}<s>{{ m.content }}</s>{% endfor %}"
    )
    driver("load", folder=mistral)
    ids, scored = driver(
        "training",
        messages=[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "7"}],
    )
    assert [id for id, is_scored in zip(ids, scored, strict=True) if is_scored] == [28705, 28787, 2]


@pytest.mark.parametrize(
    "damage", [lambda model: model[:100_000], lambda model: b"IQ== 0\nIg== 1\n", lambda model: b""]
)
def test_a_damaged_model_is_refused(damage, mistral):
    (mistral / "tokenizer.model").write_bytes(damage(mistral_tokenizer()))
    assert "tokenizer.model: not a SentencePiece model" in refusal("tokenize", mistral, stdin="")
