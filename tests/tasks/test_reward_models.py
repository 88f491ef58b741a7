"""Reward models against TRL's trainer, classifiers against transformers, and both as rewards."""

import json

import datasets
import peft
import pytest
import torch
import transformers
import trl
from support import agents, oracle, policies
from support.meshes import compare
from support.policies import completions, grpo_run
from support.program import hone, refusal
from support.runs import Run, contents, merged

PAIRS = [
    {"prompt": f"Say {i}.", "chosen": f" {i}" + "!" * i, "rejected": " no" * (5 - i)}
    for i in range(4)
]
TEXTS = [{"text": "ab" * i + "c", "label": ["sales", "Bug", "other"][i % 3]} for i in range(8)]
TEMPLATE = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<end>\n{% endfor %}"
TEMPLATE += "{{ 'a:' if add_generation_prompt }}"
Classifier = transformers.AutoModelForSequenceClassification


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return policies.make_policy(tmp_path_factory.mktemp("base"))


def reward_run(folder, source, name="run", rows=PAIRS, **sections):
    defaults = {"optimizer": policies.DESCENT | {"learning_rate": 0.05}, "train": {"steps": 4}}
    defaults |= {"schedule": {"name": "constant", "warmup_steps": 0}, "data": {"shuffle": False}}
    return Run(folder, name, source=source, rows=rows, task="reward", **merged(defaults, sections))


def load(folder, **keys):
    model, report = Classifier.from_pretrained(folder, output_loading_info=True, **keys)
    assert not report["missing_keys"]
    assert not report["unexpected_keys"]
    return model.eval()


def with_zero_head(base, labels):
    model = Classifier.from_pretrained(base, num_labels=labels, pad_token_id=256)
    model.score.weight.data.zero_()
    return model


def score(model, ids):
    return model(torch.tensor([ids])).logits[0].detach()


def as_turns(pair):
    roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
    return {key: [{"role": roles[key], "content": text}] for key, text in pair.items()}


CHATS = list(map(as_turns, PAIRS))
WITH_MARGINS = [pair | {"margin": 1.5 - i * 0.75} for i, pair in enumerate(PAIRS)]


@pytest.mark.parametrize("rows", [PAIRS, CHATS, WITH_MARGINS], ids=["texts", "chats", "margins"])
def test_losses_and_gradients_are_trls(rows, base, tmp_path):
    tokenizer = policies.tokenizer_of(base)
    keys = {"reward": {"center": 0.1}}
    if rows is CHATS:
        tokenizer.chat_template = TEMPLATE
        keys["tokenizer"] = {"chat_template": TEMPLATE}
    run = reward_run(tmp_path, base, rows=rows, **keys).train("train.micro_batch_tokens=70")
    theirs = {"per_device_train_batch_size": 4, "max_steps": 4, "learning_rate": 0.05}
    theirs |= policies.trainer_arguments(tmp_path) | {"center_rewards_coefficient": 0.1}
    trainer = trl.RewardTrainer(
        with_zero_head(base, 1),
        trl.RewardConfig(**theirs),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=tokenizer,
    )
    trainer.train()
    for name in ("loss", "grad_norm", "accuracy", "margin"):
        assert run.column(name) == pytest.approx(policies.logged(trainer, name), rel=1e-3), name
    ours = load(run.final).state_dict()
    torch.testing.assert_close(ours, trainer.model.state_dict(), atol=2e-4, rtol=0)


