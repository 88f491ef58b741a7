"""Training and evaluation against transformers, peft and torch.optim."""

import json
import math

import pytest
import torch
import transformers
from support import oracle
from support.outside import DISTILGPT2, SMOLLM, downloaded, shared
from support.program import hone
from support.runs import Run, token_rows, write_rows

ROWS = token_rows(22)


def assert_trains_alike(folder, source, model, rows, theirs, *, batch_size=4, rate=3e-3, **extra):
    run = Run(
        folder,
        source=source,
        rows=rows,
        data={"batch_size": batch_size, "shuffle": False},
        optimizer={"learning_rate": rate, "weight_decay": 0.1, "max_grad_value": extra.get("clip")},
        schedule={"name": "cosine", "warmup_steps": 3},
        train={"steps": 20, "threads": 2},
        model=extra.get("keys", {}),
    ).train()
    expected = oracle.train(
        model,
        theirs,
        steps=20,
        batch_size=batch_size,
        rate=rate,
        warmup=3,
        decay=0.1,
        max_value=extra.get("clip"),
    )
    assert run.column("step") == list(range(1, 21))
    for name, tolerance in {"loss": 1e-3, "grad_norm": 1e-2, "learning_rate": 1e-12}.items():
        assert run.column(name) == pytest.approx([line[name] for line in expected], abs=tolerance)
    return run


def assert_same_weights(folder, model):
    ours = oracle.load_model(folder).state_dict()
    for name, theirs in model.state_dict().items():
        # A key's bias has no true gradient, and Adam magnifies the rounding that stands for one.
        if not name.endswith("c_attn.bias"):
            torch.testing.assert_close(ours[name], theirs, atol=1e-4, rtol=0, msg=name)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tie_word_embeddings": True, "pad_token_id": 5, "dtype": torch.bfloat16},
        {"family": "gpt2"},
    ],
    ids=str,
)
def test_every_weight(options, tmp_path):
    base = oracle.make_model(tmp_path / "base", **options)
    model = oracle.load_model(base)
    run = assert_trains_alike(tmp_path, base, model, ROWS, ROWS)
    assert_same_weights(run.final, model)
    assert run.column("tokens")[0] == sum(len(row["input_ids"]) for row in ROWS[:4])


def test_frozen_patterns_and_clipping_by_value(tmp_path):
    base = oracle.make_model(tmp_path / "base")
    model = oracle.load_model(base)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(not any(p in name for p in ("layers.0.", "norm.", "embed_tokens")))
    keys = {"freeze": ["layers.0", "*norm", "embed_tokens"]}
    run = assert_trains_alike(tmp_path, base, model, ROWS, ROWS, keys=keys, clip=2e-3)
    assert_same_weights(run.final, model)


@pytest.mark.parametrize(
    ("family", "targets"),
    [("llama", "all-linear"), ("llama", ["k_proj", "lm_head"]), ("gpt2", "all-linear")],
    ids=str,
)
def test_lora(family, targets, tmp_path):
    base = oracle.make_model(tmp_path / "base", family)
    model = oracle.make_adapter(tmp_path / "adapter", base, noise=0, target_modules=targets)
    keys = {"lora": {"rank": 4, "alpha": 8, "targets": targets}}
    run = assert_trains_alike(tmp_path, tmp_path / "adapter", model, ROWS, ROWS, keys=keys)
    ids = [ROWS[0]["input_ids"]]
    oracle.assert_same_logits(
        oracle.hone_logits(run.path, ids, tmp_path), oracle.logits(model, ids)
    )


def short_problems(count):
    lines = shared("data/gsm8k/test.jsonl").read_text().splitlines()
    return [json.loads(line) for line in sorted(lines, key=len)[:count]]


@pytest.mark.outside
def test_lora_on_chats_with_a_real_model(tmp_path):
    base = downloaded(SMOLLM)
    # AutoTokenizer would leave out the file's split at digits; see docs/reference/text.md.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(base)
    chats, tokens = [], []
    for problem in short_problems(10):
        texts = {"system": "Solve.", "user": problem["question"], "assistant": problem["answer"]}
        chat = [{"role": role, "content": text} for role, text in texts.items()]
        ids = tokenizer.apply_chat_template(chat)["input_ids"]
        prompt = len(
            tokenizer.apply_chat_template(chat[:2], add_generation_prompt=True)["input_ids"]
        )
        chats.append({"messages": chat})
        # The template ends a turn with its stop token and a newline.
        tokens.append({"input_ids": ids, "labels": [-100] * prompt + ids[prompt:-1] + [-100]})
    model = oracle.make_adapter(tmp_path / "adapter", base, noise=0)
    keys = {"lora": {"rank": 4, "alpha": 8}}
    run = assert_trains_alike(
        tmp_path, tmp_path / "adapter", model, chats, tokens, batch_size=1, rate=2e-4, keys=keys
    )
    ids = [tokens[0]["input_ids"]]
    ours = oracle.hone_logits(run.path, ids, tmp_path)
    oracle.assert_same_logits(ours, oracle.logits(oracle.load_adapter(run.final, base), ids))
    hone("export", run.path, tmp_path / "merged", "--merge")
    oracle.assert_same_logits(ours, oracle.logits(oracle.load_model(tmp_path / "merged"), ids))
    exported = transformers.AutoTokenizer.from_pretrained(tmp_path / "merged")
    assert exported.apply_chat_template(chats[0]["messages"])["input_ids"] == ids[0]


