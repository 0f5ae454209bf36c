"""What takes a movie's prepared frames to their motion: one for each kind of reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Protocol

import cv2
import numpy as np
import torch
from torch import Tensor

from pareg.core.fields import Field, SplineField, combined, field_of
from pareg.core.motion import Lines, Motion
from pareg.core.quality import Quality
from pareg.core.runtime import in_threads
from pareg.core.scan_field import ScanField
from pareg.core.spline_warp import as_rows
from pareg.pipelines.sequences.features import Features
from pareg.pipelines.sequences.frames import Frames
from pareg.pipelines.sequences.judgement import Judgement
from pareg.pipelines.sequences.scan_model import KNOT_SPACING, scan_model
from pareg.pipelines.sequences.scan_tracker import Placement, ScanTracker
from pareg.pipelines.sequences.scanner import Prepared, Scanner

RESOLUTION = 1024
"""Fields are kept in steps of one over this many pixels, so that no motion is exactly none."""
NO_MOTION = 0.03
"""In grains. A frame that moves less everywhere is left as it is: resampling would cost more than it gains."""
SMOOTH = 8
"""The sigma, in grains, of the finest motion that tissue is taken to have."""
AVERAGED = 6
"""A fixed reference is the mean of this many first frames, unless the user chose them."""


class Tracker(Protocol):
    """A method at work on one movie, against a reference that stays as it is."""

    def push(self, frames: Frames) -> Field | Tensor:
        """The field of the next line-corrected frames, one or many. A bare tensor is read by `field_of`."""


@dataclass(frozen=True)
class Estimate:
    """Of one frame."""

    motion: Motion
    quality: Quality
    placement: Placement | None = None


class Follower:
    """This one leaves frames where they are, and only corrects their lines."""

    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner

    @property
    def ahead(self) -> int:
        """How many frames may be estimated side by side before the next `advance`."""
        return 2**30

    def begin(self, frames: Sequence[Prepared], seed: int, mean_geometry: bool) -> None:
        """Make the reference from these frames. It lies where the `seed` does, and else has its geometry too."""

    def estimate(self, frame: Prepared) -> Estimate:
        features = frame.features
        quality = Quality.of_frames(torch.tensor([features.structure]), torch.tensor([features.blank]))
        return Estimate(self._motion(frame.lines, SplineField.zero(1, frame.image.shape), features.blank), quality)

    def advance(self, frame: Prepared, estimate: Estimate) -> bool:
        """Take in the next frame. If this returns True, estimates of later frames must be made anew."""
        return False

    def _motion(self, lines: Lines, field: Field, bad: bool) -> Motion:
        """A bad frame is only turned the right way round."""
        if not bad:
            return Motion(lines, field)
        unmoved = Motion(lines, field).only(torch.zeros(1))
        return replace(unmoved, lines=replace(unmoved.lines, flips=lines.flips))

    def _quality(self, judgement: Judgement, frame: Features) -> Quality:
        axis, damaged = self.scanner.axis, judgement.damaged.repeat(frame.grain)
        damaged = np.r_[damaged, damaged[-1].repeat(frame.shape[0] - len(damaged))]
        local = np.ascontiguousarray(judgement.local if axis else judgement.local.T, np.float32)
        figures = np.array([[judgement.match], [judgement.error]], np.float32)
        values = figures[0], np.array([judgement.bad]), figures[1], damaged[None], local[None]
        match, bad, error, marks, cells = (torch.from_numpy(part) for part in values)
        return Quality(match, bad, error, marks, cells, axis)


class GrowingReference(Follower):
    """Follows frames with a `ScanTracker`."""

    def __init__(self, scanner: Scanner, tracker: ScanTracker) -> None:
        super().__init__(scanner)
        self.tracker = tracker

    @property
    def ahead(self) -> int:
        return self.tracker.ahead

    def begin(self, frames: Sequence[Prepared], seed: int, mean_geometry: bool) -> None:
        self.tracker.begin([frame.features for frame in frames], seed, mean_geometry)

    def estimate(self, frame: Prepared) -> Estimate:
        placement, axis = self.tracker.place(frame.features), self.scanner.axis
        jitter, motion = np.zeros(frame.features.shape[0], np.float32), placement.motion
        if len(placement.jitter):  # found on the flipped frame, and undone before the flip
            along, across = (
                frame.lines.flips[0].tolist()[:: -1 if axis else 1] if frame.lines.flips is not None else (0, 0)
            )
            jitter[:] = placement.jitter[:: -1 if across else 1] * (1 if along else -1)
        field = ScanField.of(motion, axis)
        largest = np.abs(motion.scanner + motion.pose[:, 2:]).max() + np.abs(motion.tissue).max()
        if largest < NO_MOTION * self.scanner.grain and motion.pose[0, 1] == 0:
            field = field.only(torch.zeros(1))
        lines = replace(frame.lines, jitter=torch.from_numpy(jitter[None]))
        judgement = placement.judgement
        return Estimate(self._motion(lines, field, judgement.bad), self._quality(judgement, frame.features), placement)

    def advance(self, frame: Prepared, estimate: Estimate) -> bool:
        assert estimate.placement is not None
        return self.tracker.advance(frame.features, estimate.placement)


def rounded(field: Any) -> Any:
    return combined(lambda values: (values.float().nan_to_num(0, 0, 0) * RESOLUTION).round_().div_(RESOLUTION), field)


def line_corrected(frame: Prepared, device: torch.device) -> Tensor:
    """(1, 1, rows, columns), finite."""
    values = torch.from_numpy(frame.image.astype(np.float32))[None, None]
    return frame.lines.correct(values.nan_to_num(0, 0, 0) if frame.image.dtype.kind == "f" else values).to(device)


def _roughness(*lookups: np.ndarray) -> float:
    """The mean size of all in a lookup that is neither a shift of whole lines nor smooth. A field that follows noise or
    a vessel's change matches the reference the better for it, so that nothing else shows this error."""
    rough = []
    for lookup in lookups:
        few = lookup[::4, ::4] - lookup[::4, ::4].mean(1, keepdims=True)
        few -= few.mean(0)
        for _ in range(2):  # twice, so that what is smooth but curved goes too
            few = few - cv2.GaussianBlur(few, (0, 0), SMOOTH / 4, borderType=cv2.BORDER_REPLICATE)
        rough.append(few)
    return float(np.hypot(*rough).mean())