def test_a_tables_margins_are_numbers_or_empty(base, tmp_path):
    table = tmp_path / "pairs.csv"
    table.write_text("prompt;chosen;rejected;Margin\na;b;c; 0.5\na;b;d;\na;b;e;-2\n")
    command = ["data", reward_run(tmp_path, base).file, f"data.train={table}"]
    shown = hone(*command, "--json")
    rows = json.loads(shown.stdout)["train"]["examples"]
    assert [row.get("margin", 0) for row in rows] == [0.5, 0, -2]
    assert "not read" not in shown.stderr
    table.write_text("prompt;chosen;rejected;Margin\na;b;c;0,5\n")
    assert "pairs.csv:2: `Margin` is `0,5`" in refusal(*command)


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2"])
def test_a_classifier_is_transformers(family, tmp_path):
    base = policies.make_policy(tmp_path / "base", family)
    data = {"batch_size": 8, "eval": str(tmp_path / "run.jsonl")}
    run = reward_run(tmp_path, base, rows=TEXTS, data=data).train("train.steps=3")
    model, tokenizer = with_zero_head(base, 3).eval(), policies.tokenizer_of(base)
    model.set_attn_implementation("eager")
    batch = tokenizer([row["text"] for row in TEXTS], padding=True, return_tensors="pt")
    labels = torch.tensor([["Bug", "other", "sales"].index(row["label"]) for row in TEXTS])
    for step in range(3):
        loss = model(**batch, labels=labels).loss
        assert run.column("loss")[step] == pytest.approx(loss.item(), rel=1e-4)
        loss.backward()
        for parameter in model.parameters():
            parameter.data -= 0.05 * parameter.grad
            parameter.grad = None
    saved = load(run.final, attn_implementation="eager")
    assert saved.config.id2label == {0: "Bug", 1: "other", 2: "sales"}
    result = saved(**batch, labels=labels)
    assert run.metrics()[-1]["eval_loss"] == pytest.approx(result.loss.item(), rel=1e-4)
    assert run.metrics()[-1]["eval_accuracy"] == (result.logits.argmax(1) == labels).float().mean()


def test_an_adapter_resumes_loads_in_peft_and_merges(base, tmp_path):
    sections = {"model": {"lora": {"rank": 4}}, "rows": TEXTS}
    whole, _ = compare(
        lambda name: reward_run(tmp_path, base, name, **sections), "{fsdp: 2, tp: 2}"
    )
    broken = reward_run(tmp_path, base, "broken", **sections).train("train.steps=2").train()
    assert contents(broken.final) == contents(whole.final)
    hone("export", whole.path, tmp_path / "merged", "--merge")
    plain = load(tmp_path / "merged")
    adapted = peft.AutoPeftModelForSequenceClassification.from_pretrained(whole.final, num_labels=3)
    torch.testing.assert_close(score(adapted, [5, 6, 7]), score(plain, [5, 6, 7]))
    assert score(plain, [5, 6, 7]).abs().max() > 0.01
    assert plain.config.label2id["sales"] == 2


def test_labels_as_people_write_them(base, tmp_path):
    table, file = tmp_path / "rows.csv", reward_run(tmp_path, base).file

    def labels(cells, *overrides):
        table.write_text("Text,Label\n" + "".join(f"x,{cell}\n" for cell in cells))
        shown = hone("data", file, f"data.train={table}", *overrides, "--json", "--rows", 9)
        return [row["label"] for row in json.loads(shown.stdout)["train"]["examples"]]

    assert labels(["bug ", "Bug", "sales"]) == ["Bug", "Bug", "sales"]
    spellings = ["Ärger da", "ärger da.", "A\u0308RGER\u00a0DA", "ä\uff52ger da"]
    assert len(set(labels([*spellings, "x"]))) == 2
    assert labels(["\uff11", "1", "0"]) == ["1", "1", "0"]
    assert labels(["10", "2.0", "2"]) == ["10", "2", "2"]
    assert labels(["1", "0"], "reward.labels=[bad, good]") == ["good", "bad"]
    for cells, message in {
        "a\nx,a": "`a` is the only label",
        "a\nx,": "rows.csv:3: the label is empty",
        "0.5": "rows.csv:2: the label is 0.5",
    }.items():
        table.write_text(f"text,label\nx,{cells}\n")
        assert message in refusal("train", file, f"data.train={table}")


def test_training_on_keeps_the_classes_that_the_rows_lack(base, tmp_path):
    first = reward_run(tmp_path, base, "first", rows=TEXTS).train()
    start = load(first.final)
    for name, label in {"fewer": "sales", "other": "new"}.items():
        rows = [TEXTS[1], TEXTS[0] | {"label": label}]
        run = reward_run(tmp_path, first.final, name, rows=rows)
        log = hone("train", run.file, "optimizer.learning_rate=1e-30", "train.steps=1").stderr
        end = load(run.final)
        assert (end.config.id2label == start.config.id2label) == (name == "fewer")
        assert ("the model's classes are" in log) == (name == "other")
        torch.testing.assert_close(end.score.weight[0], start.score.weight[0])


