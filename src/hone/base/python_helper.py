"""Runs the script in its first argument, whose `answer` takes each request on descriptor 3."""

import json
import sys
from typing import Any


def main() -> None:
    script: dict[str, Any] = {"__name__": "helper"}
    with open(3, "rb") as requests, open(3, "wb", closefd=False) as answers:
        for line in requests:
            try:
                if "answer" not in script:
                    exec(sys.argv[1], script)
                reply = {"result": script["answer"](json.loads(line))}
            except ModuleNotFoundError as error:
                reply = {"missing": error.name}
            except Exception as error:
                # A script's own refusals are ValueErrors. Libraries add their source lines.
                text = str(error).split(" [source locations")[0].partition("\n")[0][:400]
                reply = {"error": text if type(error) is ValueError else f"{error!r:.400}"}
            answers.write(json.dumps(reply).encode() + b"\n")
            answers.flush()


main()
