"""Ignite handlers for what MONAI's own leave open: resuming safely, and a whole MLflow run."""

import json
from collections import ChainMap
from collections.abc import Mapping
from math import inf
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Engine, Events
from ignite.handlers import Checkpoint, DiskSaver
from torch import Tensor, nn

from pareg.core.errors import InputError
from pareg.io.formats import reading

MODEL, CHECKPOINT = "model.pt", "checkpoint.pt"
RECORD = "pareg_training"
"""The key by which a checkpoint is known as pareg's."""


class Checkpoints:
    """Saves the `state` after each epoch and resumes from it; at the end, writes the best weights to model.pt.

    MONAI's `CheckpointSaver` writes in place and leaves a model after a crash, and its loader would resume a run that
    had other `parameters`. This goes after the validation handler. The checkpoint is removed at the end, unless `keep`.
    """

    def __init__(
        self,
        folder: Path,
        network: nn.Module,
        state: Mapping[str, Any],
        validator: Engine,
        parameters: Mapping[str, Any],
        overwrite: bool = False,
        keep: bool = False,
    ) -> None:
        self.folder, self.network, self.validator = folder, network, validator
        self.state, self.overwrite, self.keep = {"network": network, **state}, overwrite, keep
        self.parameters = {name: json.dumps(value) for name, value in parameters.items()}
        self.losses: list[float] = []
        """The validation loss after each epoch."""
        self.best: dict[str, Tensor] = {}

    def attach(self, engine: Engine) -> None:
        self.state["trainer"] = engine
        engine.add_event_handler(Events.STARTED, self._resume)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._save)
        engine.add_event_handler(Events.COMPLETED, self._finish)

    def _resume(self) -> None:
        path = self.folder / CHECKPOINT
        if (self.folder / MODEL).exists() and not self.overwrite:
            raise InputError(f"{self.folder / MODEL} exists; set overwrite to replace it, or choose another output")
        if not path.exists():
            return
        with reading(path, "checkpoint"):
            saved = torch.load(path, map_location="cpu", weights_only=True)
        if not isinstance(saved, dict) or RECORD not in saved:
            raise InputError(f"{path} is not from this training and would be replaced; choose another output")
        earlier = saved[RECORD]["parameters"]
        changed = [name for name in self.parameters | earlier if earlier.get(name) != self.parameters.get(name)]
        if changed and not self.overwrite:
            raise InputError(f"{path} is from a run with another {changed[0]}; overwrite starts anew")
        if not changed:
            Checkpoint.load_objects(self.state, saved)
            self.losses, self.best = saved[RECORD]["losses"], saved[RECORD]["best"]

    def _write(self, name: str, content: Mapping[str, Any]) -> None:
        DiskSaver(self.folder.absolute(), atomic=True, require_empty=False)(content, name)

    def _save(self) -> None:
        loss = float(self.validator.state.metrics["val_loss"])
        if loss < inf and not any(earlier < loss for earlier in self.losses):
            self.best = {name: value.cpu().clone() for name, value in self.network.state_dict().items()}
        self.losses.append(loss)
        record = {"parameters": self.parameters, "losses": self.losses, "best": self.best}
        self._write(CHECKPOINT, {RECORD: record} | {name: part.state_dict() for name, part in self.state.items()})

    def _finish(self) -> None:
        if not self.best:
            raise InputError("training diverged: the validation loss is not a number; lower the learning rate")
        self._write(MODEL, self.best)
        if not self.keep:
            (self.folder / CHECKPOINT).unlink()


class MlflowLogger:
    """One MLflow run with the trainer's `parameters`, the loss of each step and the validation loss of each epoch.

    MONAI's `MLFlowHandler` logs hardly any parameter, takes 50 ms a step, and continues any run that crashed.
    """

    def __init__(self, folder: str, name: str) -> None:
        self.folder, self.name = Path(str(folder)), name
        self.pending: list[float] = []

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._note)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._flush)

    def _start(self, engine: Any) -> None:
        from pareg.evaluation.tracking import Store, flattened

        parameters = ChainMap(*(flattened(part, name) for name, part in engine.parameters.items()))
        self.run = Store(self.folder).start(self.name, parameters)
        engine.add_event_handler(Events.COMPLETED, lambda: self.run.end("FINISHED"))
        engine.add_event_handler(Events.EXCEPTION_RAISED, self._fail)

    def _note(self, engine: Any) -> None:
        self.pending.append(float(engine.state.output[0]["loss"]))

    def _flush(self, engine: Any) -> None:
        self.run.log_curve("loss", self.pending, engine.state.iteration - len(self.pending))
        self.run.log(engine.validator.state.metrics, engine.state.iteration)
        self.pending = []

    def _fail(self, engine: Engine, error: BaseException) -> None:
        self.run.end("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED", error=str(error))
        raise error
