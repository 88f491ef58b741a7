"""The manual is true: its links lead somewhere and its commands run. See CONTRIBUTING.md."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from support.program import HONE, ROOT, hone, refusal
from support.runs import TINY, Run

MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [str(page.relative_to(ROOT)) for page in [*sorted(ROOT.glob("*.md")), *MANUAL]]
# These are run from top to bottom. Of the others, only the flags are checked.
FOLLOWED = [
    "README.md",
    "docs/guides/fine-tune.md",
    "docs/guides/tickets.md",
    "docs/guides/pre-train.md",
    "docs/guides/reinforce.md",
    "docs/guides/scale.md",
    "docs/guides/migrate.md",
    "docs/guides/extend.md",
]

BLOCK = re.compile(r"(?:^<!-- needs (.+) -->\n+)?^```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
FILE_NAME = re.compile(r"(?:#|//) ([\w./-]+\.\w+)\n")
HUB_MODEL = re.compile(r"\b(?:HuggingFaceTB|distilbert)/[\w.-]*\w")
CHAT_TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


class Block(NamedTuple):
    needs: str
    language: str
    text: str


def blocks_of(page):
    return [Block(*found) for found in BLOCK.findall((ROOT / page).read_text())]


def prose_of(path):
    return BLOCK.sub("", path.read_text())


def anchors_of(path):
    titles = re.findall(r"^#+ (.+)$", prose_of(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def links_of(page):
    prose = re.sub(r"`[^`\n]*`", "", prose_of(ROOT / page))
    links = re.findall(r'(?:\]\(|\b(?:src|srcset|href)=")([^)" ]+)', prose)
    return [link for link in links if ":" not in link]


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    def is_dead(link):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        return not target.exists() or (anchor and anchor not in anchors_of(target))

    assert list(filter(is_dead, links_of(page))) == []


def test_the_index_lists_every_page():
    pages = {str(page.relative_to(ROOT / "docs")) for page in MANUAL} - {"README.md"}
    assert pages - set(links_of("docs/README.md")) == set()


def commands_in(script):
    """Each simple command's words, without its variables and redirections."""
    script = re.sub(r"<<-?\s*'?(\w+)'?(.*)\n(?s:.*?)^\1$", r"\2", script, flags=re.MULTILINE)
    quoted = r"""'[^']*'|"(?:\\.|[^"\\])*" """.strip()
    word = rf"(?:{quoted}|[^\s'\"|&;()<>])+"
    command = []
    for token in re.findall(
        rf"#.*|\d?[<>]+&?\s*{word}|{word}|[|&;()\n]", script.replace("\\\n", "")
    ):
        if token in "|&;()\n":
            yield from [command] * bool(command)
            command = []
        elif not re.match(r"#|\d?[<>]" if command else r"#|\d?[<>]|\w+=|(do|then)$", token):
            command += shlex.split(token)


def hone_arguments(command):
    if command[0] in {"srun", "torchrun"} and "hone" in command:
        command = command[command.index("hone") :]
    return command[1:] if Path(command[0]).name == "hone" else None


def assert_parses(arguments, folder):
    """hone reads its whole command line before it acts, so one more flag must be the only fault."""
    if {"--help", "--version"} & set(arguments):
        assert hone(*arguments, cwd=folder).stdout
    else:
        message = refusal(*arguments, "--go-no-further", cwd=folder)
        assert "argument was not expected: --go-no-further;" in message, arguments


@pytest.mark.parametrize("page", PAGES)
def test_every_command_has_flags_and_targets_that_exist(page, tmp_path):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for block in blocks_of(page):
        for command in commands_in(block.text) if block.language == "sh" else []:
            if (arguments := hone_arguments(command)) is not None:
                assert_parses(arguments, tmp_path)
            elif command[0] == "make":
                assert command[1] in targets


def test_a_wrong_flag_in_a_block_is_found(tmp_path):
    script = "A=1 srun -n 2 hone generate m \\\n  --promt 'a | b' 2> log | cat  # hone x\n"
    first, second = commands_in(script)
    assert (hone_arguments(first), second) == (["generate", "m", "--promt", "a | b"], ["cat"])
    with pytest.raises(AssertionError):
        assert_parses(hone_arguments(first), tmp_path)


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    return (
        Run(
            tmp_path_factory.mktemp("model"),
            architecture=TINY | {"vocab_size": 257, "max_position_embeddings": 2048},
            tokenizer={"source": "bytes", "chat_template": CHAT_TEMPLATE},
        )
        .train("train.steps=1")
        .final
    )


def cache_as(model, name, cache):
    folder, commit = cache / f"models--{name.replace('/', '--')}", "0" * 40
    shutil.copytree(model, folder / "snapshots" / commit)
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text(commit)


def script_of(page):
    """Writes the page's named files and runs its commands, in the page's order."""
    lines = ["""trap 'echo "failed: $BASH_COMMAND"' ERR"""]
    for block in blocks_of(page):
        if block.needs:
            continue
        if block.language != "sh":
            if name := FILE_NAME.match(block.text):
                lines.append(f"printf %s {shlex.quote(block.text)} > {name[1]}")
        # The build's own commands are what started this test.
        elif not all(command[0] == "make" for command in commands_in(block.text)):
            lines.append(block.text)
    return "\n".join(lines)


def stop_jobs(env):
    for job in json.loads(subprocess.check_output([HONE, "job", "list", "--json"], env=env)):
        if job["state"] in {"queued", "starting", "running"}:
            subprocess.run([HONE, "job", "cancel", job["name"]], env=env, check=False)


@pytest.mark.parametrize("page", FOLLOWED)
def test_a_user_can_follow_the_page(page, tiny_model, tmp_path):
    folder, home, log = tmp_path / "folder", tmp_path / "home", tmp_path / "log"
    folder.mkdir()
    script = script_of(page)
    assert any(map(hone_arguments, commands_in(script)))
    for name in set(HUB_MODEL.findall((ROOT / page).read_text())):
        cache_as(tiny_model, name, home / ".cache/huggingface/hub")
    if page in {
        "README.md",
        "docs/guides/tickets.md",
    }:  # Its reader has the checkout, and examples of their own.
        (folder / "examples").symlink_to(ROOT / "examples")
        shutil.copy(ROOT / "examples/quickstart/train.jsonl", folder)
    env = {name: value for name, value in os.environ.items() if not re.match("HF_|XDG_", name)}
    env |= {"HOME": str(home), "PATH": f"{Path(HONE).parent}:{env['PATH']}", "HF_HUB_OFFLINE": "1"}
    env |= {"HONE_TRAIN_STEPS": "2", "HONE_TRAIN_THREADS": "1"}
    with log.open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        assert shell.wait(timeout=600) == 0, log.read_text(errors="replace")[-3000:]
    finally:
        with contextlib.suppress(ProcessLookupError):  # What the page left in the background.
            os.killpg(shell.pid, signal.SIGKILL)
        stop_jobs(env)
