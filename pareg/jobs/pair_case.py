"""Everything that is read for one registration."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pareg.core.deformation import Deformation
from pareg.core.errors import InputError
from pareg.core.image import Image
from pareg.core.runtime import in_threads
from pareg.io.formats import ImageLike
from pareg.io.initial import InitialLike, initial_files, read_initial
from pareg.io.inputs import Input
from pareg.io.layout import Layout, read_image
from pareg.io.points import LandmarksLike, landmark_files, read_landmarks
from pareg.io.signals import scan_amplitudes, signal_inputs
from pareg.jobs.alignment import check_in_space


def listed(also: ImageLike | Sequence[ImageLike] | None) -> list[ImageLike]:
    return list(also) if isinstance(also, list | tuple) else [] if also is None else [also]  # type: ignore[list-item]


@dataclass(frozen=True)
class PairCase:
    images: dict[str, Image]
    """By role: `fixed` and `moving`, and where given `fixed_mask`, `moving_mask` and `depth_map`."""
    landmarks: tuple[np.ndarray, np.ndarray] | None
    inputs: list[Input]
    notes: list[str] = field(default_factory=list)
    initial: Deformation | None = None
    also: Sequence[Image] = ()
    """Further images in the moving scan's space."""

    @classmethod
    def read(
        cls,
        fixed: ImageLike,
        moving: ImageLike,
        *,
        landmarks: LandmarksLike | None = None,
        fixed_mask: ImageLike | None = None,
        moving_mask: ImageLike | None = None,
        depth_map: ImageLike | None = None,
        initial: InitialLike | None = None,
        also: Sequence[ImageLike] = (),
        layout: Layout | None = None,
    ) -> "PairCase":
        if layout is not None and (layout.interval or layout.interleaved > 1 or layout.interleaved_along):
            raise InputError("interval and interleaved describe movies, and would have no effect on a pair")
        maps = {"fixed_mask": fixed_mask, "moving_mask": moving_mask, "depth_map": depth_map}
        given = {"fixed": fixed, "moving": moving} | {role: data for role, data in maps.items() if data is not None}
        images = {role: read_image(data, layout) for role, data in given.items()}
        inputs = in_threads(lambda role: Input.of(role, given[role], layout, images[role].kind), list(given))
        notes, grids = (
            [note for image in images.values() for note in image.notes],
            (images["fixed"].grid, images["moving"].grid),
        )
        if layout is not None:
            images |= {role: scan_amplitudes(images[role], layout) for role in ("fixed", "moving")}
            inputs += signal_inputs(layout)
        points = None if landmarks is None else read_landmarks(landmarks, *grids, notes=notes)
        inputs += [Input.of("landmarks", file, kind="points") for file in landmark_files(landmarks)]
        start = None if initial is None else read_initial(initial, *grids, notes)
        inputs += [Input.of("initial", file, kind="points") for file in initial_files(initial)]
        further = []
        for data in listed(also):
            stated = (layout or Layout()).for_further(data, inputs[1].places, inputs[1].variable)
            further.append(read_image(data, stated).placed_like(grids[1]))
            check_in_space(further[-1].grid, grids[1], "moving")
            inputs.append(Input.of("also", data, stated, further[-1].kind))
        return cls(images, points, inputs, notes, start, further)
