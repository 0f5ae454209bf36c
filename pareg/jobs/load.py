"""`pareg.load`."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from pareg.io.movie_result import MovieResult
from pareg.io.result_file import read_result

if TYPE_CHECKING:
    from pareg.jobs.registration import Registration
    from pareg.jobs.stabilization import Stabilization


def load(folder: str | PathLike[str]) -> "Registration | Stabilization":
    """A saved result, as `register` or `stabilize` returned it. Its images are read when they are asked for."""
    result = read_result(Path(folder))
    if isinstance(result, MovieResult):
        from pareg.jobs.stabilization import Stabilization

        return Stabilization.load(Path(folder), result)
    from pareg.jobs.registration import Registration  # it loads SimpleITK, which a movie does without

    return Registration.load(Path(folder), result)
