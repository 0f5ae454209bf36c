"""The accuracy of `measure` on made movies: python benchmarks/measuring_movies.py"""

import numpy as np
from scipy import ndimage, signal

import pareg
from pareg.core.rois import Region, Section
from pareg.jobs.measure_movie import follow_movie
from pareg.measurement.courses import Level

SIDE, FRAMES, LINE_RATE = 256, 24, 2036.0
EXTINCTION = np.array([[43876, 40584], [33456, 54164]])
"""Of oxy- and deoxyhaemoglobin at 532 and 558 nm."""


def bed(rng: np.random.Generator, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    web = 0.5 * np.exp(-((ndimage.gaussian_filter(rng.normal(size=(2 * SIDE,) * 2), 5) / 0.012) ** 2))
    return ndimage.map_coordinates(web, [y + SIDE / 2, x + SIDE / 2], order=1)


def diameters(width: float, angle: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Measured and true, of a vessel that widens by a quarter under a tremor of 2 px at 2 to 15 Hz."""
    time = np.arange(FRAMES * SIDE).reshape(FRAMES, 1, SIDE) / LINE_RATE
    waves = zip(rng.uniform(2, 15, (8, 2, 1, 1, 1)), rng.uniform(0, 7, (8, 2, 1, 1, 1)), strict=True)
    shifts = sum(np.sin(2 * np.pi * hertz * time + phase) for hertz, phase in waves)
    y, x = np.indices((SIDE, SIDE))[:, None] + shifts
    y += 2.5 * (np.arange(SIDE) % 2)
    way, truth = np.array([np.cos(angle), np.sin(angle)]), width * np.linspace(1, 1.25, FRAMES)
    truth *= min(60 / truth[-1], 1)
    distance = (x - SIDE / 2) * way[0] + (y - SIDE / 2) * way[1]
    clean = 0.5 ** ((2 * distance / truth[:, None, None]) ** 4) + bed(rng, y, x) * (abs(distance) > 0.8 * width + 8)
    frames = np.hypot(
        clean * rng.gamma(25, 1 / 25, y.shape) + rng.normal(0, 0.035, y.shape), rng.normal(0, 0.035, y.shape)
    )
    ends = SIDE / 2 - shifts[::-1, 0, 0, SIDE // 2] + np.outer([-1, 1], way) * (truth[-1] + 4)
    found = follow_movie(pareg.stabilize(frames.astype("f4")), [Section("it", tuple(ends[0]), tuple(ends[1]))])
    return found.courses[0].values, truth


def saturations(so2: float, contrast: float, rng: np.random.Generator) -> np.ndarray:
    """In a region of 7 by 40 pixels, from A-lines whose pulses are `contrast` times the noise at 532 nm."""
    y, x = np.indices((96, 128))[:, None] + rng.normal(0, 1, (2, 8, 1, 1)) * (np.arange(8) > 0)[:, None, None]
    blood = np.maximum(bed(rng, y, x), 0.5 ** (((y - 48) / 8) ** 4))
    time, energies = np.arange(32)[:, None, None] - 14 - x[:, None] / 50, np.array([1, 0.6])
    spectrum = EXTINCTION @ [so2, 1 - so2] * energies
    pulses = (blood[:, None] * np.exp(-(time**2) / 12) * np.sin(1.7 * time))[:, :, None] * spectrum[:, None, None]
    raw = (pulses * 20 * contrast / spectrum[0] + rng.normal(2048, 20, pulses.shape)).astype("u2")
    saved = pareg.stabilize(raw, axes="TZCYX", wavelengths=(532, 558), energies=energies)
    region = Region("it", (np.array([[44, 44], [84, 44], [84, 51], [44, 51]]) + 0.5,))
    return next(course.values for course in follow_movie(saved, [region]).courses if course.quantity == "so2")


def print_diameters(rng: np.random.Generator) -> None:
    for width in (5, 10, 20, 40, 60):
        found, truth = np.concatenate([diameters(width, np.radians(a), rng) for a in (0, 30, 45, 60, 90)], 1)
        errors, within = found / truth - 1, np.abs(found - truth) <= np.maximum(0.03 * truth, 0.3)
        print(
            f"{truth.min():.0f} to {truth.max():.0f} px: mean error {np.nanmean(errors):+.1%}, deviation "
            f"{np.nanstd(errors):.1%}, {within.sum()} of {len(found)} in 3% or 0.3 px, {np.isnan(found).sum()} empty"
        )


def print_saturations(rng: np.random.Generator) -> None:
    for contrast in (50, 20, 10):
        errors = np.concatenate([saturations(so2, contrast, rng) - so2 for so2 in (0.6, 0.98)])
        figures = f"{np.nanmean(errors):+.3f}, deviation {np.nanstd(errors):.3f}, {np.isnan(errors).sum()} empty"
        print(f"pulses of {contrast} times the noise: sO2 {figures}")


def print_intervals(rng: np.random.Generator) -> None:
    for count in (5, 10, 30):
        for likeness in (0, 0.5, 0.8):
            rows = signal.lfilter([1], [1, -likeness], rng.normal(size=(2000, 300)))
            _, low, high = np.transpose(
                [Level.of(row[-count:]).change_from(Level.of(row[50:][:count])) for row in rows]
            )
            print(
                f"{count} frames, correlation {likeness}: the interval holds 0 in {((low < 0) & (high > 0)).mean():.0%}"
            )


if __name__ == "__main__":
    for part in (print_diameters, print_saturations, print_intervals):
        part(np.random.default_rng(0))
