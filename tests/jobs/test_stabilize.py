import json

import numpy as np
import pytest
import tifffile
import torch

import pareg
from pareg.core.lines import sweep_lookup
from pareg.evaluation.phantoms import Ear
from pareg.io.motion_file import MotionFile
from pareg.jobs.movie_case import MovieCase

SHAPE = (160, 384)


def artery_width(frames, movie, motion):
    """The artery's cross-section area over its height, in these frames."""
    distance = movie.ear.across(movie.corrected_tissue(motion).nanmedian(0).values)[0][:, 30:-30]
    values = frames.mean(0)[:, 30:-30]
    floor = values[(distance.abs() > 11) & (distance.abs() < 12.5)].mean()
    return 24 * (values[distance.abs() < 12].mean() - floor) / (values[distance.abs() < 2].mean() - floor)


def test_the_phantom_is_stabilized(movie, stabilized):
    metrics = json.loads((stabilized / "metrics.json").read_text("utf-8"), parse_constant=pytest.fail)
    with MotionFile(stabilized / "motion.h5") as log:
        assert movie.error(log.read(0, len(log))) < 0.1
    assert (metrics["verdict"], metrics["lines"], metrics["bad_frames"]) == ("ok", "columns", [])
    names = ("psnr", "ncc", "ssim", "dsc", "mi", "line_psnr", "line_ssim")
    assert all(metrics["after"][name] > metrics["before"][name] for name in names)


@pytest.mark.parametrize("angle", [6, 45, 90])
def test_an_artery_keeps_its_constriction_in_any_direction(angle):
    movie = Ear(7, (240, 384), angle_degrees=angle).movie(20)
    result = pareg.stabilize(movie.frames)
    first, last = (artery_width(part, movie, result.motion) for part in (result.frames[:3], result.frames[-3:]))
    assert last / first == pytest.approx(0.7, abs=0.025)


def test_so2_follows_without_new_values(movie, stabilized):
    so2 = tifffile.imread(stabilized / "registered_so2.tif")
    assert np.nanmin(movie.so2) <= np.nanmin(so2) <= np.nanmax(so2) <= 1
    assert np.isnan(so2[:4, 25:-25, 25:-25]).mean() == pytest.approx(
        np.isnan(movie.so2[0, 25:-25, 25:-25]).mean(), abs=0.01
    )
    assert (np.isnan(so2[0]) != np.isnan(so2[1])).mean() < 0.5 * (
        np.isnan(movie.so2[0]) != np.isnan(movie.so2[1])
    ).mean()


@pytest.mark.parametrize(("lag", "transposed"), [((0.3, 2.7), False), (9, False), (-3, True), ((0, 2), True)])
def test_line_offsets_are_tracked(lag, transposed):
    movie = Ear(1, SHAPE, density=2).movie(24, lag=lag, motion=0)
    frames = movie.frames.swapaxes(1, 2) if transposed else movie.frames
    result = pareg.stabilize(frames)
    assert result.metrics["lines"] == ("rows" if transposed else "columns")
    along = torch.from_numpy(movie.tissue[:, :1])
    lined = result.motion.lines.correct(along.mT.contiguous() if transposed else along, "linear")
    left = ((lined.mT if transposed else lined) - torch.arange(SHAPE[0])[:, None])[..., 15:-15, :]
    assert left[..., 1::2].abs().mean((1, 2, 3)).max() < 0.07
    assert left[..., ::2].abs().max() == 0


def test_no_line_offset_is_invented():
    result = pareg.stabilize(Ear(1, SHAPE).movie(8, lag=0).frames)
    assert (result.metrics["lines"], result.motion.lines.offsets) == ("none", None)


def test_no_motion_is_invented_where_there_are_no_vessels():
    still, rng = Ear(1, SHAPE, density=2).movie(1, lag=0, motion=0, noise=0).frames * 1.0, np.random.default_rng(0)
    still[..., 192:] = 0
    frames = np.abs(still * rng.normal(1, 0.13, (12, *SHAPE)) + rng.normal(0, 660, (12, *SHAPE)))
    field = pareg.stabilize(frames).motion.frames.dense()
    assert field[..., 192:].abs().mean() < 0.15
    assert field.abs().max() < 1


@pytest.mark.parametrize("shape", [(127, 127), (317, 1023)])
def test_identical_frames_are_unchanged(shape):
    frames = np.repeat(Ear(1, shape).movie(1, lag=0).frames, 50 if shape[0] == 127 else 3, 0)
    result = pareg.stabilize(frames)
    np.testing.assert_array_equal(result.frames, frames)
    assert result.metrics["verdict"] == "ok"


@pytest.mark.parametrize("noisy", [3, 8])
def test_blank_frames_are_flagged_kept_and_never_the_reference(movie, noisy):
    frames = movie.frames.copy()
    frames[:noisy] = np.random.default_rng(0).integers(0, 9000, frames[:noisy].shape)
    frames[10], frames[12], frames[15] = 0, 65535, frames[15] // 5
    result = pareg.stabilize(frames)
    bad = [*range(noisy), 10, 12]
    assert (result.metrics["bad_frames"], result.metrics["reference_frame"]) == (bad, noisy)
    np.testing.assert_array_equal(result.frames[bad], frames[bad])
    tissue = movie.corrected_tissue(result.motion)
    assert (tissue[15] - tissue[noisy]).abs().nanmedian() < 0.15


