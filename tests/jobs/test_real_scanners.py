"""Movies as scanners record them, made from a random bed of vessels under motion whose truth is known."""

import csv

import cv2
import numpy as np
import pytest
import tifffile
import torch
from scipy import ndimage, special

import pareg
from pareg.core.motion import Motion
from pareg.evaluation.phantoms import Ear

Y, X = np.mgrid[:96, :224].astype(float)
_NOISE = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(500, 800)), 3.5)
BED = np.exp(-((_NOISE / _NOISE.std() / 0.3) ** 2))


def seen_at(y, x):
    return ndimage.map_coordinates(BED, [y + 200, x + 200], order=1)


def film(moves, *, lag=2.0, scene=lambda y, x, number: seen_at(y, x)):
    """Frames whose lines are columns, and the (y, x) of the tissue at each pixel. A move may vary from line to line."""
    rng, tissue = np.random.default_rng(1), np.array([[Y + dy + lag * (X % 2), X + dx] for dy, dx in moves])
    frames = np.array([scene(*places, number) for number, places in enumerate(tissue)])
    return (frames * rng.normal(1, 0.1, frames.shape) + rng.normal(0.1, 0.02, frames.shape)).astype("f4"), tissue


def shaken(count=8):
    return np.random.default_rng(2).uniform(-4, 4, (count, 2))


def corrected(motion, tissue):
    moved = motion.correct(torch.from_numpy(tissue.astype("f4")), "linear").numpy()
    return np.where(ndimage.minimum_filter(motion.coverage(), (1, 7, 7), mode="constant")[:, None], moved, np.nan)


def error(motion, tissue):
    """The mean distance between the tissue that a pixel shows and what it usually shows."""
    moved = np.ma.masked_invalid(corrected(motion, tissue))
    return np.sqrt(((moved - np.ma.median(moved, 0)) ** 2).sum(1)).mean()


def run(frames, **options):
    stabilizer = pareg.Stabilizer(**options)
    stabilizer.start(frames)
    return stabilizer.correct(frames)


def tremor(number):
    return 3 * np.sin(X / 17 + 2.4 * number), 2 * np.sin(X / 23 - 1.9 * number)


MOVES = {
    "tremor": tremor,
    "twitch": lambda number: np.multiply.outer([9, -7], np.tanh((X - 30 * number) / 20)) * (number % 3 == 2),
    "jitter": lambda number: (np.random.default_rng(number).normal(0, 1, 224), 0.3 * number),
    "drift": lambda number: (4 * number + 0.015 * number * (X - 112), 9 * number - 0.015 * number * (Y - 48)),
}


@pytest.mark.parametrize("kind", MOVES)
@pytest.mark.parametrize("turned", [False, True], ids=["columns", "rows"])
def test_motion_in_scan_time_is_followed(kind, turned):
    frames, tissue = film([MOVES[kind](number) for number in range(9)])
    frames, tissue = (np.ascontiguousarray(a.swapaxes(-1, -2) if turned else a) for a in (frames, tissue))
    result = run(frames)
    assert error(result.motion, tissue) < 0.1
    assert result.assessment.error.max() < 0.4


def test_the_direction_of_time_is_found_without_return_lines():
    frames, tissue = (a[..., :160].copy() for a in film([tremor(number) for number in range(6)], lag=0))
    result = run(frames)
    assert (result.motion.frames.axis, error(result.motion, tissue) < 0.1) == (0, True)


def test_the_reference_has_the_mean_geometry_unless_a_frame_is_chosen():
    frames, tissue = film([(3 * np.sin(X / 17 + np.pi * number / 4), 0) for number in range(8)])
    bends = [
        np.nanstd(corrected(pareg.stabilize(frames, reference=reference).motion, tissue)[3, 0] - Y)
        for reference in (None, 0)
    ]
    assert bends == [pytest.approx(0, abs=0.3), pytest.approx(3 / np.sqrt(2), abs=0.15)]


