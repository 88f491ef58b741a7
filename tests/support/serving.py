"""`hone serve` on loopback, with the openai client."""

import contextlib
import http.client
import json
import os
import subprocess
import time

import openai

from support.program import HONE

HI = [{"role": "user", "content": "hi"}]
KEY = "sk-test-0123456789abcdef"


class Server:
    def __init__(self, process, log):
        self.process, self.log = process, log
        self.url = process.stdout.readline().strip()
        assert self.url.startswith("http://127.0.0.1:"), log.read_text()
        self.port = int(self.url.removesuffix("/v1").rpartition(":")[2])
        direct = openai.DefaultHttpxClient(trust_env=False)
        self.client = openai.OpenAI(
            base_url=self.url, api_key=KEY, max_retries=0, timeout=60, http_client=direct
        )

    def chat(self, messages=HI, **options):
        options = {"model": "any", "temperature": 0} | options
        return self.client.chat.completions.create(messages=messages, **options)

    def complete(self, prompt="xyzx", **options):
        options = {"model": "any", "temperature": 0, "max_tokens": 8} | options
        return self.client.completions.create(prompt=prompt, **options)

    def endless(self, max_tokens=100_000):
        return self.complete(stream=True, max_tokens=max_tokens)

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60))

    def send(self, path, body=None, headers=(), method=None):
        with self.connect() as connection:
            connection.request(method or ("POST" if body else "GET"), path, body, dict(headers))
            response = connection.getresponse()
            return response.status, response.read()

    def wait_for(self, running, waiting=0):
        deadline = time.monotonic() + 60
        wanted = {"status": "ok", "running": running, "waiting": waiting}
        while (load := json.loads(self.send("/health")[1])) != wanted:
            assert time.monotonic() < deadline, load
            time.sleep(0.01)


@contextlib.contextmanager
def serving(model, log, *flags, env=()):
    # On one core, its threads cannot spin while waiting for each other on a busy machine.
    core = str(min(os.sched_getaffinity(0)))
    command = ["taskset", "-c", core, HONE, "serve", model, "--port", "0", *map(str, flags)]
    options = {"stdout": subprocess.PIPE, "text": True, "env": os.environ | dict(env)}
    with open(log, "w") as errors, subprocess.Popen(command, stderr=errors, **options) as process:
        try:
            yield Server(process, log)
        finally:
            process.kill()
