"""Distillation against TRL's divergence, differentiated by PyTorch."""

import pytest
import torch
from support import oracle, policies
from support.program import refusal
from support.runs import Run, token_rows
from trl.experimental.gkd import GKDTrainer

ROWS = token_rows(4)


@pytest.mark.parametrize(
    ("student", "keys", "kernels"),
    [
        ("llama", {}, "fused"),
        ("llama", {"divergence": "reverse", "temperature": 2.0}, "fused"),
        ("gemma2", {"temperature": 0.5, "alpha": 0.7}, "fused"),
        ("gemma2", {"divergence": "reverse", "temperature": 2.0}, "reference"),
    ],
    ids=str,
)
def test_loss_and_gradients(student, keys, kernels, tmp_path):
    base = oracle.make_model(tmp_path / "student", student)
    # Like the larger Qwen models, it has more rows than there are tokens.
    teacher = oracle.make_model(tmp_path / "teacher", "qwen3", hidden_size=48, vocab_size=104)
    sections = {
        "optimizer": policies.DESCENT | {"learning_rate": 1},
        "schedule": {"name": "constant", "warmup_steps": 0},
    }
    run = Run(
        tmp_path,
        source=base,
        rows=ROWS,
        task="distill",
        distill=keys | {"teacher": str(teacher)},
        **sections,
    )
    run.train("train.steps=1", "train.micro_batch_tokens=40", f"train.kernels={kernels}")

    model, batch = oracle.load_model(base), oracle.padded(ROWS)
    output = model(**batch)
    with torch.no_grad():
        taught = oracle.load_model(teacher)(**batch).logits[:, :-1, :97]
    temperature, alpha = keys.get("temperature", 1), keys.get("alpha", 1)
    kl = GKDTrainer.generalized_jsd_loss(
        output.logits[:, :-1],
        taught,
        batch["labels"][:, 1:],
        beta=int("divergence" in keys),
        temperature=temperature,
    )
    loss = alpha * temperature**2 * kl + (1 - alpha) * output.loss
    loss.backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    assert run.column("kl") + run.column("loss") == pytest.approx(
        [kl.item(), loss.item()], rel=1e-5
    )
    policies.assert_same_change(run.final, model, base)


def test_a_teacher_with_other_tokens_is_refused(tmp_path):
    student, teacher = (policies.make_policy(tmp_path / name) for name in ("student", "teacher"))
    tokenizer = teacher / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace('"a"', '"aa"'))
    run = Run(tmp_path, source=student, task="distill", distill=str(teacher))
    assert 'token 64 is "aa"' in refusal("train", run.file)
    small = oracle.make_model(tmp_path / "small")
    assert "has 97 tokens" in refusal("train", run.file, f"distill.teacher={small}")
