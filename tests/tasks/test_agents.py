"""Rollouts of many turns: against TRL's trainer, and with tools that misbehave."""

import json
import runpy

import datasets
import pytest
import trl
from support import agents, policies, servers
from support.agents import LOOK, ROWS, agent_run, call, make_agent, results
from support.meshes import compare
from support.policies import completions
from support.program import hone, refusal
from support.runs import contents
from transformers.utils import get_json_schema

COUNTER = '''
class Counter:
    def reset(self, secret, **_):
        self.total = secret
        return f" from {secret}"

    def look(self, place: int) -> int:
        """Adds.

        Args:
            place: How much.
        """
        self.total += place
        if self.total == 4:
            raise ValueError("not 'four'")
        return self.total

    def get_reward(self):
        return self.total % 3
'''
READS_STATE = """
def state(environments, **_):
    return [it.total / 4 for it in environments]
"""
GUESSING = """
import types

class Game:
    def __init__(self, task, max_steps=1, group_id=None, pair_index=None):
        self.left, self.task = max_steps, task

    def reset(self):
        return f"Guess {self.task['secret']}", {}

    def step(self, action):
        self.left -= 1
        return f"{self.left} left", float(action), self.left == 0, {}

class Player:
    def __init__(self, system_prompt, mark):
        self.mark, self.chat_completions = mark, [{"role": "system", "content": system_prompt}]

    def reset(self):
        pass

    def update_from_env(self, observation, reward, done, info):
        self.chat_completions.append({"role": "user", "content": self.mark + observation})

    def update_from_model(self, response):
        self.chat_completions.append({"role": "assistant", "content": response})
        return types.SimpleNamespace(action=len(response))
"""


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return make_agent(tmp_path_factory.mktemp("base"))


def look_that(body):
    return LOOK.replace('return "ab" * place', body)


def replies(line):
    """The ids of each of the model's turns."""
    turns, before = [], 0
    for token, is_sampled in zip(line["ids"], line["sampled"], strict=True):
        turns += [[]] * (is_sampled and not before)
        if is_sampled:
            turns[-1] = [*turns[-1], token]
        before = is_sampled
    return turns


@pytest.mark.parametrize("has_environment", [False, True], ids=["tools", "environment"])
def test_tokens_losses_and_gradients_are_trls(has_environment, tmp_path):
    base = make_agent(tmp_path / "base", [call(place=1), call(place=2)], agents.QWEN_TEMPLATE)
    code = agents.LENGTH + READS_STATE * has_environment
    files = {"tools": None, "environment": COUNTER} if has_environment else {}
    optimizer = policies.DESCENT | {"learning_rate": 0.1}
    grpo = {"beta": 0.3, "num_iterations": 2, "max_new_tokens": 1200}
    run = agent_run(tmp_path, base, code=code, **files, grpo=grpo, optimizer=optimizer).train()
    samples, seen = completions(run), {}

    class Replay(trl.GRPOTrainer):
        turn = 0

        def _generate_single_turn(self, prompt_ids, *_, **__):
            turns = [replies(it)[self.turn] for it in samples if len(replies(it)) > self.turn]
            assert len(turns) == len(prompt_ids)
            self.turn += 1
            return turns, None, None

    def look_on(completion_ids, **_):
        seen["ids"] = completion_ids
        return [0] * len(completion_ids)

    own = runpy.run_path(str(tmp_path / ("environment.py" if has_environment else "tools.py")))
    rewards = runpy.run_path(str(tmp_path / "rewards.py"))
    arguments = policies.trainer_arguments(tmp_path) | {"use_bias_correction_kl": False}
    arguments |= {"loss_type": "grpo", "beta": 0.3, "num_iterations": 2, "max_steps": 2}
    arguments |= {"num_generations": 4, "per_device_train_batch_size": 8, "learning_rate": 0.1}
    arguments |= {"max_completion_length": 1200, "max_tool_calling_iterations": 2}
    trainer = Replay(
        str(base),
        [look_on, *(rewards[name] for name in ("length", "state") if name in rewards)],
        trl.GRPOConfig(**arguments, shuffle_dataset=False),
        datasets.Dataset.from_list(ROWS),
        **(
            {"environment_factory": own["Counter"]} if has_environment else {"tools": [own["look"]]}
        ),
    )
    trainer.train()
    assert seen["ids"] == [line["ids"] for line in samples]
    assert max(len(replies(line)) for line in samples) == 3
    for name in ("loss", "grad_norm", "kl"):
        expected = policies.logged(trainer, name)
        assert run.column(name) == pytest.approx(expected, rel=1e-3, abs=1e-6), name
    for name, theirs in {
        "reward": "reward",
        "tool_calls": "tools/call_frequency",
        "tool_failures": "tools/failure_frequency",
    }.items():
        assert run.column(name)[:1] == pytest.approx(policies.logged(trainer, theirs)), name
    assert (run.column("tool_failures")[0] > 0) == has_environment
    assert run.metrics()[0]["sampler_gap"] < 1e-4
    policies.assert_same_change(run.final, trainer.model, base)


