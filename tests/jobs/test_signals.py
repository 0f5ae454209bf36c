"""From A-lines and wavelengths to sO2. The made signals use extinctions that are written out here."""

import csv
import json

import numpy as np
import pytest
import tifffile
from scipy import ndimage, signal

import pareg
from pareg.core.alines import ALines, background_offsets, peak_depths, weakest_signal
from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.core.image import Image
from pareg.core.rois import Region
from pareg.io.layout import Layout, read_image
from pareg.io.signals import Signals, scan_amplitudes, scan_maps, unmixing_for
from pareg.io.stack import Stack
from pareg.jobs.measure_movie import follow_movie

EXTINCTION = {532: (43876, 40584), 558: (33456, 54164), 700: (290, 1794.28), 800: (816, 761.72), 850: (1058, 691.32)}
ARTERY, VEIN, FRAMES, SAMPLES, OFFSET = 0.97, 0.62, 6, 32, 2048
CORES = {"artery": np.s_[17:24, 12:84], "vein": np.s_[42:49, 12:84]}


def absorption(so2, *wavelengths):
    return np.array([EXTINCTION[nm][0] * so2 + EXTINCTION[nm][1] * (1 - so2) for nm in wavelengths])


def pulse(time):
    return np.exp(-((time / 2.5) ** 2) / 2) * np.sin(1.7 * time)


@pytest.fixture(scope="module")
def scan():
    """Pulses (T, Z, C, Y, X) at 532 and 558 nm from two vessels in a bed, the vein deeper than the artery."""
    rng = np.random.default_rng(0)
    bed = ndimage.gaussian_filter(rng.normal(size=(64, 96)), 2).clip(0) * 3
    y, x = np.indices(bed.shape)
    bed, frames = bed * (np.abs(y - 45) > 12), []
    for shift in (0, 1, -1, 2, 0, -2):
        artery, vein = (0.5 ** (((y + shift - centre) / half) ** 4) for centre, half in ((20, 6), (45, 8)))
        blood = np.maximum(np.roll(bed, -shift, 0), np.maximum(artery, 0.7 * vein))
        so2, depth = np.where(y + shift < 32, ARTERY, VEIN), np.where(y + shift < 32, 11, 19) + x / 48
        frames.append(pulse(np.arange(SAMPLES)[:, None, None] - depth)[:, None] * blood * absorption(so2, 532, 558))
    return np.array(frames) / 50


def digitized(pulses, noise=12):
    return (pulses + np.random.default_rng(1).normal(OFFSET, noise, pulses.shape)).round().clip(0, 4095).astype("<u2")


def so2_of(signals):
    amplitudes = signals.projections(0, len(signals.stack))
    return [signals.unmixing(np.nanmean(amplitudes[:, :, *core], (0, 2, 3)))[0] for core in CORES.values()]


def test_envelopes_are_those_of_the_analytic_signal(scan):
    raw = digitized(scan[:1])
    alines = ALines.of(raw)
    assert alines.bipolar
    expected = np.abs(signal.hilbert(raw - raw.mean(1, keepdims=True), axis=1))
    np.testing.assert_allclose(alines.envelope(raw), expected, atol=0.01)
    depths = peak_depths(alines.envelope(raw).sum(2))[0]
    assert np.abs(depths[20] - 11 - np.arange(96) / 48).mean() < 0.15


def test_amplitudes_are_not_taken_for_pulses_and_lose_only_an_offset(scan):
    envelope = ALines.of(raw := digitized(scan[:1])).envelope(raw)
    for offset in (0, 500):
        alines = ALines.of(envelope + offset)
        assert not alines.bipolar
        np.testing.assert_allclose(alines.offsets, offset, atol=30 * bool(offset))
    tissue_and_air = np.where(np.arange(SAMPLES)[:, None] < np.arange(SAMPLES) / 2, [-1000, 1000] * 16, 0)
    assert not ALines.of(tissue_and_air[None, :, None]).bipolar


def test_noise_is_too_weak_and_faint_vessels_without_noise_are_not():
    rng, vessels = np.random.default_rng(0), np.zeros((200, 200))
    vessels[20:40], vessels[80:90] = 100, 10
    for noise in (np.abs(rng.normal(size=(200, 200))), rng.rayleigh(size=(30, 200, 200)).max(0), 0):
        for padded in (False, True):
            image = np.pad(np.maximum(vessels, noise), 150 * padded)
            kept = image > weakest_signal(image)
            assert kept.sum() == pytest.approx((vessels > 0).sum(), rel=0.02)


