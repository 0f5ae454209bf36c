"""Intervals of changes, and colours turned back into values."""

import matplotlib
import numpy as np
import pytest
from scipy import signal, stats

from pareg.measurement.colours import ColourScale
from pareg.measurement.courses import Course, Level
from pareg.measurement.maps import is_saturation


@pytest.mark.parametrize(("likeness", "widest"), [(0, 2.5), (0.7, 3)])
def test_intervals_hold_no_change_in_about_95_of_100(likeness, widest):
    rows = signal.lfilter([1], [1, -likeness], np.random.default_rng(0).normal(size=(500, 200))) + 50
    changes, lows, highs = np.transpose([Level.of(row[-30:]).percent_from(Level.of(row[40:70])) for row in rows])
    assert 0.92 < ((lows < 0) & (highs > 0)).mean() < 0.985
    assert np.median(highs - changes) < widest * changes.std()


def test_an_interval_is_welchs():
    interval = Level(12, 3 / np.sqrt(5), 4).change_from(Level(10, 1 / np.sqrt(9), 8))
    samples = [mean + spread * stats.zscore(np.arange(n), ddof=1) for mean, spread, n in ((12, 3, 5), (10, 1, 9))]
    np.testing.assert_allclose(interval, [2, *stats.ttest_ind(*samples, equal_var=False).confidence_interval()])


def test_single_frames_stay_within_their_margin():
    values = np.random.default_rng(0).normal(20, 0.4, 4000)
    percents, margin = Course("it", "diameter_px", "px", "", values, [], values).percent_of(slice(0, 1000))
    assert margin == pytest.approx(1.96 * 2, rel=0.06)
    assert (np.abs(percents - 100) < margin).mean() == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("depth", [np.uint8, np.uint16, np.float32])
def test_colours_give_back_their_values(depth):
    values = np.linspace(0.4, 1, 200)[None]
    picture = matplotlib.colormaps["turbo"]((values - 0.4) / 0.6)[..., :3]
    picture[0, :3] = [[0, 0, 0], [1, 1, 1], [1, 0, 1]]
    picture = np.moveaxis(picture * {np.uint8: 255, np.uint16: 65535}.get(depth, 1), -1, 0).astype(depth)
    found, foreign = ColourScale("turbo", 0.4, 1).decode(picture)
    np.testing.assert_allclose(found[0], np.r_[[np.nan] * 3, values[0, 3:]], atol=0.004)
    assert foreign[0].nonzero()[0].tolist() == [2]


def test_colour_maps_come_from_files_too(tmp_path):
    table = matplotlib.colormaps["viridis"](np.arange(256), bytes=True)[:, :3]
    (tmp_path / "fiji.lut").write_bytes(table.T.tobytes())
    np.savetxt(tmp_path / "matlab.csv", table / 255, delimiter=",", header="r,g,b", comments="")
    for name in ("fiji.lut", "matlab.csv"):
        found = ColourScale(str(tmp_path / name), 0, 255).decode(table.T[:, None])[0]
        np.testing.assert_allclose(found[0], np.arange(256), atol=1.01)


def test_saturations_are_known_by_name():
    assert all(map(is_saturation, ["so2", "mouse3_sO2", "StO2", "oxygenation", "sat_map"]))
    assert not any(map(is_saturation, ["flow", "hbo2", "compensated", "1"]))
