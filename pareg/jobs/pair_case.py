"""Everything that is read for one registration."""

from dataclasses import dataclass, field

import numpy as np

from pareg.core.image import Image
from pareg.io.formats import ImageLike
from pareg.io.inputs import Input
from pareg.io.layout import Layout, read_image
from pareg.io.points import LandmarksLike, landmark_files, read_landmarks
from pareg.io.signals import scan_amplitudes, signal_inputs


@dataclass(frozen=True)
class PairCase:
    images: dict[str, Image]
    """By role: `fixed` and `moving`, and where given `fixed_mask`, `moving_mask` and `depth_map`."""
    landmarks: tuple[np.ndarray, np.ndarray] | None
    inputs: list[Input]
    notes: list[str] = field(default_factory=list)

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
        layout: Layout | None = None,
    ) -> "PairCase":
        given = {"fixed": fixed, "moving": moving, "fixed_mask": fixed_mask, "moving_mask": moving_mask}
        images, inputs = {}, []
        for role, data in (given | {"depth_map": depth_map}).items():
            if data is not None:
                images[role] = read_image(data, layout)
                inputs.append(Input.of(role, data, layout, images[role].kind))
        notes, grids = (
            [note for image in images.values() for note in image.notes],
            (images["fixed"].grid, images["moving"].grid),
        )
        if layout is not None:
            images |= {role: scan_amplitudes(images[role], layout) for role in ("fixed", "moving")}
            inputs += signal_inputs(layout)
        points = None if landmarks is None else read_landmarks(landmarks, *grids, notes=notes)
        inputs += [Input.of("landmarks", file, kind="points") for file in landmark_files(landmarks)]
        return cls(images, points, inputs, notes)
