import csv
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
import roifile
import tifffile
from scipy import ndimage

import pareg
from pareg.core.rois import Region, Section
from pareg.evaluation.phantoms.ear import ARTERY_SO2, VEIN_WIDTH
from pareg.io.rois import read_rois
from pareg.jobs.measure_movie import follow_movie

Y, X = np.mgrid[:128, :256].astype(float)
BED = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(200, 330)), 2).clip(0) * 4
BOX = Region("box", (np.array([[100, 60], [130, 60], [130, 68], [100, 68]]) + 0.5,))


def rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def course(table, roi, quantity, column="value"):
    return np.array([row[column] or "nan" for row in table if (row["roi"], row["quantity"]) == (roi, quantity)], float)


def film(widths, *, along_lines=False, tremor=0.0):
    """A vessel through a bed, while the scanner's lines, the columns, stray from their places."""
    rng, frames = np.random.default_rng(1), []
    for number, width in enumerate(widths):
        y, x = Y + rng.normal(0, 1) * (number > 0) + 2 * (X % 2), X + tremor * np.sin(X / 30 + 2.4 * number)
        distance = x - 128 if along_lines else y - 64
        bed = ndimage.map_coordinates(BED, [y + 30, x + 30], order=1) * (np.abs(distance) > 0.6 * max(widths) + 4)
        clean = bed + 0.5 ** ((2 * distance / width) ** 4)
        frames.append(np.abs(clean * rng.normal(1, 0.05, y.shape) + rng.normal(0, 0.02, y.shape)))
    return np.array(frames, np.float32)


def by_quantity(found):
    return {course.quantity: course for course in found.courses}


@pytest.fixture(scope="module")
def measured(stabilized, tmp_path_factory):
    return pareg.measure(stabilized, tmp_path_factory.mktemp("measured") / "out")


def test_diameter_and_so2_follow_the_truth_in_every_frame(movie, measured):
    table = rows(measured.folder / "measurements.csv")
    assert list(table[0])[:6] == ["frame", "time_s", "roi", "quantity", "value", "unregistered"]
    for roi, width, so2 in (("vessel 1", VEIN_WIDTH, movie.vein_so2), ("vessel 2", movie.artery_width, ARTERY_SO2)):
        errors = np.abs(course(table, roi, "diameter_mm") - 0.005 * width) / (0.005 * width)
        assert errors.mean() < 0.015
        assert errors.max() < 0.04
        assert np.abs(course(table, roi, "so2") - so2).max() < 0.01
    raw, still = (course(table, "vessel 2", "intensity", column) for column in ("unregistered", "value"))
    assert np.ptp(raw) > 2 * np.ptp(still)
    assert course(table, "vessel 2", "diameter_mm", "percent_of_baseline")[-1] == pytest.approx(70, abs=2)


def test_a_constriction_is_told_from_no_change(measured):
    summary = rows(measured.folder / "summary.csv")
    for roi, change in (("vessel 1", 0), ("vessel 2", -30)):
        low, high = (course(summary, roi, "diameter_mm", f"change_percent_{end}")[0] for end in ("low", "high"))
        assert change - 6 < low < change < high < change + 6


def test_the_figure_is_written_with_editable_text(measured):
    texts = set(ElementTree.parse(measured.folder / "measurements.svg").getroot().itertext())
    assert {"Diameter (µm)", "sO₂", "% of baseline", "Time (s)"} <= texts
    assert matplotlib.image.imread(measured.folder / "measurements.png").shape[1] == 2160
    assert matplotlib.rcParams["svg.fonttype"] == "path"


@pytest.mark.parametrize("name", ["rois.json", "RoiSet.zip"])
def test_saved_places_give_the_same_figures(stabilized, measured, name):
    table, again = (
        rows(measured.folder / "measurements.csv"),
        follow_movie(pareg.load(stabilized), measured.folder / name),
    )
    assert len(again.courses) * len(again.times) == len(table)
    for found in again.courses:
        np.testing.assert_allclose(found.values, course(table, found.roi, found.quantity), rtol=0.005)


