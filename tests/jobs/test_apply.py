import json

import h5py
import numpy as np
import pytest
import tifffile
from scipy import ndimage

import pareg
from pareg.io.formats import write_image
from pareg.io.layout import read_image
from pareg.io.tables import read_table


def test_the_moving_image_gives_the_registered_one(pair, registered):
    out, result = registered
    np.testing.assert_array_equal(pareg.apply(out, pair.files[1], device="cpu").values, result.registered.values)
    np.testing.assert_array_equal(pareg.apply(out, pair.moving.values, device="cpu").values, result.registered.values)


@pytest.mark.parametrize("inverse", [False, True])
def test_points_land_on_the_warped_blob(pair, registered, tmp_path, inverse):
    grid, point = pair.fixed.grid, np.array([100.0, 80.0, 35.0])
    blob = np.exp(-((grid.points() - point) ** 2).sum(-1) / 12).astype(np.float32)
    warped = pareg.apply(registered[0], pareg.Image(blob, grid), inverse=inverse).values
    (tmp_path / "points.csv").write_text("name,x,y,z\n=cmd(),100,80,35\n")
    pareg.apply(registered[0], tmp_path / "points.csv", tmp_path / "moved.csv", inverse=inverse)
    table = read_table(tmp_path / "moved.csv", "xyz")
    assert np.linalg.norm(table.numbers("xyz")[0] - point) > 2
    np.testing.assert_allclose(table.numbers("xyz")[0], grid.to_points(ndimage.center_of_mass(warped)), atol=0.15)
    assert table.texts("name") == ["'=cmd()"]


def test_labels_stay_labels_by_default(pair, registered, tmp_path):
    labels = (np.digitize(pair.moving.values, [0.03, 0.1]) * 7).astype(np.int16)
    write_image(tmp_path / "labels.nrrd", pareg.Image(labels, pair.moving.grid))
    pareg.apply(registered[0], tmp_path / "labels.nrrd", tmp_path / "moved.nii.gz")
    moved = read_image(tmp_path / "moved.nii.gz").values
    assert (moved.dtype, np.unique(moved).tolist()) == (np.int16, [0, 7, 14])


@pytest.mark.parametrize("threads", [1, 2])
def test_saved_motion_reproduces_the_movie_exactly(movie, stabilized, tmp_path, threads):
    pareg.apply(stabilized, movie.frames, tmp_path / "again.tif", threads=threads, device="cpu")
    assert (tmp_path / "again.tif").read_bytes() == (stabilized / "registered.tif").read_bytes()
    np.testing.assert_array_equal(
        pareg.apply(stabilized, movie.so2, device="cpu"), tifffile.imread(stabilized / "registered_so2.tif")
    )


def test_a_stack_comes_back_from_the_inverse(movie, stabilized):
    y = movie.tissue[:, 0]
    back = pareg.apply(
        stabilized, pareg.apply(stabilized, y, interpolation="linear"), inverse=True, interpolation="linear"
    )
    assert np.abs(back - y)[:, 30:-30, 40:-40].max() < 0.1


def test_movie_points_follow_their_tissue_both_ways(movie, stabilized, tmp_path):
    rows = [(3, 100, 60), (3, 101, 60), (8, 251, 90)]
    (tmp_path / "raw.csv").write_text("frame,x,y\n" + "".join(f"{t},{x},{y}\n" for t, x, y in rows))
    moved = pareg.apply(stabilized, tmp_path / "raw.csv", tmp_path / "still.csv")
    still = pareg.apply(stabilized, movie.tissue, axes="TCYX", interpolation="linear")
    for (t, x, y), (u, v) in zip(rows, moved, strict=True):
        found = [ndimage.map_coordinates(plane, [[v], [u]], order=1)[0] for plane in still[t]]
        np.testing.assert_allclose(found, movie.tissue[t, :, y, x], atol=0.1)
    np.testing.assert_allclose(
        pareg.apply(stabilized, tmp_path / "still.csv", inverse=True), np.array(rows)[:, 1:], atol=0.01
    )


def test_mismatched_input_is_refused(pair, movie, registered, stabilized, tmp_path):
    far = pareg.Grid(pair.moving.grid.shape, pair.moving.grid.affine + np.outer([900, 0, 0, 0], [0, 0, 0, 1]))
    for folder, data, cause in [
        (stabilized, movie.frames[:5], "has 5 frames"),
        (registered[0], movie.frames[0], "moving image was"),
        (registered[0], pareg.Image(pair.moving.values, far), "wholly outside"),
        (tmp_path, movie.frames, "no pareg result"),
    ]:
        with pytest.raises(pareg.InputError, match=cause):
            pareg.apply(folder, data)


def test_results_of_a_newer_version_are_refused(movie, registered, stabilized, tmp_path):
    for source, name in ((stabilized, "motion.h5"), (stabilized, "metrics.json")):
        (tmp_path / name).write_bytes((source / name).read_bytes())
    with h5py.File(tmp_path / "motion.h5", "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(pareg.InputError, match="newer pareg"):
        pareg.apply(tmp_path, movie.frames)
    (tmp_path / "metrics.json").write_bytes((registered[0] / "metrics.json").read_bytes())
    (tmp_path / "grids.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(pareg.InputError, match="newer pareg"):
        pareg.apply(tmp_path, movie.frames)