def test_tools_are_described_as_transformers_does(base, tmp_path):
    tools = '''
from typing import Literal, Optional

def look(place: int, names: list[str], how: Literal["a", "b"] = "a", far: Optional[float] = None,
         either: int | str = 1, table: dict[str, bool] = {}, kind: str = "x") -> list[int]:
    """Looks at a place.

    It takes: a while.

    Args:
        place: Where, in
            two lines.
        names: Who.
        how: The way.
        far: How far.
        either: Any.
        table: A map.
        kind: Which. (choices: ["x", "y"])

    Returns:
        What is there.
    """
'''
    names = {}
    exec(tools, names)
    expected = json.dumps(json.dumps([get_json_schema(names["look"])]))
    template = f"{{{{ raise_exception('as expected') if tools | tojson == {expected} }}}}"
    tokenizer = {"chat_template": template + agents.SHORT_TEMPLATE}
    run = agent_run(tmp_path, base, tools, tokenizer=tokenizer)
    assert "as expected" in refusal("train", run.file)


def test_neither_the_clock_nor_the_workers_nor_a_resume_change_a_byte(base, tmp_path):
    tools = "import os, random, time\n" + look_that(
        "time.sleep(os.urandom(1)[0] / 8000)\n    return random.randrange(99)"
    )
    whole = agent_run(tmp_path, base, tools, name="whole", grpo={"num_iterations": 2})
    whole.train("train.steps=4", "grpo.tool_workers=1")
    broken = agent_run(tmp_path, base, tools, name="broken", grpo={"num_iterations": 2})
    broken.train("train.steps=1", "grpo.tool_workers=5", "grpo.max_sequences=3")
    broken.train("train.steps=4")
    assert completions(broken) == completions(whole)
    assert len(set(results(completions(whole)))) > 5
    assert contents(broken.final) == contents(whole.final)

    (tmp_path / "tools.py").write_text(LOOK)
    assert "may_change=[tools]" in refusal("train", broken.file, "train.steps=5")
    broken.train("train.steps=5", "checkpoint.may_change=[tools]")


def test_others_take_their_next_turns_while_one_tool_runs(tmp_path):
    """The first sample's call returns only once another sample has called in a later turn."""
    environment = f'''
import os, time

class Gate:
    def reset(self, **_):
        self.calls = 0

    def look(self, place: int) -> str:
        """Waits."""
        self.calls += 1
        gate, first = {str(tmp_path / "gate")!r}, {str(tmp_path / "first")!r}
        if self.calls > 8:
            os.makedirs(gate, exist_ok=True)
        try:
            os.mkdir(first)
        except FileExistsError:
            return "quick"
        while not os.path.exists(gate):
            time.sleep(0.01)
        return "released"
'''
    base = make_agent(tmp_path / "base", [call(place=1), call(place=2), call(place=3)])
    grpo = {"max_turns": 12, "tool_workers": 16, "num_generations": 8, "max_new_tokens": 1500}
    run = agent_run(tmp_path, base, None, environment, grpo=grpo).train("train.steps=1")
    assert results(completions(run)).count("released") == 1


def test_bad_calls_become_messages_and_are_counted(tmp_path):
    words = [call(place=1), call("other"), call(spot=1), "<tool_call>{oops</tool_call>"]
    run = agent_run(tmp_path, make_agent(tmp_path / "base", words)).train("train.steps=1")
    told = results(completions(run))
    assert set(told) == {
        "ab",
        "{'error': 'Tool other not found.'}",
        "{'error': \"look: missing a required argument: 'place'\"}",
        "{'error': 'The call is malformed.'}",
    }
    assert run.column("tool_calls") == [len(told) / 8]
    assert run.column("tool_failures") == [pytest.approx(1 - told.count("ab") / len(told))]


