"""eval.metrics: answers against transformers', and scores against sacreBLEU and SciPy."""

import json
import re

import huggingface_hub
import pytest
import sacrebleu
import scipy.stats
import torch
import transformers
from support import oracle, tickets
from support.program import hone, refusal
from support.runs import TINY, Run, contents, write_rows

WORDS = ["ab", "cd", "ef", "gh", "ij", "kl"]
ROWS = [
    {"id": i, "prompt": f"{word}=", "completion": json.dumps({"w": word, "n": i % 2})}
    for i, word in enumerate(WORDS)
]
# The model learns the first four by heart. The last two have other answers than it has learned.
HELD = [
    *ROWS[:4],
    ROWS[4] | {"completion": '{"n": 0.0, "w": "no"}'},
    ROWS[5] | {"completion": '{"w": "k é"}'},
]
BYTES = {"architecture": TINY | {"vocab_size": 257}, "tokenizer": {"source": "bytes"}}
OWN = "def has_id(completions, id, **_):\n    return [float(i) if i else None for i in id]\n"


def answers_of(run, step):
    lines = map(json.loads, (run.path / "answers.jsonl").read_text().splitlines())
    return [line for line in lines if line["step"] == step]


def make_run(folder, name="run", steps=120):
    (folder / "own.py").write_text(OWN)
    (folder / "schema.json").write_text(json.dumps({"properties": {"n": {"const": 0}}}))
    metrics = [
        "exact_match",
        "json",
        "fields",
        "chrf",
        {"name": "json_schema", "schema": str(folder / "schema.json")},
        str(folder / "own.py"),
    ]
    return Run(
        folder,
        name,
        rows=ROWS,
        data={"eval": write_rows(folder / "held.jsonl", HELD), "batch_size": 6},
        optimizer={"learning_rate": 1e-2},
        train={"steps": steps, "eval_every": 40},
        eval={"metrics": metrics, "max_new_tokens": 24},
        callbacks=[{"name": "keep_best", "metric": "eval_exact_match"}],
        **BYTES,
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("scored")).train()


def test_each_score_has_its_interval_and_the_base_beside_it(run):
    last, answers = run.metrics()[-1], answers_of(run, 120)
    assert [it["answer"] for it in answers] == [row["completion"] for row in ROWS]
    assert [it["scores"]["fields"] for it in answers] == [1, 1, 1, 1, 0.5, 0]
    assert (last["eval_exact_match"], last["eval_json"], last["eval_json_schema"]) == (
        4 / 6,
        1,
        0.5,
    )
    wilson = scipy.stats.binomtest(4, 6).proportion_ci(method="wilson")
    assert (last["eval_exact_match/low"], last["eval_exact_match/high"]) == pytest.approx(
        tuple(wilson)
    )
    assert last["eval_exact_match/base"] == 0
    assert last["eval_has_id"] == 3
    assert answers[0]["scores"]["chrf"] == 1
    half = scipy.stats.norm.ppf(0.975) * scipy.stats.sem(range(1, 6))
    assert last["eval_has_id/high"] == pytest.approx(3 + half)
    for line in answers + answers_of(run, 0) + answers_of(run, 40):
        theirs = sacrebleu.sentence_chrf(line["answer"], [line["right"]]).score / 100
        assert line["scores"]["chrf"] == pytest.approx(theirs, abs=1e-9)
    assert run.column("step") == list(range(1, 121))
    assert "(of tokens)" in run.stderr
    assert "eval_exact_match 0.667 (0.300 to 0.903); before training 0.000" in run.stderr
    best = json.loads((run.path / "best/score.json").read_text())
    assert (best["mode"], best["value"]) == ("max", 4 / 6)


