"""What every process that runs a user's Python file has to get right."""

import pytest
from support import agents
from support.program import hone, refusal

# A scheduler signals every process of a job. Here only the workers are, so the run goes on.
SIGNALLED = """
import os, signal

for number in (signal.SIGTERM, signal.SIGUSR1):
    os.kill(os.getpid(), number)
"""
FILES = {
    "tools": agents.LOOK,
    "rewards": "def one(completions, **_):\n    return [1.0] * len(completions)",
    "callback": "def mark(run, metrics):\n    (run.folder / 'marked').touch()",
    "rows": f"def rows():\n    return {agents.ROWS}",
}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return agents.make_agent(tmp_path_factory.mktemp("base"))


def train(base, folder, start="", env=None):
    (folder / "own").mkdir()
    run = agents.agent_run(folder / "own", base, grpo={"max_turns": 2, "beta": 0})
    for name, code in FILES.items():
        (folder / f"own/{name}.py").write_text(start + code)
    words = ["grpo.tools=own/tools.py", "grpo.rewards=[own/rewards.py]", "train.steps=1"]
    words += ["callbacks=[own/callback.py:mark]", "data.train=own/rows.py:rows()"]
    hone("train", run.file, *words, cwd=folder, env=env)
    assert run.column("reward") == [1] and run.column("tool_calls")[0] > 0
    assert (run.path / "marked").exists() and not (folder / "own/__pycache__").exists()


def test_no_file_in_the_working_folder_is_taken_for_a_module(base, tmp_path):
    for name in ("json", "random", "signal", "inspect", "__future__"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('from the working folder')")
    train(base, tmp_path)


def test_pythonpath_is_whole_under_a_safe_path(base, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/mine.py").touch()
    env = {"PYTHONSAFEPATH": "1", "PYTHONPATH": str(tmp_path / "lib")}
    train(base, tmp_path, "import mine\n", env)


def test_workers_outlive_a_schedulers_signals(base, tmp_path):
    train(base, tmp_path, SIGNALLED)


def write_files(folder, files):
    for name, code in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(code)


@pytest.mark.parametrize("source", ["pkg.inner.worth", ".worth"])
def test_a_reward_imports_from_its_package_and_a_resume_checks_that(source, base, tmp_path):
    reward = f"from {source} import WORTH\n" + FILES["rewards"].replace("1.0", "WORTH")
    write_files(tmp_path, {"pkg/inner/r.py": reward, "pkg/inner/worth.py": "WORTH = 3"})
    run = agents.agent_run(tmp_path, base, grpo={"max_turns": 2, "beta": 0})
    words = ["train", run.file, "grpo.rewards=[pkg/inner/r.py]"]
    hone(*words, "train.steps=1", cwd=tmp_path)
    write_files(tmp_path, {"pkg/inner/worth.py": "WORTH = 2", "tools.py": agents.LOOK + "\n"})
    message = refusal(*words, "checkpoint.may_change=[tools]", cwd=tmp_path)
    assert "worth.py has changed" in message and "may_change=[tools,rewards]" in message
    hone(*words, "checkpoint.may_change=[tools,rewards]", cwd=tmp_path)
    assert run.column("reward") == [3, 2]


def test_tools_of_two_folders_keep_their_modules_apart(base, tmp_path):
    lazy = agents.LOOK.replace("look", "see").replace("    return", "    import utils\n    return")
    files = {"a/tools.py": agents.LOOK, "b/tools.py": lazy, "a/utils.py": "", "b/utils.py": ""}
    write_files(tmp_path, files)
    run = agents.agent_run(tmp_path, base, grpo={"max_turns": 2, "beta": 0})
    words = ["train", run.file, "grpo.tools=[a/tools.py, b/tools.py]"]
    assert "`import utils` could mean" in refusal(*words, cwd=tmp_path)
    (tmp_path / "a/utils.py").unlink()
    hone(*words, "train.steps=1", cwd=tmp_path)
    write_files(tmp_path, {"a/tools.py": agents.LOOK + "\n"})
    assert "tools.py has changed" in refusal(*words, cwd=tmp_path)