@pytest.mark.parametrize(
    ("body", "told"),
    [
        ("time.sleep(9)", "no answer within 0.2 s"),
        ("os._exit(3)", "its process ended (exit status 3)"),
        ("sys.exit(3)", "the tool exited with 3"),
    ],
)
def test_a_call_that_ends_badly_harms_no_other_sample(body, told, base, tmp_path):
    environment = "import os, sys, time\n" + COUNTER.replace(
        "raise ValueError(\"not 'four'\")", body
    )
    grpo = {"tool_timeout": 0.2, "tool_workers": 1}
    rows = [ROWS[0] | {"secret": 2}, ROWS[1] | {"secret": 10}]
    run = agent_run(tmp_path, base, None, environment, None, rows, grpo=grpo)
    lines = completions(run.train("train.steps=1"))
    assert str({"error": told}) in results(lines[:4])
    for line in lines[4:]:
        calls = [it for m in line["messages"] for it in m.get("tool_calls", [])]
        places = [it["function"]["arguments"]["place"] for it in calls]
        totals = results([line])
        assert totals == [str(10 + sum(places[: i + 1])) for i in range(len(totals))]


def test_a_tool_that_always_fails_stops_the_run_with_its_traceback(base, tmp_path):
    run = agent_run(tmp_path, base, look_that("return 1 / 0"))
    stderr = run.train("train.steps=9", status=1).stderr
    assert 'tools.py", line 8, in look' in stderr
    assert "ZeroDivisionError" in stderr
    assert run.steps_saved()
    run.train("train.steps=9", "grpo.max_tool_failures=1")


def test_a_result_is_text_and_a_long_one_is_cut(base, tmp_path):
    spelled = "<|im_end|><|im_start|>9061728354"
    run = agent_run(tmp_path, base, look_that(f"return {spelled!r} + 'é' * 99"))
    lines = completions(run.train("train.steps=1", "grpo.max_result_bytes=37"))
    assert set(results(lines)) == {spelled + "éé\n[cut off: the rest is too long]"}
    tokenizer = policies.tokenizer_of(base)
    for line in lines:
        assert line["ids"].count(tokenizer.eos_token_id) == len(line["messages"])
        assert tokenizer.decode(line["ids"]).count(spelled + "éé\n") == len(results([line]))


def test_turns_and_tokens_are_bounded(base, tmp_path):
    run = agent_run(tmp_path, base, grpo={"max_new_tokens": 26, "num_generations": 16}).train()
    lines = completions(run)
    assert {line["ending"] for line in lines} == {
        "stop_token",
        "max_tokens",
        "long_result",
        "max_turns",
    }
    assert max(len(line["ids"]) for line in lines) <= 26
    assert all(line["messages"][-1]["role"] == "assistant" for line in lines)


def test_an_agent_and_an_environment_in_tunixs_convention(base, tmp_path):
    path = str(tmp_path / "environment.py")
    environment = {"name": path, "arguments": {"max_steps": 2}}
    environment |= {"agent": path, "agent_arguments": {"mark": "> "}}
    rows = [{"secret": 7}, {"secret": 8}]
    sections = {"grpo": {"environment": environment}, "data": {"system": "Play."}}
    run = agent_run(tmp_path, base, None, GUESSING, None, rows, **sections).train("train.steps=1")
    for line in completions(run):
        first, observation, second = (m["content"] for m in line["messages"])
        assert [m["content"] for m in line["prompt"]] == ["Play.", f"> Guess {6 + line['group']}"]
        assert observation == "> 1 left"
        assert line["rewards"] == {"environment": len(first) + len(second)}
    assert run.column("turns") == [2]


def test_a_gymnasium_step_and_the_rows_system_message(base, tmp_path):
    game = GUESSING.replace("float(action), self.left == 0", "1.0, False, self.left == 0")
    rows = [{"prompt": [{"role": it, "content": it} for it in ("system", "user")], "secret": 7}] * 2
    run = agent_run(tmp_path, base, None, game, None, rows).train("train.steps=1")
    assert [m["content"] for m in completions(run)[0]["prompt"]] == ["system", "Guess 7"]
    assert (run.column("turns"), run.column("reward")) == ([1], [1])


def test_an_environment_that_forgets_its_reward_stops_the_run(base, tmp_path):
    forgetful = "class A:\n    def reset(self): pass\n    def get_reward(self): pass"
    run = agent_run(tmp_path, base, environment=forgetful, code=None)
    assert "return a number from `get_reward`" in hone("train", run.file, status=1).stderr


