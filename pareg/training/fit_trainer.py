"""The Ignite engine that fits a network to one pair."""

from collections.abc import Sequence
from typing import Any

import torch
from ignite.engine import Engine, Events
from ignite.handlers import ProgressBar

from pareg.pipelines.pairs.patch_fit import PatchFit


class FitTrainer(Engine):
    """Takes a `PatchFit` through its steps, one an iteration, so that handlers can watch it or stop it.

    It is the `trainer` part of `muvinn` and `muvinn-paper`. `state.batch` is the fit, `state.output` has its `loss`.
    """

    def __init__(self, handlers: Sequence[Any] = ()) -> None:
        super().__init__(lambda engine, fit: {"loss": fit.step()})
        self.handlers = handlers
        for handler in (ProgressBar(disable=None, desc="fitting"), *handlers):
            handler.attach(self)

    def described(self) -> dict[str, Any]:
        return {"handlers": self.handlers}

    def __call__(self, fit: PatchFit) -> list[float]:
        losses: list[torch.Tensor] = []
        if not fit.total_steps:
            return []

        def note(engine: Any) -> None:
            losses.append(engine.state.output["loss"])

        self.state.max_epochs = None  # or Ignite would resume the last pair's run
        with self.add_event_handler(Events.ITERATION_COMPLETED, note):
            self.run([fit] * fit.total_steps, max_epochs=1)
        return torch.stack(losses).tolist()
