"""KTO against TRL's trainer."""

import json

import datasets
import pytest
import trl
from support import policies
from support.meshes import compare
from support.outside import shared
from support.program import hone, refusal
from support.runs import Run, contents, merged, write_rows

ROWS = [
    {"prompt": f"Is {i} odd?", "completion": " Yes" + "!" * i, "label": i % 3 > 0} for i in range(4)
]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return policies.make_policy(tmp_path_factory.mktemp("base"))


def kto_run(folder, source, name="run", rows=ROWS, **sections):
    defaults = {"optimizer": policies.DESCENT | {"learning_rate": 0.2}, "train": {"steps": 4}}
    defaults |= {"schedule": {"name": "constant", "warmup_steps": 0}, "data": {"shuffle": False}}
    return Run(folder, name, source=source, rows=rows, task="kto", **merged(defaults, sections))


@pytest.mark.parametrize("loss", ["kto", "apo_zero_unpaired"])
def test_losses_and_gradients_are_trls(loss, base, tmp_path):
    keys = {"beta": 0.3, "desirable_weight": 2.0, "undesirable_weight": 0.7}
    # The order decides which prompt meets which other completion, and TRL shuffles first.
    rows = list(datasets.Dataset.from_list(ROWS).shuffle(seed=42))
    run = kto_run(tmp_path, base, rows=rows, kto=keys | {"loss": loss})
    run.train("train.micro_batch_tokens=40")
    keys |= {"per_device_train_batch_size": 4, "max_steps": 4, "learning_rate": 0.2}
    arguments = trl.KTOConfig(**policies.trainer_arguments(tmp_path), **keys, loss_type=loss)
    trainer = trl.KTOTrainer(
        str(base), args=arguments, train_dataset=datasets.Dataset.from_list(ROWS)
    )
    trainer.train()
    names = {name: name for name in ("loss", "grad_norm", "kl")}
    for name, theirs in (names | {it: f"rewards/{it}" for it in ("chosen", "rejected")}).items():
        expected = policies.logged(trainer, theirs)
        assert run.column(name) == pytest.approx(expected, rel=1e-3, abs=1e-5), name
    assert (max(run.column("kl")) > 0.1) == (loss == "kto")
    policies.assert_same_change(run.final, trainer.model, base)


def test_a_resume_and_a_mesh_change_nothing(base, tmp_path):
    sections = {"model": {"lora": {"rank": 4}}, "data": {"eval": str(tmp_path / "alone.jsonl")}}
    alone, _ = compare(lambda name: kto_run(tmp_path, base, name, **sections), "{fsdp: 2}")
    broken = kto_run(tmp_path, base, "broken", **sections).train("train.steps=2").train()
    assert contents(broken.final) == contents(alone.final)
    assert broken.metrics()[-1]["eval_loss"] == alone.metrics()[-1]["eval_loss"] < 0.5


@pytest.mark.parametrize(
    ("good", "bad"), [("TRUE", "0"), ("Yes", "no "), ("👍", "👎"), ("1", "-1")]
)
def test_labels_as_a_spreadsheet_saves_them(good, bad, base, tmp_path):
    table = tmp_path / "rows.csv"
    table.write_text(f"\ufeffPrompt;Completion;Label\r\na;b;{good}\r\nc;d;{bad}\r\n")
    shown = hone("data", kto_run(tmp_path, base).file, f"data.train={table}", "--json")
    assert [it["label"] for it in json.loads(shown.stdout)["train"]["examples"]] == [
        "true",
        "false",
    ]
    assert "not read" not in shown.stderr
    assert "task: kto" in hone("init", table, f"model.source={base}", "-o", "-").stdout
    fine_tune = Run(tmp_path, "sft", source=base, rows=ROWS).file
    assert "set `task: kto`" in refusal("data", fine_tune, f"data.train={table}")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"prompt": "a", "completion": "b"}, ":5: no column `label`"),
        (ROWS[0] | {"label": "maybe"}, ':5: `label` is "maybe"; write true'),
        (ROWS[0] | {"label": None}, ":5: `label` is null"),
        ({"text": "a", "label": True}, ":5: KTO needs a prompt"),
    ],
)
def test_bad_rows(row, message, base, tmp_path):
    assert message in refusal("train", kto_run(tmp_path, base, rows=[*ROWS, row]).file)


def test_init_knows_each_kind_of_labelled_rows(base, tmp_path):
    texts = write_rows(tmp_path / "texts.jsonl", [{"text": "a", "label": it} for it in "xy"])
    for rows, task in {shared("cases/kto-label/rows.jsonl"): "kto", texts: "reward"}.items():
        assert f"task: {task}" in hone("init", rows, f"model.source={base}", "-o", "-").stdout
