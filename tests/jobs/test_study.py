"""From a manifest to one table."""

import csv
import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from distributed import Client
from scipy import ndimage

import pareg
from pareg.evaluation.phantoms import Ear

IN_PROCESS = {"processes": False, "n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "protocol": "tcp://"}
PLACES = [{"name": "=top", "box": [[0, 0], [200, 66]]}, {"name": "rest", "box": [[0, 66], [200, 150]]}]


def rows(folder):
    with (folder / "study.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def column(table, name="value", **wanted):
    return np.array([row[name] or "nan" for row in table if wanted.items() <= row.items()], float)


def picture(seed, shift=(0, 0), gone=(), width=5.0):
    """Five winding vessels along x, of which two lie in the region `=top`, and one across them."""
    y, x = np.mgrid[:150, :200] - np.reshape(shift, (2, 1, 1))
    offsets = [y - 26 - 26 * n - 4 * np.sin(x / (11 + 3 * n) + n) for n in range(5) if n not in gone]
    values = np.max([0.5 ** (4 * (offset / width) ** 2) for offset in (*offsets, x - 60 - 0.2 * y)], 0)
    return (values + np.random.default_rng(seed).normal(0, 0.02, values.shape)).astype(np.float32)


def batch(folder, manifest, **options):
    (folder / "cases.csv").write_text(manifest, "utf-8")
    with Client(**IN_PROCESS, dashboard_address="127.0.0.1:0") as client:
        return pareg.batch(folder / "cases.csv", folder / "cohort", scheduler=client.scheduler.address, **options)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """In subject a, a vessel is lost by the third visit. In b all narrow, and the third scan is damaged."""
    folder = tmp_path_factory.mktemp("scans")
    scans = {"a0": picture(0), "a1": picture(1, (2, 3)), "a2": picture(2, (-3, 1), gone=[1])}
    scans |= {"b0": picture(3), "b1": picture(4, (1, -4), width=4.0), "b2": picture(5)}
    manifest = "id,subject,scan,also,time,rois\n"
    for name, values in scans.items():
        np.save(folder / f"{name}.npy", values)
        np.save(folder / f"{name}_sO2.npy", np.where(values > 0.2, 0.9 - 0.1 * int(name[1]), 0))
        date = f"2024-03-{1 + 7 * int(name[1]):02}"
        manifest += f"{name},{name[0]},{name}.npy,{name}_sO2.npy,{date},{'rois.json' * (name == 'a0')}\n"
    (folder / "b2.npy").write_bytes(b"damaged")
    (folder / "rois.json").write_text(json.dumps(PLACES))
    batch(folder, manifest, report=False)
    return folder


def test_a_moved_study_of_scans_becomes_one_table(cohort, command, tmp_path):
    moved = shutil.copytree(cohort, tmp_path / "moved")
    (moved / "rois.json").write_text(json.dumps([PLACES[0], PLACES[1] | {"name": "below"}]))
    status, printed, error = command("measure", moved / "cohort")
    assert (status, error.split(":")[1]) == (3, " b2 is not measured")
    assert "vessel_area" in printed
    table = rows(out := moved / "cohort/measurements")
    assert list(table[0])[:6] == ["subject", "id", "region", "quantity", "value", "unit"]
    assert len({(row["id"], row["region"], row["quantity"]) for row in table}) == len(table)
    top = {"subject": "a", "region": "'=top", "quantity": "vessel_area"}
    assert column(table, "time", **top).tolist() == [0, 7, 14]
    assert set(column(table, "baseline", **top)) == {column(table, **top)[0]}
    assert column(table, "percent_change", **top)[1:] == pytest.approx([0, -100 * 200 / 466], abs=4)
    below = column(table, "percent_low", region="below", quantity="vessel_area")
    assert (below[1:] < 0).all()
    assert (column(table, "percent_high", region="below", quantity="vessel_area")[1:] > 0).all()
    assert column(table, subject="b", quantity="calibre") == pytest.approx([5, 4, np.nan], rel=0.03, nan_ok=True)
    assert all("b2.npy" in row["reason"] for row in table if row["id"] == "b2")
    assert column(table, region="below", quantity="so2") == pytest.approx([0.9, 0.8, 0.7], abs=0.01)
    assert (out / "cases/a2/changes.csv").read_text().count("lost") >= 1
    assert "Vessel area, =top" in ElementTree.tostring(ElementTree.parse(out / "study.svg").getroot(), "unicode")
    assert (out / "study.png").read_bytes().startswith(b"\x89PNG")
    assert "2024" not in (moved / "cohort/.cases/.study.json").read_text().replace(str(cohort), "")


def test_a_cohort_of_version_1_is_grouped_by_its_baselines_wherever_it_lies(cohort, tmp_path):
    moved = shutil.copytree(cohort, tmp_path / "moved")
    (moved / "cohort/.cases/.study.json").unlink()
    for file in moved.glob("cohort/*/metrics.json"):
        content = json.loads(file.read_text())
        for source in content["inputs"]:
            source["path"] = source["origin"] = str(tmp_path / "elsewhere" / source["path"].rpartition("/")[2])
        file.write_text(json.dumps(content))
    measured = pareg.measure(moved / "cohort")
    areas = [(row["subject"], row["id"]) for row in measured.summary if row.get("quantity") == "vessel_area"]
    assert areas == [("a1", "baseline of a1"), ("a1", "a1"), ("a1", "a2"), ("b1", "baseline of b1"), ("b1", "b1")]
    assert list(measured.unmeasured) == ["b2"]


def test_movies_of_one_animal_share_their_places(tmp_path):
    frames = Ear(5, (160, 384), density=1.5).movie(20).frames[:4].astype(np.float32)
    # Whole pairs of lines, so that the odd ones stay odd.
    movies = {"day0": frames[:, :140, :360], "day7": frames[:, 14:154, 18:378]}
    movies["other"] = ndimage.gaussian_filter(np.random.default_rng(0).random((140, 360)), 2) + 0 * movies["day0"]
    for name, movie in movies.items():
        np.save(tmp_path / f"{name}.npy", movie)
        np.save(tmp_path / f"{name}_intensity.npy", movie * (2 if name == "day7" else 1))
    places = [{"name": "artery", "line": [[190, 38], [190, 78]]}, {"name": "bed", "box": [[100, 40], [260, 110]]}]
    (tmp_path / "rois.json").write_text(json.dumps(places))
    manifest = "id,subject,stack,also,time (days),rois\n"
    for name, rest in zip(movies, ("0,rois.json", "7,", "9,"), strict=True):
        manifest += f"{name},m,{name}.npy,{name}_intensity.npy,{rest}\n"
    batch(tmp_path, manifest, report=False, interval=0.5)
    measured = pareg.measure(tmp_path / "cohort")
    table, (place, _) = rows(measured.folder), json.loads((measured.folder / "cases/day7/rois.json").read_text())
    assert np.array(place["line"]) == pytest.approx(np.array([[172, 24], [172, 64]]), abs=1.5)
    first, later, other = column(table, quantity="mean_diameter_px", time_unit="days")
    assert later == pytest.approx(first, rel=0.02)
    assert np.isnan(other)
    # The further stacks share the word that names the movie's own amplitude.
    changes = [column(table, "percent_change", id="day7", quantity=f"mean_{n}intensity")[0] for n in ("", "also_")]
    assert changes == pytest.approx([0, 100], abs=3)
    assert "does not show the vessels" in measured.unmeasured["other"]
    assert column(table, "time_s", id="day7", quantity="diameter_px").tolist() == [0, 0.5, 1, 1.5]
    assert {"courses.svg", "courses.png", "study.svg", "report.html"} <= {
        file.name for file in measured.folder.iterdir()
    }
