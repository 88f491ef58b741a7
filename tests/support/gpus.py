"""The stand-in for a GPU. tests/backends/cuda/stand_in/device.h lists its settings."""

import os
from pathlib import Path

from support.program import HONE


def stand_in(**settings):
    folders = [str(Path(HONE).parents[1] / "tests/stand-in"), os.environ.get("LD_LIBRARY_PATH")]
    variables = {f"STAND_IN_{name.upper()}": str(value) for name, value in settings.items()}
    return variables | {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}
