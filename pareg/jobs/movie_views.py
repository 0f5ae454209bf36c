"""A stabilized movie's amplitudes and further maps as numbers, before and after registration."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from pareg.core.alines import weakest_signal
from pareg.core.errors import InputError
from pareg.core.motion import move_frames
from pareg.io.inputs import Input
from pareg.io.layout import Layout
from pareg.io.motion_file import MotionFile
from pareg.io.signals import Signals, relocated
from pareg.io.stack import Stack
from pareg.jobs.stabilization import Stabilization
from pareg.measurement.colours import ColourScale, is_grey
from pareg.measurement.maps import free_name, is_saturation

Colours = Mapping[str, tuple[str, float, float]] | Sequence[Sequence[str]]
"""By a stack's name: its colour map, and the values at that map's ends. Or rows of these four, as in a command."""
Planes = Callable[[int, int], np.ndarray]
"""Reads frames from a start to a stop as (frames, channels, rows, columns) in float32, with NaN for no value."""
MAIN = "intensity"
RESERVED = (MAIN, "hbt", "diameter_mm", "diameter_px", "depth_mm", "depth_px")


@dataclass(frozen=True)
class Layer:
    """One stack, by the name of the quantity that it holds."""

    registered: Planes
    raw: Planes | None
    channels: list[str] = field(default_factory=list)
    """Their names, if there are several."""
    unit: str = ""
    weighted: bool = False
    """Whether it has a meaning only where there is a signal."""
    decoded: bool = False
    """Whether it was a picture. A second plane then marks the colours that are not of its map."""


def _scales(colours: Colours) -> dict[str, ColourScale]:
    rows = [(name, *scale) for name, scale in colours.items()] if isinstance(colours, Mapping) else colours
    try:
        parsed = [(str(name), str(scale), float(low), float(high)) for name, scale, low, high in rows]
    except (TypeError, ValueError):
        raise InputError("--colours takes a stack's name, a colour map and two numbers, as in so2 jet 0 1") from None
    return {name: ColourScale(scale, low, high) for name, scale, low, high in parsed}


def _plain(stack: Stack, *, zero_is_none: bool = False) -> Planes:
    signals = Signals(stack, Layout(signal="amplitude"))

    def read(start: int, stop: int) -> np.ndarray:
        values = signals.projections(start, stop)[:, : 1 if stack.colour else None]
        return np.where(values == 0, np.nan, values) if zero_is_none else values

    return read


def _decoded(stack: Stack, scale: ColourScale) -> Planes:
    return lambda start, stop: np.stack(scale.decode(stack.read(start, stop)), 1, dtype=np.float32)


def _channel_names(stack: Stack, wavelengths: tuple[float, ...] | None = None) -> list[str]:
    names = [f"{nm:g}nm" for nm in wavelengths or ()]
    if len(set(names)) != stack.channels:
        names = [f"ch{number}" for number in range(stack.channels)]
    return names if stack.channels > 1 else []


class MovieViews:
    """Raw files that are gone or have changed are done without. `names` are a study's for the further stacks."""

    def __init__(
        self,
        saved: Stabilization,
        log: MotionFile,
        colours: Colours | None,
        names: Sequence[str],
        *,
        unregistered: bool,
    ) -> None:
        result, self._log, self._unregistered = saved.result, log, unregistered
        self._origin = result.canvas_origin
        self.notes: list[str] = []
        self.stack = saved.stack(result.outputs_as("registered")[0])
        self.channel: int | None = result.settings["channel"]
        """The one that stands for all, if not their maximum."""
        scales = _scales(colours or {})
        self.layers = {MAIN: self._main(saved, scales.pop(MAIN, None))}
        for output in result.outputs_as("depth_mm", "depth_px"):
            unit = output.role.removeprefix("depth_")
            self.layers[output.role] = Layer(_plain(saved.stack(output)), None, unit=unit, weighted=True)
        self.so2 = next((_plain(saved.stack(output)) for output in result.outputs_as("so2")), None)
        """The map that `stabilize` unmixed, if it did. Where that is NaN, amplitudes are too weak or clipped."""
        outputs, taken = result.outputs_as("also"), {*RESERVED, *(() if self.unmixing is None else ["so2"])}
        stems = [Path(output.name).stem.removeprefix("registered_") for output in outputs]
        names = names[: len(stems)] or stems
        for name, stem, output, source in zip(names, stems, outputs, result.inputs_as("also"), strict=True):
            taken.add(quantity := free_name(name, taken))
            scale = scales.pop(name, None) or scales.pop(stem, None)
            if layer := self._further(name, saved.stack(output), source, scale, is_saturation(f"{name} {stem}")):
                self.layers[quantity] = layer
        if scales:
            raise InputError(f"--colours names {next(iter(scales))}, and the stacks are {', '.join([MAIN, *names])}")

    def _raw(self, source: Input, needed: bool = False) -> Stack | None:
        if not (needed or self._unregistered):
            return None
        log = self._log
        try:
            file = source.located()
            if source.role == "stack":
                return Stack(file, source.layout)
            return Stack.beside(file, source.layout.fitted_to(file), log.shape, len(log), log.interleaved)
        except InputError as error:
            self.notes += [f"{source.name}: the raw file is done without: {error}"] if source.path else []
            return None

    def _moved(self, raw: Planes) -> Planes:
        """Colours, and zeros that stand for no value, must become values and gaps before they are blended."""
        cpu = torch.device("cpu")
        return lambda start, stop: move_frames(raw(start, stop), self._log.read(start, stop), "linear", cpu)

    def _picture(self, name: str, stack: Stack, source: Input, scale: ColourScale, weighted: bool = False) -> Layer:
        if not stack.colour or stack.depth > 1:
            raise InputError(f"--colours names {name}, which is no movie of colour pictures")
        file = self._raw(source, needed=True)
        raw = None if file is None else _decoded(file, scale)
        registered = self._moved(raw) if raw else _decoded(stack, scale)
        return Layer(registered, raw if self._unregistered else None, weighted=weighted, decoded=True)

    def _main(self, saved: Stabilization, scale: ColourScale | None) -> Layer:
        result, stack, source = saved.result, self.stack, saved.result.input("stack")
        self.unmixing = None
        if scale is not None:
            self.channel = None
            return self._picture(MAIN, stack, source, scale)
        file = self._raw(source)
        if stack.colour and is_grey(stack.sample()):
            self.channel = None
            return Layer(_plain(stack), None if file is None else _plain(file))
        if stack.colour and self.channel is None:
            raise InputError(
                f"the movie is of colour pictures; name their map and range, as in --colours {MAIN} hot 0 1, "
                "or if each colour is a signal of its own, stabilize with --channel"
            )
        layout = relocated(source.layout, result.inputs, "extinction")
        projections = [saved.stack(output) for output in result.outputs_as("projection")]  # per unit of energy
        signal = "amplitude" if projections or stack.depth == 1 else layout.signal  # stabilize has sought an offset
        signals = Signals([*projections, stack][0], replace(layout, energies=None, signal=signal))
        self.unmixing, raw = signals.unmixing, None
        if stack.depth > 1:  # `--channel` then named a depth too
            self.channel = None
        try:
            raw = None if file is None else Signals(file, relocated(layout, result.inputs, "energies")).projections
        except InputError as error:
            self.notes.append(f"the raw file is done without: {error}")
        return Layer(signals.projections, raw, _channel_names(stack, layout.wavelengths))

    def _further(
        self, name: str, stack: Stack, source: Input, scale: ColourScale | None, weighted: bool
    ) -> Layer | None:
        if scale is not None:
            return self._picture(name, stack, source, scale, weighted)
        if stack.colour and not is_grey(stack.sample()):
            advice = f"name their map and range, as in --colours {name} jet 0 1"
            self.notes.append(f"{name} is not measured, since it holds colour pictures; {advice}")
            return None
        file = self._raw(source, needed=weighted)
        raw = None if file is None else _plain(file, zero_is_none=weighted)
        registered = _plain(stack, zero_is_none=weighted)
        if raw and file is not None and weighted and (file.sample() == 0).any():
            registered = self._moved(raw)
        channels = [] if stack.colour else _channel_names(stack)
        return Layer(registered, raw if self._unregistered else None, channels, weighted=weighted)

    def on_canvas(self, planes: np.ndarray) -> np.ndarray:
        """Raw planes where the first frame lies among the registered ones, which may be larger."""
        sides = zip(self._origin[::-1], planes.shape[2:], self.stack.shape, strict=True)
        margins = [(-start, canvas + start - size) for start, size, canvas in sides]
        return np.pad(planes, [(0, 0), (0, 0), *margins], constant_values=np.nan) if np.any(margins) else planes

    def combined(self, planes: np.ndarray, name: str = MAIN) -> np.ndarray:
        """One value for all channels of a layer's (frames, channels, ...)."""
        if not self.layers[name].channels:
            return planes[:, 0]
        return planes.max(1) if name != MAIN or self.channel is None else planes[:, self.channel]

    def amplitudes(self, planes: np.ndarray) -> np.ndarray:
        """The planes of the main layer that are signals."""
        return planes[:, :1] if self.layers[MAIN].decoded else planes

    def weakest(self, planes: np.ndarray) -> float:
        """The least amplitude that counts as a signal, from some frames of the main layer."""
        return float(np.median([weakest_signal(frame.mean(0)) for frame in self.amplitudes(planes)]))