def test_fiji_and_json_regions_agree(stabilized, tmp_path):
    line = roifile.ImagejRoi(roitype=roifile.ROI_TYPE.LINE, name="=$cut", x1=190, y1=38, x2=190, y2=78)
    box = roifile.ImagejRoi(roitype=roifile.ROI_TYPE.RECT, name="box", left=180, top=98, right=200, bottom=104)
    oval = roifile.ImagejRoi(roitype=roifile.ROI_TYPE.OVAL, name="oval", left=10, top=10, right=50, bottom=30)
    roifile.roiwrite(tmp_path / "RoiSet.zip", [line, box])
    oval.tofile(tmp_path / "oval.roi")
    entries = [{"name": "=$cut", "line": [[190, 38], [190, 78]]}, {"name": "box", "box": [[180, 98], [199, 103]]}]
    (tmp_path / "rois.json").write_text(json.dumps(entries))
    table = rows(pareg.measure(stabilized, tmp_path / "out", rois=tmp_path / "RoiSet.zip").folder / "measurements.csv")
    for found in follow_movie(pareg.load(stabilized), tmp_path / "rois.json").courses:
        np.testing.assert_allclose(found.values, course(table, found.roi.replace("=", "'="), found.quantity), rtol=1e-6)
        assert np.isfinite(found.values).all()
    assert len(read_rois(tmp_path / "oval.roi")[0].pixels((99, 99))[0]) == pytest.approx(np.pi * 20 * 10, rel=0.02)


