import re

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import scipy.io
import tifffile

from pareg import InputError
from pareg.io.layout import Layout, read_image
from pareg.io.stack import Stack

MOVIE = np.random.default_rng(0).integers(0, 60_000, (12, 10, 14)).astype(np.uint16)
TWO = np.stack([MOVIE, MOVIE // 2], 1)


def whole(data, **layout):
    stack = Stack(data, Layout(**layout))
    return np.concatenate([stack.read(start, start + 5) for start in range(0, len(stack), 5)])


def save(path, values, **options):
    tifffile.imwrite(path, values, **{"photometric": "minisblack", "metadata": None} | options)


def save_two(folder, name, marks):
    for t, c in np.ndindex(TWO.shape[:2]):
        save(folder / name.format(t=t + 1, c=marks[c]), TWO[t, c])


@pytest.mark.parametrize("cuts", [[5, 10], [6], [11], [1, 7]])
@pytest.mark.parametrize("options", [{}, {"imagej": True, "metadata": {"axes": "TYX"}}, {"compression": "zlib"}])
@pytest.mark.parametrize("names", [["r_9", "r_10", "r_11"], ["r", "r_1", "r_2"], ["r", "r_X2", "r_X3"]])
def test_a_split_recording_is_one_movie(tmp_path, cuts, options, names):
    for name, part in zip(names, np.split(MOVIE, cuts), strict=False):
        save(tmp_path / f"{name}.tif", part, **options)
    np.testing.assert_array_equal(whole(tmp_path), MOVIE)


def test_equal_parts_can_be_volumes_or_frames(tmp_path):
    for number, part in enumerate(np.split(MOVIE, 2)):
        save(tmp_path / f"{number}.tif", part)
    assert "give --axes TZYX" in Stack(tmp_path).notes[0]
    np.testing.assert_array_equal(whole(tmp_path, axes="TZYX"), MOVIE.reshape(2, 6, 10, 14))


def test_each_example_in_a_refusal_can_be_read(tmp_path):
    for t, pair in enumerate(TWO):
        save(tmp_path / f"{t}.tif", pair)
    with pytest.raises(InputError, match="such as TZYX or TCYX or TYX"):
        Stack(tmp_path)
    assert [whole(tmp_path, axes=axes).shape[0] for axes in ("TZYX", "TCYX", "TYX")] == [12, 12, 24]


def test_matlab_parts_follow_each_other_along_their_last_axis(tmp_path):
    for number, part in enumerate(np.split(MOVIE, [7])):
        scipy.io.savemat(tmp_path / f"{number}.mat", {"pa": np.moveaxis(part, 0, -1)})
    np.testing.assert_array_equal(whole(tmp_path, axes="YXT"), MOVIE)


@pytest.mark.parametrize(
    ("name", "marks"),
    [("run_Cycle01_Ch{c}_{t:06}.tif", "12"), ("t{t}_c{c}.tif", "01"), ("{c}nm_{t}.tif", (532, 1064))],
)
def test_channels_in_the_names_are_channels(tmp_path, name, marks):
    save_two(tmp_path, name, marks)
    np.testing.assert_array_equal(whole(tmp_path), TWO)
    np.testing.assert_array_equal(whole(tmp_path, interleaved=2), TWO)
    assert Stack(tmp_path).plane_axes == "C"


def test_slices_in_the_names_are_slices(tmp_path):
    save_two(tmp_path, "z{c}_t{t}.tif", "01")
    np.testing.assert_array_equal(whole(tmp_path), TWO)
    assert Stack(tmp_path).plane_axes == "Z"


@pytest.mark.parametrize(
    ("name", "marks"),
    [("Chan{c}_{t}.tif", "AB"), ("pos{c}_{t}.tif", "01"), ("{t}_{c}.tif", (532, 558)), ("{t}.{c}", ("tif", "tiff"))],
)
def test_other_series_are_refused_with_advice_that_works(tmp_path, name, marks):
    save_two(tmp_path, name, marks)
    with pytest.raises(InputError, match=str(marks[1])) as refusal:
        Stack(tmp_path)
    pattern = re.search(r':([^: ]+)"', str(refusal.value))[1]
    np.testing.assert_array_equal(whole(f"{tmp_path}:{pattern}"), MOVIE)


@pytest.mark.parametrize("name", [lambda t: f"12_00_{t // 5}_{t % 5 * 200 + t}", lambda t: "abcdefghijkl"[t]])
def test_clock_times_and_plain_names_only_give_the_order(tmp_path, name):
    for t, frame in enumerate(MOVIE):
        save(tmp_path / f"{name(t)}.tif", frame)
    np.testing.assert_array_equal(whole(tmp_path), MOVIE)


def test_other_files_and_gaps_are_named(tmp_path):
    for t, frame in enumerate(MOVIE):
        save(tmp_path / f"f{t + (t > 4)}.tif", frame)
    save(tmp_path / "AVG_f.tif", MOVIE[0])
    PIL.Image.new("L", (4, 4)).save(tmp_path / "preview.jpg")
    np.testing.assert_array_equal(whole(tmp_path, close_gaps=True), MOVIE)
    gap, others = Stack(tmp_path, Layout(close_gaps=True)).notes
    assert "missing after f4.tif" in gap and others.endswith("left out: AVG_f.tif, preview.jpg")
    save(tmp_path / "f7.tif", MOVIE[0, :5])
    with pytest.raises(InputError, match=r"f7.tif is \(5, 14\)"):
        Stack(tmp_path)


@pytest.mark.parametrize("name", ["t{t}_ch{c}.tif", "ch{c}_{t}_at_{t}007.tif"])
def test_lost_frames_keep_their_places_in_time(tmp_path, name):
    save_two(tmp_path, name, "12")
    for t, c in np.ndindex(2, 2):
        (tmp_path / name.format(t=t + 4, c=c + 1)).unlink()
    np.testing.assert_array_equal(whole(tmp_path), TWO * ~np.isin(range(12), [3, 4])[:, None, None, None])
    with pytest.raises(InputError, match=r"missing after .*--close-gaps"):  # in a scan they would be slices
        read_image(tmp_path)


def test_a_jump_to_another_session_is_no_gap(tmp_path):
    for t, frame in enumerate(MOVIE):
        save(tmp_path / f"f{t + 100 * (t > 5)}.tif", frame)
    np.testing.assert_array_equal(whole(tmp_path), MOVIE)


@pytest.mark.parametrize("samples", [2, 3, 4])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_png_keeps_its_bits_and_drops_alpha(tmp_path, samples, dtype):
    planes = MOVIE[:samples].astype(dtype)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.moveaxis(planes, 0, -1).copy()))
    image = read_image(tmp_path / "a.png")
    np.testing.assert_array_equal(image.values, planes[:3] if samples > 2 else planes[0], strict=True)
    assert (image.kind == "colour", bool(image.notes)) == (samples > 2, samples != 3)


def test_an_animated_png_is_a_movie(tmp_path):
    first, *rest = map(PIL.Image.fromarray, MOVIE.astype("u1"))
    first.save(tmp_path / "a.png", save_all=True, append_images=rest)
    np.testing.assert_array_equal(whole(tmp_path / "a.png"), MOVIE.astype("u1"))


def test_recordings_with_unrelated_names_are_not_put_end_to_end(tmp_path):
    save(tmp_path / "ChanA.tif", MOVIE)
    save(tmp_path / "ChanB.tif", MOVIE)
    with pytest.raises(InputError, match=r"ChanA.tif, ChanB.tif may be separate"):
        Stack(tmp_path)
    assert len(Stack(f"{tmp_path}:*.tif")) == 24


def test_parts_that_call_their_frames_channels_are_asked_about(tmp_path):
    for number in range(2):
        save(tmp_path / f"{number}.tif", np.r_[MOVIE, MOVIE], imagej=True, metadata={"axes": "CYX"})
    with pytest.raises(InputError, match="give --axes TYX"):
        Stack(tmp_path)
    np.testing.assert_array_equal(whole(tmp_path, axes="TYX"), np.tile(MOVIE, (4, 1, 1)))
