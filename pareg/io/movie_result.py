"""The result of `stabilize`."""

from typing import Any, Literal

from pareg.io.result import Result


class MovieResult(Result):
    kind: Literal["movie"] = "movie"
    frames: int
    bad_frames: list[int]
    reference_frame: int | None
    lines: Literal["columns", "rows", "none"]
    ssim_by_interval: dict[str, dict[int, float | None]]
    mutual_information: dict[str, Any]
    """The numbers of some `frames`, and the matrix between them `before` and `after`."""
