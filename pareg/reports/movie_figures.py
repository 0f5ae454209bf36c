"""Pictures of a stabilized movie."""

import cv2
import numpy as np
from matplotlib.figure import Figure
from torch.nn import functional

from pareg.core.fields import DenseField
from pareg.core.motion import Motion
from pareg.evaluation.movie_review import STAGES, MovieReview
from pareg.reports.figures import COLOURS, displayed, green_magenta, label, panels, plots, show


def _stages(review: MovieReview) -> tuple[Figure, list]:
    """A panel for each stage: one above the other for wide frames, else side by side."""
    height, width = review.grid.extent
    wide = width > 1.8 * height
    figure, axes = (
        panels(2, 1, 0.8 + 21.6 * height / width) if wide else panels(1, 2, 0.4 + min(5.3 * height / width, 8))
    )
    return figure, list(axes.ravel())


def overlays(review: MovieReview) -> Figure:
    """The reference frame (green) and a later one (magenta), before and after."""
    figure, axes = _stages(review)
    other = int(review.scored[-1]) if len(review.scored) else review.first
    for panel, stage in zip(axes, STAGES, strict=True):
        image = green_magenta(review.frame[stage](number).numpy() for number in (review.first, other))
        show(panel, image, review.grid.extent, review.grid.unit, f"{stage}: frames {review.first} and {other}")
    return figure


def means(review: MovieReview) -> Figure:
    figure, axes = _stages(review)
    for panel, stage in zip(axes, STAGES, strict=True):
        image = displayed(review.thumbnails[stage].mean(0).numpy())
        show(panel, image, review.grid.extent, review.grid.unit, f"{stage}: mean of {len(review.shown)} frames")
    return figure


def line_zoom(review: MovieReview) -> Figure:
    """The place where the line correction changes most."""
    frames = review.line_pair(review.first)
    size = np.minimum(review.grid.shape, (48, 96))
    change = functional.avg_pool2d((frames[0] - frames[1]).abs()[None], size.tolist(), 8)[0]
    top, left = 8 * np.array(np.unravel_index(int(change.argmax()), change.shape))
    parts = [frame[top : top + size[0], left : left + size[1]].numpy() for frame in frames]
    figure, axes = panels(1, 2, 0.4 + 5.3 * size[0] / size[1])
    for panel, part, title in zip(axes[0], parts, ("raw lines", "corrected lines"), strict=True):
        show(panel, displayed(part, parts[0]), size * review.grid.spacing, review.grid.unit, title)
    return figure


def traces(review: MovieReview) -> Figure:
    """Each frame's mean shift and line offset, and its match with the reference."""
    count, dense = len(review.bad), isinstance(review.motion(0).frames, DenseField)
    runs = [(n, n + 1) for n in review.shown.tolist()] if dense else [(n, n + 256) for n in range(0, count, 256)]
    shifts = np.concatenate([_mean_shifts(review.motions(*run)) for run in runs])
    numbers = review.shown if dense else np.arange(count)
    seconds, name = review.interval_s or 1, "time (s)" if review.interval_s else "frame"
    figure, axes = plots(2)
    for values, title in zip(shifts.T, ("y", "x", "line offset"), strict=True):
        axes[0].plot(numbers * seconds, values, label=title, linewidth=1)
    label(axes[0], name, "mean shift (px)")
    axes[1].plot(np.arange(count) * seconds, review.quality, color=COLOURS["after"], linewidth=1)
    if review.bad.any():
        axes[1].plot(np.flatnonzero(review.bad) * seconds, review.quality[review.bad], "rx", label="blank or broken")
    label(axes[1], name, "correlation with the reference")
    return figure


def _mean_shifts(motion: Motion) -> np.ndarray:
    shifts, lines = np.zeros((len(motion), 3)), motion.lines
    shifts[:, :2] = motion.frames.dense((8, 8)).mean((2, 3))
    if lines.offsets is not None:
        shifts[:, 2] = lines.offsets.dense((8, 8)).mean((1, 2, 3))
    return shifts


def information(review: MovieReview) -> Figure:
    """The mutual-information matrices, and SSIM against the interval between frames."""
    figure, axes = plots(3, 3.4)
    apart = ~np.eye(len(review.shown), dtype=bool)
    top = max(float(matrix[apart].max()) for matrix in review.information.values())
    ends = (review.shown[0], review.shown[-1])
    for panel, stage in zip(axes, STAGES, strict=False):
        drawn = panel.imshow(review.information[stage], "gray", vmin=0, vmax=top, extent=(*ends, *ends[::-1]))
        panel.set_title(f"{stage}: mutual information (nats)", fontsize=10)
        panel.set_xlabel("frame")
        figure.colorbar(drawn, panel.inset_axes((1.02, 0, 0.04, 1)))
        curve = review.ssim_by_interval[stage]
        axes[2].plot(list(curve), np.array(list(curve.values()), float), ".-", color=COLOURS[stage], label=stage)
    label(axes[2], "interval (frames)", "SSIM")
    return figure


def film(review: MovieReview) -> dict[str, list[bytes]]:
    """The shown frames as JPEG pictures, all on one scale."""
    low, high = np.percentile(review.thumbnails["before"][:: max(len(review.shown) // 4, 1), ::3, ::3], [5, 99.7])

    def picture(frame: np.ndarray) -> bytes:
        grey = (255 * np.sqrt(((frame - low) / (high - low or 1)).clip(0, 1))).astype(np.uint8)
        return cv2.imencode(".jpg", grey, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()

    return {stage: [picture(frame) for frame in review.thumbnails[stage].numpy()] for stage in STAGES}
