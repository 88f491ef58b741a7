"""Token ids against transformers and tokenizers."""

import json
import random

import pytest
from support.outside import DISTILGPT2, SMOLLM, downloaded, shared
from support.program import hone, refusal
from support.runs import write_rows
from support.texts import AWKWARD, FRAGMENTS, tokenize
from tokenizers import Regex, Tokenizer, normalizers
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer, PreTrainedTokenizerFast

# Case-blind contractions, numbers in threes and runs of line ends, as newer models split.
WORDS = r"(?i:'s|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|\s*[\r\n]+|\s+(?!\S)|\s+"


def assert_same_ids(folder, texts):
    # Not AutoTokenizer, whose GPT2Tokenizer drops the split at digits that SmolLM2's file asks for.
    reference = PreTrainedTokenizerFast.from_pretrained(folder).backend_tokenizer
    expected = reference.encode_batch_fast(texts)
    for text, ids, wanted in zip(texts, tokenize(folder, texts), expected, strict=True):
        assert ids == wanted.ids, ascii(text[:200])


@pytest.mark.parametrize("model", [SMOLLM, DISTILGPT2])
def test_real_tokenizers_on_gsm8k_and_awkward_text(model):
    files = [shared(f"data/gsm8k/{name}.jsonl") for name in ("train", "test")]
    rows = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    texts = [text for row in rows for text in row.values()]
    runs = [character * 200_000 for character in "A\n "]
    assert_same_ids(downloaded(model), texts + AWKWARD + runs)


@pytest.mark.parametrize("model", [SMOLLM, DISTILGPT2])
def test_decoding_any_ids(driver, model):
    reference = AutoTokenizer.from_pretrained(downloaded(model))
    assert driver("load", folder=downloaded(model))["size"] == len(reference)
    rng = random.Random(0)
    # Low ids are single bytes, and the last two lie beyond the vocabulary.
    choices = [*range(400), *range(len(reference) - 9, len(reference) + 2)]
    # SmolLM2's other special tokens, such as <issue_start>, are text.
    control = {reference.bos_token_id, reference.eos_token_id, reference.unk_token_id}
    for skip in [False, True] * 200:
        ids = rng.choices(choices, k=8)
        shown = [token for token in ids if not (skip and token in control)]
        expected = reference.backend_tokenizer.decode(shown, skip_special_tokens=False)
        assert driver("decode", ids=ids, skip_special=skip) == expected


def test_chats_on_the_command_line():
    folder = downloaded(SMOLLM)
    reference = PreTrainedTokenizerFast.from_pretrained(folder)
    chats = [
        [{"role": role, "content": text}] for text in AWKWARD[:300] for role in ("user", "system")
    ]
    for options in ([], ["--generation-prompt"]):
        expected = reference.apply_chat_template(chats, add_generation_prompt=bool(options))
        assert tokenize(folder, chats, "--chat", *options) == expected["input_ids"]


BEHAVIORS = ["isolated", "removed", "contiguous", "merged_with_previous", "merged_with_next"]
SPLITS = {
    "words": pre.Split(Regex(WORDS), "isolated"),
    "digits": pre.Digits(individual_digits=True),
    "numbers": pre.Digits(),
    "punctuation": pre.Punctuation("contiguous"),
    "literal": pre.Split(".", "merged_with_next"),
    "script": pre.Split(Regex(r"\p{Han}+|\p{Lu}*"), "isolated"),
} | {
    f"{behavior}, invert {invert}": pre.Split(Regex(r"\s"), behavior, invert)
    for behavior in BEHAVIORS
    for invert in (False, True)
}


def with_parts(folder, **parts):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("prefix_space", [False, True])
def test_pre_tokenizers(make_folder, split, prefix_space):
    steps = pre.Sequence([SPLITS[split], pre.ByteLevel(prefix_space, use_regex=False)])
    folder = with_parts(make_folder(), pre_tokenizer=steps)
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert tokenize(folder, AWKWARD) == [row.ids for row in reference.encode_batch(AWKWARD)]


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
def test_normalizers(make_folder, form):
    assert_same_ids(with_parts(make_folder(), normalizer=getattr(normalizers, form)()), AWKWARD)


