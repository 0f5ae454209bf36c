"""Rescue, restricted transforms, further images and the canvas, on one small picture."""

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial import KDTree

import pareg
from pareg import Grid, Image
from pareg.core.grid import homogeneous, transform_points
from pareg.evaluation.phantoms.anatomy import draw, grow_tree
from pareg.io.points import write_pairs

GRID = Grid.regular((150, 170), 1.0)
POINTS = np.random.default_rng(0).uniform(45, 110, (50, 2))
QUICK = {"width": 64, "patches": 1500, "report": False}


def turned(degrees, scale=1.0, shift=(0, 0)):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    linear = scale * np.array([[cos, -sin], [sin, cos]])
    return homogeneous(linear, GRID.centre - linear @ GRID.centre + shift)


def picture(matrix=None, seed=0, move=None, sigma=1.2, anatomy=1):
    rng = np.random.default_rng(anatomy)
    trees = [grow_tree(rng, rng.uniform(20, 150, 2), rng.normal(size=2), (110, 40), 0.3, n) for n in range(7)]
    points = np.concatenate([vessel.points for tree in trees for vessel in tree])
    points = move(points) if move else points if matrix is None else transform_points(matrix, points)
    values = draw(GRID, points, np.ones(len(points)), sigma, 0.3)
    return Image(values + np.random.default_rng(seed).normal(0, 0.03, GRID.shape).astype("f4"), GRID)


def error(result, matrix, points=POINTS):
    return np.linalg.norm(result.deformation.to_moving(points) - transform_points(matrix, points), axis=1).mean()


@pytest.fixture(scope="module")
def fixed():
    return picture(seed=1)


def test_a_rim_opposite_contrast_and_a_scale_are_found(fixed):
    truth, disc = turned(8, 1.12), np.linalg.norm(GRID.points() - GRID.centre, axis=-1) < 72
    images = [Image(disc * values, GRID) for values in (3 + fixed.values, 5 - picture(truth).values)]
    result = pareg.register(*images, **QUICK)
    assert error(result, truth) < 0.3
    assert (result.verdict, result.dark_vessels) == ("ok", (False, True))
    assert not result.overlap.values[~disc].any()


def test_any_turn_is_found_unless_the_wider_search_is_off(fixed):
    truth = turned(130, 0.8)
    assert error(pareg.register(fixed, picture(truth), **QUICK), truth) < 0.3
    narrow = pareg.register(fixed, picture(truth), wider_search=False, **QUICK)
    assert narrow.verdict != "ok"
    assert any("--initial" in advice for advice in narrow.result.advice)


@pytest.mark.parametrize("kind", ["points", "transform", "matrix"])
def test_a_rough_start_is_refined(fixed, tmp_path, kind):
    truth, rough = turned(130), turned(127, shift=(2, -2))
    write_pairs(tmp_path / "points.csv", POINTS[:3], transform_points(rough, POINTS[:3]))
    sitk.WriteTransform(sitk.AffineTransform(rough[:2, :2].ravel(), rough[:2, 2]), str(tmp_path / "start.txt"))
    initial = {"points": tmp_path / "points.csv", "transform": tmp_path / "start.txt", "matrix": rough}[kind]
    result = pareg.register(fixed, picture(truth), initial=initial, wider_search=False, **QUICK)
    assert error(result, truth) < 0.3
    assert result.verdict == "ok"


@pytest.mark.parametrize(
    ("initial", "cause"),
    [(turned(0, shift=(900, 0)), "do not overlap"), (np.eye(4), "3 by 3"), (0 * np.eye(3), "flat")],
)
def test_a_start_that_cannot_be_is_refused(fixed, initial, cause):
    with pytest.raises(pareg.InputError, match=cause):
        pareg.register(fixed, fixed, initial=initial)


def test_a_mirror_image_is_named_and_a_start_may_mirror(fixed):
    moving, truth = Image(picture().values[:, ::-1], GRID), homogeneous(np.diag([-1.0, 1]), np.array([169, 0]))
    result = pareg.register(fixed, moving, wider_search=False, **QUICK)
    assert result.verdict == "failed"
    assert "mirror image of the fixed one, flipped along X" in result.result.reasons[0]
    rescued = pareg.register(fixed, moving, initial=(POINTS[:6], transform_points(truth, POINTS[:6])), **QUICK)
    assert rescued.verdict == "ok"
    assert error(rescued, truth) < 0.3


def test_rigid_and_affine_results_are_matrices(fixed):
    truth = turned(10) @ homogeneous(np.diag([1.1, 0.92]), np.array([-8, 6]))
    affine, rigid = (pareg.register(fixed, picture(truth), transform=kind, **QUICK) for kind in ("affine", "rigid"))
    assert error(affine, truth) < 0.1
    assert affine.result.settings["transform"] == "affine"
    jacobians = rigid.deformation.jacobian(POINTS)
    np.testing.assert_allclose(jacobians @ jacobians.swapaxes(1, 2) - np.eye(2), 0, atol=1e-6)
    assert rigid.verdict != "ok"
    assert "--transform deformable" in rigid.result.advice[0]