@pytest.mark.parametrize("angle", [0, 45, 90])
@pytest.mark.parametrize(("first", "last", "bed"), [(8, 12, 0.1), (30, 42, 0.1), (20, 14, 0)])
def test_a_vessel_keeps_its_change_while_the_bed_empties(angle, first, last, bed):
    normal, progress = (np.sin(np.radians(angle)), np.cos(np.radians(angle))), (np.arange(12) >= 9) * 1.0

    def scene(y, x, number):
        distance = np.abs((y - 48) * normal[0] + (x - 112) * normal[1])
        vessel = special.erfc((distance - (first + (last - first) * progress[number]) / 2) / 1.4) / 2
        return np.maximum(vessel, 0.4 * seen_at(y, x) * (bed if progress[number] or not bed else 1))

    frames = run(film(shaken(12) / 4, scene=scene)[0], lines="columns").frames
    across, along = np.arange(-40, 40, 0.1), np.arange(-6, 7)[:, None]
    places = [48 + across * normal[0] + along * normal[1], 112 + across * normal[1] - along * normal[0]]
    widths = [(ndimage.map_coordinates(frame, places, order=1).mean(0) > 0.6).sum() / 10 for frame in frames[9:]]
    assert np.mean(widths) == pytest.approx(last, rel=0.03)


def spoiled(kind, frames):
    rng = np.random.default_rng(3)
    return {
        "border": lambda: (frames + 9) * (np.hypot(Y - 48, (X - 112) / 2) < 52),
        "nan": lambda: np.where((Y < 5) | (X > 215), np.nan, frames + 9),
        "stripes": lambda: frames + rng.normal(0, 0.4, 224) + rng.normal(0, 0.4, (96, 1)),
        "interference": lambda: frames + 0.5 * np.sin(X * 0.4 + Y * 0.31 + rng.uniform(0, 7, (len(frames), 1, 1))),
        "flash": lambda: frames + 5 * ((Y > 30) & (Y < 60)) * (np.arange(len(frames)) < 2)[:, None, None],
        "pattern": lambda: frames + 3 * np.abs(ndimage.gaussian_filter(rng.normal(size=Y.shape), 1.2)),
        "channels": lambda: np.stack([frames - 9, rng.normal(-11, 0.02, frames.shape)], 1),
    }[kind]().astype("f4")


@pytest.mark.parametrize("kind", ["border", "nan", "stripes", "interference", "flash", "pattern", "channels"])
def test_what_is_not_tissue_pins_nothing(kind):
    frames, tissue = film(shaken())
    result = run(spoiled(kind, frames))
    assert pareg.stabilize(spoiled(kind, frames), axes="TCYX" if kind == "channels" else "TYX").result.verdict == "ok"
    assert (error(result.motion, tissue) < (0.2 if kind == "pattern" else 0.1), result.bad.any()) == (True, False)


def test_a_pattern_at_one_end_of_long_frames_is_found():
    rng, long = np.random.default_rng(5), np.mgrid[:96, :640].astype(float)
    tissue = np.array([long + np.reshape(move, (2, 1, 1)) for move in shaken()])
    dust = 3 * np.abs(ndimage.gaussian_filter(rng.normal(size=(96, 640)), 1.2)) * (long[1] < 200)
    frames = np.array([seen_at(y, x - 120) + dust + rng.normal(0.1, 0.02, y.shape) for y, x in tissue], "f4")
    assert error(run(frames, lines="columns").motion, tissue) < 0.15


UNFOLLOWED = {
    "half of the tissue slides": lambda rng: (rng.normal(0, 3), rng.normal(0, 3) + rng.normal(0, 7) * (Y > 48)),
    "lines stumble across": lambda rng: (0, rng.normal(0, 2, 224)),
    "a tremor too quick for the knots": lambda rng: 5 * ndimage.gaussian_filter1d(rng.normal(size=(2, 224)), 4),
}


@pytest.mark.parametrize("kind", UNFOLLOWED)
def test_motion_that_no_field_holds_is_not_ok(kind):
    rng = np.random.default_rng(6)
    frames, tissue = film([UNFOLLOWED[kind](rng) for _ in range(10)])
    result = pareg.stabilize(frames)
    assert result.result.verdict != "ok"
    assert 1 / 3 < result.result.estimated_error / error(result.motion, tissue) < 3


def test_tissue_that_stands_still_beside_moving_tissue_is_named():
    result = pareg.stabilize(film([(0, 2 * move * (Y > 48)) for move in shaken(10)[:, 0]])[0]).result
    assert (result.verdict, result.evidence["pinned"]) == ("doubtful", pytest.approx(0.5, abs=0.1))


