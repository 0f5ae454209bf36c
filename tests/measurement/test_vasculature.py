"""Measuring on scenes of known tubes, under the true deformation."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from pareg.core.deformation import Deformation
from pareg.core.grid import Grid, homogeneous
from pareg.core.image import Image, Volume
from pareg.evaluation.tissue import Tissue
from pareg.measurement.lumen import fit_lumina
from pareg.measurement.pieces import Pieces
from pareg.measurement.turnover import turnover_map, turnover_rows
from pareg.measurement.vasculature import ScanVisit, Vasculature
from pareg.measurement.volumes import Volumes
from pareg.pipelines.pairs.scan import Scan

GRID = Grid.regular((40, 96, 96), 0.1)
POINTS = GRID.points().astype(np.float32)
X, Y, Z = np.moveaxis(POINTS, -1, 0)
SKIN = 0.5 + 0.05 * X
TUBES = [(1.0 + 1.5 * n, 1.6 + 0.7 * (n % 3), width) for n, width in enumerate((0.3, 0.24, 0.36, 0.3, 0.24, 0.36))]
"""Each one's y, z and full width at half maximum, in mm. They run along x and wind in y."""
EVERYWHERE = {"all": lambda points: np.ones(len(points), bool)}


def scene(seed=0, *, widths=(1,) * 6, shift=0.0, light=1.0, noise=0.01, extra=0.0):
    values = 0.15 * np.exp(-(((Z - SKIN) / 0.1) ** 2)) + extra
    for (y, z, width), factor in zip(TUBES, widths, strict=True):
        squared = (Y - shift - y - 0.2 * np.sin(X / 2)) ** 2 + (Z - z) ** 2
        values = values + (0.5 ** (4 * squared / (width * factor) ** 2) * np.exp(-z / 3) if factor else 0)
    return np.abs(light * values + np.random.default_rng(seed).normal(0, noise, GRID.shape)).astype(np.float32)


def visit(values, shift=None, grid=GRID, **more):
    moved = None if shift is None else Deformation.from_matrix(homogeneous(np.eye(3), np.array([0, shift, 0])), grid)
    return ScanVisit(Scan(Image(values, grid), grid.spacing_for(grid.size), torch.device("cpu")), moved, **more)


def readings(*visits, regions=EVERYWHERE):
    vessels = Vasculature(visits)
    places = [place for place in Volumes(vessels).places(regions) if not place.layer]
    return vessels, *({reading.quantity: reading for reading in place.readings} for place in places)


@pytest.fixture(scope="module")
def baseline():
    return visit(scene())


def area(widths):
    return sum((width * factor) ** 2 for (*_, width), factor in zip(TUBES, widths, strict=True))


def test_sizes_are_true_and_stay_so_under_other_light_noise_and_a_lesion(baseline):
    lesion = 0.25 * (np.linalg.norm(POINTS - [5, 4.7, 2.4], axis=-1) < 1)
    later = [
        scene(1, shift=0.33, light=0.4 + 0.15 * X),
        scene(2, shift=0.33, noise=0.05),
        scene(3, shift=0.33, extra=lesion),
    ]
    ball = {"ball": lambda points: np.linalg.norm(points - [5, 4.7, 2.4], axis=1) < 1}
    vessels, found, inside = readings(baseline, *(visit(values, 0.33) for values in later), regions=EVERYWHERE | ball)
    volume, length = found["vessel_volume"], found["vessel_length"].values
    assert length == pytest.approx(6 * 9.6, rel=0.12)
    assert volume.values / length == pytest.approx(np.pi / 4 * area([1] * 6) / 6, rel=0.05)
    assert found["calibre"].values == pytest.approx(0.3, rel=0.025)
    assert (np.abs(volume.percents[1:, 0]) < 4.5).all()
    assert ((volume.lows[1:] < 0) & (volume.highs[1:] > 0)).all()
    assert not any(turnover_rows(vessels, number) for number in (1, 2, 3))
    assert inside["diffuse_signal"].values[3] > 0.15 > 20 * abs(inside["diffuse_signal"].values[2])


def test_lost_gained_and_narrowed_vessels_change_the_volume_by_their_share():
    states = [(1, 1, 1, 1, 1, 0), (1, 1, 0, 1, 1, 0), (0.75,) * 5 + (0,), (1,) * 6]
    vessels, found = readings(*(visit(scene(n, widths=widths), 0.0 if n else None) for n, widths in enumerate(states)))
    volume = found["vessel_volume"]
    assert volume.values / volume.values[0] == pytest.approx([area(w) / area(states[0]) for w in states], abs=0.03)
    assert volume.highs[2] < 0
    changes = [[(row["change"], round(row["y"])) for row in turnover_rows(vessels, number)] for number in (1, 2, 3)]
    assert changes[:2] == [[("lost", 4)], []]
    assert [change for change, _ in changes[2]] == ["gained"]
    assert turnover_rows(vessels, 1)[0]["calibre_mm"] == pytest.approx(0.36, rel=0.03)
    marked = turnover_map(vessels, 1).values == 1
    assert marked.sum() * GRID.voxel_volume == pytest.approx(volume.values[0] - volume.values[1], rel=0.12)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("dark", "did not see or light"), ("error", "too uncertain"), ("noise", "could not have shown")],
)
def test_no_change_is_reported_where_it_could_not_be_known(baseline, fault, reason):
    far, gone = (Y > 4.7) * np.float32(1), (1, 1, 1, 1, 0, 0)
    later = {
        "dark": lambda: visit(scene(1, light=1 - far), 0.0),
        "error": lambda: visit(scene(1, widths=gone), 0.0, error=Volume(torch.from_numpy(far), GRID)),
        "noise": lambda: visit(scene(1, widths=gone, extra=2.0, noise=0.01 + 0.8 * far), 0.0),
    }[fault]()
    vessels, whole, beyond = readings(baseline, later, regions=EVERYWHERE | {"far": lambda points: points[:, 1] > 6.2})
    assert not turnover_rows(vessels, 1)
    assert abs(whole["vessel_volume"].percents[1, 0]) < 4
    assert 0.1 < whole["share_seen"].values[0] < 0.7
    assert np.isnan(beyond["vessel_volume"].values).all()
    assert reason in beyond["vessel_volume"].reason


