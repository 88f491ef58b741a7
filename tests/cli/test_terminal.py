"""Help, the version, colour, and completion in real shells."""

import contextlib
import os
import pty
import re
import select
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from support.outside import unavailable
from support.program import HONE, ROOT, hone


def commands_below(*words):
    text = hone(*words, "--help").stdout
    listed = text.partition("SUBCOMMANDS:")[2].partition("EXAMPLES:")[0]
    yield words, text
    for name in re.findall(r"^  ([a-z-]+)", listed, re.MULTILINE):
        yield from commands_below(*words, name)


def test_every_command_has_examples_with_its_own_flags():
    helps = dict(commands_below())
    assert {("init",), ("serve",), ("completion",), ("job", "cancel")} < set(helps)
    for words, text in helps.items():
        examples = re.findall(r"^  .*?hone (.*)", text.partition("EXAMPLES:\n")[2], re.MULTILINE)
        assert len(examples) >= 2, words
        for example in examples:
            typed = tuple(shlex.split(example.rstrip(")")))
            assert typed[: len(words)] == words
            if words and "ARGUMENTS" in text.partition("OPTIONS:")[0]:
                continue  # Another trainer's flags, which tests/dialects tries.
            flags = helps.get(typed[:2], helps[typed[:1]]).partition("EXAMPLES:")[0]
            known = set(re.findall(r"--?[\w-]+", flags))
            assert {word for word in typed if word.startswith("-")} <= known, example


def test_the_version_is_the_projects():
    version = re.search(r"project\(hone VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert hone("--version").stdout == f"hone {version}\n"


def on_terminal(command, keys="", cwd=None, **variables):
    """What a terminal gets until the command ends. The keys are typed at the prompt `ready>`."""
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "NO_COLOR": "", "HISTFILE": ""} | variables
    env["PATH"] = f"{Path(HONE).parent}:{env['PATH']}"
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    output = b""
    command = ["setsid", "--ctty", *command]
    with subprocess.Popen(command, env=env, cwd=cwd, **streams) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # How Linux says that the other end is closed.
            while select.select([ours], [], [], 60)[0] and (chunk := os.read(ours, 4096)):
                output += chunk
                if keys and b"ready>" in output:
                    os.write(ours, keys.encode())
                    keys = ""
        process.kill()
    os.close(ours)
    return output.decode()


def test_colour_is_for_terminals_and_obeys_no_color():
    assert on_terminal([HONE, "trian"]).startswith("\x1b[1;31merror:\x1b[0m `trian`")
    for plain in [
        on_terminal([HONE, "trian"], NO_COLOR="1"),
        on_terminal([HONE, "trian"], TERM="dumb"),
        hone("trian", status=2).stderr,
    ]:
        assert plain.startswith("error: `trian`") and "\x1b" not in plain


# What is typed, and the line that it must become.
COMPLETIONS = {
    "exp\trun": "export run",
    "export run dir --for\tg\t": "export run dir --format gguf",
    "export --format=g\t": "export --format=gguf",
    "job su\t--backend k\t--dry\t": "job submit --backend kubernetes --dry-run",
    "train tu\toptim\tlea\t1": "train tune.yaml optimizer.learning_rate=1",
    "job submit tune.yaml train.precision=b\t": "job submit tune.yaml train.precision=bf16",
    "plan tune.yaml data.train=ro\t": "plan tune.yaml data.train=rows.jsonl",
    "init --model folder ro\t": "init --model folder rows.jsonl",
    "completion f\t": "completion fish",
}
SETUP = {
    "bash": ("bash --noprofile --rcfile rc", "source <(hone completion bash); PS1='ready>'"),
    "zsh": (
        "zsh -d",
        "autoload compinit; compinit -Du; source <(hone completion zsh); PS1='ready>'",
    ),
    "fish": (
        "fish --no-config --private -C 'source rc'",
        "hone completion fish | source; function fish_prompt; echo 'ready>'; end",
    ),
}


@pytest.mark.parametrize("shell", SETUP)
@pytest.mark.outside
def test_the_tab_key_completes_commands_flags_keys_and_files(shell, tmp_path):
    if not shutil.which(shell):
        unavailable(f"needs {shell}: apt install {shell}")
    command, setup = SETUP[shell]
    for name in ["rc", ".zshrc", "tune.yaml", "rows.jsonl"]:
        (tmp_path / name).write_text(setup + "\n")
    # Ctrl-E goes to the end of the line and Ctrl-A to its start, so that it is only echoed.
    keys = "".join(f"hone {typed}\x05 >> lines\x01echo \n" for typed in COMPLETIONS) + "exit\n"
    folders = dict.fromkeys(["HOME", "ZDOTDIR"], str(tmp_path))
    screen = on_terminal(shlex.split(command), keys, tmp_path, EDITOR="", VISUAL="", **folders)
    lines = (tmp_path / "lines").read_text().splitlines()
    assert lines == [f"hone {line}" for line in COMPLETIONS.values()], screen


def test_candidates_have_their_help_and_leave_out_hidden_names():
    def candidates(*words):
        return dict(line.split("\t") for line in hone("__complete", *words).stdout.splitlines())

    assert candidates("rep") == {"report": "Draw runs on one HTML page"}
    assert list(candidates("job", "")) == ["submit", "list", "status", "logs", "cancel", "queues"]
    assert list(candidates("serve", "--api")) == ["--api-key-file"]
    assert list(candidates("train", "a.yaml", "mod")) == ["model."]
    assert candidates("train", "") == candidates("nonsense", "-x", "") == {}
