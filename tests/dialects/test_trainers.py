"""Configs of TRL, LLaMA-Factory and Axolotl, against TRL's own training."""

import json

import datasets
import pytest
import transformers
import trl
import yaml
from support import oracle, tickets
from support.dialects import converted, metrics_of, note_on, plan
from support.policies import logged, tokenizer_of
from support.program import hone, refusal
from support.runs import write_rows

ROWS = [
    {"instruction": f"Say {word}.", "input": "Twice." * (i % 2), "output": word * (i + 1)}
    for i, word in enumerate(["a", "bc", "def", "g", "hi", "j"])
]
# One step takes every row, so that their order does not matter.
SHARED = {
    "learning_rate": 0.01,
    "weight_decay": 0.1,
    "adam_beta2": 0.95,
    "max_grad_norm": 0.5,
    "gradient_accumulation_steps": 3,
    "warmup_steps": 2,
    "bf16": False,
}
TRAINER = SHARED | {
    "per_device_train_batch_size": 2,
    "num_train_epochs": 6,
    "lr_scheduler_type": "cosine",
}
ALPACA = (
    "Below is an instruction that describes a task{}. Write a response that appropriately "
    "completes the request.\n\n### Instruction:\n{}\n\n{}### Response:\n"
)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tickets.make_base(tmp_path_factory.mktemp("base"))
    oracle.edit_json(folder / "config.json", max_position_embeddings=2048)
    return folder


def write_config(folder, keys):
    (folder / "c.yaml").write_text(yaml.safe_dump(keys))
    return folder / "c.yaml"


def factory_config(folder, rows, entry, **keys):
    (folder / "data").mkdir()
    (folder / "data/mine.json").write_text(json.dumps(rows))
    info = {"mine": {"file_name": "mine.json"} | entry}
    (folder / "data/dataset_info.json").write_text(json.dumps(info))
    usual = {"finetuning_type": "full", "dataset": "mine", "template": "qwen"}
    return write_config(folder, TRAINER | usual | keys)


def axolotl_config(folder, rows, kind, **keys):
    data = [{"path": write_rows(folder / "rows.jsonl", rows), "type": kind}]
    usual = {"datasets": data, "micro_batch_size": 2, "num_epochs": 6}
    return write_config(folder, SHARED | usual | keys)


def as_chat(row):
    asked = "\n".join(filter(None, [row["instruction"], row["input"]]))
    return {
        "prompt": [{"role": "user", "content": asked}],
        "completion": [{"role": "assistant", "content": row["output"]}],
    }


def as_alpaca(row):
    parts = (
        (", paired with an input that provides further context", f"### Input:\n{row['input']}\n\n")
        if row["input"]
        else ("", "")
    )
    return {
        "prompt": ALPACA.format(parts[0], row["instruction"], parts[1]),
        "completion": row["output"],
    }


def assert_trains_as_trl(
    words, rows, base, folder, trainer=trl.SFTTrainer, config=trl.SFTConfig, **more
):
    hone(*words, f"output_dir={folder / 'run'}", "train.threads=1", cwd=folder)
    own = {
        "use_cpu": True,
        "logging_steps": 1,
        "save_strategy": "no",
        "gradient_checkpointing": False,
        "disable_tqdm": True,
    }
    arguments = config(str(folder / "trl"), **TRAINER, **own, **more)
    theirs = trainer(
        str(base),
        args=arguments,
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=tokenizer_of(base),
    )
    theirs.train()
    assert [line["loss"] for line in metrics_of(folder / "run")] == pytest.approx(
        logged(theirs, "loss"), rel=2e-4
    )


def test_a_config_of_trl_trains_to_its_loss(base, tmp_path):
    rows = [as_chat(row) for row in ROWS]
    data = [{"path": "json", "data_files": write_rows(tmp_path / "rows.jsonl", rows)}]
    file = write_config(
        tmp_path, TRAINER | {"model_name_or_path": str(base), "datasets": data, "learning_rate": 1}
    )
    assert_trains_as_trl(
        ["trl", "sft", "--config", file, "--learning_rate", "0.01"], rows, base, tmp_path
    )


def test_dpo_of_trl_is_known_by_its_keys_and_trains_to_its_loss(base, tmp_path):
    rows = [
        {"prompt": row["instruction"], "chosen": row["output"], "rejected": "no"} for row in ROWS
    ]
    keys = {
        "model_name_or_path": str(base),
        "dataset_name": write_rows(tmp_path / "rows.jsonl", rows),
        "beta": 0.02,
    }
    assert_trains_as_trl(
        ["train", write_config(tmp_path, TRAINER | keys)],
        rows,
        base,
        tmp_path,
        trl.DPOTrainer,
        trl.DPOConfig,
        beta=0.02,
    )


