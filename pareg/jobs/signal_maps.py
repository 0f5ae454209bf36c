"""What `stabilize` and `register` derive from A-lines and wavelengths: envelopes, projections, depth, sO2."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack

import numpy as np
import torch

from pareg.core.alines import peak_depths, weakest_signal
from pareg.core.image import Image
from pareg.core.motion import Motion, move_frames, run_length
from pareg.io.formats import format_for
from pareg.io.layout import Layout
from pareg.io.result import Output
from pareg.io.signals import Signals, unmixing_for
from pareg.io.stack import Stack

AXES = {"envelope": "TZCYX", "projection": "TCYX"}
"""Of a movie's maps, by role; the others are TYX."""
PAIR_MAPS = {"fixed": ("fixed_so2", "fixed_hbt"), "registered": ("so2", "hbt")}
CLOSER = 0.95
"""Wavelengths are moved against each other only where that cuts their misfit to this share."""
WriterOf = Callable[[Output, Stack], AbstractContextManager[Callable[[np.ndarray], None]]]


def _depth_role(stack: Stack) -> str:
    return "depth_mm" if stack.volume_grid else "depth_px"


def movie_maps(signals: Signals, format: str) -> dict[str, str]:
    """The files that these signals give, by role."""
    deep, spectral = signals.stack.depth > 1, signals.unmixing is not None
    altered = deep or signals.by_frame or signals.layout.energies is not None or signals.alines.offsets.any()
    wanted = {"envelope": signals.alines.bipolar, "projection": altered}
    wanted |= {_depth_role(signals.stack): deep, "so2": spectral, "hbt": spectral}
    return {role: f"{role.partition('_')[0]}.{format}" for role in wanted if wanted[role]}


def _misfits(projections: np.ndarray) -> np.ndarray:
    """For each frame, how much its wavelengths' pictures differ in shape."""
    known = (projections > 0).all(1, keepdims=True)
    pictures = np.where(known, projections, 0)
    pictures /= np.sqrt(np.square(pictures).sum((2, 3), keepdims=True)).clip(np.finfo(np.float32).tiny)
    return pictures.var(1).sum((1, 2))


class _WavelengthAligner:
    """Wavelengths that take turns by frame share one motion, though the tissue moved between them. Removes the rest."""

    def __init__(self, device: torch.device) -> None:
        from pareg.pipelines.sequences.stabilizer import Stabilizer  # it loads numba, which pairs do without

        self._stabilizer = Stabilizer(lines="none", reversed="none", device=device)

    def __call__(self, projections: np.ndarray) -> np.ndarray:
        if self._stabilizer.reference is None and not self._stabilizer.start(projections.mean(1)):
            return projections
        result = self._stabilizer.correct(projections.reshape(-1, *projections.shape[2:]))
        aligned = np.where(result.motion.seen()[:, 0].cpu().numpy(), result.frames.clip(0), np.nan)
        aligned = aligned.reshape(projections.shape)
        closer = _misfits(aligned) < CLOSER * _misfits(np.where(np.isnan(aligned), 0, projections))
        return np.where(closer[:, None, None, None], aligned, projections)


def _derived(
    signals: Signals, run: tuple[int, int], motion: Motion, aligner: _WavelengthAligner | None, device: torch.device
) -> dict[str, np.ndarray]:
    """Amplitudes are taken of each raw A-line and then moved: pulses of different phase would cancel in resampling."""
    stack, (envelopes, projections) = signals.stack, signals.read(*run)
    projections = move_frames(projections, motion, "cubic", device).clip(0)
    maps = {"projection": aligner(projections) if aligner else projections}
    if stack.depth > 1:
        moved = move_frames(envelopes.reshape(-1, *stack.frame_shape), motion, "cubic", device).clip(0)
        maps["envelope"] = moved.reshape(*envelopes.shape[:3], *moved.shape[-2:])
        depths = peak_depths(maps["envelope"].sum(2)) * (stack.volume_grid.spacing[0] if stack.volume_grid else 1)
        maps[_depth_role(stack)] = np.where(maps["projection"].mean(1) > signals.weakest, depths, np.nan)
    if signals.unmixing is not None:
        maps |= signals.unmixing.maps(maps["projection"].swapaxes(0, 1), signals.weakest)
        maps["so2"] = maps["so2"].clip(0, 1)
        if signals.rails:
            maps["so2"][move_frames(signals.clipped(*run).astype(np.float32), motion, "linear", device) > 0] = np.nan
    return maps


def _like(values: np.ndarray, axes: str, raw: Stack) -> Stack:
    """A stack that has the size and calibration of a whole map, of which these are some frames."""
    grid = raw.volume_grid or raw.grid if "Z" in axes else raw.grid
    spacing = tuple(grid.spacing[::-1].tolist()) if grid.unit == "mm" else None
    return Stack(np.broadcast_to(np.float32(0), (len(raw), *values.shape[1:])), Layout(axes, spacing, raw.interval_s))


def write_movie_maps(
    signals: Signals, motion_of: Callable[[int, int], Motion], writer: WriterOf, format: str, device: torch.device
) -> list[Output]:
    """Stream the `movie_maps`, in the place of the registered frames."""
    raw, names, outputs, appends = signals.stack, movie_maps(signals, format), [], {}
    aligner = _WavelengthAligner(device) if signals.by_frame else None
    with ExitStack() as files:
        for run in raw.runs("signals", run_length(raw.frame_shape, device)) if names else ():
            maps = _derived(signals, run, motion_of(*run), aligner, device)
            for role, name in names.items():
                if role not in appends:
                    like = _like(maps[role], AXES.get(role, "TYX"), raw)
                    outputs.append(Output(role=role, name=name, layout=like.layout_in(name)))
                    appends[role] = files.enter_context(writer(outputs[-1], like)), like.frame_shape
                append, shape = appends[role]
                append(maps[role].reshape(-1, *shape).astype(np.float32, copy=False))
    return outputs


def pair_map_names(layout: Layout) -> list[str]:
    spectral = len(layout.wavelengths or ()) > 1
    return [f"{role}.nii" for roles in PAIR_MAPS.values() for role in roles if spectral]


def pair_maps(scans: Mapping[str, Image], registered: Image, layout: Layout) -> list[tuple[Output, Image]]:
    """sO2 and total haemoglobin of the `fixed` scan and of the `moving` one, both on the fixed grid."""
    unmixing, found = unmixing_for(layout, len(registered.channels), "the scan"), []
    sources = {"fixed": (scans["fixed"], scans["fixed"]), "registered": (registered, scans["moving"])}
    for name, (image, scanned) in sources.items() if unmixing else ():
        assert unmixing is not None
        maps = unmixing.maps(image.channels.astype(np.float32, copy=False), weakest_signal(scanned.channels.mean(0)))
        for role, values in zip(PAIR_MAPS[name], (maps["so2"].clip(0, 1), maps["hbt"]), strict=True):
            found.append((Output(role=role, name=f"{role}.{format_for('nii', image.grid)}"), Image(values, image.grid)))
    return found