def test_a_second_layer_that_moves_by_itself_is_not_ok():
    frames = film(shaken(10), scene=lambda y, x, number: seen_at(y, x) * (X < 130))[0]
    other = film(shaken(20)[10:] * 2, scene=lambda y, x, number: seen_at(y + 150, x) * (np.hypot(Y - 48, X - 90) < 40))
    assert pareg.stabilize(frames * (np.hypot(Y - 48, X - 90) > 40) + other[0]).result.verdict != "ok"


def test_a_lag_that_sets_in_after_a_live_start_is_corrected():
    parts = [film(shaken(3), lag=lag) for lag in (0, 2)]
    frames, tissue = (np.concatenate(part) for part in zip(*parts, strict=True))
    stabilizer = pareg.Stabilizer()
    motion = Motion.joined([stabilizer.correct(frame[None]).motion for frame in frames])
    assert (error(motion, tissue) < 0.1, stabilizer.line_axis) == (True, 0)


def test_return_lines_that_are_left_offset_count_as_error():
    assert pareg.stabilize(film(shaken(), lag=3)[0], lines="none").result.estimated_error > 1


def test_a_small_frame_does_not_slide_along_its_wide_vessels():
    movie = Ear(2, (128, 160), density=2).movie(8)
    assert movie.error(run(movie.frames).motion) < 0.3


def test_a_faint_movie_is_registered():
    frames, tissue = film(np.repeat([[0, 0], [5, -4]], 8, 0), lag=0)
    result = run(np.random.default_rng(4).poisson(0.6 * frames.clip(0) + 1).astype("u1"))
    assert (error(result.motion, tissue) < 0.6, result.bad.any()) == (True, False)


@pytest.mark.parametrize("kind", ["lines", "frames", "both"])
@pytest.mark.parametrize("live", [False, True], ids=["file", "live"])
def test_what_is_stored_backwards_is_turned_round(kind, live):
    frames, tissue = film(shaken(6))
    for values in (frames, tissue):
        if kind != "lines":
            values[1::2] = values[1::2, ..., ::-1]
        if kind != "frames":
            values[..., 1::2] = values[..., ::-1, 1::2]
    if live:  # the scanner drops a frame, so that even ones run backwards from then on
        stabilizer, kept = pareg.Stabilizer(), [0, 1, 2, 4, 5]
        motions = [stabilizer.correct(frames[[number]]).motion for number in kept]
        assert error(type(motions[0]).joined(motions), tissue[kept]) < 0.1
        return
    result = pareg.stabilize(frames)
    assert (result.result.reversed, error(result.motion, tissue) < 0.1) == (kind, True)
    raw = np.array([[40.0, 101], [70, 30]])
    placed = result.motion[3:4].move_points(raw, Y.shape, to_raw=False)
    shown = [ndimage.map_coordinates(part, placed.T, order=1) for part in corrected(result.motion, tissue)[0]]
    np.testing.assert_allclose(shown, tissue[3, :, [40, 70], [101, 30]].T, atol=0.2)
    np.testing.assert_allclose(result.motion[3:4].move_points(placed, Y.shape, to_raw=True), raw, atol=0.01)
    back = result.apply(result.frames, inverse=True)
    assert np.corrcoef(back[:, 12:-12, 12:-12].ravel(), frames[:, 12:-12, 12:-12].ravel())[0, 1] > 0.98


def test_a_sweep_is_kept_whole_on_the_union(tmp_path):
    frames, _ = film([(-3 * number, 30 * number) for number in range(11)], lag=0)
    result = pareg.stabilize(frames, tmp_path / "out", canvas="union", lines="columns", report=False)
    (left, top), (rows, columns) = result.result.canvas_origin, result.frames.shape[1:]
    assert [top, left, rows, columns] == pytest.approx([-30, 0, 126, 524], abs=1)
    mosaic, seen = (tifffile.imread(tmp_path / "out" / name).squeeze() for name in ("mosaic.tif", "seen.tif"))
    assert (seen == 2).sum((1, 2)) == pytest.approx(Y.size, rel=0.02)
    truth, known = seen_at(*np.mgrid[top : top + rows, left : left + columns]) + 0.1, (seen == 2).any(0)
    assert np.abs(mosaic - truth)[known].mean() < 0.07
    assert not mosaic[~known].any()
    np.testing.assert_array_equal(pareg.apply(tmp_path / "out", frames), result.frames)
    with (tmp_path / "out" / "motion.csv").open() as file:
        shifts = [[float(row["shift_y_px"]), float(row["shift_x_px"])] for row in csv.DictReader(file)]
    np.testing.assert_allclose(shifts, np.outer(range(11), [3, -30]), atol=0.8)


