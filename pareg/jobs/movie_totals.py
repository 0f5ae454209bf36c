"""What is gathered from a movie's corrected frames as they stream past: their mean, and each one's figures."""

from pathlib import Path

import cv2
import numpy as np
import torch

from pareg.core.motion import SOUND, batches
from pareg.core.runtime import in_threads
from pareg.evaluation.movie_verdict import FrameFigures
from pareg.io.tables import write_table
from pareg.pipelines.sequences.stabilizer import Corrected

MOTION_TABLE = "motion.csv"


class MovieTotals:
    """For corrected frames of `frame_shape`, on a canvas that begins at (y, x) `corner` of the reference."""

    def __init__(self, frame_shape: tuple[int, ...], corner: tuple[int, int]) -> None:
        self._sums, self._corner = np.zeros(frame_shape), corner
        self._counts, self._gaps = np.zeros(frame_shape[-2:], np.float32), np.zeros((), np.float32)
        self._figures: list[np.ndarray] = []

    def add(self, run: Corrected) -> np.ndarray:
        """Returns the run's `Motion.coverage`."""
        parts = batches((len(run.frames), *run.frames.shape[-2:]), torch.device("cpu"))
        coverage = np.concatenate(in_threads(lambda part: run.motion[part].coverage(run.assessment[part]), parts))
        for frame, covered in zip(run.frames, coverage, strict=True):
            sound = cv2.compare(covered, SOUND, cv2.CMP_EQ)
            if frame.dtype.kind == "f" and not np.isfinite(frame.sum(dtype=np.float32)):
                self._gaps = self._gaps + (~np.isfinite(frame) & (sound > 0))
                frame = np.nan_to_num(frame, nan=0, posinf=0, neginf=0)
            frame = frame if frame.dtype in (np.uint8, np.uint16, np.float32) else frame.astype(float)
            for plane in np.ndindex(frame.shape[:-2]):
                cv2.accumulate(frame[plane], self._sums[plane], sound)
            cv2.accumulate(sound // 255, self._counts)
        quality, shifts = run.assessment, run.motion.mean_shifts()
        shifts[:, :2] -= self._corner
        damaged = quality.damaged.sum(1) / max(quality.damaged.shape[1], 1)
        self._figures.append(np.column_stack([quality.match, quality.bad, quality.error, damaged, shifts]))
        return coverage

    def mean(self) -> np.ndarray:
        """Over the frames that have sound data at each place: 0 where none has, and NaN where all have a gap."""
        counts = self._counts - self._gaps
        return np.where((counts == 0) & (self._counts > 0), np.nan, self._sums / counts.clip(1))

    def figures(self) -> FrameFigures:
        table = np.concatenate(self._figures)
        return FrameFigures(table[:, 0], table[:, 1] > 0, table[:, 2], table[:, 3], table[:, 4:])


def write_motion_table(path: Path, figures: FrameFigures, interval_s: float | None) -> None:
    shifts = ["shift_y_px", "shift_x_px", "line_offset_px", "jitter_px", "shift_z_samples"]
    header = ["frame", "time_s", *shifts, "quality", "estimated_error_px", "damaged_share", "bad"]
    unknown = np.where(figures.bad, np.nan, 0)
    columns = [*(figures.shifts.T + unknown), figures.quality, figures.error + unknown, figures.damaged + unknown]
    rows = (
        [number, number * (interval_s or np.nan), *values.round(4).tolist(), int(bad)]
        for number, (values, bad) in enumerate(zip(np.column_stack(columns), figures.bad, strict=True))
    )
    write_table(path, header, rows)
