"""One exception for each of the command's exit statuses, with the command's message."""


class Error(RuntimeError):
    """Something failed while running."""


class InputError(Error, ValueError):
    """The config or the input is wrong."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or another signal stopped the work. A run that had begun is saved."""