@pytest.mark.parametrize("setting", ["lstrip", "rstrip", "single_word", "normalized"])
def test_added_tokens(make_folder, setting):
    def change(content):
        content["normalizer"] = {"type": "NFC"}
        plain = content["added_tokens"][0] | {"special": False}
        for offset, text in enumerate(["Việt", "<|end", "12"]):
            number = len(content["model"]["vocab"]) + offset
            content["added_tokens"].append(plain | {"id": number, "content": text, setting: True})

    assert_same_ids(make_folder(change=change), AWKWARD)


@pytest.mark.parametrize(("family", "is_mended"), [("mistral", True), ("qwen2", False)])
def test_fix_mistral_regex(make_folder, family, is_mended):
    def as_large_as_mistrals(content):
        vocabulary = content["model"]["vocab"]
        vocabulary |= {f"unused{i}": i for i in range(len(vocabulary), 100_100)}
        split = {"type": "Split", "pattern": {"Regex": WORDS}, "behavior": "Isolated"}
        steps = [split | {"invert": False}, content["pre_tokenizer"] | {"use_regex": False}]
        content["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}

    texts = [*AWKWARD, "They're sure it's 12345, andTheUser."]
    plain = tokenize(make_folder(change=as_large_as_mistrals), texts)
    folder = make_folder(change=as_large_as_mistrals, fix_mistral_regex=True)
    model = {"model_type": family, "transformers_version": "4.50.0"}
    (folder / "config.json").write_text(json.dumps(model))
    assert_same_ids(folder, texts)
    assert (tokenize(folder, texts) != plain) == is_mended


def test_merges_as_strings_and_ignore_merges(make_folder):
    def as_strings(content):
        content["model"]["merges"] = [" ".join(pair) for pair in content["model"]["merges"]]

    def whole_words(content):
        content["model"] |= {"merges": [], "ignore_merges": True}

    assert tokenize(make_folder(change=as_strings), AWKWARD) == tokenize(make_folder(), AWKWARD)
    folder = make_folder(change=whole_words)
    assert_same_ids(folder, AWKWARD)
    assert len(tokenize(folder, [" Việt"])[0]) == 2  # BOS and the word.


@pytest.mark.parametrize("kind", ["bytes", "characters", "template", SMOLLM, DISTILGPT2])
def test_transformers_loads_what_is_saved(driver, make_folder, tmp_path, kind):
    characters = sorted(set(map(ord, "".join(FRAGMENTS))))
    if kind in ("bytes", "characters"):
        before = driver("load", **({"characters": characters} if kind == "characters" else {}))
        assert before["eos"] == (256 if kind == "bytes" else len(characters))
        wanted = list(" é\n".encode()) if kind == "bytes" else [characters.index(ord("正"))]
        assert driver("encode", text=" é\n" if kind == "bytes" else "正") == wanted
    else:
        source = make_folder(chat_template="a") if kind == "template" else downloaded(kind)
        before = driver("load", folder=source)
    saved = tmp_path / "saved"
    driver("save", folder=saved)
    # A model's config.json must not make transformers choose that family's tokenizer class.
    for model_type in ("gpt2", "llama"):
        (saved / "config.json").write_text(json.dumps({"model_type": model_type}))
        reference = AutoTokenizer.from_pretrained(saved)
        assert len(reference) == before["size"]
        assert (reference.bos_token_id, reference.eos_token_id) == (before["bos"], before["eos"])
        for text in AWKWARD[:300]:
            ids = driver("encode", text=text)
            assert ids == reference.encode(text), ascii(text)
            assert driver("decode", ids=ids) == reference.decode(ids), ascii(text)
    assert bool(reference.chat_template) == (kind in ("template", SMOLLM))
    assert driver("load", folder=saved) == before


def test_a_character_outside_the_vocabulary_is_refused(driver):
    driver("load", characters=[97, 98])
    assert "U+00E9" in driver.refusal("encode", text="abé")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda file: file["model"].update(type="WordPiece"),
            "the model WordPiece is not supported",
        ),
        (lambda file: file.update(normalizer={"type": "Lowercase"}), "normalizer Lowercase"),
        (
            lambda file: file.update(pre_tokenizer={"type": "Whitespace"}),
            "pre-tokenizer Whitespace",
        ),
        (lambda file: file["model"]["merges"].append(["zz", "q"]), "the merge `zz q`"),
        (lambda file: file["model"]["vocab"].update(a=2**40), "is not a whole number from 0"),
        (
            lambda file: file.update(pre_tokenizer={"type": "Metaspace", "replacement": "  "}),
            "not one character",
        ),
        (lambda file: file.pop("model"), "`model` is missing"),
    ],
)
def test_a_tokenizer_that_is_not_supported_is_refused(make_folder, change, cause):
    message = refusal("tokenize", make_folder(change=change), stdin="")
    assert "tokenizer.json: " in message
    assert cause in message


