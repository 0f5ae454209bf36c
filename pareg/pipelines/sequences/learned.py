"""The parts of the U-Net methods that training and inference share.

An inferer turns a (batch, 2, rows, columns) pair and a network into a field (see `pareg.core.motion`) in its pixels.
"""

from collections.abc import Callable
from functools import lru_cache
from os import PathLike

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pareg.core.errors import InputError
from pareg.core.filters import median, median_by_direction, normalise, resize
from pareg.core.grid import homogeneous
from pareg.core.motion import lookup
from pareg.core.sampling import identity_index, sample
from pareg.io.formats import reading
from pareg.io.weights import Role, read_weights
from pareg.networks.unet import AttentionUNet
from pareg.pipelines.sequences.frames import Frames
from pareg.pipelines.sequences.spline_model import SplineModel

Preparation = Callable[[Tensor], Tensor]
"""From one (1, rows, columns) frame to what a network sees of it."""

_spline_model = lru_cache(8)(SplineModel)


def paper_preparation(frame: Tensor) -> Tensor:
    """Hong 2024, Section 3.1: percentile clip, scaling to [0, 1], and a 3 x 3 median."""
    return median(normalise(frame), 2)


def paper_line_preparation(frame: Tensor) -> Tensor:
    """The same before line correction. There a plain median gives each column its neighbours' offset."""
    return median_by_direction(normalise(frame))


def standardised(copies: Tensor) -> Tensor:
    """(..., rows, columns) from `Frames`, each with unit spread."""
    return copies / (copies.std((-2, -1), keepdim=True) + 1e-6)


def prepared(preparation: Preparation, frames: Tensor) -> Tensor:
    """A batch through a preparation, which may be a MONAI transform."""
    return torch.stack([preparation(frame).as_subclass(Tensor) for frame in frames])


def interpolate_odd_lines(frames: Tensor, axis: int = 0) -> Tensor:
    """Keep the first, third... line of (..., rows, columns), and put their means in between (Section 3.2.1)."""
    rows = (frames.mT if axis == 0 else frames).clone()
    following = torch.cat([rows[..., 2::2, :], rows[..., -2:-1, :]], -2)[..., : rows.shape[-2] // 2, :]
    rows[..., 1::2, :] = (rows[..., :-1:2, :] + following) / 2
    return rows.mT if axis == 0 else rows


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


def through_affine(matrices: np.ndarray, index: Tensor) -> Tensor:
    """(frames or 1, 2, rows, columns) indices after each frame's matrix."""
    own = torch.from_numpy(matrices).to(index)
    return (own[:, :2, :2] @ index.flatten(2) + own[:, :2, 2:]).unflatten(2, index.shape[2:])


def affinely_aligned(images: Tensor, matrices: np.ndarray) -> Tensor:
    return sample(images, through_affine(matrices, identity_index(tuple(images.shape[2:]), images.device)[None]))


class DenseInferer:
    """The paper's: the network's output is the field."""

    def __call__(self, pair: Tensor, network: nn.Module) -> Tensor:
        return network(pair).float().contiguous()


class SplineInferer:
    """Coarse to fine: at each of the `shrinks`, the network says what motion is left, and a spline takes that up.

    Whatever the network says, knots `knot_spacing` of the pair's pixels apart cannot change a vessel's width.
    """

    def __init__(self, knot_spacing: float = 24.0, shrinks: tuple[int, ...] = (4, 2, 2, 1)) -> None:
        self.knot_spacing, self.shrinks = knot_spacing, shrinks

    def __call__(self, pair: Tensor, network: nn.Module, shift: Tensor | None = None) -> Tensor:
        shape = tuple(pair.shape[2:])
        model = _spline_model(shape, self.knot_spacing)
        parameters = model.translation(pair.new_zeros(len(pair), 2) if shift is None else shift)
        for shrink in self.shrinks:
            with torch.autocast(pair.device.type, enabled=False):
                small = resize(pair, [max(n // shrink, 4) for n in shape])
                moved = sample(small[:, 1:], lookup(model.field(parameters.detach()), shape, small.shape[2:]))
            flow = network(torch.cat([small[:, :1], moved], 1)).float()
            with torch.autocast(pair.device.type, enabled=False):
                parameters = parameters + shrink * model.fitted(flow)
        with torch.autocast(pair.device.type, enabled=False):
            return model.field(parameters)


class ChangeTolerantLoss(nn.Module):
    """The log of the local squared difference, plus `floor`, at several scales: a vessel that changed counts little."""

    def __init__(self, floor: float = 0.05, scales: int = 3) -> None:
        super().__init__()
        self.floor, self.scales = floor, scales

    def forward(self, pred: Tensor, target: Tensor) -> Tensor:
        difference, total = pred - target, pred.new_zeros(())
        for scale in range(self.scales):
            local = functional.avg_pool2d(difference.square(), 4, ceil_mode=True)
            total = total + (local / self.floor).log1p().mean() / 2**scale
            difference = functional.avg_pool2d(difference, 2, ceil_mode=True)
        return total


def load_network(path: str | PathLike[str], role: Role, *, fast: bool, plain: bool = True) -> AttentionUNet | None:
    """The network in a file, if it has one for this role."""
    weights = read_weights(path, role, plain=plain)
    if weights is None:
        return None
    with reading(path, "U-Net model"):
        network = AttentionUNet.from_weights(weights)
        if network.fast != fast:
            raise InputError(f"these weights are for --method {'unet' if network.fast else 'unet-paper'}")
    return network.eval()