def test_a_vessel_that_the_registration_missed_is_neither_lost_nor_gained(baseline):
    assert not turnover_rows(Vasculature([baseline, visit(scene(1, shift=0.4), 0.0)]), 1)


@pytest.mark.parametrize(("width", "tube"), [(0.5, True), (np.inf, False)], ids=["flattened vein", "skin"])
def test_a_patch_of_skin_has_no_calibre_where_a_flattened_vein_has(width, tube):
    values = (0.5 ** (4 * ((Z - 2) / 0.25) ** 2 + 4 * ((Y - 4) / width) ** 2)).astype("f4")
    values *= 1 + 0.3 * np.cos((Y - 4) * 7)
    piece = Pieces(np.array([[[4.6, 4, 2], [5, 4, 2], [5.4, 4, 2]]]), np.array([0.15]), np.zeros(1, int))
    assert np.isfinite(fit_lumina(piece, values, GRID, False, {}).radii[0]) == tube


def test_a_map_is_read_inside_the_vessels_only(baseline):
    maps = [{"so2": np.where(baseline.signal > 0.15, level, 0.1)} for level in (0.9, 0.7)]
    _, found = readings(replace(baseline, maps=maps[0]), visit(scene(1), 0.0, maps=maps[1]), visit(scene(2), 0.0))
    assert found["so2"].values == pytest.approx([0.9, 0.7, np.nan], abs=0.01, nan_ok=True)
    assert found["so2"].lows[1] <= -0.2 + 0.005
    assert found["so2"].highs[1] < -0.15


def test_a_change_in_one_region_does_not_widen_its_own_interval(baseline):
    maps = [{"so2": np.where(Y < 4.7, level, 0.85)} for level in (0.6, 0.8)]
    later = visit(scene(1, light=np.where(Y < 4.7, 1.5, 1)), 0.0, maps=maps[1])
    _, found = readings(replace(baseline, maps=maps[0]), later, regions={"tumour": lambda points: points[:, 1] < 4.7})
    assert [found["so2"].lows[1], found["so2"].highs[1]] == pytest.approx([0.2, 0.2], abs=0.02)
    assert 35 < found["signal"].percents[1, 1] < 50 < found["signal"].percents[1, 2]


@pytest.mark.parametrize("width", [4, 9, 24, 50])
@pytest.mark.parametrize("dark", [False, True])
def test_a_flat_topped_vessel_in_a_picture_has_its_width(width, dark):
    y, x = np.mgrid[:400, :400]
    values = ndimage.gaussian_filter(1.0 * (np.abs(0.8 * (y - 200) - 0.6 * (x - 200)) < width / 2), 1)
    values = 5 + (-values if dark else values) + np.random.default_rng(0).normal(0, 0.05, y.shape)
    scan = Scan(Image(values, Grid.regular(y.shape)), 1.0, torch.device("cpu"), dark_vessels=dark)
    assert readings(ScanVisit(scan))[1]["calibre"].values == pytest.approx(width, rel=0.04)


@pytest.mark.parametrize("turn", [lambda a: a, lambda a: a[::-1], lambda a: a.transpose(1, 2, 0)])
def test_depth_is_counted_from_flat_skin_on_any_side(baseline, turn):
    values, depths = (np.ascontiguousarray(turn(array)) for array in (baseline.signal, Z - SKIN))
    grid = Grid.regular(values.shape, 0.1)
    found = Tissue(visit(values, grid=grid).scan).depth(grid.points()[::5, ::5, ::5].reshape(-1, 3))
    assert np.abs(found - depths[::5, ::5, ::5].ravel()).max() < 0.12


def test_without_skin_depth_is_counted_from_the_shallowest_vessels():
    values = scene(extra=-0.15 * np.exp(-(((Z - SKIN) / 0.1) ** 2)))
    depths = Tissue(visit(values).scan).depth(np.array([[5, y + 0.12, z] for y, z, _ in TUBES[:3]]))
    assert depths - depths[0] == pytest.approx([0, 0.7, 1.4], abs=0.15)
    assert 0 < depths[0] < 0.4
