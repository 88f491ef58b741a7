"""GRPO with a slow tool, in hone and in TRL: two calls and an answer for a problem of GSM8K."""

import argparse
import json
import re
import statistics
from importlib import resources
from pathlib import Path
from typing import Any

from alignment import MODES, contest, hone_config
from results import Findings
from turns import run
from workloads import SMOLLM, TURNS, TURNS_TOKENS

WORKS = ("tools",)
# Since it is async, TRL waits for all of a turn's calls at once.
TOOL = '''
import asyncio


async def calculator(expression: str) -> str:
    """Calculates.

    Args:
        expression: Such as 2*3.
    """
    await asyncio.sleep(0.1)
    return str(len(expression))
'''


def worked_chats(gsm8k: Path) -> list[list[dict[str, Any]]]:
    """The solutions that have a calculation for each turn but the last."""
    chats = []
    for problem in map(json.loads, gsm8k.read_text().splitlines()):
        *steps, end = re.split(r"<<(.*?)=(.*?)>>", problem["answer"])
        if len(steps) != 3 * (TURNS - 1):
            continue
        chat: list[dict[str, Any]] = [{"role": "user", "content": problem["question"]}]
        for words, expression, result in zip(steps[::3], steps[1::3], steps[2::3], strict=True):
            call = {"function": {"name": "calculator", "arguments": {"expression": expression}}}
            chat.append({"role": "assistant", "content": words, "tool_calls": [call]})
            chat.append({"role": "tool", "content": result})
        chats.append([*chat, {"role": "assistant", "content": end}])
    return chats


def teach_calls(args: argparse.Namespace, chats: list[Any], folder: Path) -> Path:
    """SmolLM2 with the template of Qwen 2.5, whose calls TRL can read. It is made once."""
    import transformers.utils

    model: Path = args.peers_folder.resolve() / "caller"
    if model.exists():
        return model
    names: dict[str, Any] = {}
    exec(TOOL, names)
    tools = [transformers.utils.get_json_schema(names["calculator"])]
    rows = [json.dumps({"messages": chat, "tools": tools}) + "\n" for chat in chats[-120:]]
    (folder / "chats.jsonl").write_text("".join(rows))
    config = {
        "output_dir": str(folder / "taught"),
        "model": {"source": SMOLLM, "lora": {"rank": 16}},
        "tokenizer": {
            "chat_template": str(resources.files("trl") / "chat_templates/qwen2_5.jinja")
        },
        "data": {"train": str(folder / "chats.jsonl"), "batch_size": 2},
        "optimizer": {"learning_rate": 2e-3},
    }
    (folder / "teach.yaml").write_text(json.dumps(config))
    run(args.build / "bin/hone", "train", folder / "teach.yaml")
    run(args.build / "bin/hone", "export", folder / "taught", model, "--merge")
    return model


def measure(work: str, args: argparse.Namespace, folder: Path) -> Findings:
    chats = worked_chats(args.gsm8k)
    model = teach_calls(args, chats, folder)
    (folder / "tools.py").write_text(TOOL)
    (folder / "source").write_text(str(model))
    config = hone_config("grpo", folder, args)
    config["model"]["source"] = str(model)
    config["grpo"] |= {"tools": str(folder / "tools.py"), "max_turns": TURNS}
    config["grpo"] |= {"max_new_tokens": TURNS_TOKENS}
    rows = [{"prompt": chat[:1]} for chat in chats[: args.turns + 1]]
    yield from contest(work, config, rows, args, folder)
    for log in [it for mode in MODES for it in folder.glob(f"*{mode}/metrics.jsonl")]:
        lines = [json.loads(line) for line in log.read_text().splitlines()[1:]]
        calls, length = (
            statistics.mean(it[key] for it in lines) for key in ("tool_calls", "length")
        )
        side = "hone" if log.parent.name.startswith("hone") else f"TRL, {log.parent.name}"
        yield f"{side}: a sample had {calls:.2f} calls and {length:.0f} tokens of the model's"
