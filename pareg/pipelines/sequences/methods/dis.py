"""The DIS optical flow baseline."""

from typing import ClassVar, Literal

import cv2
import numpy as np
import torch

from pareg.core.fields import DenseField
from pareg.pipelines.sequences.baseline import Baseline, eight_bit
from pareg.pipelines.sequences.frames import Frames


class Method(Baseline):
    """OpenCV's dense inverse search."""

    concurrent: ClassVar[bool] = True

    preset: Literal["ultrafast", "fast", "medium"] = "medium"
    """One of ultrafast, fast and medium."""

    def prepare(self, reference: Frames) -> np.ndarray:
        return eight_bit(reference)

    def field(self, reference: np.ndarray, frame: Frames) -> DenseField:
        search = cv2.DISOpticalFlow.create(getattr(cv2, f"DISOPTICAL_FLOW_PRESET_{self.preset.upper()}"))
        flow = search.calc(reference, eight_bit(frame), None)
        return DenseField(torch.from_numpy(np.stack([flow[..., 1], flow[..., 0]]))[None])
