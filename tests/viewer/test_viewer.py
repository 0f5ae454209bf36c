"""Layers are tested on napari's model, which needs no screen. session.py works the real window, under Xvfb."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pareg
from pareg.core.grid import Grid
from pareg.core.image import Image
from pareg.io.rois import read_rois
from pareg.io.stack import Stack
from pareg.viewer import drawings
from pareg.viewer.pair_layers import _placed
from pareg.viewer.reader import reader_for

components = pytest.importorskip("napari.components")


def opened(folder):
    """Through napari's own search for a reader."""
    from npe2 import PluginManager, PluginManifest

    if "pareg" not in (plugins := PluginManager.instance()):  # the package may run from its source tree
        plugins.register(PluginManifest.from_file(Path(drawings.__file__).with_name("napari.yaml")))
    viewer = components.ViewerModel()
    viewer.open(folder, plugin="pareg")
    return viewer


def test_a_movie_opens_lazily_in_seconds_and_millimetres(stabilized, movie, monkeypatch):
    read, asked = Stack.read, set()
    monkeypatch.setattr(Stack, "read", lambda self, a, b: (asked.update(range(a, b)), read(self, a, b))[1])
    layers = opened(stabilized / "metrics.json").layers
    assert len(asked) <= 3
    assert [str(unit) for unit in layers.units] == ["second", "millimeter", "millimeter"]
    frames = pareg.load(stabilized).frames
    for name, expected in (
        ("before", movie.frames[13]),
        ("after", frames[13]),
        ("changes", 1.0 * frames[13] - frames[0]),
    ):
        np.testing.assert_array_equal(layers[name].data[13], expected)
        assert layers[name].data_to_world((13, 10, 20)) == pytest.approx((6.5, 0.05, 0.1))
    assert "registered_so2" in layers


def test_a_movies_error_map_lies_where_a_frame_does_not_match(movie, tmp_path):
    frames = movie.frames[:6].copy()
    frames[3, :, 256:] = np.random.default_rng(0).permutation(frames[3, :, 256:])
    np.save(tmp_path / "movie.npy", frames)
    pareg.stabilize(tmp_path / "movie.npy", tmp_path / "out", canvas="union", report=False)
    layers, (left, top) = opened(tmp_path / "out").layers, pareg.load(tmp_path / "out").result.canvas_origin
    mismatch = np.asarray(layers["mismatch"].data[3])
    assert np.nanmedian(mismatch[:, :200]) < 0.3 < 0.6 < np.nanmedian(mismatch[:, 290:])
    assert layers["before"].data_to_world((0, 0, 0)) == pytest.approx((0, -top, -left))
    assert (left, top) != (0, 0)


def test_a_pair_opens_with_both_scans_and_its_maps_in_one_space(registered, pair):
    layers, grid = opened(registered[0]).layers, pair.fixed.grid
    for name, image in (("fixed", pair.fixed), ("moving", pair.moving), ("registered", registered[1].registered)):
        np.testing.assert_array_equal(layers[name].data, image.values)
    assert {str(unit) for unit in layers.units} == {"millimeter"}
    for name, role in (("confidence", "confidence"), ("error (mm)", "error")):
        coarse = registered[1].image(registered[1].result.outputs_as(role)[0]).grid
        index = layers["fixed"].world_to_data(layers[name].data_to_world((2, 3, 4)))
        assert grid.to_points(index) == pytest.approx(coarse.to_points([2, 3, 4]), abs=1e-3)


def test_a_scan_of_any_orientation_is_shown_where_its_header_puts_it(oriented_grid):
    fixed, values = Grid.regular((10, 12, 14), (0.9, 0.6, 0.8)), np.zeros(oriented_grid.shape, np.float32)
    values[5:8, 15:18, 20:23] = 1
    image, where = _placed(Image(values, oriented_grid), fixed)
    layer = components.ViewerModel().add_image(image.values, **where)
    centre = (np.indices(layer.data.shape) * layer.data).sum((1, 2, 3)) / layer.data.sum()
    shown = fixed.to_points(np.array(layer.data_to_world(centre)) / fixed.spacing)
    assert shown == pytest.approx(oriented_grid.to_points([6, 16, 21]), abs=0.05)


