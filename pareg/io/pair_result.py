"""The result of `register`."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from pareg.io.result import Result


class Region(BaseModel):
    """A box in the fixed scan's space, (x, y[, z]), in which the registration is wrong."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    centre: list[float]
    size: list[float]
    error: float
    """The estimated mean on its misplaced vessels."""
    share: float
    """Of all vessels, that these are."""


class PairResult(Result):
    kind: Literal["pair"] = "pair"
    regions: list[Region] = Field(default_factory=list)
    """The worst first."""
    found_dark_vessels: tuple[bool, bool] | None = None
    """Whether the fixed and the moving scan were taken to have dark vessels. Format version 1 has only the setting."""
    margins: list[tuple[int, int]] | None = None
    """With `canvas=union`: the voxels that the canvas adds before and after each array axis of the fixed grid."""