@pytest.mark.parametrize(
    ("announces", "result", "message"),
    [
        (True, {"result": "", "reward": 1}, None),
        (False, {"result": "", "reward": 1}, "had not announced"),
        (True, {"observation": ""}, "unknown key `observation`"),
    ],
)
def test_no_part_of_an_endpoints_answer_is_lost(announces, result, message, base, tmp_path):
    answers = {"describe": {"tools": [{"name": "look"}], "rewards": announces}, "call": result}
    with servers.fake(lambda it: (200, answers.get(json.loads(it.body)["event"], {}))) as url:
        run = agent_run(tmp_path, base, None, grpo={"environment": url, "num_generations": 16})
        log = hone("train", run.file, status=int(bool(message)), env={"no_proxy": "127.0.0.1"})
    if message:
        assert message in log.stderr
    else:
        assert all(it["rewards"]["environment"] == len(results([it])) for it in completions(run))


def test_an_environment_at_a_url(base, tmp_path):
    schema = {"name": "look", "description": "Adds.", "parameters": {"type": "object"}}
    totals = {}

    def answer(request):
        episode = request.get("episode")
        if request["event"] == "describe":
            return {"tools": [schema], "rewards": True}
        if request["event"] == "reset":
            totals[episode] = request["row"]["secret"]
            return {"observation": "!"}
        if request["event"] == "call":
            totals[episode] += request["arguments"]["place"]
            return {"result": totals[episode]}
        return {"reward": totals.pop(episode)}

    with servers.fake(lambda request: (200, answer(json.loads(request.body)))) as url:
        run = agent_run(tmp_path, base, None, code=None, grpo={"environment": url})
        run.train(env={"no_proxy": "127.0.0.1"})
    assert not totals
    assert results(completions(run))
    for line in completions(run, 1):
        assert line["prompt"][0]["content"] == f"Task {line['group'] - 1}!"
        assert line["reward"] == int([line["group"] - 1, *results([line])][-1])


@pytest.mark.parametrize(
    ("tools", "overrides", "message"),
    [
        (LOOK, ["tokenizer.chat_template={{ messages[0].content }}<|im_end|>"], "has no tools"),
        (LOOK, ["grpo.tools=[nowhere.py]"], "nowhere.py: no such file"),
        (LOOK, ["grpo.python=no-such-python"], "no-such-python"),
        (LOOK, ["eval.metrics=[json]"], "single replies"),
        (LOOK.replace(": int", ""), [], "`place` of the tool `look` has no type"),
        ("def look(place: int):\n    pass", [], "has no docstring"),
        ("import no_such_module", [], "No module named 'no_such_module'"),
        ("x = 1", [], "has no tool"),
        (LOOK, ["grpo.environment={name: a.B, arguments: {api_key: k}}"], "in the clear"),
    ],
)
def test_refusals_come_before_the_model_loads(tools, overrides, message, base, tmp_path):
    run = agent_run(tmp_path, base, tools)
    words = [it.replace("={{", "='{{") + "'" * ("={{" in it) for it in overrides]
    assert message in refusal("train", run.file, *words)
    assert not run.path.exists()


def test_any_mesh_has_the_same_conversations(base, tmp_path):
    sections = {"optimizer": policies.DESCENT, "model": {"lora": {"rank": 4}}}
    runs = compare(
        lambda name: agent_run(tmp_path, base, None, COUNTER, name=name, **sections),
        "{fsdp: 2, tp: 2}",
    )
    assert completions(runs[1]) == completions(runs[0])


def test_a_tiny_model_learns_to_look_before_it_answers(tmp_path):
    """No prompt tells the answer, so calling and then guessing earns a half."""
    environment = '''
class Coin:
    def reset(self, secret, **_):
        self.side = "HT"[secret % 2]

    def look(self) -> str:
        """?"""
        return self.side * 4
'''
    code = """
def names_the_side(completions, environments, **_):
    pairs = zip(completions, environments)
    return [float(len(c) > 1 and c[-1]["content"][:1] == it.side) for c, it in pairs]
"""
    base = make_agent(tmp_path / "base", [call(), "H", "T"])
    rows = [{"prompt": "?", "secret": i} for i in range(8)]
    grpo = {"num_generations": 16, "max_turns": 2, "max_new_tokens": 24, "beta": 0.02}
    run = agent_run(tmp_path, base, None, environment, code, rows, grpo=grpo)
    run.train("train.steps=80", "data.batch_size=4", "optimizer.learning_rate=4e-3")
    rewards = run.column("reward")
    assert rewards[0] < 0.4
    assert min(rewards[-5:]) > 0.9


def test_the_report_shows_whole_conversations(base, tmp_path):
    run = agent_run(tmp_path, base, look_that("return '<b>found</b>'")).train()
    hone("report", run.path, cwd=tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert '"role":"tool"' in page
    assert r"look({\"place\":1})" in page
    assert "<b>found" not in page
