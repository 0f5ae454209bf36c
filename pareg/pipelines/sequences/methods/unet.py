"""Hong 2024's U-Net made fast, in the place of `spline`'s linear steps, so that it cannot change a vessel's width."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from pareg.core.errors import InputError
from pareg.core.fields import Field
from pareg.pipelines.sequences.base import SequenceMethod, SequenceRecipe
from pareg.pipelines.sequences.followers import GrowingReference
from pareg.pipelines.sequences.frames import rescaled
from pareg.pipelines.sequences.judgement import match_of
from pareg.pipelines.sequences.learned import SplineInferer, load_network
from pareg.pipelines.sequences.preparation import Preparation, clean_frame, prepared
from pareg.pipelines.sequences.scan_fit import ScanFit
from pareg.pipelines.sequences.scan_model import KNOT_SPACING, scan_model
from pareg.pipelines.sequences.scan_tracker import ScanTracker
from pareg.pipelines.sequences.scanner import Flips, Prepared, Scanner

SHIPPED = Path(__file__).with_suffix(".pt")
"""The frame bundle has a copy of its own, so that it can be copied whole."""
ROUNDS = 3
"""How often the inferer is asked what motion is left, unless an answer makes the match worse."""


@dataclass(frozen=True, kw_only=True, eq=False)
class UNetRecipe(SequenceRecipe):
    """The network sees lines as columns, and the tracker holds them as rows."""

    preparation: Preparation
    network: nn.Module
    inferer: Callable[[Tensor, nn.Module], Field]
    grows: ClassVar[bool] = True

    def prepare(self, scanner: Scanner, image: np.ndarray, flips: Flips, device: torch.device) -> Prepared:
        frame = scanner.prepare(image, flips)
        columns = cv2.transpose(frame.lines.put_right(scanner.cleaned(image).values, 0))
        with torch.inference_mode():
            seen = prepared(self.preparation, torch.from_numpy(columns)[None, None])[0, 0].cpu().numpy().T
        frame.features.pictures = [rescaled(np.ascontiguousarray(seen), frame.features.levels[0].shape)]
        frame.features.picture_shape = seen.shape
        return frame

    def follower(self, scanner: Scanner, first: Prepared, device: torch.device) -> GrowingReference:
        network = self.network.to(device).eval()

        @torch.inference_mode()
        def refine(fit: ScanFit) -> None:
            frame, level = fit.frame, min(1, len(fit.model.scales) - 1)
            best = -np.inf
            for _ in range(ROUNDS):
                before = fit.x
                images = frame.pictures[0], fit.in_frame(fit.view.pictures[0])
                pair = np.array([rescaled(image, frame.picture_shape) for image in images])
                pair[1] = np.where(np.isnan(pair[1]), pair[0], pair[1])  # what was never seen asks for no motion
                field = self.inferer(torch.from_numpy(pair.swapaxes(1, 2).copy())[None].to(device), network)
                left = field.dense(fit.model.tiles(level)[::-1])[0].float().cpu().numpy()[::-1].transpose(2, 1, 0)
                fit.step(level, np.nan_to_num(left) * frame.shape / frame.picture_shape)
                fit.compare(level)
                if (match := match_of(fit).match) < best:
                    fit.x = before
                    break
                best = match
            fit.compare(0)

        return GrowingReference(
            scanner, ScanTracker(scan_model(first.features.shape, scanner.grain, KNOT_SPACING), refine)
        )


class Method(SequenceMethod):
    """A small U-Net that says what motion is left. Parts: `preparation`, `network`, `inferer`."""

    model: Path | None = None
    """Weights from `pareg train`, in place of the shipped ones."""

    places: ClassVar[Mapping[str, str]] = {"model": "network"}

    def build(self, shape: Sequence[int], seed: int) -> UNetRecipe:
        network = load_network(self.model or SHIPPED, "frames", fast=True)
        if network is None:
            raise InputError(f"{self.model} holds no network for frames")
        network.model = self.model
        return UNetRecipe(name=self.name, preparation=clean_frame, network=network, inferer=SplineInferer())
