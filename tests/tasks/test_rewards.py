"""What scores a sample: the built-in rules, Python files and HTTP endpoints."""

import csv
import json
import re
import subprocess
from pathlib import Path

import pytest
from support import policies, servers
from support.policies import PROMPTS, completions, grpo_run
from support.program import HONE, refusal


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = policies.make_policy(tmp_path_factory.mktemp("base"))
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.content }}:{% endfor %}"
    )
    return folder


LAST_NUMBER = {"name": "exact_match", "pattern": r"-?\d+"}


def tagged(answer):
    return f"<reasoning>So.</reasoning>\n<answer>{answer}</answer>"


# With the scores that MaxText's check_numbers gives, except that it takes 1,2 for 12.
MATH = [
    (tagged(72), "Half of 48...\n#### 72", 1),
    (tagged(" $1,200.00 "), "1200", 1),
    (tagged("x = 18 dollars"), "18", 1),
    (tagged("0.5"), r"\frac{1}{2}", 1),
    (tagged(r"-\dfrac{6}{8}"), "-3/4", 1),
    (tagged(r"so \boxed{\sqrt{2}}"), r"\sqrt{2}", 1),
    (r"\boxed{3} or rather \boxed{4}", "4", 1),
    (tagged(1) + tagged(2), "1", 0),
    (tagged("1,2"), "12", 0),
    (tagged(72.1), "72", 0),
    (tagged("2 million"), "2", 0),
    ("It is 72.", "72", 0),
]


@pytest.mark.parametrize(
    ("keys", "text", "row", "score"),
    [
        *(("math", text, {"answer": right}, score) for text, right, score in MATH),
        ({"name": "math", "tags": ["[", "]"]}, "[1] or [2]", {"answer": "2"}, 1),
        # The sum of: the whole format, each tag once, the answer's nearness, the first number.
        ("gsm8k", tagged(72), {"answer": "Half of 48...\n#### 72"}, 3 + 2 + 3 + 1.5),
        ("gsm8k", tagged(" 8,000 "), {"answer": 8000}, 3 + 2 + 3 + 1.5),
        ("gsm8k", tagged("72.0"), {"answer": "72"}, 3 + 2 + 3 + 1.5),
        ("gsm8k", tagged(75), {"answer": "72"}, 3 + 2 + 0.5),
        ("gsm8k", tagged(60), {"answer": "72"}, 3 + 2 + 0.25),
        ("gsm8k", tagged(7), {"answer": "0"}, 3 + 2 - 1),
        ("gsm8k", tagged("It is 72."), {"answer": "72"}, 3 + 2 - 0.5 + 1.5),
        ("gsm8k", "<answer>72</answer><answer>", {"answer": "72"}, -1 + 1.5),
        ("gsm8k", "72", {"answer": "72"}, -2),
        ("gsm8k_verl", "#### 8,000." + " x" * 250, {"answer": "#### 8000"}, 1),
        ("gsm8k_verl", "#### 3\n#### -4 #### no", {"reward_model": {"ground_truth": "-4"}}, 1),
        ("gsm8k_verl", "It is 4", {"answer": "4"}, 0),
        ("exact_match", " Paris\n", {"Answer": "Paris"}, 1),
        ("exact_match", "paris", {"answer": "Paris"}, 0),
        (
            {"name": "exact_match", "ignore_case": True, "column": "city"},
            "paris",
            {"city": "Paris"},
            1,
        ),
        ({"name": "exact_match", "pattern": r"\d*"}, "3 + 4 is 7, é.", {"answer": 7}, 1),
        (LAST_NUMBER, "So 6 * 7 = 42.", {"answer": "6 * 7 = <<6*7=42>>42\n#### 42"}, 1),
        (LAST_NUMBER, "So 6.", {"answer": "6 * 7 = 42\n#### 42"}, 0),
        (LAST_NUMBER, "12", {"answer": "He has 12 left."}, 1),
        (LAST_NUMBER, "It is 4000", {"answer": "#### 4,000"}, 1),
        (LAST_NUMBER, "It is 4,000.", {"answer": 4000}, 1),
        (LAST_NUMBER, "It is 3,000.", {"answer": "#### 4,000"}, 0),
        (LAST_NUMBER, "5", {"answer": 2.5}, 0),
        (LAST_NUMBER, "no", {"answer": "yes"}, 0),
        ("exact_match", "42", {"answer": "6 * 7\n#### 42"}, 1),
        ("exact_match", "4", {"reward_model": "{'ground_truth': '4'}"}, 1),
        ({"name": "regex", "pattern": r"^\w+\b!$"}, "Hé!", {}, 1),
        ({"name": "regex", "pattern": r"^\w+!$"}, "no\nHé!", {}, 0),
        ("json", ' {"a": [1]} ', {}, 1),
        ("json", '{"a": 1} and more', {}, 0),
        ({"name": "length", "target": 35}, "abc", {}, 1 - 32 / 128),
    ],
    ids=str,
)
def test_built_in_rules(keys, text, row, score):
    program = Path(HONE).parents[1] / "tests/bin/reward_driver"
    keys = keys if isinstance(keys, dict) else {"name": keys}
    result = subprocess.run(
        [program, json.dumps(keys), text, json.dumps(row)], capture_output=True, check=True
    )
    assert float(result.stdout) == score