def save_judge(base, folder):
    judge = transformers.AutoModelForSequenceClassification.from_pretrained(base, num_labels=1)
    judge.save_pretrained(folder / "judge")
    tokenizer_of(base).save_pretrained(folder / "judge")


def test_a_reward_model_of_trl_trains_to_its_loss(base, tmp_path):
    rows = [{"chosen": row["instruction"] + row["output"], "rejected": "no"} for row in ROWS]
    save_judge(base, tmp_path)
    keys = {"center_rewards_coefficient": 0.1}
    inputs = {
        "model_name_or_path": "judge",
        "dataset_name": write_rows(tmp_path / "rows.jsonl", rows),
    }
    words = ["trl", "reward", "--config", write_config(tmp_path, TRAINER | keys | inputs)]
    assert_trains_as_trl(
        words, rows, tmp_path / "judge", tmp_path, trl.RewardTrainer, trl.RewardConfig, **keys
    )


@pytest.mark.parametrize(
    ("command", "theirs", "section", "ours"),
    [
        ("kto", {"undesirable_weight": 2}, "kto", {"undesirable_weight": 2}),
        ("grpo", {"reward_funcs": ["a.b"], "entropy_coef": 0.1}, "grpo", {"entropy_weight": 0.1}),
        ("dpo", {"loss_type": "hinge"}, "dpo", {"loss": "hinge"}),
        ("rloo", {"reward_model_name_or_path": "a/b"}, "grpo", {"variant": "rloo"}),
        (
            "grpo",
            {"reward_model_name_or_path": "a/b", "loss_type": "cispo", "epsilon_high": 5},
            "grpo",
            {"clip": "weight", "epsilon_high": 4},
        ),
    ],
)
def test_trls_other_commands_are_converted(command, theirs, section, ours, base, tmp_path):
    file = write_config(tmp_path, {"model_name_or_path": str(base), "dataset_name": "a/c"} | theirs)
    assert converted("trl", command, "--config", file)[section].items() >= ours.items()


def test_a_config_of_llama_factory_trains_to_trls_loss(base, tmp_path):
    rows = [
        {"ask": row["instruction"], "input": row["input"], "say": row["output"]} for row in ROWS
    ]
    entry = {"columns": {"prompt": "ask", "response": "say"}}
    keys = {"model_name_or_path": str(base), "max_samples": 6}
    assert_trains_as_trl(
        ["llamafactory", "train", factory_config(tmp_path, rows + rows[:2], entry, **keys)],
        [as_chat(row) for row in ROWS],
        base,
        tmp_path,
    )


def test_a_config_of_axolotl_trains_to_trls_loss(base, tmp_path):
    data = [
        {
            "path": write_rows(tmp_path / "rows.jsonl", ROWS * 2),
            "type": "alpaca",
            "split": "train[:50%]",
        }
    ]
    keys = {
        "base_model": str(base),
        "datasets": data,
        "micro_batch_size": 2,
        "num_epochs": 6,
        "adapter": None,
        "wandb_project": None,
    }
    assert_trains_as_trl(
        ["axolotl", "train", write_config(tmp_path, SHARED | keys)],
        [as_alpaca(row) for row in ROWS],
        base,
        tmp_path,
    )


@pytest.mark.parametrize("trainer", ["axolotl", "llamafactory"])
def test_their_reward_models_train_to_trls_loss(trainer, base, tmp_path):
    save_judge(base, tmp_path)
    rows = [
        {
            "system": "Be brief.",
            "input": it["instruction"],
            "chosen": it["output"],
            "rejected": "no",
            "margin": 5,  # Neither reads it.
        }
        for it in ROWS
    ]
    if trainer == "axolotl":
        more = {"center_rewards_coefficient": 0.1}
        keys = {"base_model": "judge", "reward_model": True, "num_labels": 1} | more
        file = axolotl_config(tmp_path, rows, "bradley_terry.chat_template", **keys)
    else:
        more = {}
        columns = {"prompt": "input", "query": None, "system": "system"}
        entry = {"ranking": True, "columns": columns}
        file = factory_config(tmp_path, rows, entry, model_name_or_path="judge", stage="rm")
    chats = [
        {
            side: [
                {"role": role, "content": row[column]}
                for role, column in [("system", "system"), ("user", "input"), ("assistant", side)]
            ]
            for side in ("chosen", "rejected")
        }
        for row in rows
    ]
    judge = tmp_path / "judge"
    assert_trains_as_trl(
        [trainer, "train", file],
        chats,
        judge,
        tmp_path,
        trl.RewardTrainer,
        trl.RewardConfig,
        **more,
    )


def curve_of(folder, name, *words):
    hone(*words, f"output_dir={name}", "data.shuffle=false", cwd=folder)
    return [line["loss"] for line in metrics_of(folder / name)]