def test_live_output_finds_its_place_again_and_does_not_depend_on_batches_or_threads():
    frames, tissue = film([(0, 5 * number) for number in range(8)] + [(170, 300)] * 2 + [(9, -70), (10, -68)])
    live, whole = pareg.Stabilizer(), pareg.Stabilizer(threads=2)
    pushed = np.array([live.push(frame) for frame in frames])
    whole.start(frames[:1])
    result = whole.correct(frames)
    np.testing.assert_array_equal(pushed, result.frames)
    assert np.isinf(result.assessment.error.numpy()).nonzero()[0].tolist() == [8, 9]
    assert np.nanmean(np.abs(corrected(result.motion, tissue)[10:] - [Y, X])) < 0.1


def test_a_reference_from_another_day_may_be_turned():
    frames, tissue = film(shaken(4))
    cos, sin = np.cos(np.radians(30)), np.sin(np.radians(30))
    places = np.array([48 + cos * (Y - 48) + sin * (X - 112), 120 - sin * (Y - 48) + cos * (X - 112)])
    result = pareg.stabilize(frames, reference=seen_at(*places).astype("f4"))
    assert np.nanmean(np.abs(corrected(result.motion, tissue) - places)) < 0.15


def test_a_lines_are_corrected_in_depth():
    frames, tissue = film(shaken(5))
    lifts = np.array([number * np.sin(X / 40 + number) + 0.7 * number for number in range(5)])
    delay = np.arange(40.0)[:, None, None] - (16 + tissue[:, 0] / 30 + lifts)[:, None]
    volumes = (2048 + 900 * frames[:, None] * np.exp(-(delay**2) / 8) * np.sin(1.5 * delay)).astype("u2")
    result = pareg.stabilize(volumes, axes="TZYX")
    energy = np.square(result.frames[..., 12:-12, 12:-12] - 2047.5)
    depths = (energy * np.arange(40)[:, None, None]).sum(1) / energy.sum(1)
    assert np.abs(depths - depths[0]).mean() < 0.1
    np.testing.assert_array_equal(result.apply(volumes), result.frames)


def test_a_dropout_and_a_torn_strip_are_marked_in_their_frames():
    frames, _ = film(shaken(12) / 4)
    frames[9, :, 60:100] = np.random.default_rng(5).normal(0.1, 0.02, (96, 40))
    frames[10, :, 140:190] = film([(150, 400)])[0][0, :, :50]
    result = pareg.stabilize(frames)
    damaged = result.quality_of(0, 12).damaged.numpy()
    assert result.result.damaged_frames == [9, 10]
    assert (damaged[9, 60:100].all(), damaged[10, 144:186].all(), damaged.sum() < 130) == (True, True, True)
    assert np.abs(result.mean - result.frames[:9].mean(0))[8:-8, 60:100].mean() < 0.02


@pytest.mark.parametrize(("size", "level"), [(0.2, "ok"), (1.0, "doubtful")])
def test_motion_that_is_too_fine_to_follow_is_estimated_and_named(size, level):
    bends = cv2.GaussianBlur(np.random.default_rng(6).normal(size=(16 * 96, 224)), (0, 0), 8).reshape(8, 2, *Y.shape)
    frames, tissue = film(size * bends / bends.std())
    result = pareg.stabilize(frames)
    assert 0.5 < result.result.estimated_error / error(result.motion, tissue) < 2
    assert result.result.verdict == level
    assert (
        bool(result.result.weak_frames) == any("(frames " in reason for reason in result.result.reasons) == (size == 1)
    )


@pytest.mark.parametrize(
    "options",
    [
        {"lines_only": True, "reference": 1},
        {"lines_only": True, "stiffness": 2},
        {"lines_only": True, "canvas": "union"},
        {"lines": "none", "reversed": "lines"},
    ],
)
def test_an_option_without_effect_is_refused(options):
    with pytest.raises(pareg.InputError, match="would have no effect"):
        pareg.stabilize(np.zeros((3, 32, 32)), **options)
