"""Recorded loss curves of each family, task, optimizer and mesh, which a refactoring must keep.

Other tests compare hone with outside oracles, within their rounding. These hold it to itself,
within 1e-6. After a change that is meant to move the numbers, record them with --record-curves.
"""

import json
import platform
from pathlib import Path

import pytest
from support import oracle
from support.policies import PROMPTS, SHARE_OF_LETTERS
from support.runs import TINY, Run, merged

RECORDED = Path(__file__).with_name("curves.json")
# Each instruction set rounds in its own way.
SAME_EVERYWHERE = {"HONE_ISA": "avx2", "ATEN_CPU_CAPABILITY": "avx2"}
OPTIMIZERS = (
    "adam sgd adadelta adafactor adagrad adamax asgd lamb lion muon nadam radam rmsprop rprop"
)
PAIRS = [{"prompt": "Say " + "a" * i, "chosen": " yes" * i, "rejected": " no"} for i in range(1, 9)]
TEXT = {"model": {"architecture": TINY | {"vocab_size": 257}}}
EXPERTS = {"architecture": oracle.FAMILIES["granitemoe"]}
GRPO = {"rewards": ["rewards.py"], "num_generations": 4, "max_new_tokens": 8, "num_iterations": 2}

CASES = (
    {family: {"architecture": keys} for family, keys in oracle.FAMILIES.items()}
    | {name: {"optimizer": {"name": name}} for name in OPTIMIZERS.split()}
    | {
        "dropout": {"model": {"dropout": 0.1, "architecture": TINY | {"attention_dropout": 0.2}}},
        "qlora": {"model": {"lora": {"dora": True, "dropout": 0.1}, "quantize": "nf4"}},
        "balance": EXPERTS | {"train": {"balance_loss": 0.1, "remat": "full"}},
        "pretrain": TEXT
        | {"task": "pretrain", "rows": [{"text": "abc " * i} for i in range(1, 40)]},
        "dpo": TEXT | {"task": "dpo", "dpo": {}, "rows": PAIRS},
        "orpo": TEXT | {"task": "dpo", "dpo": {"loss": "orpo"}, "rows": PAIRS},
        "grpo": TEXT | {"task": "grpo", "grpo": GRPO | {"beta": 0.1}, "rows": PROMPTS},
        "gspo": TEXT | {"task": "grpo", "grpo": GRPO | {"ratio": "sequence"}, "rows": PROMPTS},
        "distill": {"task": "distill", "distill": {"teacher": "teacher/final", "alpha": 0.5}},
        "dp": {"mesh": {"dp": 2}},
        "fsdp and tp": EXPERTS | {"mesh": {"fsdp": 2, "tp": 2}},
    }
)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the curves are those of AVX2")
@pytest.mark.parametrize("case", CASES)
def test_the_curve_is_the_recorded_one(case, policy, tmp_path, request):
    sections = merged({"train": {"steps": 6, "micro_batch_tokens": 48}}, CASES[case])
    if "rows" in sections:
        sections["tokenizer"] = {"source": str(policy)}
    (tmp_path / "rewards.py").write_text(SHARE_OF_LETTERS)
    if case == "distill":
        Run(tmp_path, "teacher", seed=1).train(env=SAME_EVERYWHERE)
    losses = Run(tmp_path, **sections).train(env=SAME_EVERYWHERE, cwd=tmp_path).column("loss")

    curves = json.loads(RECORDED.read_text())
    if request.config.getoption("--record-curves"):
        curves[case] = [float(f"{loss:.9g}") for loss in losses]
        lines = (f" {json.dumps(name)}: {json.dumps(curve)}" for name, curve in curves.items())
        RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    assert losses == pytest.approx(curves[case], rel=1e-6, abs=1e-6)
