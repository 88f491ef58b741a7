"""`hone serve` under a JSON Schema against itself, and against llama-server with many clients."""

import argparse
import contextlib
import json
import os
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from decoding import llama_kernels
from results import Findings, Result
from turns import run
from workloads import SMOLLM

WORKS = ("serve-32", "serve-json")
CLIENTS, NEW_TOKENS = 32, 64
# About 500 tokens.
SYSTEM = " ".join(
    f"Rule {i}: answer each customer politely, and never guess a price." for i in range(32)
)
TICKET = {
    "name": {"type": "string", "maxLength": 20},
    "order": {"type": "integer", "minimum": 0, "maximum": 9999},
    "topic": {"enum": ["broken", "delivery", "payment"]},
}
SCHEMA = {
    "type": "array",
    "minItems": 20,
    "items": {
        "type": "object",
        "properties": TICKET,
        "required": list(TICKET),
        "additionalProperties": False,
    },
}
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextlib.contextmanager
def server(*command: object) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    words = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while True:
                with contextlib.suppress(OSError), DIRECT.open(url + "/health"):
                    break
                if process.poll() is not None:
                    raise SystemExit(f"{words} has ended")
                time.sleep(0.1)
            yield url
        finally:
            process.kill()


def seconds_a_token(url: str, clients: int, turn: int, **more: Any) -> float:
    """From the first request to the last answer. The end of a turn is never chosen."""

    def ask(client: int) -> int:
        messages = [
            {"role": "system", "content": SYSTEM},
            {"role": "user", "content": f"{turn} {client}: list twenty support tickets as JSON."},
        ]
        body = {
            "messages": messages,
            "max_tokens": NEW_TOKENS,
            "temperature": 0,
            "logit_bias": {"0": -100, "2": -100},
        } | more
        request = urllib.request.Request(
            url + "/v1/chat/completions",
            json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        with DIRECT.open(request) as response:
            return int(json.load(response)["usage"]["completion_tokens"])

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        tokens = sum(pool.map(ask, range(clients)))
    return (time.perf_counter() - start) / tokens


def measure(work: str, args: argparse.Namespace, folder: Path) -> Findings:
    """The first turn of each is left out. It fills both servers' caches."""
    hone = args.build / "bin/hone"
    turns = range(args.turns + 1)
    with server(hone, "serve", SMOLLM) as ours:
        if work == "serve-json":
            bound = {"type": "json_schema", "json_schema": {"name": "tickets", "schema": SCHEMA}}
            for clients in (1, CLIENTS):
                pairs = [
                    (
                        seconds_a_token(ours, clients, 2 * turn, response_format=bound),
                        seconds_a_token(ours, clients, 2 * turn + 1),
                    )
                    for turn in turns
                ]
                yield Result(f"hone without a schema, {clients} at once", pairs[1:])
            return
        preload = f"LD_PRELOAD={os.pathsep.join(map(str, llama_kernels(args)))}"
        run(hone, "export", SMOLLM, folder / "gguf", "--format", "gguf")
        options = [
            "-m",
            folder / "gguf/model.gguf",
            "-np",
            CLIENTS,
            "-c",
            CLIENTS * 768,
            "-t",
            args.threads,
        ]
        with server("env", preload, "llama-server", *options) as theirs:
            pairs = [
                (seconds_a_token(ours, CLIENTS, turn), seconds_a_token(theirs, CLIENTS, turn))
                for turn in turns
            ]
        yield Result("llama-server, f16", pairs[1:])
