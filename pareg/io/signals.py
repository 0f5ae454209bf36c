"""From a scanner's values to amplitudes per unit of pulse energy, and the tables that this takes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np

from pareg.core.alines import FEWEST_SAMPLES, ALines, background_offsets, rails, spectral_projection, weakest_signal
from pareg.core.errors import InputError
from pareg.core.image import Image
from pareg.core.unmixing import Unmixing
from pareg.io.formats import open_source
from pareg.io.inputs import Input
from pareg.io.layout import Layout
from pareg.io.stack import Stack
from pareg.io.tables import read_table
from pareg.io.wavelengths import unmirrored

HAEMOGLOBIN = Path(__file__).with_name("haemoglobin.csv")
EXTINCTION_COLUMNS = ("nm", "hbo2", "hb")
MISFIRE = 0.1
"""A pulse with less than this share of its wavelength's usual energy gives no data."""


def signal_inputs(layout: Layout) -> list[Input]:
    """The files that a layout names, as inputs of a run."""
    files = {"energies": layout.energies, "extinction": layout.extinction}
    return [Input.of(role, file) for role, file in files.items() if isinstance(file, str | PathLike)]


def relocated(layout: Layout, inputs: Sequence[Input], *roles: str) -> Layout:
    """A saved layout, with those of its files that have these roles where they lie now."""
    return replace(layout, **{source.role: source.located() for source in inputs if source.role in roles})  # type: ignore[arg-type]


def unmixing_for(layout: Layout, channels: int, name: str) -> Unmixing | None:
    """None without wavelengths, or for a single one."""
    if layout.wavelengths is None:
        if layout.extinction is not None:
            raise InputError("--extinction needs --wavelengths")
        return None
    if len(layout.wavelengths) != channels:
        raise InputError(
            f"{name} has {channels} channel(s) for {len(layout.wavelengths)} wavelength(s); name their axis as C in "
            "--axes, or say how a movie's wavelengths take turns: --interleaved N by frame, else --interleaved-along"
        )
    if channels == 1:
        return None
    table = read_table(Path(layout.extinction or HAEMOGLOBIN), EXTINCTION_COLUMNS)
    return Unmixing.at(layout.wavelengths, table.numbers(EXTINCTION_COLUMNS))


def _by_wavelength(energies: Sequence[float], channels: int) -> np.ndarray:
    values = np.atleast_1d(np.array(energies, np.float32))
    if values.shape != (channels,) or not ((values > 0) & np.isfinite(values)).all():
        raise InputError(f"--energies needs a positive number for each of {channels} channel(s), not {values.tolist()}")
    return values


def _by_pulse(file: str | PathLike[str], stack: Stack) -> Callable[[int, int], np.ndarray]:
    """A reader of energies that are stored in the order of the stack's A-lines."""
    sizes = stack.stored_sizes
    kept = {axis: size for axis, size in sizes.items() if axis != "Z" or stack.depth == 1}
    source, shape = open_source(file), tuple(kept.values())
    if source.shape != shape:
        if sum(n > 1 for n in source.shape) > 1 or np.prod(source.shape) != np.prod(shape):
            raise InputError(
                f"{file} holds {source.shape} energies; the pulses of {stack.name} need {shape}, or those in one row"
            )
        source = open_source(source.read((slice(None),) * len(source.shape)).reshape(shape))
    turns = {"interleaved": stack.interleaved, "interleaved_along": stack.layout.interleaved_along}
    energies = Stack(source, Layout("".join(kept), wavelengths=stack.layout.wavelengths, **turns))  # type: ignore[arg-type]
    usual = np.median(energies.sample(), (0, 1, 3, 4))[:, None, None]
    if not (usual > 0).all():
        raise InputError(f"{file}: most pulse energies must be positive")

    def read(start: int, stop: int) -> np.ndarray:
        values = unmirrored(energies.stored(start, stop), stack.mirrored).astype(np.float32)
        return np.where(values > MISFIRE * usual, values, np.nan)

    return read


