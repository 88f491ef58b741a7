"""Someone with a home folder of their own, who runs `hone job`."""

import json
import os
import subprocess

import yaml
from launch.systems.tools import until
from support.program import HONE

# Text that a shell, YAML, Kubernetes or Slurm would change if given the chance.
AWKWARD = """it's "$HOME" $(id) $$ $$(PATH) `id` \\n\r\n#SBATCH -x\n- a: [b, {c}] *x !y %j é 🙂 """
# Prints the variable TEXT and its own argument, in hexadecimal.
ECHO = (
    "for text in \"$TEXT\" '{}'; do printf %s \"$text\" | od -An -tx1 -v | tr -d ' \\n'; echo; done"
)
ECHO = ECHO.format(AWKWARD.replace("'", "'\\''"))
ECHOED = f"{AWKWARD.encode().hex()}\n" * 2
# Takes a moment to save when told to stop, and then exits with 0, as MaxText does.
SAVER = """cd / && bash -c 'trap "sleep 0.5; echo saved; exit 0" TERM; echo up
while :; do sleep 0.1; done' 2>/dev/null; echo unreached"""


class User:
    def __init__(self, home):
        self.home = home
        self.prefix = []
        hidden = ("XDG_", "KUBE", "CLOUDSDK_", "SLURM_")
        self.env = {name: text for name, text in os.environ.items() if not name.startswith(hidden)}
        self.env["HOME"] = str(home)

    def start(self, *words, **options):
        command = [*self.prefix, *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        return subprocess.Popen(command, env=self.env, cwd=self.home, **pipes, **options)

    def run(self, *words, status=0):
        process = self.start(*words)
        try:
            stdout, self.stderr = process.communicate(timeout=180)
        finally:
            process.kill()
        assert process.returncode == status, self.stderr
        return stdout

    def job(self, *words, status=0):
        return self.run(HONE, "job", *words, status=status)

    def refusal(self, *words):
        assert self.job(*words, status=2) == ""
        assert self.stderr.count("error: ") == 1, self.stderr
        return self.stderr

    def manifests(self, *words):
        return list(yaml.safe_load_all(self.job("submit", "--dry-run", *words)))

    def status(self, name, *words):
        return json.loads(self.job("status", name, "--json", *words))

    def outcome(self, *words, status=0):
        """The state, restarts and exit status of a job that is submitted and waited for."""
        job = json.loads(self.job("submit", *words, "--wait", "--json", status=status))
        return job["state"], job["restarts"], job["exit_status"]

    def await_state(self, name, state, reason=""):
        def reached():
            job = self.status(name)
            is_there = job["state"] == state and reason in job["reason"]
            assert is_there or job["state"] in ["queued", "starting", "running"], job
            return is_there and job

        return until(reached)

    def await_log(self, name, text, count=1):
        until(lambda: self.job("logs", name).count(text) >= count)

    def write(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
        return path
