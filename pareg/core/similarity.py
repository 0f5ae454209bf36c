"""Similarity measures, and the losses made of them. Losses take `(pred, target)`."""

import cv2
import torch
from torch import Tensor, nn

from pareg.core.separable import apply_bands, kernel_band

SSIM_WINDOW, SSIM_SIGMA = 11, 1.5


def centred(patches: Tensor) -> tuple[Tensor, Tensor]:
    """(..., samples) less their mean, and the length of what is left, which is never quite 0."""
    patches = patches - patches.mean(-1, keepdim=True)
    return patches, (patches.square().sum(-1, keepdim=True) + 1e-10).sqrt()


def correlation(first: Tensor, second: Tensor) -> Tensor:
    """Normalised cross-correlation along the last axis; 0 where either is flat."""
    (first, first_length), (second, second_length) = centred(first), centred(second)
    return (first * second).sum(-1) / (first_length * second_length)[..., 0]


def _windowed(values: Tensor, ndim: int, stride: int) -> Tensor:
    window, reach = cv2.getGaussianKernel(SSIM_WINDOW, SSIM_SIGMA), SSIM_WINDOW // 2
    if values.ndim == ndim == 2 and values.is_cpu and not values.requires_grad:  # OpenCV is six times as quick here
        means = cv2.sepFilter2D(values.numpy(), -1, window, window)
        return torch.from_numpy(means)[reach:-reach:stride, reach:-reach:stride]
    kernel = tuple(window[:, 0].tolist())
    return apply_bands(values, [kernel_band(n, kernel, valid=True, stride=stride) for n in values.shape[-ndim:]])


def ssim_map(first: Tensor, second: Tensor, ndim: int, data_range: float = 1.0, stride: int = 1) -> Tensor:
    """Gaussian-window SSIM (Hong 2024, Eq. 12) at every `stride`-th place where the window fits wholly."""
    moments = (first, second, torch.addcmul(first * first, second, second), first * second)
    a, b, mean_squares, mean_product = (_windowed(moment, ndim, stride) for moment in moments)
    squares, products = a * a + b * b, a * b
    variances, covariance = mean_squares - squares, mean_product - products
    c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
    return (2 * products + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))


def information(joint: Tensor) -> Tensor:
    """Mutual information in nats of (..., bins, bins) joint probabilities."""
    independent = joint.sum(-1, keepdim=True) * joint.sum(-2, keepdim=True)
    return (joint * ((joint + 1e-12) / (independent + 1e-12)).log()).sum((-2, -1))


class PatchNCCLoss(nn.Module):
    """One minus the mean NCC of (patches, samples), as in De Santi 2024."""

    def forward(self, pred: Tensor, target: Tensor) -> Tensor:
        return 1 - correlation(pred, target).mean()


class RobustPatchNCCLoss(nn.Module):
    """The mean log of the variance that each patch's NCC leaves unexplained, plus `floor`.

    A patch counts by how well it can match, so a vessel that is new, lost or changed does not pull.
    """

    def __init__(self, floor: float = 0.1) -> None:
        super().__init__()
        self.floor = floor

    def forward(self, pred: Tensor, target: Tensor) -> Tensor:
        return (1 + self.floor - correlation(pred, target).clamp(0, 1).square()).log().mean()


class SSIMLoss(nn.Module):
    """One minus the SSIM of (batch, channels, *image) in [0, 1]."""

    def forward(self, pred: Tensor, target: Tensor) -> Tensor:
        return 1 - ssim_map(pred, target, pred.ndim - 2).mean()


class ParzenMutualInformationLoss(nn.Module):
    """Minus the mutual information of (batch, ...) in [0, 1], from a joint histogram with Gaussian windows.

    `sigma` is in bin widths. About `samples` evenly spread pixels enter.
    """

    def __init__(self, sigma: float = 0.6, bins: int = 32, samples: int = 20_000) -> None:
        super().__init__()
        self.sigma, self.bins, self.samples = sigma, bins, samples

    def forward(self, pred: Tensor, target: Tensor) -> Tensor:
        stride = max(pred[0].numel() // self.samples, 1) | 1
        centres = torch.arange(self.bins, device=pred.device)

        def windows(image: Tensor) -> Tensor:
            distance = image.flatten(1)[:, ::stride, None] * (self.bins - 1) - centres
            # The bound keeps far bins out of the denormal range, where CPUs are a hundred times slower.
            return (distance.square() / (-2 * self.sigma**2)).clamp_min(-30).softmax(-1)

        first, second = windows(pred), windows(target)
        return -information(first.mT @ second / first.shape[1]).mean()


class SecondDerivativePenalty(nn.Module):
    """The mean square of a (batch, d, *image) displacement's second differences (Hong 2024, Eqs. 4 to 9)."""

    def forward(self, displacement: Tensor) -> Tensor:
        axes = range(2, displacement.ndim)
        return torch.stack([displacement.diff(n=2, dim=axis).square().mean() for axis in axes]).sum()