TUNIX = """
from os.path import join

def size(prompts, completions, answer, **kwargs):
    print("scoring", len(completions))
    assert [len(prompt) - 4 for prompt in prompts] == list(map(int, answer))
    return [len(text) for text in completions]

def setting(prompts, completions, num_generations):
    return [num_generations] * len(prompts)

def _hidden(completions): raise ValueError
def helper(text): raise ValueError
"""
TRL = """
import numpy

async def odd_only(completions, completion_ids, trainer_state, **kwargs):
    assert kwargs["prompts"][0][0]["role"] == "user"
    assert trainer_state.global_step < trainer_state.max_steps
    pairs = zip(completions, completion_ids)
    return [len(c[0]["content"]) if len(ids) % 2 else None for c, ids in pairs]

def arrays(**kwargs):
    return numpy.ones(len(kwargs["completions"]), dtype="float32")
"""
VERL = """
def compute_score(data_source, solution_str, ground_truth, extra_info=None):
    return {"score": len(solution_str) + ground_truth + extra_info["more"], "source": data_source}
"""


def test_tunixs_convention_with_weights(base, tmp_path):
    run = grpo_run(tmp_path, base, TUNIX, data={"chat": True})
    rewards = [
        {"name": str(tmp_path / "rewards.py"), "weight": 0.5},
        f"{tmp_path}/rewards.py:size",
        "json",
    ]
    run.train("train.steps=1", f"grpo.rewards={json.dumps(rewards)}")
    assert "scoring 8" in run.stderr
    samples = completions(run)
    for sample in samples:
        size = len(sample["completion"])
        assert sample["rewards"] == {
            "size": size,
            "setting": 4,
            "size_2": size,
            "json": sample["rewards"]["json"],
        }
        assert sample["reward"] == 1.5 * size + 2 + sample["rewards"]["json"]
    assert run.column("reward/size") == [sum(len(sample["completion"]) for sample in samples) / 8]


def test_trls_convention_where_none_does_not_apply(base, tmp_path):
    rows = [{"prompt": [{"role": "user", "content": row["prompt"]}]} for row in PROMPTS]
    run = grpo_run(tmp_path, base, TRL, rows=rows).train("train.steps=3")
    expected = [
        len(sample["completion"]) if len(sample["ids"]) % 2 else None for sample in completions(run)
    ]
    assert [sample["rewards"] for sample in completions(run)] == [
        {"odd_only": e, "arrays": 1} for e in expected
    ]
    assert [sample["reward"] for sample in completions(run)] == [1 + (e or 0) for e in expected]
    assert None in expected and any(expected)


