"""The figures with which Hong 2024 judges movies. docs/metrics.md defines them."""

import numpy as np
import torch
from torch import Tensor

from pareg.core.filters import normalise
from pareg.core.similarity import information
from pareg.evaluation.metrics import similarity, ssim

HIGH_FREQUENCY = 0.125
"""Cycles per pixel."""
HUE_BINS, INFORMATION_BINS, INFORMATION_PIXELS = 180, 16, 4096


def line_similarity(frame: Tensor, axis: int) -> dict[str, float | None]:
    """PSNR and SSIM between the image of a frame's forward lines and that of its return lines."""
    rows = frame.T if axis == 0 else frame
    scores = similarity(rows[: len(rows) // 2 * 2 : 2].contiguous(), rows[1::2].contiguous())
    return {"line_psnr": scores["psnr"], "line_ssim": scores["ssim"]}


def high_frequency_retention(before: Tensor, after: Tensor) -> float | None:
    """H: the spectrum's summed magnitude beyond a radial cut-off, after over before."""
    rows, columns = torch.fft.fftfreq(before.shape[0])[:, None], torch.fft.rfftfreq(before.shape[1])
    # Every column of the half spectrum but the first and the Nyquist one stands for two.
    weight = (torch.hypot(rows, columns) > HIGH_FREQUENCY) * torch.where((columns > 0) & (columns < 0.5), 2.0, 1.0)
    old, new = (float((torch.fft.rfft2(frame.cpu()).abs() * weight).sum()) for frame in (before, after))
    return new / old if old else None


def hue_intersection(before: Tensor, after: Tensor) -> float | None:
    """IS: the overlap of the hue histograms, under a colour map whose hue is linear in the range of `before`."""
    low, high = (float(end) for end in before.aminmax())
    if high == low:
        return None
    hues = ((frame - low).mul_(HUE_BINS / (high - low)).clamp_(0, HUE_BINS - 1).byte() for frame in (before, after))
    old, new = (own.flatten().bincount(minlength=HUE_BINS) for own in hues)
    return int(torch.minimum(old, new).sum()) / before.numel()


def information_matrix(frames: Tensor) -> np.ndarray:
    """The mutual information in nats between every two of (n, rows, columns) frames."""
    pixels = frames.flatten(1)[:, :: max(frames[0].numel() // INFORMATION_PIXELS, 1) | 1]
    bins = torch.stack(
        [(normalise(frame) * INFORMATION_BINS).long().clamp_max(INFORMATION_BINS - 1) for frame in pixels]
    )
    codes, cells, matrix = bins.cpu().numpy(), INFORMATION_BINS**2, np.empty((len(bins), len(bins)), np.float32)
    rows = codes * INFORMATION_BINS + cells * np.arange(len(codes))[:, None]
    counts = [np.bincount((rows[: n + 1] + own).ravel(), minlength=(n + 1) * cells) for n, own in enumerate(codes)]
    joint = torch.from_numpy(np.concatenate(counts) / codes.shape[1]).float()
    lower = np.tril_indices(len(codes))
    matrix[lower] = matrix[lower[::-1]] = information(joint.view(-1, INFORMATION_BINS, INFORMATION_BINS)).numpy()
    return matrix


def ssim_by_interval(frames: Tensor, numbers: np.ndarray) -> dict[int, float | None]:
    """The mean SSIM of two pairs that are 1, 2, 4... of these frames apart, by their usual distance in time."""
    data_range, curve = float(frames.max() - frames.min()) or 1.0, {}
    for gap in 2 ** np.arange(int(np.log2(len(frames) - 1)) + 1 if len(frames) > 1 else 0):
        starts = np.unique(np.linspace(0, len(frames) - 1 - gap, 2).astype(int))
        scores = [ssim(frames[start] / data_range, frames[start + gap] / data_range, 1.0) for start in starts]
        curve[int(np.median(numbers[gap:] - numbers[:-gap]))] = mean_of(scores)
    return curve


def mean_of(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None
