"""`width_change` of saved results, from their fields."""

from typing import TYPE_CHECKING

import numpy as np
import torch

from pareg.core.grid import Grid
from pareg.core.image import Volume
from pareg.core.sampling import to_tensor
from pareg.evaluation.width_change import CentreLines
from pareg.io.layout import read_image
from pareg.jobs.stabilization import Stabilization
from pareg.pipelines.sequences.frames import projection

if TYPE_CHECKING:
    from pareg.jobs.registration import Registration

FRAMES = 31
"""Of a longer movie, this many are looked at."""
CPU = torch.device("cpu")


def _in_pair(saved: "Registration") -> np.ndarray:
    source = saved.result.input("fixed")
    image = read_image(source.located(), source.layout)
    values = to_tensor(image.channels, CPU).float().mean(0).nan_to_num_(0, 0, 0)
    lines = CentreLines.of(Volume(values.neg_() if saved.dark_vessels[0] else values, image.grid))
    seen = saved.moving.contains(saved.deformation.to_moving(lines.points))
    return lines.width_changes(saved.deformation.to_moving)[seen]


def _in_frame(saved: Stabilization, lines: CentreLines, number: int) -> np.ndarray:
    field = saved.motion_of(number, number + 1).frames

    def to_frame(points: np.ndarray) -> np.ndarray:
        places = torch.from_numpy(points.T[::-1].astype(np.float32))
        return field.map(places[None])[0].flip(0).T.double().numpy()

    return lines.width_changes(to_frame)


def _in_movie(saved: Stabilization) -> np.ndarray:
    """The vessels are those of the corrected reference frame. Shifting a line along itself changes no width."""
    result, stack = saved.result, saved.stack(saved.result.outputs_as("registered")[0])
    good = np.setdiff1d(np.arange(result.frames), result.bad_frames)
    if len(good) < 2:
        return np.empty(0)
    first = int(good[0]) if result.reference_frame is None else result.reference_frame
    planes = to_tensor(stack.read(first, first + 1), CPU).float().nan_to_num(0, 0, 0).reshape(1, -1, *stack.shape)
    lines = CentreLines.of(Volume(projection(planes, result.settings["channel"])[0, 0], Grid.regular(stack.shape)))
    others = good[good != first]
    numbers = others[:: -(-len(others) // FRAMES) | 1].tolist()  # an odd step, since frames may alternate in direction
    return np.concatenate([_in_frame(saved, lines, number) for number in numbers]) if len(lines.points) else np.empty(0)


def width_change(saved: "Registration | Stabilization") -> float | None:
    """None without vessels."""
    changes = _in_movie(saved) if isinstance(saved, Stabilization) else _in_pair(saved)
    return float(np.abs(changes).mean()) if len(changes) else None