@pytest.mark.parametrize(
    "code",
    [VERL, "def compute_score(completion, truth): return len(completion) + truth + 100"],
    ids=["verl", "tunix"],
)
def test_verls_conventions(code, base, tmp_path):
    more = {
        "data_source": "sums",
        "reward_model": {"ground_truth": 10},
        "extra_info": {"more": 100},
    }
    run = grpo_run(tmp_path, base, code, rows=[row | more for row in PROMPTS]).train(
        "train.steps=1"
    )
    assert all(sample["reward"] == len(sample["completion"]) + 110 for sample in completions(run))


FAULTY = """
import os, time

def judge(prompts, completions, **_):
    scores = [len(text) for text in completions]
    for i, prompt in enumerate(prompts):
        if prompt == "Say aaaaaa" and not os.environ.get("MENDED"):
            FAULT
    return scores
"""


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raise KeyError('x')", "raised KeyError at line 8"),
        ("time.sleep(60)", "no answer within 1 s"),
        ("os._exit(3)", "exit status 3"),
        ("return scores[1:]", "gave 0 rewards for 1 samples"),
        ("scores[i] = float('nan')", "gave nan"),
        ("scores[i] = '0.5'", "gave '0.5'"),
        ("return 1.0", "return a list"),
    ],
)
def test_a_fault_is_placed_and_the_run_is_saved(fault, cause, base, tmp_path):
    rewards = [{"name": str(tmp_path / "rewards.py"), "timeout": 1}]
    run = grpo_run(
        tmp_path,
        base,
        FAULTY.replace("FAULT", fault),
        grpo={"rewards": rewards},
        train={"steps": 4},
    )
    message = run.train(status=1).stderr.partition("error: ")[2]
    assert (
        re.search(r"rewards.py: judge, on sample 1 of \S*run.jsonl:6 ", message)
        and cause in message
    ), message
    assert run.steps_saved() == [2] and run.column("step") == [1, 2]
    assert run.train(env={"MENDED": "1"}).column("step") == [1, 2, 3, 4]


def test_a_fault_in_an_evaluation_loses_no_step(base, tmp_path):
    sections = {"data": {"eval": str(tmp_path / "run.jsonl")}, "train": {"eval_every": 1}}
    run = grpo_run(tmp_path, base, FAULTY.replace("FAULT", "raise KeyError"), **sections).train(
        status=1
    )
    assert run.steps_saved() == run.column("step") == [1]


@pytest.mark.parametrize(
    ("code", "keys", "cause"),
    [
        ("def f(completions, solution): return solution", {}, "f, on a trial answer to"),
        ("import absent_module", {}, "ModuleNotFoundError at line 1"),
        ("def f(:", {}, "SyntaxError"),
        ("def helper(text): pass", {}, "has no reward"),
        ("", {"rewards": ["absent.py"]}, "absent.py: no such file"),
        ("", {"python": "absent-python"}, "grpo.python"),
        ("", {"rewards": ["gsm8K"]}, "did you mean `gsm8k`"),
        (
            "",
            {"rewards": [{"name": "exact_match", "column": "city"}]},
            "no text or number in `city`",
        ),
        ("", {"rewards": [{"name": "regex", "pattern": "("}]}, "grpo.rewards[0]: the pattern"),
        ("", {"rewards": ["https://me:secret@example.org/score"]}, "token_variable"),
    ],
    ids=str,
)
def test_a_reward_is_tried_before_the_weights_are_read(code, keys, cause, base, tmp_path):
    (tmp_path / "bare").mkdir()
    for file in base.glob("*.json"):
        (tmp_path / "bare" / file.name).write_bytes(file.read_bytes())
    run = grpo_run(tmp_path, tmp_path / "bare", code, grpo=keys)
    message = refusal("train", run.file)
    assert cause in message and "secret" not in message and not run.path.exists()


