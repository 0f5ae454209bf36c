"""The result of `stabilize`."""

from typing import Any, Literal

from pydantic import Field

from pareg.io.result import Result


class MovieResult(Result):
    kind: Literal["movie"] = "movie"
    frames: int
    bad_frames: list[int]
    weak_frames: list[int] = Field(default_factory=list)
    """Those that are an estimated pixel or more off."""
    damaged_frames: list[int] = Field(default_factory=list)
    """Those with a dropout or a torn strip."""
    reference_frame: int | None
    lines: Literal["columns", "rows", "none"]
    scan_lines: Literal["columns", "rows"] | None = None
    """What was taken to be recorded in an instant, even if no line was offset."""
    reversed: Literal["none", "lines", "frames", "both"] = "none"
    canvas_origin: tuple[int, int] = (0, 0)
    """The (x, y) of the reference at which the corrected frames begin."""
    ssim_by_interval: dict[str, dict[int, float | None]]
    mutual_information: dict[str, Any]
    """The numbers of some `frames`, and the matrix between them `before` and `after`."""
