"""The SIFT baseline."""

from typing import ClassVar

import cv2
import numpy as np
import torch
from pydantic import Field, PositiveFloat

from pareg.core.fields import SplineField
from pareg.pipelines.sequences.baseline import Baseline, eight_bit
from pareg.pipelines.sequences.frames import Frames

Features = tuple[np.ndarray, np.ndarray | None]


class Method(Baseline):
    """Matched SIFT features, and one affine map per frame by RANSAC."""

    concurrent: ClassVar[bool] = True

    ratio: float = Field(default=0.8, gt=0, le=1)
    """A match must be this much nearer than the second best."""
    tolerance: PositiveFloat = 6.0
    """RANSAC's, in pixels: wide, because the true motion is not affine."""

    def prepare(self, reference: Frames) -> Features:
        points, descriptors = cv2.SIFT.create(2000).detectAndCompute(eight_bit(reference), None)
        return np.array([point.pt for point in points], np.float32), descriptors

    def field(self, reference: Features, frame: Frames) -> SplineField:
        points, descriptors = self.prepare(frame)
        matrix = None
        if min(len(points), len(reference[0])) >= 3:
            pairs = cv2.BFMatcher().knnMatch(reference[1], descriptors, 2)
            good = np.array([(a.queryIdx, a.trainIdx) for a, b in pairs if a.distance < self.ratio * b.distance])
            if len(good) >= 3:
                matched = reference[0][good[:, 0]], points[good[:, 1]]
                matrix, _ = cv2.estimateAffine2D(*matched, ransacReprojThreshold=self.tolerance)
        if matrix is None:
            return SplineField.zero(1, frame.shape)
        # A cubic spline with one interval holds an affine map exactly, as its values at the four knots.
        y, x = np.meshgrid(*(np.arange(-1, 3) * (n - 1) for n in frame.shape), indexing="ij")
        moved = np.tensordot(matrix - np.eye(2, 3), [x, y, np.ones_like(x)], 1)
        return SplineField(torch.from_numpy(moved[::-1].astype(np.float32))[None], frame.shape)