def test_a_folder_alone_is_evaluated_from_anywhere(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    run = make_run(project, steps=2)
    run.train("output_dir=runs/a", "data.eval=held.jsonl", "eval=null", "callbacks=[]", cwd=project)
    flags = ["eval.metrics=[chrf]", "eval.max_new_tokens=5", "--answers", "out.jsonl", "--json"]
    rows = json.loads(hone("eval", "project/runs/a", *flags, cwd=tmp_path).stdout)
    assert [row["step"] for row in rows] == [None, 2]
    assert rows[1]["chrf/low"] <= rows[1]["chrf"] <= rows[1]["chrf/high"]
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 12
    (tmp_path / "out.jsonl").unlink()
    (project / "held.jsonl").rename(tmp_path / "copy.jsonl")
    hone("eval", "project/runs/a", "data.eval=copy.jsonl", *flags, cwd=tmp_path)
    assert "held.jsonl" not in (tmp_path / "out.jsonl").read_text()
    assert "is no run's folder" in refusal("eval", project)


def test_scoring_changes_no_weight_and_a_resume_or_a_mesh_no_answer(tmp_path):
    common = ["train.eval_every=2", "schedule.name=constant"]
    plain = make_run(tmp_path, "plain", 4).train(*common, "eval=null", "callbacks=[]")
    whole = make_run(tmp_path, "whole", 4).train(*common)
    parts = make_run(tmp_path, "parts", 2).train(*common).train(*common, "train.steps=4")
    spread = make_run(tmp_path, "spread", 4).train(*common, "mesh.fsdp=2")
    assert contents(plain.final) == contents(whole.final)
    assert parts.curve() == whole.curve()
    assert answers_of(parts, 4) == answers_of(whole, 4)
    assert answers_of(spread, 0) == answers_of(whole, 0)


@pytest.mark.parametrize("more", [[], ["data.pack=true", "data.max_length=60"], ["task=dpo"]])
def test_the_rows_that_are_answered_are_the_ones_held_out(more, tmp_path):
    rows = [
        {"prompt": f"{i}=", "completion": "x" * (i % 7)} for i in range(40)
    ]  # Some are dropped.
    if "task=dpo" in more:
        rows = [
            {"prompt": it["prompt"], "chosen": it["completion"], "rejected": "y"} for it in rows
        ]
    run = Run(
        tmp_path,
        rows=rows,
        data={"eval_fraction": 0.25},
        train={"steps": 1},
        eval={"metrics": ["exact_match"], "max_new_tokens": 2},
        **BYTES,
    )
    shown = hone("data", run.file, *more, "--rows", 100, "--json").stdout
    asked = {line["prompt"] for line in answers_of(run.train(*more), 1)}
    sets = json.loads(shown)
    held, trained = (set(re.findall(r"\d+=", json.dumps(sets[name]))) for name in ("eval", "train"))
    assert asked == held
    assert asked and not asked & trained


def test_answers_and_choices_are_those_of_transformers(tmp_path):
    base = tickets.make_base(tmp_path / "base")
    choices = ["yes", "no", "yet more"]
    rows = [
        {"ticket": f"no {i}", "kind": "A", "choices": choices, "right": ["B", 0, "yet more"][i % 3]}
        for i in range(9)
    ]
    sets = {
        "open": write_rows(tmp_path / "a.jsonl", tickets.ROWS),
        "closed": write_rows(tmp_path / "b.jsonl", rows),
    }
    keys = {
        "metrics": ["chrf", {"name": "choice", "column": "right"}],
        "max_new_tokens": 6,
        "at_start": True,
    }
    run = tickets.ticket_run(tmp_path, base, data={"eval": sets}, eval=keys).train()
    model, tokenizer = oracle.load_model(base), transformers.AutoTokenizer.from_pretrained(base)
    right = 0
    for line in answers_of(run, 0):
        ids = tickets.prompt_ids(base, line["prompt"])
        if line["set"] == "open":
            made = model.generate(
                torch.tensor([ids]), max_new_tokens=6, do_sample=False, eos_token_id=[256, 258]
            )
            assert line["answer"] == tokenizer.decode(made[0, len(ids) :], skip_special_tokens=True)
            continue

        def likelihood(text, ids=ids):
            own = tokenizer.encode(text)
            return -model(
                torch.tensor([ids + own]), labels=torch.tensor([[-100] * len(ids) + own])
            ).loss * len(own)

        assert line["answer"] == max(choices, key=likelihood)
        assert line["right"] == ["no", "yes", "yet more"][int(line["prompt"][3:]) % 3]
        right += line["answer"] == line["right"]
    start = run.metrics()[0]
    assert (start["step"], start["eval_closed_choice"], start["eval_open_choice"]) == (
        0,
        right / 9,
        None,
    )


def test_calls_and_numbers_are_scored(tmp_path):
    template = (
        "{% for m in messages %}{{ m.role[0] }}{{ m.content }}"
        "{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}"
        "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}a{% endif %}"
    )

    def chat(asked, content="", **arguments):
        calls = [{"function": {"name": "f", "arguments": arguments}}] if arguments else []
        reply = {"role": "assistant", "content": content, "tool_calls": calls}
        return {"messages": [{"role": "user", "content": asked}, reply]}

    learned = [chat("1", x=1, y=2), chat("2", "7-3\n#### 1,200"), chat("3", "So 2.50.")]
    calls = [chat("1", y=2.0, x=1), chat("1", x=1, y=3), chat("2", x=1)]
    numbers = [chat("2", "#### 1200"), chat("2", "3"), chat("3", "2.5"), chat("3", "50")]
    run = Run(
        tmp_path,
        rows=learned,
        architecture=TINY | {"vocab_size": 257, "hidden_size": 64, "max_position_embeddings": 256},
        tokenizer={"source": "bytes", "chat_template": template},
        optimizer={"learning_rate": 1e-2},
        train={"steps": 200},
    ).train()
    unlearned = [
        {"role": "user", "content": "1"},
        {"role": "assistant", "content": "No.", "weight": 0},
    ]
    texts = [calls[0], {"messages": learned[2]["messages"] + unlearned}]
    for metric, rows, scores in [
        ("tool_call", calls, [1, 0, 0]),
        ("gsm8k", numbers, [1, 0, 1, 0]),
        ("exact_match", texts, [None, 1]),
    ]:
        out, held = tmp_path / f"{metric}.out", write_rows(tmp_path / f"{metric}.jsonl", rows)
        hone(
            "eval",
            run.path,
            f"data.eval={held}",
            f"eval.metrics=[{metric}]",
            "--checkpoint",
            "final",
            "--answers",
            out,
        )
        assert [
            json.loads(line)["scores"].get(metric) for line in out.read_text().splitlines()
        ] == scores


def test_evaluation_comes_at_each_epoch(tmp_path):
    run = Run(
        tmp_path,
        rows=ROWS,
        data={"eval": write_rows(tmp_path / "held.jsonl", HELD)},
        eval={"every_epoch": True},
        train={"steps": 5},
        **BYTES,
    )
    assert [line["step"] for line in run.train().metrics() if "eval_loss" in line] == [2, 4, 5]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("eval.metrics=[exact]", "no such reward"),
        ("eval.metrics=[choice]", "no held-out row has a list of `choices`"),
        (
            "eval.metrics=[{name: fields, column: id}]",
            "held.jsonl:1: the right answer is no JSON object",
        ),
        ("eval.metrics=[{name: fields, fields: [w, x]}]", "has no `x`"),
        ("eval.metrics=[tool_call]", "no calls of tools"),
        ("eval.metrics=[{name: json, weight: 2}]", "none has a `weight`"),
        ("eval.metrics=[]", "without `metrics`"),
        ("data.eval=null", "there is nothing to evaluate"),
        ("callbacks=[{name: keep_best, metric: chrf}]", "is logged as `eval_chrf`"),
        ("callbacks=[{name: keep_best, metric: grad_norm}]", "cannot tell which way"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(override, message, tmp_path):
    run = make_run(tmp_path)
    assert message in refusal("train", run.file, override)
    assert not run.path.exists()


def test_the_report_tells_a_difference_from_chance_and_shows_failures_first(run, tmp_path):
    weak = make_run(tmp_path, "weak", 1).train()
    page = hone("report", weak.path, run.path, "-o", "-").stdout
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', page, re.DOTALL)[1])
    answers = data[1]["answers"]
    assert answers["rows"][0]["prompt"] == "kl="
    assert answers["rows"][0]["before"]["text"] == answers_of(run, 0)[5]["answer"]
    results = {it["name"]: it for it in answers["against_first"]}
    assert results["exact_match"]["p"] == pytest.approx(scipy.stats.binomtest(4, 4).pvalue)
    gaps = [
        a["scores"]["chrf"] - b["scores"]["chrf"]
        for a, b in zip(answers_of(run, 120), answers_of(weak, 1), strict=True)
    ]
    exact = scipy.stats.permutation_test([gaps], sum, permutation_type="samples", vectorized=False)
    assert results["chrf"]["p"] == pytest.approx(exact.pvalue)


def test_an_export_has_a_card_with_scores_and_no_rows_or_folders(run, tmp_path):
    hone("export", run.path / "best", tmp_path / "out")
    card = huggingface_hub.ModelCard.load(tmp_path / "out/README.md")
    step = json.loads((run.path / "best/score.json").read_text())["step"]
    assert card.data.library_name == "transformers"
    assert f"at step {step}." in card.text
    assert "| `exact_match` | 0.6667 | 0.3 to 0.9032 | 0 |" in card.text
    assert "trained on `run.jsonl`" in card.text
    assert "learning_rate: 0.01" in card.text
    assert str(run.path.parent) not in card.text
    assert "ab=" not in card.text
