"""Runs the script in its first argument, whose `answer` takes each request."""

import sys
from typing import Any

from hone_worker import Channel


def main() -> None:
    script: dict[str, Any] = {"__name__": "helper"}
    channel = Channel()
    for request in channel:
        try:
            if "answer" not in script:
                exec(sys.argv[1], script)
            reply = {"result": script["answer"](request)}
        except ModuleNotFoundError as error:
            reply = {"missing": error.name}
        except Exception as error:
            # A script's own refusals are ValueErrors. Libraries add their source lines.
            text = str(error).split(" [source locations")[0].partition("\n")[0][:400]
            reply = {"error": text if type(error) is ValueError else f"{error!r:.400}"}
        channel.send(reply)


main()
