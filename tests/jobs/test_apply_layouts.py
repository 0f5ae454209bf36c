"""What a result takes from a further file, and what from the options that it was made with."""

import numpy as np
import pytest
import scipy.io
import tifffile

from pareg import Grid, Image
from pareg.core.deformation import Deformation
from pareg.io.formats import write_image
from pareg.io.inputs import Input
from pareg.io.layout import Layout
from pareg.jobs.alignment import Alignment

GRID = Grid.regular((20, 24), 0.5)


def shift(scan, mm=1):
    """Along x, for a scan that was registered with --spacing 0.5."""
    source = Input.of("moving", scan, Layout(spacing=0.5))
    return Alignment(
        Deformation.from_function(lambda points: np.add(points, [mm, 0]), GRID), (GRID, GRID), (source,) * 2, "ok"
    )


def ramp(path, shape, spacing):
    """Each pixel holds its column."""
    write_image(path, Image(np.indices(shape, "f4")[1], Grid.regular(shape, spacing)))
    return path


@pytest.mark.parametrize(
    ("shape", "spacing", "column"),
    [((10, 12), 2, 1.5), ((20, 24), None, 6), ((20, 24), 1, 6)],
    ids=["its own", "none", "the one that was corrected"],
)
def test_a_files_own_spacing_wins(tmp_path, shape, spacing, column):
    result = shift(ramp(tmp_path / "scan.nii", GRID.shape, 1))
    moved = result.apply(ramp(tmp_path / "a.nii", shape, spacing), interpolation="linear")
    assert moved.values[4, 4] == pytest.approx(column, abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"imagej": True, "metadata": {"axes": "TYX", "finterval": 0.5}}])
def test_a_movie_stays_a_movie(tmp_path, options):
    movie = np.random.default_rng(0).integers(0, 999, (30, *GRID.shape)).astype("u2")
    tifffile.imwrite(tmp_path / "a.tif", movie, **options)
    shift(movie[0]).apply(tmp_path / "a.tif", tmp_path / "b.tif")
    with tifffile.TiffFile(tmp_path / "b.tif") as file:
        assert (file.series[0].axes, file.imagej_metadata.get("finterval")) == ("TYX", 0.5 if options else None)
        np.testing.assert_array_equal(file.asarray()[..., :-2], movie[..., 2:])


def test_files_in_the_scans_space_follow_it_where_an_earlier_release_placed_it(tmp_path):
    centred = Grid(GRID.shape, GRID.affine - [[0, 0, 5], [0, 0, 4], [0, 0, 0]])
    for name in ("scan.nii", "a.nii"):
        write_image(tmp_path / name, Image(np.indices(GRID.shape, "f4")[1], centred))
    assert shift(tmp_path / "scan.nii").apply(tmp_path / "a.nii").values[4, 4] == pytest.approx(6, abs=1e-4)


def test_labels_in_the_scans_own_file_stay_labels(tmp_path):
    labels = 7 * (np.indices(GRID.shape)[1] > 9).astype("u1")
    scipy.io.savemat(file := tmp_path / "scan.mat", {"pa": np.indices(GRID.shape, "f4")[1] ** 2, "labels": labels})
    result = shift(f"{file}:pa", 0.25)
    result.own_interpolation = lambda: "cubic"
    np.testing.assert_array_equal(*(result.apply(f"{file}:pa", interpolation=how).values for how in (None, "cubic")))
    assert np.unique(result.apply(f"{file}:labels").values).tolist() == [0, 7]
