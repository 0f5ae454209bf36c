import json
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy import ndimage

import pareg
from pareg import Grid, Image
from pareg.core.deformation import Deformation
from pareg.core.grid import homogeneous
from pareg.core.resample import resample
from pareg.evaluation.phantoms import Breast, Ear, Visit
from pareg.io.layout import read_image


def test_the_phantom_is_registered_to_a_fraction_of_a_voxel(pair, registered):
    out, result = registered
    metrics = json.loads((out / "metrics.json").read_text("utf-8"), parse_constant=pytest.fail)
    assert metrics["verdict"] == "ok"
    assert metrics["before"]["tre"] > 5
    assert metrics["after"]["tre"] == pytest.approx(pair.tre(result.deformation), abs=1e-4)
    assert metrics["after"]["tre"] < 0.3 * 1.6
    assert metrics["after"]["folded"] == 0
    assert all(metrics["after"][name] > metrics["before"][name] for name in ("psnr", "ncc", "ssim", "dsc"))


def test_outside_tools_read_the_result(pair, registered):
    out, _ = registered
    fixed, moving, ours = (sitk.ReadImage(path) for path in (*pair.files, out / "registered.nii"))
    forward, backward = (sitk.ReadTransform(str(out / name)) for name in ("transform.h5", "inverse.h5"))
    difference = sitk.GetArrayFromImage(sitk.Resample(moving, fixed, forward) - ours)
    assert np.abs(difference).max() < 0.01 * np.ptp(pair.moving.values)
    np.testing.assert_allclose(nibabel.load(out / "registered.nii").affine, nibabel.load(pair.files[0]).affine)
    back = [backward.TransformPoint(forward.TransformPoint(point)) for point in pair.landmarks[0].tolist()]
    np.testing.assert_allclose(back, pair.landmarks[0], atol=0.1 * 1.6)


def test_runs_repeat_exactly_and_landmarks_do_not_steer(pair, registered):
    again = pareg.register(pair.fixed.values, pair.moving.values, spacing=float(np.float32(1.6)), device="cpu")
    np.testing.assert_array_equal(again.registered.values, registered[1].registered.values)