class Signals:
    """A movie's amplitudes, a few frames at a time."""

    def __init__(self, stack: Stack, layout: Layout | None = None) -> None:
        """`layout` says what the values mean, if the stack's own does not."""
        self.stack, self.layout = stack, layout or stack.layout
        self.unmixing = unmixing_for(self.layout, stack.channels, stack.name)
        flat = np.empty((1, 1, stack.channels))  # frames without depth need not be read
        self.alines = ALines.of(stack.sample() if stack.depth > 1 else flat, self.layout.signal)
        if self.unmixing and self.layout.signal == "auto" and stack.depth < FEWEST_SAMPLES:
            self.alines = ALines(False, background_offsets(np.moveaxis(stack.sample(), 2, 0)))
        self._energies: Callable[[int, int], np.ndarray] | None = None
        if isinstance(self.layout.energies, str | PathLike):
            self._energies = _by_pulse(self.layout.energies, stack)
        elif self.layout.energies is not None:
            constant = _by_wavelength(self.layout.energies, stack.channels).reshape(1, 1, -1, 1, 1)
            self._energies = lambda start, stop: constant

    @property
    def by_frame(self) -> bool:
        """Whether there are wavelengths to unmix, and each is stored as a whole frame."""
        axes = "".join(axis for axis, size in self.stack.stored_sizes.items() if size > 1 and axis in "CXY")
        return self.unmixing is not None and (self.stack.interleaved > 1 or axes.startswith("C"))

    def read(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Envelopes (frames, depth, channels, rows, columns) in float32, and their maximum projections over depth."""
        values = self.stack.read(start, stop).reshape(-1, self.stack.depth, self.stack.channels, *self.stack.shape)
        values = self.alines.envelope(values)
        if self.stack.depth == 1:
            projections = values[:, 0]
        else:
            projections = np.array([spectral_projection(frame) for frame in values]) if self.unmixing else values.max(1)
        if self._energies is None:
            return values, projections
        energies = self._energies(start, stop)
        return values / energies, projections / energies[:, 0]

    @cached_property
    def rails(self) -> list[int]:
        """The values at which the digitizer clips."""
        return rails(self.stack.sample(), self.alines.bipolar)

    def clipped(self, start: int, stop: int) -> np.ndarray:
        """(frames, rows, columns): where an amplitude is too low, since its pulse was clipped."""
        values = self.stack.read(start, stop)
        return np.isin(values, self.rails).reshape(len(values), -1, *self.stack.shape).max(1)

    def projections(self, start: int, stop: int) -> np.ndarray:
        return self.read(start, stop)[1]

    @cached_property
    def weakest(self) -> float:
        """The least mean over the channels' projections that counts as a signal."""
        images = (self.projections(number, number + 1).mean(1) for number in self.stack.sampled)
        return float(np.median([weakest_signal(image) for image in images]))


def scan_amplitudes(image: Image, layout: Layout) -> Image:
    """A scan's amplitudes per unit of pulse energy. It is taken for A-lines only if it is raw or has wavelengths."""
    values, channels = image.channels, len(image.channels)
    unmixing = unmixing_for(layout, channels, "the scan")
    if isinstance(layout.energies, str | PathLike) or layout.interleaved_along:
        raise InputError("a scan takes one of --energies for each wavelength, and its wavelengths as C in --axes")
    if layout.signal != "auto" or layout.wavelengths or layout.raw:
        lines = (values if image.grid.ndim == 3 else values[:, None]).swapaxes(0, 1)[None]
        if (alines := ALines.of(lines, layout.signal)).bipolar:
            values = np.ascontiguousarray(alines.envelope(lines)[0].swapaxes(0, 1))
        elif unmixing and layout.signal == "auto" and (offsets := background_offsets(values)).any():
            values = np.where(values == 0, 0, (values.T - offsets).T)  # padding has no offset
    if layout.energies is not None:
        values = (values.T / _by_wavelength(layout.energies, channels)).T
    return replace(image, values=values.reshape(image.values.shape))


def scan_maps(amplitudes: Image, layout: Layout) -> dict[str, Image]:
    """`so2` and `hbt` on a scan's own voxels, if it has wavelengths. sO2 is not clipped, or means would be biased."""
    unmixing = unmixing_for(layout, len(amplitudes.channels), "the scan")
    if unmixing is None:
        return {}
    values = amplitudes.channels.astype(np.float32, copy=False)
    maps = unmixing.maps(values, weakest_signal(values.mean(0)))
    return {name: Image(found, amplitudes.grid) for name, found in maps.items()}
