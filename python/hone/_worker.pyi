# The build makes this module from src/hone/tasks/rewards/worker.py.
from collections.abc import Callable
from pathlib import Path
from typing import Any

def score(function: Callable[..., Any], request: Any, settings: dict[str, Any]) -> Any: ...
def describe(error: BaseException, path: Path) -> str: ...
