"""What is known of a finished run. metrics.json is its saved form."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from pareg import __version__
from pareg.io.inputs import Input
from pareg.io.layout import Layout

FORMAT_VERSION = 2
LIBRARIES = ("torch", "numpy", "numba", "opencv-python-headless", "SimpleITK", "itk-elastix", "monai")
Verdict = Literal["ok", "doubtful", "failed"]
Scores = dict[str, float | None]
"""Figures by the names of docs/metrics.md; one that is undefined is None."""


def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "pareg": __version__}
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


class Output(BaseModel):
    """An image or a movie in the result's folder."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    role: str
    """`registered`, `also`, or the name of a map."""
    name: str
    layout: Layout = Layout()
    """What its format cannot say."""


class Result(BaseModel):
    """What pairs and movies have in common."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    format_version: int = FORMAT_VERSION
    kind: str
    verdict: Verdict
    reasons: list[str]
    advice: list[str] = []
    """What to try, for a verdict below `ok`."""
    notes: list[str] = []
    """What was left out of the inputs, or amiss with them."""
    estimated_error: float | None = None
    """The mean geometric error that is left, in `unit`, estimated without landmarks."""
    evidence: Scores
    unit: str
    before: Scores
    after: Scores
    seconds: dict[str, float]
    peak_memory_mb: float | None = None
    """Known only of a run that had a process of its own."""
    settings: dict[str, Any]
    """The method's name, its settings as the recipe held them, and the verb's options."""
    recipe: dict[str, Any] = {}
    """Every part that ran, with its arguments."""
    inputs: list[Input]
    outputs: list[Output] = []
    versions: dict[str, str] = Field(default_factory=versions)
    losses: list[float] = []

    @property
    def method(self) -> str:
        return self.settings["method"]

    @property
    def input_files(self) -> list[Path]:
        """Every place where an input may lie. None of them is ever written to."""
        return [path for source in self.inputs for path in source.places]

    def inputs_as(self, role: str) -> list[Input]:
        return [source for source in self.inputs if source.role == role]

    def input(self, role: str) -> Input:
        return self.inputs_as(role)[0]

    def outputs_as(self, *roles: str) -> list[Output]:
        return [output for output in self.outputs if output.role in roles]

    def plain(self, folder: Path | None) -> dict[str, Any]:
        """The content of metrics.json, with the inputs' paths as seen from `folder`."""
        return self.model_dump(mode="json", context={"folder": folder and folder.resolve()})