@pytest.mark.parametrize(
    "kind",
    ["alpaca", "sharegpt", "chatml.argilla", "llama3.intel", "chatml.ultra", "llama3.argilla_chat"],
)
def test_their_kto_trains_as_trls_config_does(kind, base, tmp_path):
    """test_kto.py compares the loss with TRL's, which estimates the KL by micro-batch."""
    chats = [as_chat(row) | {"label": i % 3 > 0} for i, row in enumerate(ROWS)]
    asked = {"chatml.argilla": "instruction", "llama3.intel": "question"}.get(kind, "prompt")
    rows = [
        {"completion": it["prompt"] + it["completion"], "label": it["label"]}
        if kind in ("sharegpt", "llama3.argilla_chat")
        else it
        | {
            "prompt": None,
            asked: it["prompt"][0]["content"],
            "completion": it["completion"][0]["content"],
        }
        for it in chats
    ]
    if "." in kind:
        keys = {"rl": "kto", "rl_beta": 0.5, "kto_desirable_weight": 2, "kto_undesirable_weight": 3}
        file = axolotl_config(tmp_path, rows, kind, base_model=str(base), **keys)
    else:
        rows = [{"good" if key == "label" else key: row[key] for key in row} for row in rows]
        columns = {"prompt": "prompt", "response": "completion", "messages": "completion"}
        entry = {"formatting": kind, "columns": columns | {"kto_tag": "good"}}
        keys = {"stage": "kto", "pref_beta": 0.5, "kto_chosen_weight": 2, "kto_rejected_weight": 3}
        file = factory_config(tmp_path, rows, entry, model_name_or_path=str(base), **keys)
    theirs = curve_of(tmp_path, "theirs", "train", file)
    keys = {"beta": 0.5, "desirable_weight": 2, "undesirable_weight": 3}
    keys |= {
        "model_name_or_path": str(base),
        "dataset_name": write_rows(tmp_path / "chats.jsonl", chats),
    }
    file = write_config(tmp_path, TRAINER | keys)
    assert theirs == curve_of(tmp_path, "trls", "trl", "kto", "--config", file)
    assert theirs[-1] < theirs[0] == pytest.approx((4 * 2 + 2 * 3) / 6 / 2)


def test_each_set_of_llama_factory_is_read_by_its_own_columns_alone(base, tmp_path):
    decoys = {"output": "DECOY", "label": True, "system": "DECOY", "history": [["DECOY", "DECOY"]]}
    turns = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yo"}]
    own = [{"from": "system", "value": "Own"}, *turns]
    alpaca = {"prompt": "ask", "response": "final", "system": "sys", "kto_tag": "ok"}
    rows = [decoys | {"ask": "A", "input": "b", "final": "Real", "ok": False, "sys": ""}]
    keys = {"model_name_or_path": str(base), "stage": "kto", "dataset": "mine,chats"}
    file = factory_config(tmp_path, rows, {"columns": alpaca}, **keys)
    chats = [decoys | {"talk": it, "sys": "Column", "fine": True} for it in (turns, own)]
    columns = {"messages": "talk", "system": "sys", "kto_tag": "fine"}
    entry = {"file_name": "chats.jsonl", "formatting": "sharegpt", "columns": columns}
    write_rows(tmp_path / "data/chats.jsonl", chats)
    oracle.edit_json(tmp_path / "data/dataset_info.json", chats=entry)
    for more, times in (([], 1), (["eval_dataset=chats"], 2)):
        shown = hone("data", file, *more, "data.shuffle=false", cwd=tmp_path).stdout
        assert "DECOY" not in shown and "⟦Real" in shown and "A\nb" in shown
        assert [shown.count(it) / times for it in ("Column", "Own", "⟦Yo")] == [1, 1, 2]
    assert "same columns" in refusal("data", file, "eval_dataset=mine,chats", cwd=tmp_path)


@pytest.mark.parametrize("method", ["kto", "dpo"])
def test_axolotls_own_formats_for_answers(method, base, tmp_path):
    rows = [{"q": "Why?", "sys": "Be", "a": "So", "rejected": "No", "ok": False, "prompt": "DECOY"}]
    kind = {"field_prompt": "q", "field_system": "sys", "prompt_format": "[{system}] {prompt} "}
    answer = "completion" if method == "kto" else "chosen"
    kind |= {f"field_{answer}": "a", f"{answer}_format": f"{{{answer}}}!", "field_label": "ok"}
    file = axolotl_config(tmp_path, rows, kind, base_model=str(base), rl=method)
    shown = hone("data", file).stdout
    assert "[Be] Why? ⟦So!" in shown and ("⟦No" in shown) == (method == "dpo")