def test_a_movie_of_nothing_fails():
    result = pareg.stabilize(np.zeros((4, 40, 40), np.float32))
    assert (result.metrics["verdict"], result.metrics["bad_frames"]) == ("failed", [0, 1, 2, 3])
    assert not result.frames.any()


@pytest.mark.parametrize(("gain", "offset"), [(1e-12, 0), (3.0, -40_000)])
def test_the_scale_of_intensity_does_not_matter(movie, gain, offset):
    plain, scaled = (pareg.stabilize(frames).motion for frames in (movie.frames[:8], movie.frames[:8] * gain + offset))
    assert (plain.frames.dense() - scaled.frames.dense()).abs().mean() < 0.01


@pytest.mark.parametrize(("reference", "frame"), [(7, 7), ("7", 7), ("4:9", 4), ("9-12", 9), ("image", 11)])
def test_the_reference_can_be_chosen(movie, reference, frame):
    result = pareg.stabilize(movie.frames, reference=movie.frames[11] if reference == "image" else reference)
    assert result.motion.frames.dense().abs().mean((1, 2, 3)).argmin() == frame
    assert movie.error(result.motion) < 0.12


def test_one_frame_gets_its_lines_corrected(movie):
    result = pareg.stabilize(movie.frames[0])
    assert result.metrics["after"]["line_psnr"] > result.metrics["before"]["line_psnr"] + 3


@pytest.mark.parametrize(
    ("shape", "options", "cause"),
    [
        ((5, 10, 10), {}, "needs 16 pixels"),
        ((5, 40, 40), {"reference": 5}, "frames 0 to 4"),
        ((5, 40, 40), {"reference": 2}, "reference is blank"),
        ((5, 40, 40), {"also": [np.zeros((4, 40, 40))]}, "has 4 frames"),
        ((5, 40, 40), {"interleaved": 2}, "no groups of 2"),
        ((5, 2, 40, 40), {"channel": 2, "axes": "TCYX"}, "no channel 2"),
        ((5, 3, 40, 40), {}, "give --axes"),
    ],
)
def test_bad_input_names_its_cause(shape, options, cause):
    with pytest.raises(pareg.InputError, match=cause):
        pareg.stabilize(np.zeros(shape), **options)


def test_every_depth_of_signed_a_lines_moves_with_their_projection(movie):
    pulse = np.array([0, 0.4, -1, 0.5], np.float32)[:, None, None]
    volumes = pareg.stabilize(movie.frames[:8, None] * pulse, axes="TZYX").frames
    flat = pareg.stabilize(movie.frames[:8].astype(np.float32)).frames
    np.testing.assert_allclose(np.where(flat[:, None], volumes, 0), flat[:, None] * pulse, atol=0.5)


def test_colours_and_alternating_wavelengths_get_one_deformation(movie, tmp_path):
    grey = (movie.frames[:8] >> 8).astype(np.uint8)
    expected = pareg.stabilize(grey).frames
    tifffile.imwrite(tmp_path / "colour.tif", np.stack([grey, grey // 2, 0 * grey], -1), photometric="rgb")
    pareg.stabilize(tmp_path / "colour.tif", tmp_path / "out", report=False)
    colour = tifffile.imread(tmp_path / "out" / "registered.tif")
    alternating = pareg.stabilize(np.stack([grey // 2, grey], 1).reshape(16, *SHAPE), interleaved=2).frames
    for whole, half in ((colour[..., 0], colour[..., 1]), (alternating[1::2], alternating[::2])):
        np.testing.assert_array_equal(whole, expected)
        np.testing.assert_allclose(half, expected / 2, atol=2)


def test_a_sine_sweep_is_linearised():
    even = Ear(1, SHAPE).movie(1, lag=0, motion=0, noise=0).frames[0].astype(np.float32)
    place = (np.sin(np.linspace(-1, 1, 160) * 0.4 * np.pi) / np.sin(0.4 * np.pi) + 1) * 159 / 2
    np.testing.assert_allclose(sweep_lookup(160, 0.8, inverse=True), place)
    swept = np.stack([np.interp(place, np.arange(160), line) for line in even.T], 1)
    result = pareg.stabilize(swept, lines="columns", sweep=0.8).frames[0]
    assert np.corrcoef(result.ravel(), even.ravel())[0, 1] > 0.99 > np.corrcoef(swept.ravel(), even.ravel())[0, 1]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("method", ["spline", "unet"])
def test_cuda_agrees_with_the_cpu(movie, method):
    cpu, cuda = (pareg.stabilize(movie.frames, method=method, device=device) for device in ("cpu", "cuda"))
    assert (cpu.motion.frames.dense() - cuda.motion.frames.dense()).abs().mean() < 0.02
    assert np.abs(cpu.frames.astype(float) - cuda.frames).mean() < 1e-3 * movie.frames.max()


def test_no_further_stack_is_written_over_another(tmp_path):
    files, frames = [tmp_path / name for name in ("x/a.npy", "y/A.npy", "z/a1.npy")], np.zeros((2, 8, 8))
    for file in files:
        file.parent.mkdir()
        np.save(file, frames)
    names = [output.name for output in MovieCase.read(frames, also=[*files, frames]).outputs("tif")[1:]]
    assert names == [f"registered_{stem}.tif" for stem in ("a2", "A3", "a1", "4")]