@pytest.fixture(scope="module")
def frames(scan):
    """Amplitudes (T, C, Y, X) with rectified noise, as a scanner that projects each A-line saves them."""
    envelopes = np.abs(signal.hilbert(scan, axis=1)).max(1)
    return np.abs(envelopes + np.random.default_rng(3).normal(0, 8, envelopes.shape))


def test_an_offset_in_frames_leaves_so2_as_it_is(frames, tmp_path):
    np.save(tmp_path / "movie.npy", (frames + OFFSET).astype("<u2"))
    out = tmp_path / "out"
    result = pareg.stabilize(tmp_path / "movie.npy", out, axes="TCYX", wavelengths=(532, 558), report=False)
    assert np.nanmean(result.map("so2")[:, *CORES["artery"]]) == pytest.approx(ARTERY, abs=0.01)
    boxes = [{"name": name, "box": [[x.start, y.start], [x.stop - 1, y.stop - 1]]} for name, (y, x) in CORES.items()]
    (tmp_path / "rois.json").write_text(json.dumps(boxes))
    rows = pareg.measure(out, rois=tmp_path / "rois.json").summary
    assert [row["last"] for row in rows if row["quantity"] == "so2"] == pytest.approx([ARTERY, VEIN], abs=0.01)


@pytest.mark.parametrize("padding", [0, 21])
def test_an_offset_in_a_scan_leaves_so2_as_it_is(frames, padding):
    values = np.pad(np.moveaxis(frames[[0] * 16], 1, 0) * [[[[1]]], [[[0.8]]]] + 300, [(0, 0)] * 3 + [(0, padding)])
    layout = Layout(wavelengths=(532, 558), energies=(1, 0.8))
    amplitudes = scan_amplitudes(Image(values, Grid.regular(values.shape[1:])), layout)
    so2 = scan_maps(amplitudes, layout)["so2"].values
    assert [so2[:, *core].mean() for core in CORES.values()] == pytest.approx([ARTERY, VEIN], abs=0.01)
    assert not amplitudes.values[..., 96:].any()


def test_only_a_flat_floor_that_all_wavelengths_share_is_an_offset(frames):
    channels = np.moveaxis(frames, 1, 0)
    tissue = 400 * np.exp(3 * ndimage.gaussian_filter(np.random.default_rng(4).normal(size=(64, 96)), 4))
    spectrum = np.reshape([1, 0.8], (2, 1, 1, 1))
    for clean in (channels, channels + tissue * spectrum, channels + tissue, channels * (channels > 500)):
        assert not background_offsets(clean).any()
    uneven = channels + OFFSET * spectrum
    with pytest.raises(InputError, match="--signal amplitude"):
        background_offsets(uneven)
    signals = Signals(Stack(uneven, Layout("CTYX", wavelengths=(532, 558), signal="amplitude")))
    np.testing.assert_allclose(signals.projections(0, 1)[0], uneven[:, 0], rtol=1e-6)


def test_unmixing_recovers_both_concentrations():
    so2 = np.array([0, 0.3, 1])
    found, total = unmixing_for(Layout(wavelengths=(850, 700, 800)), 3, "")(2e-3 * absorption(so2, 850, 700, 800))
    np.testing.assert_allclose(found, so2, atol=1e-5)
    np.testing.assert_allclose(total, 2, rtol=1e-5)


@pytest.mark.parametrize("delay", [0, 6])
def test_so2_is_not_biased_by_noise_or_a_delay_between_wavelengths(scan, delay):
    pulses = scan[[0] * 8] * [[[1]], [[0.5]]]  # plain maxima read 0.05 to 0.06 too low
    pulses[:, :, 1] = np.roll(pulses[:, :, 1], delay, 1)
    signals = Signals(Stack(digitized(pulses, 40), Layout("TZCYX", wavelengths=(532, 558), energies=(1, 0.5))))
    np.testing.assert_allclose(so2_of(signals), [ARTERY, VEIN], atol=0.015)


