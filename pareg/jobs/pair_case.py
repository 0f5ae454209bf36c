"""Everything that is read for one registration."""

from dataclasses import dataclass

import numpy as np

from pareg.core.image import Image
from pareg.core.sampling import is_label_map
from pareg.io.formats import ImageLike
from pareg.io.inputs import Input
from pareg.io.layout import Layout, read_image
from pareg.io.points import LandmarksLike, landmark_files, read_landmarks


@dataclass(frozen=True)
class PairCase:
    images: dict[str, Image]
    """By role: `fixed` and `moving`, and where given `fixed_mask`, `moving_mask` and `depth_map`."""
    landmarks: tuple[np.ndarray, np.ndarray] | None
    inputs: list[Input]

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
                inputs.append(Input.of(role, data, layout, "labels" if is_label_map(images[role].values) else "image"))
        points = None if landmarks is None else read_landmarks(landmarks, images["fixed"].grid, images["moving"].grid)
        inputs += [Input.of("landmarks", file, kind="points") for file in landmark_files(landmarks)]
        return cls(images, points, inputs)