def test_the_default_commands_import_no_heavy_library(pair, movie_file, tmp_path):
    script = f"""
import sys
from pareg.cli.main import main
assert main(["register", *{[str(path) for path in pair.files]}, "-o", "a", "--no-report", "--patches", "300"]) == 0
assert main(["stabilize", {str(movie_file)!r}, "-o", "b", "--no-report"]) == 0
assert main(["apply", "b", {str(movie_file)!r}, "-o", "c.tif"]) == 0
assert not {{"monai", "mlflow", "itk", "matplotlib"}} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(("gain", "offset", "length"), [(1e-6, 0, 1e3), (6e4, -900, 1e-3)])
def test_units_of_intensity_and_length_do_not_matter(pair, registered, gain, offset, length):
    scaled = [image.values * np.float32(gain) + np.float32(offset) for image in (pair.fixed, pair.moving)]
    deformation = pareg.register(*scaled, spacing=1.6 * length).deformation
    found = deformation.to_moving(pair.landmarks[0] * length) / length
    assert np.abs(found - registered[1].deformation.to_moving(pair.landmarks[0])).mean() < 0.03 * 1.6


def test_grids_may_differ_in_size_spacing_and_orientation(pair):
    fine = Breast(3, (1.2, 1.5, 1.0)).scan(pair.visit)
    order = np.array([[0, 0, 1, 0], [-1, 0, 0, fine.grid.shape[1] - 1], [0, 1, 0, 0], [0, 0, 0, 1]])
    values = fine.values.transpose(1, 2, 0)[::-1]
    result = pareg.register(pair.fixed, Image(values, Grid(values.shape, fine.grid.affine @ order)))
    assert pair.tre(result.deformation) < 0.3 * 1.6
    assert result.registered.grid.matches(pair.fixed.grid)


def test_odd_sizes_and_channels(pair):
    part = np.s_[:49, 20:87, 30:91]
    moving = np.stack([pair.moving.values[part], 2 * pair.moving.values[part]])
    result = pareg.register(np.stack([pair.fixed.values[part]] * 2), moving, axes="CZYX").registered.values
    assert result.shape == (2, 49, 67, 61)
    np.testing.assert_allclose(result[1], 2 * result[0], atol=1e-6)


def test_a_nearly_empty_image_against_itself_gives_the_identity(pair):
    values = np.where(pair.fixed.values > np.percentile(pair.fixed.values, 99), pair.fixed.values, 0)
    result = pareg.register(values, values)
    assert np.abs(result.deformation.displacement).max() < 0.02
    assert result.metrics["verdict"] == "ok"


def test_partial_overlap_is_registered_and_marked(pair, tmp_path):
    width = pair.fixed.grid.shape[2]
    left, right = int(0.625 * width), int(0.375 * width)
    moved_grid = Grid((*pair.moving.grid.shape[:2], width - right), pair.moving.grid.affine)
    fixed = Image(pair.fixed.values[..., :left], Grid((*pair.fixed.grid.shape[:2], left), pair.fixed.grid.affine))
    result = pareg.register(fixed, Image(pair.moving.values[..., right:], moved_grid), tmp_path / "out", report=False)
    points, targets = pair.landmarks[0], pair.landmarks[1] - [right * 1.6, 0, 0]
    both = fixed.grid.contains(points) & moved_grid.contains(targets)
    assert np.linalg.norm(result.deformation.to_moving(points[both]) - targets[both], axis=1).mean() < 0.6
    overlap, confidence = (read_image(tmp_path / "out" / f"{name}.nii.gz").values for name in ("overlap", "confidence"))
    assert 0.25 < overlap.mean() < 0.5
    assert not overlap[..., : right // 2].any()
    assert not confidence[..., : confidence.shape[2] // 4].any()
    assert confidence.max() > 0.8


def test_a_mask_keeps_a_static_artefact_out(pair):
    artefact = np.zeros_like(pair.fixed.values)
    artefact[:, :, :58] = 3 * Breast(9, 1.6, trees=30).scan().values[:, :, :58]
    images = [Image(image.values + artefact, image.grid) for image in (pair.fixed, pair.moving)]
    mask = np.broadcast_to(np.arange(115) >= 60, artefact.shape)
    clear = (pair.landmarks[0][:, 0] > 105) & (pair.landmarks[1][:, 0] > 105)
    landmarks = [points[clear] for points in pair.landmarks]
    masked = pareg.register(*images, fixed_mask=mask, moving_mask=mask, landmarks=landmarks)
    assert masked.metrics["after"]["tre"] < 1
    assert pair.tre(masked.deformation) < pair.tre(pareg.register(*images).deformation) / 1.2
    assert not masked.overlap.values[..., :58].any()


@pytest.mark.parametrize("dark", [False, True])
def test_2d_pairs_and_dark_vessels(dark):
    picture = Ear(2, (300, 340), density=2).movie(1, lag=0, motion=0).frames[0].astype(np.float32)
    grid, turn = Grid.regular(picture.shape), np.array([[0.97, -0.24], [0.24, 0.97]])
    truth = Deformation.from_function(lambda p: (p - 160) @ turn.T + 170 + 2 * np.sin(p / 70), grid.coarsened(3))
    fixed = resample(Image(picture, grid), truth, grid, "cubic").values[50:-50, 50:-50]
    sign = -1 if dark else 1
    result = pareg.register(sign * fixed, sign * picture, dark_vessels=dark)
    points = np.random.default_rng(0).uniform(20, 180, (100, 2))
    assert np.linalg.norm(result.deformation.to_moving(points) - truth.to_moving(points + 50), axis=1).mean() < 0.3
    assert result.metrics["verdict"] == "ok"


@pytest.mark.parametrize("other", ["unrelated", "noise", "blank"])
def test_no_true_match_is_a_failure(pair, other):
    moving = {
        "unrelated": lambda: Breast(8, 1.6).scan(Visit(2)).values,
        "noise": lambda: ndimage.gaussian_filter(np.random.default_rng(0).random(pair.fixed.grid.shape), 0.7),
        "blank": lambda: np.zeros(pair.fixed.grid.shape, np.uint8),
    }[other]()
    result = pareg.register(pair.fixed.values, moving)
    assert result.metrics["verdict"] == "failed"
    assert result.metrics["reasons"]
    assert np.isfinite(result.deformation.displacement).all()
    json.dumps(result.metrics, allow_nan=False)


@pytest.mark.parametrize(
    ("shapes", "options", "cause"),
    [
        ([(4, 30, 30)] * 2, {}, "at least 8"),
        ([(30, 30), (30, 30, 30)], {}, "2D but"),
        ([(30, 30)] * 2, {"fixed_mask": np.zeros((30, 30))}, "mask is empty"),
        ([(30, 30)] * 2, {"stifness": 2}, "no setting 'stifness'"),
        ([(30, 30)] * 2, {"stiffness": -2}, "greater than 0"),
        ([(30, 30)] * 2, {"method": "magic"}, "choose from muvinn"),
        ([(3, 30, 30, 30)] * 2, {}, "give --axes"),
    ],
)
def test_bad_input_names_its_cause(shapes, options, cause):
    with pytest.raises(pareg.InputError, match=cause):
        pareg.register(*(np.ones(shape) for shape in shapes), **options)


def test_a_single_slice_is_registered_in_2d(movie):
    result = pareg.register(movie.frames[:1], movie.frames[2:3])
    assert result.registered.values.shape == movie.frames.shape[1:]
    assert result.metrics["after"]["ncc"] > result.metrics["before"]["ncc"]


def test_spacings_in_different_units_are_refused(pair):
    microns = Image(pair.moving.values, Grid(pair.moving.grid.shape, homogeneous(1000 * pair.moving.grid.linear)))
    with pytest.raises(pareg.InputError, match="one unit"):
        pareg.register(pair.fixed, microns)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_agrees_with_the_cpu(pair, registered):
    result = pareg.register(*pair.files, device="cuda")
    found, expected = (own.deformation.to_moving(pair.landmarks[0]) for own in (result, registered[1]))
    assert np.linalg.norm(found - expected, axis=1).mean() < 0.02
    assert result.metrics["after"]["ncc"] == pytest.approx(registered[1].metrics["after"]["ncc"], abs=1e-3)
