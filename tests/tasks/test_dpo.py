"""DPO and its relatives against TRL's trainers."""

import json
import math

import datasets
import pytest
import trl
from support import oracle, policies
from support.program import hone, refusal
from support.runs import Run, contents
from trl.experimental import cpo, orpo

PAIRS = [
    {
        "prompt": f"What is {i} and {i}?",
        "chosen": f" It is {2 * i}" + "!" * i,
        "rejected": " It is" + " no" * (5 - i),
    }
    for i in range(4)
]

PLAIN = ["hinge", "sigmoid_norm", "nca_pair", "bco_pair", "sppo_hard", "apo_zero", "apo_down"]
PLAIN += ["discopop"]
SMOOTHED = ["robust", "exo_pair", "aot", "aot_unpaired", "udpo"]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = policies.make_policy(tmp_path_factory.mktemp("base"))
    template = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<end>{% endfor %}"
    template += "{{ 'a:' if add_generation_prompt }}"
    (folder / "chat_template.jinja").write_text(template)
    return folder


def dpo_run(folder, source, name="run", rows=PAIRS, **sections):
    sections = {
        "optimizer": policies.DESCENT | {"learning_rate": 0.02},
        "train": {"steps": 4},
    } | sections
    # As in TRL, only rows of messages go through the template.
    sections["data"] = {"chat": False} | sections.get("data", {})
    return Run(
        folder,
        name,
        source=source,
        rows=rows,
        task="dpo",
        schedule={"name": "constant", "warmup_steps": 0},
        **sections,
    )


def as_turns(pair):
    roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
    return {key: [{"role": roles[key], "content": text}] for key, text in pair.items()}


def trl_arguments(folder):
    return policies.trainer_arguments(folder) | {
        "per_device_train_batch_size": 4,
        "max_steps": 4,
        "learning_rate": 0.02,
        "beta": 0.3,
    }


@pytest.mark.parametrize(
    ("keys", "rows"),
    [
        ({}, PAIRS),
        ({}, list(map(as_turns, PAIRS))),
        ({"loss": "ipo"}, PAIRS),
        ({"sft_weight": 0.5}, PAIRS),
        *[({"loss": name}, PAIRS) for name in PLAIN],
        *[({"loss": name, "label_smoothing": 0.2}, PAIRS) for name in SMOOTHED],
    ],
    ids=["sigmoid", "chats", "ipo", "sft", *PLAIN, *SMOOTHED],
)
def test_losses_and_gradients_are_trls(keys, rows, base, tmp_path):
    rate = 0.001 if keys.get("loss") == "sppo_hard" else 0.02  # Its squares are steep.
    run = dpo_run(tmp_path, base, rows=rows, dpo=keys | {"beta": 0.3})
    run.train("train.micro_batch_tokens=100", f"optimizer.learning_rate={rate}")
    theirs = {
        "loss_type": [keys.get("loss", "sigmoid"), "sft"],
        "loss_weights": [1, keys.get("sft_weight", 0)],
        "label_smoothing": keys.get("label_smoothing", 0),
    }
    trainer = trl.DPOTrainer(
        str(base),
        args=trl.DPOConfig(**trl_arguments(tmp_path) | {"learning_rate": rate}, **theirs),
        train_dataset=datasets.Dataset.from_list(rows),
    )
    trainer.train()
    for name, their_name in {
        "loss": "loss",
        "grad_norm": "grad_norm",
        "margin": "rewards/margins",
        "chosen": "rewards/chosen",
    }.items():
        assert run.column(name) == pytest.approx(
            policies.logged(trainer, their_name), rel=1e-3, abs=1e-5
        ), name
    policies.assert_same_change(run.final, trainer.model, base)