def test_shapes_become_rois_and_replace_no_earlier_ones(tmp_path):
    box = np.array([[10, 20], [10, 80], [40, 80], [40, 20]]) + 0.5
    shapes = [("a", "line", box[1:3]), ("b", "rectangle", box), ("c", "ellipse", box)]
    first, second = (drawings.save_shapes(tmp_path, some) for some in (shapes, shapes[:1]))
    line, *areas = read_rois(first)
    assert (line.start, line.end, len(read_rois(second))) == ((80.5, 10.5), (80.5, 40.5), 1)
    assert [len(area.pixels((50, 100))[0]) for area in areas] == pytest.approx([1800, np.pi * 450], rel=0.01)
    with pytest.raises(pareg.InputError, match="neither a straight line nor an area"):
        drawings.save_shapes(tmp_path, [("d", "path", box)])


def test_what_cannot_be_shown_is_refused(refused, stabilized, tmp_path, monkeypatch):
    assert "holds no pareg result" in refused("view", tmp_path)
    (tmp_path / "metrics.json").write_text("{}")
    assert reader_for(str(tmp_path)) is None
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(sys, "platform", "linux")
    assert "needs a screen" in refused("view", stabilized)


def test_a_notebook_shows_the_verdict_and_the_overlay(registered, movie):
    for outcome in (pareg.load(registered[0]), pareg.stabilize(movie.frames[:2, :96, :128])):
        assert "data:image/" in outcome._repr_html_()
    failed = pareg.load(registered[0])
    failed.result = failed.result.model_copy(update={"verdict": "failed", "reasons": ["few <vessels> match"]})
    assert "&lt;vessels&gt; match" in failed._repr_html_()


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs Xvfb")
def test_drawings_in_the_window_reach_measure_and_register(stabilized, movie, tmp_path):
    shutil.copytree(stabilized, tmp_path / "movie", ignore=shutil.ignore_patterns("measurements*"))
    scans = [tmp_path / "fixed.npy", tmp_path / "moving.npy"]
    np.save(scans[0], movie.frames[0, 6:, 8:168])
    np.save(scans[1], movie.frames[0, :-6, :160])
    pareg.register(*scans, tmp_path / "pair", spacing=(0.01, 0.02), transform="rigid", report=False)
    clicks = np.array([[20, 30], [120, 40], [60, 130]]) + np.array([[[0, 0]], [[6, 8]]])
    (tmp_path / "clicks.json").write_text(json.dumps(clicks.tolist()))
    private = {name: str(tmp_path / "home") for name in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME")}
    command = ["xvfb-run", "-a", sys.executable, Path(__file__).with_name("session.py")]
    subprocess.run(command, cwd=tmp_path, env=os.environ | private | {"QT_QPA_PLATFORM": "xcb"}, check=True)
    seen = json.loads((tmp_path / "seen.json").read_text())

    with (tmp_path / "movie/measurements/measurements.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if (row["roi"], row["quantity"]) == ("line 1", "diameter_mm")]
    assert [float(row["value"]) for row in rows] == pytest.approx(0.005 * movie.artery_width, rel=0.05)
    assert float(seen["movie table"]["last"]) == pytest.approx(0.005 * movie.artery_width[-1], rel=0.05)
    assert seen["brightest pixel"] > 200
    assert (seen["pair table"]["region"], seen["top layer"]) == ("label 2", "changes")
    assert seen["under moving points"] == ["moving"]
    assert "fixed has 3 and moving 0" in seen["refusal"]
    again = pareg.load(tmp_path / "pair-from-points-1")
    assert again.result.input("initial").name == "initial-1.csv"
    assert (again.result.settings["transform"], again.result.unit) == ("rigid", "mm")
    fixed, moving = clicks[..., ::-1] * (0.01, 0.02)
    saved = np.loadtxt(tmp_path / "pair/initial-1.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(saved, np.hstack([fixed, moving]))
    np.testing.assert_allclose(again.deformation.to_moving(fixed), moving, atol=0.005)
