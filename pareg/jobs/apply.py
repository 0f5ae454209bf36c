"""`pareg apply`: a result on further images, stacks, label maps and points."""

from os import PathLike
from typing import Any

from pareg.io.formats import ImageLike
from pareg.jobs.load import load
from pareg.jobs.mover import Mover


def apply(
    result: str | PathLike[str] | Mover, data: ImageLike, out: str | PathLike[str] | None = None, **options: Any
) -> Any:
    """Move `data` as the moving image or the raw movie was moved, and write it to `out` if that is given.

    `result` is a folder from `register` or `stabilize`, or what they or `load` return. `options` are those of its
    `apply`: `interpolation`, `inverse`, `overwrite`, `device`, `threads` and the fields of `Layout`.
    """
    return (result if isinstance(result, Mover) else load(result)).apply(data, out, **options)
