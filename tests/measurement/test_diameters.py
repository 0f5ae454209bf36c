"""Calipers and automatic sections on vessels of known width."""

import numpy as np
import pytest
from scipy.special import erf

from pareg.core.rois import Region, Section
from pareg.measurement.diameters import Caliper, distances, full_widths
from pareg.measurement.profiles import Reason
from pareg.measurement.sections import has_dark_vessels, main_vessels

MIDDLE, SQUARE = 89.7, np.ones(2)
Y, X = np.mgrid[:180, :180] - MIDDLE


def flat(distance, width):
    return (erf((distance + width / 2) / 1.4) - erf((distance - width / 2) / 1.4)) / 2


def rounded(distance, width):
    return 0.5 ** ((2 * distance / width) ** 4)


def filmed(clean, count=4):
    """With speckle, and noise that is rectified."""
    rng, shape = np.random.default_rng(0), (count, *clean.shape)
    return np.hypot(clean * rng.gamma(25, 1 / 25, shape) + rng.normal(0, 0.04, shape), rng.normal(0, 0.04, shape))


def laid(scene, reach, angle=25, *, skew=0, aside=0, bend=0, spacing=SQUARE):
    """Frames of scene(distance from the vessel's middle), and a caliper on their mean."""
    (cos, sin), y, x = (np.cos(np.radians(angle)), np.sin(np.radians(angle))), Y * spacing[0], X * spacing[1]
    across, along = x * cos + y * sin, y * cos - x * sin
    frames = filmed(scene(np.hypot(across + bend, along) - bend if bend else across)).astype(np.float32)
    way = np.array([np.cos(np.radians(angle + skew)), np.sin(np.radians(angle + skew))]) / spacing[::-1]
    ends = MIDDLE + np.outer(aside + np.array([-reach, reach]) / np.cos(np.radians(skew)), way)
    return frames, Caliper.laid(Section("it", *map(tuple, ends)), frames.mean(0), spacing)


def measured(*arguments, spacing=SQUARE, **options):
    frames, caliper = laid(*arguments, spacing=spacing, **options)
    return distances(caliper.walls(frames)[0], spacing).mean()


def test_full_width_of_a_gaussian_and_of_no_vessel():
    places = np.arange(-25, 25, 0.25)
    wide, narrow = (5 + 2 * 0.5 ** ((2 * (places - 1.3) / width) ** 2) for width in (9, 4))
    profiles = np.array([wide, places, narrow, 0 * places, np.where(places == 20, np.nan, wide)])
    np.testing.assert_allclose(0.25 * full_widths(profiles), [9, np.nan, 4, np.nan, np.nan], rtol=0.01)


@pytest.mark.parametrize("profile", [flat, rounded])
@pytest.mark.parametrize(("width", "angle"), [(5, 0), (5, 37), (12, 90), (30, 45), (60, 120)])
def test_widths_at_any_angle(profile, width, angle):
    assert measured(lambda d: profile(d, width), width + 4, angle) == pytest.approx(width, rel=0.012, abs=0.12)


@pytest.mark.parametrize("drawn", [{"skew": 45}, {"aside": 7}, {"bend": 30}, {"spacing": np.array([1.0, 2.0])}])
def test_a_skewed_or_shifted_section_a_bend_and_oblong_pixels_change_nothing(drawn):
    assert measured(lambda d: rounded(d, 20), 24, **drawn) == pytest.approx(20, rel=0.012)


def test_a_background_is_taken_off():
    assert measured(lambda d: 0.4 + rounded(d, 20), 24) == pytest.approx(20, rel=0.03)


@pytest.mark.parametrize(("depth", "aside"), [(0.3, 4), (0.65, 0), (0.85, 3)])
def test_a_dark_centre_is_part_of_its_vessel(depth, aside):
    width = measured(lambda d: flat(d, 26) * (1 - depth * np.exp(-(d**2) / 50)), 26, aside=aside)
    assert width == pytest.approx(26, abs=0.6)


@pytest.mark.parametrize(("gap", "brightness", "limit"), [(1, 1, 0.6), (2, 2, 0.4), (4, 3, 0.2)])
def test_a_neighbour_is_not(gap, brightness, limit):
    width = measured(lambda d: flat(d, 12) + brightness * flat(d - 12 - gap, 12), 22)
    assert width == pytest.approx(12, abs=limit)


@pytest.mark.parametrize(
    ("scene", "reason"),
    [
        (lambda d: 0 * d, Reason.NO_VESSEL),
        (lambda d: flat(d - 9, 10) + flat(d + 9, 10), Reason.TWO_VESSELS),
        (lambda d: np.nan * d, Reason.NO_DATA),
    ],
)
def test_a_section_without_one_vessel_has_a_reason(scene, reason):
    assert laid(scene, 22)[1] == reason


def test_a_frame_without_the_vessel_or_one_of_its_edges_has_a_reason():
    frames, caliper = laid(lambda d: rounded(d, 14), 18, 0)
    frames[1], frames[2, :, :85], frames[3, :, 89] = filmed(0 * X, 1)[0], np.nan, np.nan
    walls, reasons = caliper.walls(frames)
    assert reasons.tolist() == [Reason.NONE, Reason.NO_VESSEL, Reason.NO_DATA, Reason.NONE]
    np.testing.assert_allclose(distances(walls, SQUARE), [14, np.nan, np.nan, 14], rtol=0.025)


def test_each_branch_of_a_tree_gets_one_section_and_a_blob_none():
    y, x = np.mgrid[:260, :360].astype(float)
    branches = {22: ((0, 130), (150, 130)), 15: ((150, 130), (340, 30)), 11: ((150, 130), (340, 230))}
    image = 1.0 * (np.hypot(x - 70, y - 50) < 30)
    for width, ends in (branches | {3: ((70, 130), (70, 160))}).items():
        start, way = np.array(ends[0]), np.subtract(*ends[::-1])
        share = (((x - start[0]) * way[0] + (y - start[1]) * way[1]) / (way @ way)).clip(0, 1)
        image = np.maximum(image, flat(np.hypot(x - start[0] - share * way[0], y - start[1] - share * way[1]), width))
    found = main_vessels(filmed(image).mean(0).astype(np.float32), SQUARE, np.ones(image.shape, bool))
    widths = [caliper.diameter for roi, caliper in found.items() if isinstance(roi, Section)]
    np.testing.assert_allclose(widths[:3], list(branches), rtol=0.02)
    assert max(widths[3:], default=0) < 4
    assert all(image[roi.pixels(image.shape)].min() > 0.7 for roi in found if isinstance(roi, Region))


def test_a_drawn_section_tells_wide_bright_vessels_from_thin_dark_ones():
    y = np.arange(128)[:, None] + np.zeros(128)
    image = 1 - np.exp(-(((y % 40 - 20) / 2.5) ** 2)) + np.random.default_rng(0).normal(0, 0.01, y.shape)
    on_bright, on_dark = (Section("it", (64, centre - 25), (64, centre + 25)) for centre in (40, 60))
    assert [has_dark_vessels(image, drawn) for drawn in ([], [on_dark], [on_bright])] == [True, True, False]