class FixedReference(Follower):
    """Follows frames with a method's own `Tracker`, and judges what that finds as any other motion is judged."""

    def __init__(
        self,
        scanner: Scanner,
        start: Callable[[Frames], Tracker],
        device: torch.device,
        averages: bool,
        concurrent: bool,
    ) -> None:
        super().__init__(scanner)
        self.start, self.device, self.averages, self.concurrent = start, device, averages, concurrent

    @property
    def ahead(self) -> int:
        return super().ahead if self.concurrent else 1

    def _use(self, reference: Tensor) -> None:
        self.tracker = self.start(Frames(reference))
        plain = Scanner(self.scanner.axis, grain=self.scanner.grain, interference=self.scanner.interference)
        features = plain.prepare(reference[0, 0].cpu().numpy()).features
        self.judge = ScanTracker(scan_model(features.shape, features.grain, KNOT_SPACING), lambda fit: None)
        self.judge.begin_with(features)

    def begin(self, frames: Sequence[Prepared], seed: int, mean_geometry: bool) -> None:
        self._use(line_corrected(frames[seed], self.device))
        frames = frames[seed : seed + AVERAGED] if mean_geometry else frames
        if self.averages and len(frames) > 1:
            estimates = in_threads(self.estimate, frames) if self.concurrent else [*map(self.estimate, frames)]
            least = 0.8 * np.median([float(estimate.quality.match) for estimate in estimates])
            good = [pair for pair in zip(frames, estimates, strict=True) if pair[1].quality.match >= least]
            fields = [Motion(Lines(), estimate.motion.frames) for _, estimate in good]
            moved = (
                field.correct(line_corrected(pair[0], torch.device("cpu")))
                for field, pair in zip(fields, good, strict=True)
            )
            total, seen = reduce(torch.add, moved), reduce(torch.add, (field.seen() for field in fields))
            self._use(torch.where(seen > 0, total / seen, total.sum() / seen.sum()).to(self.device))

    @torch.inference_mode()
    def estimate(self, frame: Prepared) -> Estimate:
        found = self.tracker.push(Frames(line_corrected(frame, self.device)))
        field = rounded(found if isinstance(found, Field) else field_of(found, frame.image.shape)).to("cpu")
        features, axis = frame.features, self.scanner.axis
        finest = features.levels[0]
        index = [as_rows(part, axis) for part in field.lookup(finest.shape[:: 1 if axis else -1])[0].numpy()]
        across, along = index[:: 1 if axis else -1]
        moved = cv2.remap(finest, along, across, cv2.INTER_LINEAR, borderValue=(np.nan,))
        lines = np.rint(across[:, across.shape[1] // 2]).astype(int).clip(0, len(finest) - 1)
        judgement = self.judge.judge_in_place(features.replaced(moved, features.brightness[lines]))
        damaged = np.bincount(lines, judgement.damaged, len(finest)) > 0
        error = np.hypot(judgement.error, _roughness(across, along) * features.grain)
        quality = self._quality(replace(judgement, damaged=damaged, error=error), features)
        return Estimate(self._motion(frame.lines, field, judgement.bad), quality)
