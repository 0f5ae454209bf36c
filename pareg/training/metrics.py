"""A result's figures as Ignite metrics."""

from typing import Any

import numpy as np
from ignite.engine import Engine
from ignite.metrics import Metric

from pareg.core.errors import InputError

STAGES = ("before", "after")


class Score(Metric):
    """The mean of one figure of metrics.json, such as `tre`, over the cases that have it.

    Each case's value goes to `state.metric_details`, where MONAI's `MetricsSaver` finds it. Scores rest on pareg's
    fixed preprocessing, so they compare between recipes.
    """

    def __init__(self, name: str, stage: str = "after") -> None:
        if stage not in STAGES:
            raise InputError(f"a score's stage is before or after, not {stage!r}")
        self.name, self.stage = name, stage
        super().__init__()

    def attach(self, engine: Engine, name: str, *usage: Any) -> None:  # type: ignore[override]
        self.engine: Any = engine
        self.attached_as = name
        super().attach(engine, name, *usage)

    def reset(self) -> None:
        self.values: list[float | None] = []
        self.units: set[str] = set()

    def update(self, output: Any) -> None:
        for row in output:
            result = row["result"].result
            self.values.append(getattr(result, self.stage).get(self.name))
            if self.name == "tre" and self.values[-1] is not None:
                self.units.add(result.unit)

    def compute(self) -> float:
        values = self.engine.state.metric_details[self.attached_as] = np.array(self.values, float)
        # Millimetres and pixels have no mean.
        return float(np.nanmean(values)) if np.isfinite(values).any() and len(self.units) < 2 else np.nan
