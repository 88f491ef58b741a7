import json
import math
import re
import subprocess
from collections import Counter

import pytest
import transformers
from support import oracle
from support.outside import SMOLLM, downloaded, shared
from support.program import HONE, ROOT, hone


@pytest.mark.outside
def test_quickstart_changes_the_answers(tmp_path, monkeypatch):
    downloaded(SMOLLM)
    monkeypatch.setenv("HONE_OUTPUT_DIR", str(tmp_path / "run"))
    command = ["examples/quickstart/run", HONE, "train.epochs=1"]
    out = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    before, after = map(float, re.findall(r" eval +([0-9.]+)", out))
    assert after < before / 1.5
    assert (out.count("before: Arr"), out.count("after:  Arr")) == (0, 3)


def test_a_small_gpt_learns_from_a_text_file(tmp_path):
    file, run = shared("data/tinyshakespeare/input.txt"), tmp_path / "run"
    overrides = [f"data.train={file}", f"output_dir={run}", "train.steps=150"]
    hone("train", ROOT / "examples/pretrain/gpt.yaml", *overrides, "schedule.warmup_steps=20")
    text = file.read_text()
    shares = [count / len(text) for count in Counter(text).values()]
    last = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["eval_loss"] < 0.85 * -sum(share * math.log(share) for share in shares)

    flags = ["--prompt", "ROMEO:", "--temperature", 1, "--max-tokens", 60, "--json"]
    sample = json.loads(hone("generate", run, *flags).stdout)
    tokenizer = transformers.AutoTokenizer.from_pretrained(run / "final")
    assert tokenizer("ROMEO:")["input_ids"] == sample["prompt_ids"]
    assert tokenizer.decode(sample["ids"]) == sample["text"]
    scores = oracle.logits(oracle.load_model(run / "final"), [sample["prompt_ids"] + sample["ids"]])
    expected = [scores[5 + i].log_softmax(-1)[id].item() for i, id in enumerate(sample["ids"])]
    assert sample["log_probabilities"] == pytest.approx(expected, abs=1e-4)
