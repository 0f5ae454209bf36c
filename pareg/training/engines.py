"""Ignite engines that drive the same code as the commands."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from ignite.engine import Engine, Events
from monai.engines import Evaluator

from pareg.pipelines.pairs.patch_fit import PatchFit


class FitTrainer(Engine):
    """Takes a `PatchFit` through its steps, one an iteration, so that handlers can watch it or stop it.

    It is the `trainer` part of `muvinn` and `muvinn-paper`. `state.batch` is the fit, `state.output` has its `loss`.
    """

    def __init__(self, handlers: Sequence[Any] = ()) -> None:
        super().__init__(lambda engine, fit: {"loss": fit.step()})
        for handler in handlers:
            handler.attach(self)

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


class JobEvaluator(Evaluator):
    """Calls `job`, such as `pareg.register`, with each item of `dataset` and the `options` as keywords."""

    def __init__(
        self,
        job: Callable[..., Any],
        dataset: Iterable[Mapping[str, Any]],
        options: Mapping[str, Any],
        val_handlers: Sequence[Any] = (),
    ) -> None:
        items = list(dataset)
        super().__init__("cpu", items, len(items), val_handlers=val_handlers, decollate=False)
        self.job, self.options, self.network = job, options, None
        self.results: list[Any] = []

    def _iteration(self, engine: Engine, batchdata: Mapping[str, Any]) -> dict[str, Any]:
        self.results.append(self.job(**batchdata, **self.options))
        return {"result": self.results[-1]}
