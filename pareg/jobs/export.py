"""`pareg export`: a pair's deformation as a dense field for other tools."""

from contextlib import ExitStack
from os import PathLike
from pathlib import Path

from pareg.core.errors import InputError
from pareg.io.displacement import FIELD_FORMATS, transformix_parameters, write_field
from pareg.io.formats import check_writable
from pareg.io.staging import staged_file
from pareg.io.transform_file import PairResult
from pareg.jobs.inputs import input_files
from pareg.jobs.record import read_metrics


def export(
    result: str | PathLike[str], out: str | PathLike[str], *, inverse: bool = False, overwrite: bool = False
) -> None:
    """Write the field on the fixed image's voxels, or the `inverse` one on the moving image's.

    A .txt file is a transformix parameter file, and gets its field as an .mha file beside it.
    """
    path, metrics = Path(out), read_metrics(Path(result))
    if "stack" in metrics["inputs"]:
        raise InputError(f"{result} holds a movie's motion; only results of register can be exported")
    check_writable(path, (*FIELD_FORMATS, ".txt"))
    saved = PairResult.load(Path(result))
    deformation, grid = (saved.backward, saved.moving) if inverse else (saved.forward, saved.fixed)
    with ExitStack() as files:
        target = files.enter_context(staged_file(path, input_files(metrics), overwrite))
        if path.suffix.lower() == ".txt":
            field = path.with_suffix(".mha").absolute()
            target.write_text(transformix_parameters(field, grid), "utf-8")
            target = files.enter_context(staged_file(field, input_files(metrics), overwrite))
        write_field(target, deformation, grid)
