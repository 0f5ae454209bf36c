"""`pareg view`."""

import os
import sys
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from pareg.core.errors import InputError
from pareg.io.result_file import read_result

if TYPE_CHECKING:
    import napari

SCREEN_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
"""Without one of these, Qt on Linux aborts the whole process."""


def view(result: str | PathLike[str], *, wait: bool = True) -> "napari.Viewer":
    """Open a result's folder in napari and, with `wait`, return when its window is closed. A notebook never waits."""
    folder = Path(result)
    read_result(folder)
    if find_spec("napari") is None:
        raise InputError("view needs napari: install pareg with its extra, as in pip install 'pareg[view]'")
    if sys.platform == "linux" and not any(map(os.environ.get, SCREEN_VARIABLES)):
        raise InputError("view needs a screen, and DISPLAY is not set; report.html opens in any browser")
    import napari

    from pareg.viewer.layers import result_layers
    from pareg.viewer.panel import Panel, add_layers

    layers, viewer = result_layers(folder), napari.Viewer(title="pareg")
    add_layers(viewer, layers)
    viewer.canvas.overlays.scale_bar.visible = True
    viewer.window.add_dock_widget(Panel(viewer), name="pareg")
    viewer.reset_view()
    if wait:
        napari.run()
    return viewer
