"""The panel beside the picture: a result's verdict, and the buttons that pass on what was drawn."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import napari
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel, QMessageBox, QPushButton, QTableWidget, QTableWidgetItem, QVBoxLayout, QWidget
from superqt.utils import create_worker

import pareg
from pareg.core.errors import InputError, cause
from pareg.io.result_file import read_result
from pareg.io.staging import MEASUREMENTS, listed_files
from pareg.viewer import drawings
from pareg.viewer.layer import FIXED_POINTS, FOLDER, MOVING_POINTS, ROIS, ROLE, channel_name
from pareg.viewer.layers import measured_layers, result_layers

ADVICE = {
    "movie": f"In the layer {ROIS}, draw lines across vessels for diameters, or areas for signal.",
    "pair": f"Paint regions in the layer {ROIS}, or measure all. To start anew from landmarks, click the same places "
    f"in the same order in '{FIXED_POINTS}' and '{MOVING_POINTS}'.",
}
SCANS_UNDER = {FIXED_POINTS: {"fixed"}, MOVING_POINTS: {"moving"}, ROIS: {"fixed", "registered"}}
"""What is shown while a pair's layer is drawn in. A point clicked on the registered scan would be misplaced."""


def _label() -> QLabel:
    """Names of files and regions stay text."""
    return QLabel(textFormat=Qt.TextFormat.PlainText, wordWrap=True)


class Panel(QWidget):
    """It serves the result whose layer is on top."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self.viewer, self.busy = napari_viewer, False
        self.verdict, self.advice, self.status, self.table = _label(), _label(), _label(), QTableWidget()
        self.measure_button, self.register_button = QPushButton("Measure"), QPushButton("Register from these points")
        layout = QVBoxLayout(self)
        for part in (self.verdict, self.advice, self.measure_button, self.register_button, self.status, self.table):
            layout.addWidget(part)
        self.table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.table.verticalHeader().hide()
        self.measure_button.clicked.connect(lambda: self._start(self._measuring, self._show_measurements))
        self.register_button.clicked.connect(lambda: self._start(self._registering, self._show_result))
        for event in (self.viewer.layers.events.inserted, self.viewer.layers.events.removed):
            event.connect(self._refresh)
        self.viewer.layers.selection.events.active.connect(self._show_scans)
        self._refresh()

    @property
    def folder(self) -> Path | None:
        layers = list(self.viewer.layers)  # a slice of napari's own list would subscribe to every layer for good
        return next((layer.metadata[FOLDER] for layer in layers[::-1] if FOLDER in layer.metadata), None)

    def _layers(self, role: str | None = None) -> list[Any]:
        ours = [layer for layer in self.viewer.layers if FOLDER in layer.metadata]
        return [
            layer for layer in ours if layer.metadata[FOLDER] == self.folder and role in (None, layer.metadata[ROLE])
        ]

    def _drawn(self, role: str) -> Any:
        if not (found := self._layers(role)):
            raise InputError(f"the layer {role} was deleted; open the result again")
        return found[-1]

    def _refresh(self, event: object = None) -> None:
        result = read_result(self.folder) if self.folder else None
        lines = [f"{result.method}: {result.verdict}", *result.reasons] if result else ["Open a result's folder."]
        if result and result.estimated_error is not None:
            lines.append(f"Estimated error: {result.estimated_error:.2g} {result.unit}")
        self.verdict.setText("\n".join(lines))
        self.advice.setText(ADVICE[result.kind] if result else "")
        self.measure_button.setEnabled(result is not None and not self.busy)
        self.register_button.setEnabled(not self.busy)
        self.register_button.setVisible(result is not None and result.kind == "pair")

    def _show_scans(self, event: Any) -> None:
        if (active := event.value) in self._layers() and (shown := SCANS_UNDER.get(active.metadata[ROLE])):
            for scan in ("fixed", "moving", "registered"):
                for layer in self._layers(scan) + self._layers(channel_name(scan, 0, 2)):
                    layer.visible = scan in shown

    def _start(self, prepare: Callable[[Path], Callable[[], Any]], show: Callable[[Any], None]) -> None:
        """`prepare` saves the drawing and returns the job, which runs on a thread so that the window stays alive."""
        assert self.folder is not None
        try:
            job = prepare(self.folder)
        except (InputError, OSError) as error:
            self._fail(error)
            return
        self._set_busy(True)
        self.status.setText("Working...")
        handlers: dict[str, Any] = {"returned": show, "errored": self._fail, "finished": lambda: self._set_busy(False)}
        create_worker(job, _connect=handlers, _start_thread=True)

    def _set_busy(self, busy: bool) -> None:
        self.busy = busy
        self._refresh()

    def _fail(self, error: Exception) -> None:
        self.status.setText(cause(error))

    def _measuring(self, folder: Path) -> Callable[[], Any]:
        layer, earlier = self._drawn(ROIS), bool(listed_files(folder / MEASUREMENTS))
        question = f"Replace the earlier results in {MEASUREMENTS}?"
        if earlier and QMessageBox.question(self, "pareg", question) != QMessageBox.StandardButton.Yes:
            raise InputError("The earlier measurements were kept.")
        if isinstance(layer, napari.layers.Labels):
            rois = drawings.save_labels(folder, layer.data)
        else:
            names = [f"{kind} {number + 1}" for number, kind in enumerate(layer.shape_type)]
            rois = drawings.save_shapes(folder, list(zip(names, layer.shape_type, layer.data, strict=True)))
            layer.text = {"string": {"array": names, "default": ""}, "color": "yellow", "anchor": "upper_left"}
        return lambda: (pareg.measure(folder, rois=rois, overwrite=earlier), measured_layers(folder))

    def _show_measurements(self, outcome: tuple[Any, list[Any]]) -> None:
        measurements, layers = outcome
        columns = list(dict.fromkeys(key for row in measurements.summary for key in row))
        self.table.clear()
        self.table.setRowCount(len(measurements.summary))
        self.table.setColumnCount(len(columns))
        self.table.setHorizontalHeaderLabels(columns)
        for number, row in enumerate(measurements.summary):
            for column, value in enumerate(map(row.get, columns)):
                text = "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
                self.table.setItem(number, column, QTableWidgetItem(text))
        self.table.resizeColumnsToContents()
        for _, arguments, _ in layers:
            for stale in self._layers(arguments["name"]):
                self.viewer.layers.remove(stale)
        add_layers(self.viewer, layers)
        self.status.setText(f"Tables and plots are in {MEASUREMENTS}, in the result's folder.")

    def _registering(self, folder: Path) -> Callable[[], Any]:
        points = drawings.save_points(folder, self._drawn(FIXED_POINTS).data, self._drawn(MOVING_POINTS).data)
        return lambda: result_layers(drawings.register_from(folder, points))

    def _show_result(self, layers: list[Any]) -> None:
        for layer in self._layers():
            layer.visible = False
        add_layers(self.viewer, layers)
        assert self.folder is not None
        self.status.setText(f"The new result is in {self.folder.name}, beside the first.")


def add_layers(viewer: napari.Viewer, layers: list[Any]) -> None:
    for data, arguments, kind in layers:
        getattr(viewer, f"add_{kind}")(data, **arguments)
