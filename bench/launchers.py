"""launchers.py FOLDER... counts the documented command lines of xpk and gcluster that hone takes.

Each folder is a checkout of one of the two. A line that submits is tried as a dry run. Any other
only has its flags read, since it would ask a cluster.
"""

import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

HONE = Path(__file__).resolve().parents[1] / "build/bin/hone"
LINE = re.compile(
    r"^\s*(?:\$ )?(?:python3? )?(?:\./)?(?:xpk(?:\.py)?|gcluster)( workload .*| job .*)$"
)
# What a reader fills in, from the most particular to the least.
BLANKS = {
    r"--cluster (?=--)": "--cluster=name ",
    r"--workload[ =]\S*\$\S*( \+\S+)?": "--workload=demo",
    r"\$\{?(DEVICE|ACCELERATOR)_TYPE\}?|\bDEVICE_TYPE": "v6e-16",
    r"\$\{?WORKLOAD_SLICE\}?": "4x4x4",
    r"\$\{?\w*NUM_(SLICES|NODES)\}?": "1",
    r"\$\{?\w+\}?|<[\w /]+>": "name",
    r"submit \.\.\.": "submit --image=image --command=true --compute-type=v6e-16",
}
# Some lines show one flag and leave out others, without which xpk and gcluster refuse them too.
REQUIRED = {
    "--name|--workload": "--name=demo",
    "--command|-e$|headless": "--command=true",
    "image|-[iB]$|--workload": "--image=image",
    "-type|submit": "--tpu-type=v6e-16",
}


def documented_lines(folders: list[str]) -> list[str]:
    pages = [page.read_text() for folder in folders for page in Path(folder).rglob("*.md")]
    lines = (line for page in pages for line in re.sub(r"\\[ \t]*\n", " ", page).splitlines())
    return sorted({" ".join(found[1].split()) for line in lines if (found := LINE.match(line))})


def refusal_of(line: str, folder: str) -> str:
    for blank, value in BLANKS.items():
        line = re.sub(blank, value, line)
    words = shlex.split(line.replace("/var/tmp/", "").replace("=/tmp", "=."), comments=True)
    words = words[1:] if words[0] == "job" else words
    submits = bool({"submit", "create", "create-pathways"} & set(words[:2]))
    for pattern, flag in REQUIRED.items():
        if submits and not any(re.search(pattern, word) for word in words):
            words.append(flag)
    words += ["--dry-run"] if submits else ["--backend=local"]
    env = {"HOME": folder}
    result = subprocess.run(
        [HONE, "job", *words], cwd=folder, env=env, capture_output=True, text=True, check=False
    )
    is_understood = not submits and "--help`" not in result.stderr
    return "" if result.returncode == 0 or is_understood else result.stderr.strip().splitlines()[-1]


def main() -> None:
    lines = [line for line in documented_lines(sys.argv[1:]) if not line.endswith("create ...")]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job_details").mkdir()
        refused = {line: why for line in lines if (why := refusal_of(line, folder))}
    for line, why in refused.items():
        print(f"{line:.150}\n  {why}")
    print(f"{len(lines) - len(refused)} of {len(lines)} lines work")


if __name__ == "__main__":
    main()
