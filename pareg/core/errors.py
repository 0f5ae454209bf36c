"""The error that stands for bad input."""


class InputError(ValueError):
    """A file, array or setting that pareg cannot use. The message is one line that names the cause."""
