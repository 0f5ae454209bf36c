"""The error that stands for bad input, and any error as one line."""


class InputError(ValueError):
    """A file, array or setting that pareg cannot use. The message is one line that names the cause."""


def cause(error: Exception) -> str:
    """Why a job could not finish."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError):
        return f"could not finish: {error.strerror or error}"
    return f"could not finish: {type(error).__name__}: {error}"
