"""A user at napari's window, in a folder with the results `movie` and `pair`. What they see goes to seen.json."""

import json
import time
from pathlib import Path

from qtpy.QtWidgets import QApplication

import pareg
from pareg.viewer.layers import result_layers
from pareg.viewer.panel import add_layers


def press(button):
    button.click()
    while panel.busy:
        time.sleep(0.1)
        QApplication.processEvents()
    print(panel.status.text())


def first_row():
    columns = range(panel.table.columnCount())
    return {panel.table.horizontalHeaderItem(n).text(): panel.table.item(0, n).text() for n in columns}


viewer, seen = pareg.view("movie", wait=False), {}
panel = viewer.window.dock_widgets["pareg"]
seen["brightest pixel"] = int(viewer.screenshot(flash=False)[100:-100, :, :3].max())
viewer.layers["ROIs"].add_lines([[[38, 190], [78, 190]]])
press(panel.measure_button)
seen["movie table"] = first_row()
viewer.layers["ROIs"].add_lines([[[38, 100], [78, 100]]])  # the names that were shown leave room for more

viewer.layers.clear()
add_layers(viewer, result_layers(Path("pair").absolute()))
viewer.layers["ROIs"].data[:, :100] = 2
press(panel.measure_button)
seen["pair table"], seen["top layer"] = first_row(), viewer.layers[-1].name
fixed, moving = json.loads(Path("clicks.json").read_text())
viewer.layers["points on fixed"].add(fixed)
press(panel.register_button)
seen["refusal"] = panel.status.text()
viewer.layers.selection.active = viewer.layers["points on moving"]
seen["under moving points"] = [name for name in ("fixed", "moving", "registered") if viewer.layers[name].visible]
viewer.layers["points on moving"].add(moving)
press(panel.register_button)
viewer.close()
Path("seen.json").write_text(json.dumps(seen))