@pytest.mark.parametrize("turn", ["pulse", "line", "frame"])
@pytest.mark.parametrize("backwards", [False, True])
def test_wavelengths_take_turns_with_an_energy_for_each_pulse(scan, tmp_path, turn, backwards):
    energies = np.random.default_rng(2).uniform(0.7, 1.3, (2, 1, 2, 64, 96)) * [[[1]], [[0.6]]]
    energies[0, 0, 1, 20, 30] = 0
    values = digitized(scan[:2] * energies)
    if backwards and turn != "pulse":
        for stored in (values, energies):
            stored[:, :, 1] = np.flip(stored[:, :, 1], -2 if turn == "line" else -1)
    order, shape, said = {
        "pulse": ("txycz", (2, 96, 128), {"interleaved_along": "Y"}),
        "line": ("txcyz", (2, 192, 64), {"interleaved_along": "X"}),
        "frame": ("tcxyz", (4, 96, 64), {"interleaved": 2}),
    }[turn]
    np.save(tmp_path / "energies.npy", np.einsum(f"tzcyx->{order}", energies).ravel())
    layout = Layout("TXYZ", wavelengths=(532, 558), energies=tmp_path / "energies.npy", **said)
    signals = Signals(Stack(np.einsum(f"tzcyx->{order}", values).reshape(*shape, SAMPLES), layout))
    np.testing.assert_allclose(so2_of(signals), [ARTERY, VEIN], atol=0.008)
    amplitudes = signals.projections(0, 1)[0]
    assert np.argwhere(np.isnan(amplitudes)).tolist() == [[1, 20, 30]]
    assert np.nanstd(amplitudes[1, 20]) < 0.05 * np.nanmean(amplitudes[1, 20])


def test_a_raw_file_gives_so2_in_two_commands(scan, command, tmp_path):
    stored = np.einsum("tzcyx->txycz", digitized(scan * [[[1]], [[0.8]]])).copy()
    stored[:, 1::2] = stored[:, 1::2, ::-1]
    stored[1::2] = stored[1::2, ::-1]
    (tmp_path / "scan.bin").write_bytes(bytes(range(256)) + stored.tobytes())
    file = ["--header", 256, "--shape", *stored.shape, "--dtype", "uint16", "--axes", "TXYCZ"]
    signals = ["--wavelengths", 532, 558, "--energies", 1, 0.8, "--spacing", 0.005, 0.005, 0.003]
    out = tmp_path / "out"
    assert command("stabilize", tmp_path / "scan.bin", "-o", out, "--no-report", *file, *signals)[0] == 0
    so2, depth, envelope = (tifffile.imread(out / f"{name}.tif") for name in ("so2", "depth", "envelope"))
    assert envelope.shape == scan.shape
    np.testing.assert_allclose([np.median(so2[:, *core]) for core in CORES.values()], [ARTERY, VEIN], atol=0.01)
    np.testing.assert_allclose([depth[:, *core].mean() for core in CORES.values()], [0.036, 0.06], atol=0.0005)
    assert np.isnan(so2[:, np.abs(scan[0]).max((0, 1)) < 1]).mean() > 0.9

    boxes = [{"name": name, "box": [[x.start, y.start], [x.stop, y.stop]]} for name, (y, x) in CORES.items()]
    (tmp_path / "rois.json").write_text(json.dumps([*boxes, {"name": "vein", "line": [[48, 30], [48, 60]]}]))
    assert command("measure", out, "--rois", tmp_path / "rois.json")[0] == 0
    with (out / "measurements/measurements.csv").open(encoding="utf-8-sig") as table:
        rows = list(csv.DictReader(table))

    def values(quantity):
        return np.array([row["value"] for row in rows if row["quantity"] == quantity], float).reshape(-1, FRAMES).T

    np.testing.assert_allclose(values("so2"), [[ARTERY, VEIN]] * FRAMES, atol=0.01)
    np.testing.assert_allclose(values("diameter_mm_558nm"), 0.08, rtol=0.03)
    ratios = values("intensity_558nm") / values("intensity_532nm")
    np.testing.assert_allclose(ratios[0], np.divide(*absorption(np.array([ARTERY, VEIN]), 558, 532)), rtol=0.01)


def so2_courses(raw, **options):
    saved = pareg.stabilize(raw, axes="TZCYX", wavelengths=(532, 558), **options)
    corners = {
        name: [[x.start, y.start], [x.stop, y.start], [x.stop, y.stop], [x.start, y.stop]]
        for name, (y, x) in CORES.items()
    }
    places = [Region(name, (np.array(outline) - 0.5,)) for name, outline in corners.items()]
    return saved, [course for course in follow_movie(saved, places).courses if course.quantity == "so2"]


