"""Pictures of a stabilized movie."""

from matplotlib.figure import Figure

from pareg.evaluation.figures import green_magenta, panels, show
from pareg.evaluation.movie_review import STAGES, MovieReview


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
        image = green_magenta(*(review.frame[stage](number).numpy() for number in (review.first, other)))
        show(panel, image, review.grid.extent, review.grid.unit, f"{stage}: frames {review.first} and {other}")
    return figure
