"""What the training configs share: MONAI's supervised engines, with validation, a schedule and checkpoints."""

import operator
from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from ignite.metrics import Loss
from monai.engines import SupervisedEvaluator, SupervisedTrainer
from monai.handlers import LrScheduleHandler, ValidationHandler, from_engine
from torch import nn
from torch.utils.data import DataLoader

from pareg.core.errors import InputError
from pareg.networks.adapters import AnySize
from pareg.pipelines.description import describe
from pareg.training.datasets import FramePairs, Split
from pareg.training.handlers import Checkpoints


def _loader(dataset: FramePairs, batch_size: int = 1) -> DataLoader:
    """With a generator of its own, or each epoch would draw from the process's."""
    return DataLoader(dataset, batch_size, generator=torch.Generator())


class RegistrationValidator(SupervisedEvaluator):
    """Its key metric, `val_loss`, is the mean loss of held-out frames. `options` are `SupervisedEvaluator`'s."""

    def __init__(self, dataset: FramePairs, loss_function: Callable[..., Any], **options: Any) -> None:
        super().__init__(
            val_data_loader=_loader(dataset),
            key_val_metric={"val_loss": Loss(loss_function, from_engine(["pred", "label"]))},
            metric_cmp_fn=operator.lt,
            decollate=False,
            **options,
        )


class RegistrationTrainer(SupervisedTrainer):
    """Validates, steps the `scheduler` and saves a checkpoint in `folder` after each epoch.

    The `validator` picks the weights of model.pt. `amp` counts on CUDA only. `options` are `SupervisedTrainer`'s.
    """

    def __init__(
        self,
        dataset: FramePairs,
        batch_size: int,
        network: nn.Module,
        scheduler: Any,
        validator: RegistrationValidator,
        folder: str | Path,
        device: torch.device,
        amp: bool = False,
        overwrite: bool = False,
        keep_checkpoint: bool = False,
        train_handlers: Sequence[Any] = (),
        **options: Any,
    ) -> None:
        loader, amp = _loader(dataset, batch_size), amp and device.type == "cuda"
        super().__init__(device, train_data_loader=loader, network=network, amp=amp, **options)
        self.dataset, self.batch_size, self.scheduler, self.validator = dataset, batch_size, scheduler, validator
        self.parameters = self._parameters()
        """What runs, as plain values that are read from the parts before their first step."""
        state = {"optimizer": self.optimizer, "scheduler": scheduler}
        # Without the adapter, so that the weights load into the network as its own library makes it.
        bare = network.network if isinstance(network, AnySize) else network
        self._bare, self._first_weights = bare, deepcopy(bare.state_dict())
        self.checkpoints = Checkpoints(
            Path(str(folder)), bare, state, validator, self.parameters, overwrite, keep_checkpoint
        )
        validation, schedule = ValidationHandler(1, validator), LrScheduleHandler(scheduler, print_lr=False)
        # The checkpoints come before the given handlers, so that a refused run has started no log.
        self._register_handlers([dataset, validation, schedule, self.checkpoints, *train_handlers])

    def _parameters(self) -> dict[str, Any]:
        parameters = {
            "epochs": self.state.max_epochs,
            "steps": self.state.epoch_length,
            "batch_size": self.batch_size,
            "crop": self.dataset.crop,
            "learning_rate": self.optimizer.defaults["lr"],
            **self.dataset.movies.described(),
            "network": self.network,
            "inferer": self.inferer,
            "loss": self.loss_function,
            "optimizer": {"_target_": type(self.optimizer), **self.optimizer.defaults},
            "scheduler": self.scheduler,
            "amp": self.amp,
        }
        return describe(parameters)

    def frames(self, split: Split) -> list[list[int]]:
        return self.dataset.movies.frames(split)

    @torch.no_grad()
    def test_losses(self) -> list[float]:
        """Of the weights that it began with and of those that were picked, on frames that had no part in either."""
        pairs, losses = FramePairs(self.dataset.movies, "test"), []
        for weights in (self._first_weights, self.checkpoints.best) if len(pairs) else ():
            self._bare.load_state_dict(weights)
            images = (batch["image"].to(self.state.device) for batch in _loader(pairs))
            found = [self.loss_function(self.inferer(pair, self.network.eval()), pair[:, :1]) for pair in images]
            losses.append(float(torch.stack(found).mean()))
        return losses

    def run(self) -> None:  # type: ignore[override]
        for name in ("epochs", "steps", "learning_rate"):
            if not self.parameters[name] > 0:
                raise InputError(f"{name} must be above 0")
        super().run()