def test_our_model_and_one_of_transformers_are_rewards(base, tmp_path):
    ours = reward_run(tmp_path, base, "scorer", model={"lora": {"rank": 2}}).train()
    hone("export", ours.path, tmp_path / "merged", "--merge")
    theirs = Classifier.from_pretrained(base, id2label={0: "bad", 1: "good"}, pad_token_id=256)
    oracle.jitter([theirs.score.weight], 0.3)
    theirs.save_pretrained(tmp_path / "theirs")
    tokenizer = policies.tokenizer_of(base)
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(tmp_path / "theirs")
    classifier = {"name": str(tmp_path / "theirs"), "label": "Good"}
    rewards = [str(ours.path), classifier | {"reads": "conversation"}, classifier]
    sections = {"grpo": {"rewards": rewards}, "train": {"steps": 2}, "optimizer": policies.DESCENT}
    run, _ = compare(lambda name: grpo_run(tmp_path, base, name=name, **sections), "{fsdp: 2}")
    scorer = load(tmp_path / "merged")
    for line in completions(run):
        text = tokenizer(line["prompt"] + line["completion"] + "<end>")["input_ids"]
        assert line["rewards"]["scorer"] == pytest.approx(score(scorer, text).item(), abs=1e-5)
        turns = as_turns({"prompt": line["prompt"], "chosen": line["completion"]})
        chat = tokenizer.apply_chat_template(turns["prompt"] + turns["chosen"])["input_ids"]
        expected = score(theirs, chat).softmax(0)[1].item()
        assert line["rewards"]["theirs"] == pytest.approx(expected, abs=1e-5)
        alone = score(theirs, tokenizer(line["completion"] or " ")["input_ids"]).softmax(0)[1]
        assert line["rewards"]["theirs_2"] == pytest.approx(alone.item(), abs=1e-5)

    assert "is a classifier; name the class" in refusal(
        "train", run.file, f"grpo.rewards=[{tmp_path}/theirs]", "output_dir=other", cwd=tmp_path
    )
    assert "gives no score" in refusal(
        "train", run.file, f"grpo.rewards=[{base}]", "output_dir=other", cwd=tmp_path
    )
    for words in (
        ["generate", ours.path, "--prompt", "a"],
        ["export", ours.path, tmp_path / "gguf", "--format", "gguf"],
        ["train", run.file, f"model.source={ours.path}", "output_dir=other"],
    ):
        assert "writes no text" in refusal(*words, cwd=tmp_path)


def test_a_judge_that_cannot_write_calls_scores_the_prompt_and_the_reply(base, tmp_path):
    judge, tokenizer = Classifier.from_pretrained(base, num_labels=1), policies.tokenizer_of(base)
    tokenizer.chat_template = TEMPLATE
    for part in (judge, tokenizer):
        part.save_pretrained(tmp_path / "judge")
    agent = agents.make_agent(tmp_path / "agent", [agents.call(place=1), "x"])
    grpo = {"rewards": [str(tmp_path / "judge")], "max_new_tokens": 12, "beta": 0}
    run = agents.agent_run(tmp_path, agent, grpo=grpo, train={"steps": 1})
    assert "`reads: prompt_and_reply`" in refusal("train", run.file) and not run.path.exists()
    run.train(f"grpo.rewards=[{{name: {tmp_path}/judge, reads: prompt_and_reply}}]")
    assert agents.results(completions(run))
    for line in completions(run):
        reply = [it for it in line["messages"] if it["role"] == "assistant"][-1]["content"]
        chat = [*line["prompt"], {"role": "assistant", "content": reply}]
        ids = tokenizer.apply_chat_template(chat, return_dict=False)
        hidden = judge.model(torch.tensor([ids])).last_hidden_state[0]
        last = max(i for i, token in enumerate(ids) if token != judge.config.pad_token_id)
        assert line["reward"] == pytest.approx(judge.score(hidden[last]).item(), abs=1e-5)