def test_maps_in_memory_are_saved_with_their_spacing(scan, tmp_path):
    so2_courses(digitized(scan[:2]), spacing=(0.005, 0.005, 0.003))[0].save(tmp_path / "out", report=False)
    with tifffile.TiffFile(tmp_path / "out/envelope.tif") as file:
        assert file.imagej_metadata["spacing"] == pytest.approx(3)


def test_clipped_pulses_give_no_so2(scan):
    saved, (artery, vein) = so2_courses(digitized(2.7 * scan[[0] * 3] * (np.arange(64) < 32)[:, None] + scan[[0] * 3]))
    assert np.isnan(saved.map("so2")[:, 20, 5:-5]).all()
    assert not (np.abs(artery.values - ARTERY) > 0.02).any()
    np.testing.assert_allclose(vein.values, VEIN, atol=0.015)


def test_wavelengths_are_aligned_if_the_tissue_moved_between_their_frames(scan):
    pulses = np.stack([scan[[0, 0, 1, 2], :, 0], scan[[0, 3, 5, 1], :, 1]], 2)
    errors = [
        np.nanmean(np.abs(pareg.stabilize(raw, axes=axes, wavelengths=(532, 558)).map("so2")[1:, 13:28, 8:-8] - ARTERY))
        for axes, raw in (("TZCYX", digitized(pulses)), ("TZYXC", np.moveaxis(digitized(pulses), 2, -1)))
    ]
    assert errors[0] < errors[1] / 3, errors


def test_volumes_at_several_wavelengths_give_so2_of_both_visits(tmp_path):
    rng = np.random.default_rng(0)
    blood = (ndimage.gaussian_filter(rng.normal(size=(32, 44, 44)), 2) * 20 - 0.8).clip(0)
    for name, so2, shift in (("fixed", 0.9, 0), ("moving", 0.6, 2)):
        volume = (
            np.roll(blood, shift, 2) * absorption(so2, 700, 800, 850)[:, None, None, None] * [[[[2]]], [[[1]]], [[[1]]]]
        )
        np.save(tmp_path / f"{name}.npy", np.abs(volume + rng.normal(0, 5, volume.shape)).astype("f4"))
    options = {"axes": "CZYX", "wavelengths": [700, 800, 850], "energies": [2, 1, 1], "report": False, "patches": 600}
    pareg.register(tmp_path / "fixed.npy", tmp_path / "moving.npy", tmp_path / "out", **options)
    for name, so2 in (("fixed_so2", 0.9), ("so2", 0.6)):
        found = read_image(tmp_path / f"out/{name}.nii").values[3:-3, 3:-3, 3:-3]
        assert (np.abs(found[blood[3:-3, 3:-3, 3:-3] > 0.4] - so2) < 0.03).mean() > 0.95
        assert np.isnan(found[blood[3:-3, 3:-3, 3:-3] == 0]).mean() > 0.95
    assert read_image(tmp_path / "out/fixed_hbt.nii").values.max() == pytest.approx(1000 * blood.max(), rel=0.02)


def test_a_table_of_ones_own_reaches_other_wavelengths(tmp_path):
    (tmp_path / "mine.csv").write_text("nm;HbO2;Hb\n1064;700;50\n532;43876;40584\n")
    unmixing = unmixing_for(Layout(wavelengths=(532, 1064), extinction=tmp_path / "mine.csv"), 2, "")
    assert unmixing(np.array([42230, 375]))[0] == pytest.approx(0.5, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--wavelengths", 532, 558, 570], "2 channel(s) for 3"),
        (["--wavelengths", 532, 1064], "--extinction"),
        (["--wavelengths", 532, 532], "told apart"),
        (["--wavelengths", 532, 558, "--energies", 1, 0], "positive number"),
        (["--signal", "rf"], "A-lines"),
    ],
)
def test_signals_that_cannot_be_unmixed_are_refused(refused, tmp_path, options, cause):
    np.save(tmp_path / "movie.npy", np.ones((3, 2, 32, 32)))
    assert cause in refused("stabilize", tmp_path / "movie.npy", "-o", tmp_path / "out", "--axes", "TCYX", *options)