@pytest.mark.parametrize(("loss", "sft_weight"), [("orpo", 0), ("simpo", 0), ("simpo", 1)])
def test_losses_without_a_reference_are_trls(loss, sft_weight, base, tmp_path):
    # For these TRL puts a BOS before each text, whatever the tokenizer does.
    tokenizer = policies.tokenizer_of(base)
    tokenizer.bos_token = tokenizer.eos_token
    rows = [pair | {"prompt": "<end>" + pair["prompt"]} for pair in PAIRS]
    dpo = {"loss": loss, "beta": 0.3} | ({"sft_weight": sft_weight} if loss == "simpo" else {})
    run = dpo_run(tmp_path, base, rows=rows, dpo=dpo).train("train.micro_batch_tokens=100")
    keys = trl_arguments(tmp_path) | {"remove_unused_columns": False}
    arguments = cpo.CPOConfig(**keys, loss_type="simpo", cpo_alpha=sft_weight)
    trainer = (orpo.ORPOTrainer if loss == "orpo" else cpo.CPOTrainer)(
        oracle.load_model(base),
        orpo.ORPOConfig(**keys) if loss == "orpo" else arguments,
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=tokenizer,
    )
    trainer.train()
    assert run.column("loss") == pytest.approx(policies.logged(trainer, "loss"), rel=1e-5)
    policies.assert_same_change(run.final, trainer.model, base)


def test_label_smoothing_hedges_between_both_orders(base, tmp_path):
    run = dpo_run(tmp_path, base, rows=PAIRS[:1], dpo={"label_smoothing": 0.2}).train()
    expected = [
        0.8 * math.log1p(math.exp(-z)) + 0.2 * math.log1p(math.exp(z)) for z in run.column("margin")
    ]
    assert run.column("loss") == pytest.approx(expected) and run.column("margin")[-1] > 0.1


def test_the_reference_is_the_adapter_that_the_run_began_with(base, tmp_path):
    oracle.make_adapter(tmp_path / "sft", base, noise=0.2)
    sections = {
        "model": {"lora": {"rank": 4, "alpha": 8}},
        "data": {"batch_size": 3, "eval": str(tmp_path / "whole.jsonl")},
    }
    whole = dpo_run(tmp_path, tmp_path / "sft", "whole", **sections).train()
    assert whole.column("loss")[0] == pytest.approx(math.log(2), abs=1e-6)
    run = dpo_run(tmp_path, tmp_path / "sft", **sections).train("train.steps=1").train()
    assert run.column("loss") == whole.column("loss") and contents(run.final) == contents(
        whole.final
    )
    (scores,) = json.loads(hone("eval", whole.file, "--json").stdout)
    assert (
        scores["loss"] == pytest.approx(whole.metrics()[-1]["eval_loss"])
        and scores["accuracy"] == 1
    )
    oracle.make_adapter(tmp_path / "sft", base, noise=0.1)
    assert "reference model has changed" in refusal("train", run.file, "train.steps=6")


def shown(folder, base, rows, *overrides):
    run = dpo_run(folder, base, rows=rows)
    return json.loads(hone("data", run.file, *overrides, "--json").stdout)["train"]


def test_each_way_to_write_a_pair_gives_the_same_rows(base, tmp_path):
    turns = list(map(as_turns, PAIRS))
    whole_chats = [
        {key: row["prompt"] + row[key] for key in ("chosen", "rejected")} for row in turns
    ]
    expected = shown(tmp_path, base, turns)
    assert shown(tmp_path, base, whole_chats) == expected
    assert (
        shown(
            tmp_path,
            base,
            [
                chats | {"prompt": pair["prompt"]}
                for chats, pair in zip(whole_chats, PAIRS, strict=True)
            ],
        )
        == expected
    )
    renamed = [
        {"Q": pair["prompt"], "good": pair["chosen"], "bad": pair["rejected"]} for pair in PAIRS
    ]
    assert (
        shown(
            tmp_path,
            base,
            renamed,
            "data.chat=true",
            "data.columns={prompt: Q, chosen: good, rejected: bad}",
        )
        == expected
    )
    joined = shown(tmp_path, base, [{"chosen": "Is it? Yes", "rejected": "Is it? Yet no"}])
    assert joined == shown(
        tmp_path, base, [{"prompt": "Is it?", "chosen": " Yes", "rejected": " Yet no"}]
    )


def test_each_side_is_cut_alone_and_an_empty_one_is_counted(base, tmp_path):
    counts = shown(tmp_path, base, [*PAIRS, PAIRS[0] | {"rejected": ""}], "data.max_length=30")
    assert (counts["rows"], counts["cut"], counts["dropped"], counts["longest"]) == (4, 3, 1, 57)
    assert "no column `rejected`" in refusal(
        "data", dpo_run(tmp_path, base, rows=[{"prompt": "a", "chosen": "b"}]).file
    )
