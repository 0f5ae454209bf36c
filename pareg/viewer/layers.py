"""A saved result as napari's layers."""

from pathlib import Path

from pareg.core.runtime import library_call
from pareg.jobs.load import load
from pareg.jobs.stabilization import Stabilization
from pareg.viewer.layer import FOLDER, ROLE, Layer
from pareg.viewer.movie_layers import movie_layers
from pareg.viewer.pair_layers import changes_layer, pair_layers


def _marked(layers: list[Layer], folder: Path) -> list[Layer]:
    for _, arguments, _ in layers:
        arguments["metadata"] = {FOLDER: folder.absolute(), ROLE: arguments["name"]}
    return layers


def result_layers(folder: Path) -> list[Layer]:
    """From the bottom up: the images, the maps, and empty layers to draw in."""
    with library_call():
        saved = load(folder)
        return _marked(movie_layers(saved) if isinstance(saved, Stabilization) else pair_layers(saved), folder)


def measured_layers(folder: Path) -> list[Layer]:
    """Those that `measure` adds or changes."""
    with library_call():
        saved = load(folder)
        return [] if isinstance(saved, Stabilization) else _marked(changes_layer(saved), folder)
