import importlib.util
import os
from pathlib import Path

import pytest
from support.outside import unavailable


@pytest.fixture(scope="session")
def xla(request):
    """The variables for XLA's plug-in for CPUs. The flags only shorten its compiling."""
    if plugin := request.config.getoption("--plug-in"):
        return {"HONE_PJRT_PLUGIN": plugin, "XLA_FLAGS": ""}
    package = importlib.util.find_spec("xla_plugins")
    if package is None:
        unavailable("needs the package xla-cpu-pjrt")
    plugin = Path(package.submodule_search_locations[0]) / "xla_cpu_pjrt/xla_cpu_pjrt.so"
    flags = "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"
    return {"HONE_PJRT_PLUGIN": os.environ.get("HONE_PJRT_PLUGIN", str(plugin)), "XLA_FLAGS": flags}