def test_an_http_endpoint(base, tmp_path):
    def endpoint(request):
        if request.headers["Authorization"] != "Bearer judge-secret":
            return 401, b""
        call = json.loads(request.body)
        scores = [
            len(text) * int(row["answer"])
            for text, row in zip(call["completions"], call["rows"], strict=True)
        ]
        return (200, {"rewards": scores}) if call["step"] < 2 else (200, [1])

    with servers.fake(endpoint) as url:
        run = grpo_run(
            tmp_path, base, grpo={"rewards": [{"name": url + "/score", "token_variable": "JUDGE"}]}
        )
        assert "HTTP status 401" in refusal(
            "train", run.file, env={"JUDGE": "wrong", "no_proxy": "127.0.0.1"}
        )
        run.train(env={"JUDGE": "judge-secret", "no_proxy": "127.0.0.1"}, status=1)
    assert "gave 1 rewards for 8 samples" in run.stderr and run.steps_saved() == [2]
    assert all(
        s["reward"] == len(s["completion"]) * (len(s["prompt"]) - 4) for s in completions(run)
    )
    assert "judge-secret" not in run.stderr + (run.path / "config.yaml").read_text()


def rewards_of(code, base, folder, *overrides):
    run = grpo_run(folder, base, code, grpo={"num_generations": 2, "max_new_tokens": 2})
    return completions(run.train("train.steps=1", *overrides))[0]["rewards"]


CALLABLES = """
import functools
from functools import partial
from beside import imported, make_reward, wrap

def flat(completions, answer, **others): return [answer] * len(completions)

class Judge:
    async def __call__(self, completions, **others): return self.marks(completions)
    def marks(self, texts): return [n * 0 + 7 for n in sizes(texts)]

def sizes(completions): return [len(text) for text in completions]

five = partial(flat, answer=5)
judge = Judge()
same_judge = judge
made = make_reward(3)

@wrap
def wrapped(completions, **others): return [2] * len(completions)

def alone(completions): return [1] * len(completions)

def main(): print(alone(["a"]))
"""
BESIDE = """
def imported(completions, **others): raise ValueError
def make_reward(n): return lambda completions, **others: [n] * len(completions)
def wrap(function): return lambda *args, **kwargs: function(*args, **kwargs)
"""


def test_callables_are_rewards_and_helpers_are_not(base, tmp_path):
    (tmp_path / "beside.py").write_text(BESIDE)
    expected = {"five": 5, "judge": 7, "made": 3, "wrapped": 2, "alone": 1}
    assert rewards_of(CALLABLES, base, tmp_path) == expected


def test_a_reward_that_another_uses_counts_only_in_tunixs_form(base, tmp_path):
    code = "def part(completions, **_): return [1] * len(completions)\n"
    code += "def twice(**all): return [2 * n for n in part(**all)]\n"
    assert "`twice` uses `part`" in refusal("train", grpo_run(tmp_path, base, code).file)
    tunix = code.replace("part(completions", "part(prompts, completions")
    assert rewards_of(tunix, base, tmp_path) == {"part": 1, "twice": 2}


def test_columns_mean_the_same_from_csv_as_from_json_lines(base, tmp_path):
    code = "def show(completions, n, share, ok, tests, code, mixed, **_):\n"
    code += "    print('saw', n, share, ok, tests, code, mixed)\n    return [0] * len(n)\n"
    rows = [
        {"n": 7, "share": 0.5, "ok": True, "tests": ["a", 1], "code": "007", "mixed": "1"},
        {"n": -2, "share": None, "ok": False, "tests": [], "code": "12", "mixed": "one"},
    ]
    rows = [row | {"prompt": "Say a"} for row in rows]
    with open(tmp_path / "rows.csv", "w", newline="") as file:
        table = csv.DictWriter(file, rows[0])
        table.writeheader()
        table.writerows(rows)

    def seen(name, *overrides):
        run = grpo_run(tmp_path, base, code, name, rows, grpo={"max_new_tokens": 1})
        return re.findall("saw .*", run.train("train.steps=1", *overrides).stderr)

    from_lines = seen("lines")
    assert len(from_lines) == 2 and seen("table", f"data.train={tmp_path}/rows.csv") == from_lines