@pytest.mark.outside
def test_every_weight_on_text_with_a_real_model(tmp_path):
    base = downloaded(DISTILGPT2)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    texts = [{"text": problem["question"]} for problem in short_problems(20)]
    ids = [[*tokenizer(row["text"])["input_ids"], tokenizer.eos_token_id] for row in texts]
    tokens = [{"input_ids": row, "labels": row} for row in ids]
    model = oracle.load_model(base)
    keys = {"dropout": 0}  # As in the oracle.
    assert_trains_alike(tmp_path, base, model, texts, tokens, batch_size=2, rate=2e-5, keys=keys)


def token_scores(model, rows):
    """For each row, its scored tokens' losses and whether each was the likeliest."""
    for row in rows:
        logits, labels = (
            oracle.logits(model, [row["input_ids"]])[:-1],
            torch.tensor(row["labels"][1:]),
        )
        logits, labels = logits[labels >= 0], labels[labels >= 0]
        losses = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
        yield losses, logits.argmax(-1) == labels


@pytest.mark.parametrize(
    ("reduction", "reduce"),
    [
        ("token_mean", lambda rows: torch.cat(rows).mean()),
        ("sequence_mean", lambda rows: torch.stack([row.mean() for row in rows]).mean()),
        ("row_sum", lambda rows: torch.cat(rows).sum() / len(rows)),
    ],
)
def test_loss_reductions_hold_when_each_row_is_a_micro_batch(reduction, reduce, tmp_path):
    base = oracle.make_model(tmp_path / "base")
    train = {"steps": 1, "loss_reduction": reduction, "micro_batch_tokens": 1}
    run = Run(tmp_path, source=base, data={"batch_size": 22}, train=train).train()
    model = oracle.load_model(base)
    losses = []
    for row in ROWS:
        logits = model(input_ids=torch.tensor([row["input_ids"]])).logits[0, :-1]
        labels = torch.tensor(row["labels"][1:])
        losses.append(
            torch.nn.functional.cross_entropy(logits, labels, reduction="none")[labels >= 0]
        )
    loss = reduce(losses)
    loss.backward()
    norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in model.parameters()])
    assert run.column("loss") == pytest.approx([loss.item()], rel=1e-5)
    assert run.column("grad_norm") == pytest.approx([norm.item()], rel=1e-4)


def test_named_sets_during_training_and_over_checkpoints(tmp_path):
    sets = {"short": token_rows(5, longest=8, seed=1), "long": token_rows(300, seed=2)}
    files = {name: write_rows(tmp_path / f"{name}.jsonl", rows) for name, rows in sets.items()}
    run = Run(
        tmp_path,
        data={"eval": files},
        train={"steps": 12, "eval_every": 5},
        checkpoint={"every": 5},
        model={"dropout": 0.2},
    ).train()
    logged = {line["step"]: line for line in run.metrics() if "eval_loss" in line}
    assert list(logged) == [5, 10, 12]

    model, everything = oracle.load_model(run.final), []
    for name, rows in sets.items():
        losses, correct = map(torch.cat, zip(*token_scores(model, rows), strict=True))
        everything.append(losses)
        assert logged[12][f"eval_{name}_loss"] == pytest.approx(losses.mean().item(), rel=1e-5)
        assert logged[12][f"eval_{name}_accuracy"] == pytest.approx(correct.float().mean().item())
    assert logged[12]["eval_loss"] == pytest.approx(torch.cat(everything).mean().item(), rel=1e-5)
    assert logged[12]["eval_perplexity"] == pytest.approx(math.exp(logged[12]["eval_loss"]))

    table = json.loads(hone("eval", run.file, "--json").stdout)
    assert [row["step"] for row in table] == [5, 5, 10, 10, 12, 12]
    for row in table:
        assert row["loss"] == pytest.approx(logged[row["step"]][f"eval_{row['set']}_loss"])
    chosen = hone("eval", run.file, "--checkpoint", "step-1*", "--checkpoint", "base").stdout
    names = [line.split()[0].split("/")[-1] for line in chosen.splitlines()[1::2]]
    assert names == ["step-10", "step-12", "base"]