def test_their_simpo_and_orpo_are_converted(tmp_path):
    keys = {"base_model": "a/b", "rl_beta": 2, "simpo_gamma": 1.5}
    simpo = {"loss": "simpo", "beta": 2, "margin": 1.5}
    file = axolotl_config(tmp_path, [], "chat_template", rl="simpo", **keys)
    assert converted(file)["dpo"] == simpo | {"sft_weight": 1}
    file = axolotl_config(tmp_path, [], "chat_template", rl="orpo", orpo_alpha=0.3, **keys)
    assert converted(file)["dpo"] == {"loss": "orpo", "beta": 2}
    keys = {"stage": "dpo", "pref_loss": "simpo", "pref_beta": 2, "simpo_gamma": 1.5}
    keys |= {"model_name_or_path": "a/b", "dataset_dir": str(tmp_path / "data")}
    assert converted(factory_config(tmp_path, [], {"ranking": True}, **keys))["dpo"] == simpo


def test_an_axolotl_format_and_adapter_are_converted(base, tmp_path):
    kind = {
        "system_prompt": "Be {{ it }}.",
        "system_format": "[{system}] ",
        "field_output": "input",
        "field_input": "output",
        "format": "{{{instruction}}} {input}:",
    }
    keys = {
        "base_model": str(base),
        "datasets": [{"path": write_rows(tmp_path / "rows.jsonl", ROWS[1:2]), "type": kind}],
        "learning_rate": 1e-4,
    }
    keys |= {
        "adapter": "qlora",
        "load_in_4bit": True,
        "lora_r": 4,
        "lora_alpha": 8,
        "lora_target_linear": True,
        "optimizer": "adamw_bnb_8bit",
        "tf32": True,
    }
    file = write_config(tmp_path, keys)
    assert "[Be {{ it }}.] {Say bc.} bcbc:" in hone("data", file).stdout
    config = converted(file)
    assert (
        config["model"]["quantize"],
        config["model"]["lora"]["rank"],
        config["optimizer"]["state_bits"],
    ) == ("nf4", 4, 8)
    assert note_on(plan(file), "tf32")


def test_trls_text_field_is_read_before_other_columns(base, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [ROWS[0] | {"text": "All of it."}])
    keys = {"model_name_or_path": str(base), "dataset_name": rows, "dataset_text_field": "text"}
    assert "A⟦ll of it.<end>⟧" in hone("data", write_config(tmp_path, keys)).stdout


def test_grpo_of_trl_counts_prompts_and_names_its_rewards():
    flags = [
        "--model_name_or_path",
        "a/b",
        "--dataset_name",
        "c/d",
        "--reward_funcs",
        "my.rewards.short",
        "accuracy_reward",
    ]
    config = converted("trl", "grpo", *flags, "--gradient_accumulation_steps", 4, "--use_peft")
    assert config["data"]["batch_size"] == 4
    assert config["data"]["train"] == [{"path": "hf://datasets/c/d?split=train"}]
    assert [it["name"] for it in config["grpo"]["rewards"]] == ["my/rewards.py:short", "math"]
    assert (
        config["grpo"]["beta"],
        config["grpo"]["average"],
        config["optimizer"]["learning_rate"],
    ) == (0, "token", 1e-6)


AXOLOTL = {"base_model": "a/b", "datasets": [{"path": "c/d", "type": "alpaca"}], "learning_rate": 1}
FACTORY = {"model_name_or_path": "a/b", "stage": "sft", "dataset": "d"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            AXOLOTL | {"train_on_inputs": True},
            "train_on_inputs: is `true`, but hone does not support",
        ),
        (AXOLOTL | {"sequence_length": 9}, "did you mean `sequence_len`"),
        (
            AXOLOTL | {"datasets": [{"path": "c/d", "type": "alpaca", "split": "train[5:]"}]},
            "or its first rows",
        ),
        (AXOLOTL | {"test_datasets": [{"path": "e/f", "type": "completion"}]}, "in one way"),
        (AXOLOTL | {"reward_model": True, "num_labels": 2}, "num_labels: is `2`"),
        (AXOLOTL | {"reward_model": True, "rl": "kto"}, "reward_model is set too"),
        (FACTORY, "dataset_info.json does not exist"),
        (FACTORY | {"stage": "ppo"}, "which hone does not support"),
        (
            {"model": {"source": "a/b"}, "train": {"gradient_accumulation_steps": 2}},
            "set `data.batch_size`",
        ),
        ({"model": {"source": "a/b"}, "task": "orpo"}, "`task: dpo` and `dpo.loss: orpo`"),
    ],
)
def test_what_hone_would_do_otherwise_is_refused(keys, message, tmp_path):
    assert message in refusal("convert", write_config(tmp_path, keys), cwd=tmp_path)
