"""`pareg export`: a pair's deformation as a dense field for other tools."""

from contextlib import ExitStack
from os import PathLike
from pathlib import Path

from pareg.core.errors import InputError
from pareg.core.runtime import library_call
from pareg.io.displacement import FIELD_FORMATS, transformix_parameters, write_field
from pareg.io.formats import check_writable
from pareg.io.staging import staged_file
from pareg.jobs.alignment import Alignment
from pareg.jobs.load import load


def export(
    result: str | PathLike[str] | Alignment, out: str | PathLike[str], *, inverse: bool = False, overwrite: bool = False
) -> None:
    """Write the field on the fixed image's voxels, or the `inverse` one on the moving image's.

    A .txt file is a transformix parameter file, and gets its field as an .mha file beside it.
    """
    path, saved = Path(out), load(result) if isinstance(result, str | PathLike) else result
    if not isinstance(saved, Alignment):
        raise InputError(f"{result} holds a movie's motion; only results of register can be exported")
    check_writable(path, (*FIELD_FORMATS, ".txt"))
    deformation, grid = (saved.backward, saved.moving) if inverse else (saved.deformation, saved.fixed)
    with library_call(), ExitStack() as files:
        target = files.enter_context(staged_file(path, saved.protected, overwrite))
        if path.suffix.lower() == ".txt":
            field = path.with_suffix(".mha").absolute()
            target.write_text(transformix_parameters(field, grid), "utf-8")
            target = files.enter_context(staged_file(field, saved.protected, overwrite))
        write_field(target, deformation, grid)
