"""The affine alignment from which the frame network of Hong 2024 starts."""

import cv2
import numpy as np
import torch
from torch import Tensor

from pareg.core.grid import homogeneous
from pareg.core.sampling import identity_index, sample
from pareg.pipelines.sequences.frames import Frames


def affine_between(reference: Frames, frames: Frames) -> np.ndarray:
    """(frames, 3, 3) matrices from the reference's (y, x) to each frame's: a shift, refined by correlation."""
    fixed, matrices = reference.pyramids[0][1], []
    scale = np.array(frames.shape) / fixed.shape
    to_full = homogeneous(np.diag(scale)[:, ::-1], (scale - 1) / 2)
    for pyramid, shift in zip(frames.pyramids, frames.shifts_from(reference).numpy(), strict=True):
        start = homogeneous(np.eye(2), (shift / scale)[::-1])[:2].astype(np.float32)
        try:
            criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-3)
            found = cv2.findTransformECC(fixed, pyramid[1], start.copy(), cv2.MOTION_AFFINE, criteria)[1]
        except cv2.error:  # the frames do not correlate, which the stabilizer will flag
            found = start
        matrices.append(to_full @ homogeneous(found[:, :2], found[:, 2]) @ np.linalg.inv(to_full))
    return np.array(matrices)


class AffineStart:
    """`affine_between`, as a part of a recipe."""

    def __call__(self, reference: Frames, frames: Frames) -> np.ndarray:
        return affine_between(reference, frames)


def through_affine(matrices: np.ndarray, index: Tensor) -> Tensor:
    """(frames or 1, 2, rows, columns) indices after each frame's matrix."""
    matrix = torch.from_numpy(matrices).to(index)
    return (matrix[:, :2, :2] @ index.flatten(2) + matrix[:, :2, 2:]).unflatten(2, index.shape[2:])


def affinely_aligned(images: Tensor, matrices: np.ndarray) -> Tensor:
    return sample(images, through_affine(matrices, identity_index(tuple(images.shape[2:]), images.device)[None]))
