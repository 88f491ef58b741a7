"""Tiny models with a tokenizer, and runs of GRPO on them."""

import json

import torch
import transformers

from support import oracle
from support.runs import Run, merged

PROMPTS = [{"prompt": "Say " + "a" * i, "answer": str(i)} for i in range(1, 7)]
SHARE_OF_LETTERS = """
def letters(completions, **_):
    return [sum(c.isascii() and c.isalpha() for c in t) / (len(t) + 1) for t in completions]
"""


def make_policy(folder, family="llama"):
    """Samples of it end early about as often as they are cut off at 12 tokens."""
    oracle.make_model(
        folder, family, vocab_size=257, bos_token_id=None, eos_token_id=256, pad_token_id=None
    )
    tokenizer = oracle.make_tokenizer(folder)
    tokenizer.pad_token = tokenizer.eos_token
    tokenizer.save_pretrained(folder)
    oracle.edit_json(folder / "generation_config.json", eos_token_id=list(range(242, 257)))
    return folder


def grpo_run(folder, source, code=SHARE_OF_LETTERS, name="run", rows=PROMPTS, **sections):
    (folder / "rewards.py").write_text(code)
    grpo = {"rewards": [str(folder / "rewards.py")], "num_generations": 4, "max_new_tokens": 12}
    defaults = {"task": "grpo", "grpo": grpo, "data": {"batch_size": 2, "shuffle": False}}
    defaults |= {"schedule": {"name": "constant", "warmup_steps": 0}}
    return Run(folder, name, source=source, rows=rows, **merged(defaults, sections))


def completions(run, step=None):
    lines = map(json.loads, (run.path / "completions.jsonl").read_bytes().splitlines())
    return [line for line in lines if step in (None, line["step"])]


def trainer_arguments(folder):
    """For TRL: plain descent at a constant rate, in fp32, without clipping."""
    keys = {"output_dir": str(folder / "trl"), "use_cpu": True, "bf16": False, "report_to": []}
    keys |= {
        "optim": "sgd",
        "lr_scheduler_type": "constant",
        "max_grad_norm": 1e9,
        "logging_steps": 1,
    }
    return keys | {"save_strategy": "no", "gradient_checkpointing": False, "disable_tqdm": True}


DESCENT = {"name": "sgd", "momentum": 0, "max_grad_norm": None}


def logged(trainer, name):
    return [line[name] for line in trainer.state.log_history if name in line]


def assert_same_change(folder, model, start):
    """Under plain descent, the change of each weight is the sum of its gradients."""
    ours = oracle.load_model(folder).state_dict()
    before = oracle.load_model(start).state_dict()
    for name, theirs in model.state_dict().items():
        bound = 1e-3 * (theirs - before[name]).abs().max() + 3e-7
        torch.testing.assert_close(ours[name], theirs, atol=bound, rtol=0, msg=name)


def tokenizer_of(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)
