"""Moving further images, stacks, label maps and points by a result."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import asdict, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pareg.core.errors import InputError
from pareg.core.runtime import choose_device, library_call
from pareg.core.sampling import Interpolation
from pareg.io.formats import ImageLike, check_writable, open_source, path_of, split_variable
from pareg.io.inputs import Input
from pareg.io.layout import Layout
from pareg.io.points import POINT_SUFFIXES
from pareg.io.staging import staged_file


def report(notes: Iterable[str]) -> None:
    """Name what was left out of an input, where there is no result to hold that."""
    for note in notes:
        logging.getLogger("pareg").warning("%s", note)


def _is_named_by(source: Input, path: Path, variable: str | None) -> bool:
    """Another array of the same file, such as its labels, is another input."""
    return path.parent.resolve() / path.name in source.places and variable == source.variable


class Mover(ABC):
    """Something that moves data as it moved the moving image or the raw movie."""

    @property
    @abstractmethod
    def protected(self) -> list[Path]:
        """Files that are never written to."""

    @abstractmethod
    def source(self, inverse: bool) -> Input:
        """The input in whose space the data lies."""

    @abstractmethod
    def move_points(self, path: Path, target: Path | None, inverse: bool) -> np.ndarray: ...

    @abstractmethod
    def move_image(
        self,
        data: ImageLike,
        layout: Layout,
        target: Path | None,
        interpolation: Interpolation | None,
        inverse: bool,
        device: torch.device,
    ) -> Any: ...

    def own_interpolation(self) -> Interpolation | None:
        """That with which the moving image or the raw movie was moved."""
        return None

    def apply(
        self,
        data: ImageLike,
        out: str | PathLike[str] | None = None,
        *,
        interpolation: Interpolation | None = None,
        inverse: bool = False,
        overwrite: bool = False,
        device: str | torch.device = "auto",
        threads: int | None = None,
        **layout: Any,
    ) -> Any:
        """Move an image, a stack or a file of points, or move it back if `inverse`; write it to `out` if given.

        Returns an `Image` for an image and an array for points or a stack, except that a stack with an `out` is only
        streamed there.
        """
        path, chosen = path_of(data), choose_device(device)
        if unknown := set(layout) - {field.name for field in fields(Layout)}:
            raise InputError(f"{min(unknown)} is no option of apply")
        points = path is not None and path.suffix.lower() in POINT_SUFFIXES
        if out is not None:
            check_writable(Path(out), *([(".csv",)] if points else []))
        staging = nullcontext() if out is None else staged_file(Path(out), [path, *self.protected], overwrite)
        with library_call(threads), staging as target:
            if points and path is not None:
                return self.move_points(path, target, inverse)
            origin = self.source(inverse)
            raw = {key: layout[key] for key in ("shape", "dtype", "header") if layout.get(key) is not None}
            recorded = replace(origin.layout, **raw)
            opened = open_source(data, recorded.raw)
            if path is not None and _is_named_by(self.source(False), *split_variable(str(data))):
                interpolation = interpolation or self.own_interpolation()
            fitted = Layout(**asdict(recorded.for_further(opened, origin.places, origin.variable)) | layout)
            report(f"{Path(opened.name).name}: {note}" for note in fitted.unheeded(opened.notes))
            return self.move_image(opened, fitted, target, interpolation, inverse, chosen)