def test_further_images_move_alike_on_a_canvas_that_holds_both_scans(fixed, tmp_path):
    moving, labels = picture(turned(0, shift=(-40, 0))), np.zeros(GRID.shape, np.uint8)
    labels[60:80, 140:160] = 3
    np.save(tmp_path / "lesion.npy", labels)
    pareg.register(fixed, moving, tmp_path / "out", also=[tmp_path / "lesion.npy"], canvas="union", **QUICK)
    result = pareg.load(tmp_path / "out")
    (moved,), canvas = result.also, result.canvas
    assert canvas.shape == pytest.approx((150, 210), abs=3)
    assert set(np.unique(moved.values)) == {0, 3}
    np.testing.assert_allclose(canvas.to_points(np.argwhere(moved.values).mean(0)), [189.5, 69.5], atol=1)
    np.testing.assert_array_equal(result.apply(tmp_path / "lesion.npy").values, moved.values)
    mosaic = result.image(result.result.outputs_as("mosaic")[0])
    alone = np.rint(canvas.to_index(GRID.points()[:, :30])).astype(int)
    np.testing.assert_array_equal(mosaic.values[alone[..., 0], alone[..., 1]], fixed.values[:, :30])
    outside = sitk.ReadTransform(str(tmp_path / "out/transform.h5")).TransformPoint((200.0, 70.0))
    np.testing.assert_allclose(outside, (160, 70), atol=1)


def sliding(points):
    return points + np.where(points[:, 1:] > 80, [7.0, 0], 0)


def test_tissue_may_slide(fixed):
    points = fixed.grid.to_points(np.argwhere(fixed.values > 0.8))
    points = points[(np.abs(points[:, 1] - 80) > 6) & (points[:, 0] < 155)]
    result = pareg.register(fixed, picture(move=sliding), **QUICK)
    assert np.linalg.norm(result.deformation.to_moving(points) - sliding(points), axis=1).mean() < 0.5
    assert result.result.after["folded"] == 0


def test_the_error_map_names_a_region_that_is_wrong(fixed):
    def move(points):
        return points + np.where((points > [100, 85]).all(1, keepdims=True), [9.0, 7], 0)

    result = pareg.register(fixed, picture(move=move), transform="rigid", **QUICK)
    points = fixed.grid.to_points(np.argwhere(fixed.values > 0.8))
    true = np.linalg.norm(result.deformation.to_moving(points) - move(points), axis=1)
    assert result.verdict == "doubtful"
    assert 0.8 < result.result.estimated_error / true.mean() < 1.9
    assert np.greater(result.result.regions[0].centre, [100, 85]).all()
    estimated = result.review.error.at(points)
    assert np.median(estimated[true > 5]) > max(4, 1.5 * np.median(estimated[true < 5]))


@pytest.mark.parametrize("radius", [1.5, 4])
def test_a_change_in_width_stays_in_the_image(radius):
    def scan(factor, seed):
        lumen = 1 / (1 + np.exp((distance - factor * radius) / 0.4))
        return lumen + np.random.default_rng(seed).normal(0, 0.03, GRID.shape)

    along = np.arange(-20, 190, 0.3)
    waves = [np.c_[along, 25 + 33 * n + 6 * np.sin(along / (11 + 2 * n) + n)] for n in range(4)]
    points = np.concatenate([*waves, waves[1][:, ::-1], waves[3][:, ::-1]])
    distance = KDTree(points).query(GRID.points())[0]
    before, after = scan(1, 0), scan(1.4, 1)
    registered = pareg.register(before, after).registered.values
    areas = [values[10:-10, 10:-10].sum() for values in (before, registered, after)]
    assert (areas[1] - areas[0]) / (areas[2] - areas[0]) == pytest.approx(1, abs=0.15)


def test_tissues_of_another_contrast_are_matched_by_their_edges():
    rng, truth = np.random.default_rng(0), turned(6, shift=(4, -3))
    seeds = rng.uniform(-10, 180, (70, 2))

    def scan(matrix):
        tissue = np.linalg.norm(GRID.points()[..., None, :] - transform_points(matrix, seeds), axis=-1).argmin(-1)
        return ndimage.gaussian_filter(rng.random(70)[tissue], 1) + rng.normal(0, 0.01, GRID.shape)

    result = pareg.register(scan(np.eye(3)), scan(truth), **QUICK)
    assert error(result, truth) < 1.2
    assert result.verdict != "failed"
