import json
import subprocess
from pathlib import Path

import pytest
from support.program import HONE
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

SAMPLE = [
    "Answer: yes. Answer: no. The user and the assistant talk; they're sure it's 12345 or 67.",
    "Tiếng Việt, naïve café, 正体字, Ελληνικά, русский  and\tcode():\n\n    return x + 1\r\n",
]
SPECIAL = ["<s>", "</s>", "<|turn|>", "<|end|>", "<|call|>"]


class Driver:
    """Calls the text layer through text_driver.cpp."""

    def __init__(self, process):
        self.process = process

    def ask(self, call, **request):
        print(
            json.dumps(request | {"call": call}, default=str), file=self.process.stdin, flush=True
        )
        return json.loads(self.process.stdout.readline())

    def __call__(self, call, **request):
        answer = self.ask(call, **request)
        assert "result" in answer, answer
        return answer["result"]

    def refusal(self, call, **request):
        answer = self.ask(call, **request)
        assert "refusal" in answer, answer
        return answer["refusal"]


@pytest.fixture
def driver():
    program = Path(HONE).parents[1] / "tests/bin/text_driver"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([program], encoding="utf-8", **pipes) as process:
        yield Driver(process)


@pytest.fixture(scope="session")
def small_tokenizer_json():
    """A byte-level BPE that adds a BOS, as Llama 3's does."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(SAMPLE, trainer)
    return tokenizer.to_str()


@pytest.fixture
def make_folder(tmp_path, small_tokenizer_json):
    """Saves the small tokenizer, after `change` has edited its tokenizer.json."""

    def make(template=None, change=None, **config):
        folder = tmp_path / f"tokenizer-{len(list(tmp_path.iterdir()))}"
        folder.mkdir()
        content = json.loads(small_tokenizer_json)
        if change:
            change(content)
        (folder / "tokenizer.json").write_text(json.dumps(content))
        defaults = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": "<s>",
            "eos_token": "</s>",
        }
        (folder / "tokenizer_config.json").write_text(json.dumps(defaults | config))
        if template is not None:
            (folder / "chat_template.jinja").write_text(template)
        return folder

    return make
