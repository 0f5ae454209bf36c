import errno

import numpy as np
import pytest

from pareg import Grid, Image
from pareg.core.deformation import Deformation
from pareg.io import itk_files
from pareg.io.displacement import FIELD_FORMATS, write_field
from pareg.io.formats import WRITABLE, write_image
from pareg.io.layout import Layout, read_image
from pareg.io.stack import Stack
from pareg.io.stack_writer import stack_writer
from pareg.io.tables import write_table

VALUES = np.random.default_rng(0).integers(0, 60_000, (6, 100, 140)).astype(np.uint16)
IMAGE = Image(VALUES[0], Grid.regular(VALUES.shape[1:], (0.1, 0.2)))


def movie(path):
    with stack_writer(path, Stack(VALUES)) as append:
        append(VALUES[:2])
        append(VALUES[2:])


def field(path):
    write_field(path, Deformation.from_function(lambda points: 1.1 * points, IMAGE.grid), IMAGE.grid)


WRITERS = {
    **{f"image{kind}": lambda path: write_image(path, IMAGE) for kind in WRITABLE},
    **{f"field{kind}": field for kind in FIELD_FORMATS},
    **{f"movie{kind}": movie for kind in (".tif", ".npy", ".mat")},
    "table.csv": lambda path: write_table(path, "abc", VALUES[0, :, :3]),
}


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", WRITERS)
def test_a_write_that_is_cut_short_raises_and_prints_nothing(tmp_path, capfd, files_of_at_most, name):
    WRITERS[name](path := tmp_path / name)
    size = path.stat().st_size
    for limit in (300, size // 2, size - 1):
        path.unlink(missing_ok=True)
        with pytest.raises(OSError) as failure, files_of_at_most(limit):
            WRITERS[name](path)
        assert failure.value.errno == errno.EFBIG
    assert capfd.readouterr() == ("", "")


def test_itk_gets_ascii_names_where_it_needs_them(tmp_path, monkeypatch):
    monkeypatch.setattr(itk_files, "ASCII_ONLY", True)
    (path := tmp_path / "Müller" / "扫描.nrrd").parent.mkdir()
    write_image(path, IMAGE)
    np.testing.assert_array_equal(read_image(path).values, IMAGE.values)
    with itk_files.readable(path) as name:
        assert name.isascii() and name.endswith(".nrrd")


@pytest.mark.parametrize("name", ["a.tif", "a.nii", "a.nrrd", "a.mha", "a.h5"])
@pytest.mark.parametrize("axes", ["TYX", "TCYX", "TZYX"])
def test_time_stays_time(tmp_path, name, axes):
    values = VALUES[:, :9, :8].reshape(-1, *[2] * (len(axes) - 3), 9, 8)
    write_image(tmp_path / name, read_image(values, Layout(axes, 0.5, 0.25)))
    stack = Stack(tmp_path / name)
    np.testing.assert_array_equal(stack.read(0, 6), values)
    assert (stack.plane_axes, stack.interval_s, stack.grid.spacing.tolist()) == (
        axes[1:-2],
        0.25,
        pytest.approx([0.5, 0.5]),
    )