def test_a_change_keeps_a_prefix_that_is_part_of_a_character(make_folder, tmp_path):
    def start_with_a_byte(file):
        file["post_processor"]["special_tokens"]["<s>"]["ids"] = [file["model"]["vocab"]["Ã"]]

    folder = make_folder(change=start_with_a_byte)
    config = {"model": {"architecture": {"model_type": "llama"}}}
    config["tokenizer"] = {"source": str(folder), "add_eos": False}
    config["data"] = {"train": write_rows(tmp_path / "a.jsonl", [{"text": "yes"}])}
    (tmp_path / "a.yaml").write_text(json.dumps(config))
    shown = json.loads(hone("data", tmp_path / "a.yaml", "--json").stdout)
    assert [row["input_ids"] for row in shown["train"]["examples"]] == tokenize(folder, ["yes"])


def test_a_repeated_key_of_a_config_keeps_its_last_value(make_folder):
    folder = make_folder()
    (folder / "tokenizer_config.json").write_text(
        '{"chat_template": "no", "eos_token": "</s>", "chat_template": "{{ eos_token }}"}'
    )
    assert hone("tokenize", folder, "--chat", stdin='[{"role": "user", "content": ""}]').stdout == (
        "[1]\n"
    )


def test_missing_and_damaged_files(make_folder):
    folder = make_folder()
    assert "no chat template" in refusal("tokenize", folder, "--chat", stdin="")
    (folder / "tokenizer.json").write_text('{"model": {')
    assert "not valid JSON" in refusal("tokenize", folder, stdin="")
    (folder / "tokenizer.json").unlink()
    assert "has no tokenizer.json" in refusal("tokenize", folder, stdin="")


def test_a_run_folder(make_folder, tmp_path):
    folder = make_folder()
    expected = tokenize(folder, ["yes"])
    (tmp_path / "run/checkpoints").mkdir(parents=True)
    (tmp_path / "run/config.yaml").touch()
    (tmp_path / "run/.hone-run").touch()
    folder.rename(tmp_path / "run/tokenizer")
    assert tokenize(tmp_path / "run", ["yes"]) == expected


def test_input_as_windows_saves_it(make_folder):
    folder = make_folder()
    clean = hone("tokenize", folder, stdin='"a"\n"b"\n').stdout
    assert hone("tokenize", folder, stdin='\ufeff"a"\r\n\r\n "b"').stdout == clean


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("plain words", "not valid JSON"),
        ('"\\ud800"', "not valid JSON"),
        ("[]", "add --chat"),
        ('{"text": "a"}', "a JSON object where a string is needed"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_line_is_named(make_folder, line, cause):
    message = refusal("tokenize", make_folder(), stdin=f'"a"\n\n{line}\n')
    assert "standard input:3: " in message
    assert cause in message
