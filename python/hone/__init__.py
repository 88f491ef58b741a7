"""Trains language models. The keys of a YAML config are the keywords here."""

from hone import _core, jobs
from hone.callbacks import Callback, Run
from hone.errors import Error, InputError, Interrupted
from hone.loop import Loop
from hone.sampling import Model, Sample, load
from hone.trainer import Result, Trainer, plan

__version__ = _core.version()

__all__ = [
    "Callback",
    "Error",
    "InputError",
    "Interrupted",
    "Loop",
    "Model",
    "Result",
    "Run",
    "Sample",
    "Trainer",
    "jobs",
    "load",
    "plan",
]