def test_the_values_of_a_doubtful_result_come_with_its_reason(stabilized, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("pareg.reports.paper.save", lambda *arguments, **keywords: None)
    file = shutil.copytree(stabilized, tmp_path / "copy") / "metrics.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"verdict": "doubtful", "reasons": ["2 px are left"]}))
    pareg.measure(file.parent)
    assert "is doubtful, and so are its values: 2 px are left" in caplog.text


def test_places_outside_the_frames_are_refused_in_a_file_and_else_empty(refused, stabilized, tmp_path):
    (tmp_path / "rois.json").write_text('[{"name": "far", "box": [[900, 900], [950, 950]]}]')
    assert "far holds no pixel" in refused(
        "measure", stabilized, "--rois", tmp_path / "rois.json", "-o", tmp_path / "o"
    )
    places = [*read_rois(tmp_path / "rois.json"), Section("beyond", (900, 900), (930, 900))]
    assert {reason for c in follow_movie(pareg.load(stabilized), places).courses for reason in c.reasons} == {"no data"}


@pytest.mark.parametrize(("method", "tremor", "limit"), [("spline", 2.5, 0.025), ("dis", 0, 0.035)])
def test_the_scanners_motion_is_undone_and_the_vessels_is_not(method, tremor, limit):
    """The tremor stretches the vessel by up to 8%, and optical flow squeezes its dilation away."""
    widths = np.linspace(16, 22, 8)
    saved = pareg.stabilize(film(widths, along_lines=True, tremor=tremor), method=method)
    found = follow_movie(saved, [Section("it", (104, 64), (152, 64))]).courses[0]
    np.testing.assert_allclose(found.values, widths, rtol=limit)


def test_dark_vessels_are_measured_and_not_the_gaps_between_them(movie):
    saved = pareg.stabilize(40_000 - movie.frames[:5].astype("f4"))
    found = follow_movie(saved)
    vein, artery, *_ = (one.values for one in found.courses if one.quantity == "diameter_px")
    assert vein == pytest.approx(VEIN_WIDTH, rel=0.04)
    assert artery == pytest.approx(movie.artery_width[:5], rel=0.04)
    assert "darker than their background" in found.notes[-1]


def test_a_dropout_a_blank_frame_and_a_closed_vessel_are_empty_with_their_reasons():
    frames = film([14] * 9 + [0.01])
    frames[6, :, 90:140], frames[7] = np.abs(np.random.default_rng(0).normal(0, 0.02, (128, 50))), 0
    found = by_quantity(follow_movie(pareg.stabilize(frames), [Section("it", (115, 48), (115, 80)), BOX]))
    assert found["diameter_px"].reasons[5:] == ["", "no data", "bad frame", "", "no vessel"]
    assert found["intensity"].reasons[5:] == ["", "no data", "bad frame", "", ""]
    for one in found.values():
        assert np.isnan(one.values).tolist() == list(map(bool, one.reasons))


@pytest.fixture(scope="module")
def pictured(tmp_path_factory):
    """sO2 of 0.9 in the vessel and 0.5 in the dim bed, as numbers with zeros for none and as a picture."""
    folder, frames = tmp_path_factory.mktemp("pictured"), film([14] * 4)
    so2 = np.where(frames > 0.15, np.where(np.abs(Y - 64) < 12, 0.9, 0.5), 0).astype(np.float32)
    picture = matplotlib.colormaps["jet"](so2, bytes=True)[..., :3] * (so2 > 0)[..., None]
    for name, values in (("movie", frames), ("so2", so2), ("so2_jet", picture)):
        tifffile.imwrite(folder / f"{name}.tif", values, photometric="rgb" if values.ndim > 3 else "minisblack")
    pareg.stabilize(
        folder / "movie.tif", folder / "out", also=[folder / "so2.tif", folder / "so2_jet.tif"], report=False
    )
    return pareg.load(folder / "out")


def test_so2_is_weighted_by_signal_and_read_from_colours(pictured):
    around = Region("around", (np.array([[100, 30], [130, 30], [130, 98], [100, 98]]) + 0.5,))
    found = by_quantity(follow_movie(pictured, [around], colours={"so2_jet": ("jet", 0, 1)}))
    signal = film([14])[0, 31:99, 101:131]
    truth = np.average(np.where(np.abs(Y - 64) < 12, 0.9, 0.5)[31:99, 101:131], weights=signal * (signal > 0.15))
    for name in ("so2", "so2_jet"):
        np.testing.assert_allclose(found[name].values, truth, atol=0.008)


def test_colours_are_not_measured_without_their_map_or_with_another(pictured):
    found = follow_movie(pictured, [BOX])
    assert list(by_quantity(found)) == ["intensity", "so2"]
    assert "--colours so2_jet" in found.notes[0]
    wrong = follow_movie(pictured, [BOX], colours=[["so2_jet", "viridis", "0", "1"]])
    assert set(by_quantity(wrong)["so2_jet"].reasons) == {"other colours"}
    with pytest.raises(pareg.InputError, match="intensity, so2, so2_jet"):
        follow_movie(pictured, [BOX], colours={"sat": ("jet", 0, 1)})


def test_a_movie_in_colours_needs_its_map(tmp_path):
    tifffile.imwrite(tmp_path / "hot.tif", matplotlib.colormaps["hot"](film([14] * 4) / 1.3, bytes=True)[..., :3])
    saved, places = pareg.stabilize(tmp_path / "hot.tif"), [Section("it", (115, 48), (115, 80))]
    with pytest.raises(pareg.InputError, match="--colours intensity"):
        follow_movie(saved, places)
    found = follow_movie(saved, places, colours={"intensity": ("hot", 0, 1)})
    np.testing.assert_allclose(found.courses[0].values, 14, rtol=0.02)


def test_a_result_of_version_1_is_measured(tmp_path):
    stored = Path(__file__).parents[1] / "stored/version1"
    shutil.copytree(stored / "movie", tmp_path / "out")
    with np.load(stored / "expected.npz") as expected:
        tifffile.imwrite(tmp_path / "out/registered.tif", expected["stable"], photometric="minisblack")
    saved = pareg.load(tmp_path / "out")
    box = Region("box", (np.array([[10, 10], [20, 10], [20, 20], [10, 20]]) + 0.5,))
    found = follow_movie(saved, [box]).courses[0]
    np.testing.assert_allclose(found.values, saved.frames[:, 11:21, 11:21].mean((1, 2)), rtol=1e-5)


def test_each_channel_has_its_own_rows():
    frames = np.stack([film([14] * 4), 0.5 * film([10] * 4)], 1)
    found = by_quantity(follow_movie(pareg.stabilize(frames, axes="TCYX"), [Section("it", (115, 48), (115, 80))]))
    for name, width in (("diameter_px", 14), ("diameter_px_ch0", 14), ("diameter_px_ch1", 10)):
        np.testing.assert_allclose(found[name].values, width, rtol=0.025)
