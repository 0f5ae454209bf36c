"""Ignite handlers: checkpoints that resume, progress, and logging to MLflow."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Engine, Events
from torch import nn

from pareg.core.errors import InputError
from pareg.core.runtime import progress
from pareg.io.staging import staged_file

MODEL, CHECKPOINT = "model.pt", "checkpoint.pt"


class Checkpoints:
    """Saves all state after each epoch and resumes from it; at the end, writes the best weights to model.pt.

    It goes after the validation handler. Each epoch is seeded anew, so a resumed run ends as an unbroken one does.
    The last checkpoint is removed at the end, unless `keep`.
    """

    def __init__(
        self,
        folder: str,
        network: nn.Module,
        state: Mapping[str, Any],
        evaluator: Engine,
        settings: Mapping[str, Any],
        seed: int = 0,
        overwrite: bool = False,
        keep: bool = False,
    ) -> None:
        self.folder, self.network, self.evaluator = Path(folder), network, evaluator
        self.seed, self.overwrite, self.keep = seed, overwrite, keep
        self.state, self.settings = {"network": network, **state}, {key: str(value) for key, value in settings.items()}
        self.losses: list[float] = []
        """The validation loss after each epoch."""
        self.best: dict[str, torch.Tensor] = {}

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._resume)
        engine.add_event_handler(
            Events.EPOCH_STARTED, lambda: torch.manual_seed(self.seed * 100_003 + engine.state.epoch)
        )
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._save)
        engine.add_event_handler(Events.COMPLETED, self._finish)

    def _resume(self, engine: Engine) -> None:
        if (self.folder / MODEL).exists() and not self.overwrite:
            raise InputError(f"{self.folder / MODEL} exists; set overwrite to replace it, or choose another output")
        if not (self.folder / CHECKPOINT).exists():
            return
        saved = torch.load(self.folder / CHECKPOINT, map_location="cpu", weights_only=True)
        changed = [
            key for key in {*self.settings, *saved["settings"]} if saved["settings"].get(key) != self.settings.get(key)
        ]
        if changed and self.overwrite:
            return
        if changed:
            raise InputError(
                f"{self.folder / CHECKPOINT} is from a run with another {changed[0]}; overwrite starts anew"
            )
        for name, part in self.state.items():
            part.load_state_dict(saved[name])
        self.losses, self.best = saved["losses"], saved["best"]
        engine.state.epoch, engine.state.iteration = saved["epoch"], saved["iteration"]

    def _write(self, name: str, content: Mapping[str, Any]) -> None:
        with staged_file(self.folder / name, [], overwrite=True) as path:
            torch.save(content, path)

    def _save(self, engine: Engine) -> None:
        self.losses.append(float(self.evaluator.state.metrics["val_loss"]))
        if self.losses[-1] <= min(self.losses):
            self.best = {name: value.cpu().clone() for name, value in self.network.state_dict().items()}
        place = {"epoch": engine.state.epoch, "iteration": engine.state.iteration, "settings": self.settings}
        parts = {name: part.state_dict() for name, part in self.state.items()}
        self._write(CHECKPOINT, {**parts, **place, "losses": self.losses, "best": self.best})

    def _finish(self) -> None:
        if not self.best:
            raise InputError("training diverged: the validation loss is not a number; lower the learning rate")
        self._write(MODEL, self.best)
        if not self.keep:
            (self.folder / CHECKPOINT).unlink()


class Progress:
    """A bar over all of a trainer's steps."""

    def attach(self, engine: Engine) -> None:
        @engine.on(Events.STARTED)
        def show() -> None:
            bar = progress("training", total=(engine.state.max_epochs or 1) * (engine.state.epoch_length or 1))
            engine.add_event_handler(Events.ITERATION_COMPLETED, lambda: bar.update(engine.state.iteration - bar.n))
            engine.add_event_handler(Events.COMPLETED, bar.close)


class MlflowLogger:
    """One MLflow run with the `parameters`, the loss of each step and the validation loss of each epoch."""

    def __init__(self, folder: str, name: str, parameters: Mapping[str, Any], evaluator: Engine) -> None:
        self.folder, self.name, self.parameters, self.evaluator = Path(folder), name, parameters, evaluator
        self.pending: list[torch.Tensor] = []

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._note)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._flush)

    def _start(self, engine: Engine) -> None:
        from pareg.evaluation.tracking import Store

        self.run = Store(self.folder).start(self.name, self.parameters)
        engine.add_event_handler(Events.COMPLETED, lambda: self.run.end("FINISHED"))
        engine.add_event_handler(Events.EXCEPTION_RAISED, self._fail)

    def _note(self, engine: Any) -> None:
        self.pending.append(engine.state.output["loss"].detach())

    def _flush(self, engine: Engine) -> None:
        self.run.log_curve("loss", torch.stack(self.pending).tolist(), engine.state.iteration - len(self.pending))
        self.run.log(self.evaluator.state.metrics, engine.state.iteration)
        self.pending.clear()

    def _fail(self, engine: Engine, error: BaseException) -> None:
        self.run.end("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED", error=str(error))
        raise error
