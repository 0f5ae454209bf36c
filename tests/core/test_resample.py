import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy import ndimage

from pareg.core import sampling
from pareg.core.deformation import Deformation, node_grid
from pareg.core.grid import Grid, homogeneous
from pareg.core.image import Image
from pareg.core.resample import SLAB_VOXELS, resample
from pareg.core.sampling import is_label_map, sample
from pareg.io.itk import to_itk
from pareg.io.transform_file import read_transform, write_transform


def shifted(values, shift, interpolation):
    grid = Grid.regular(values.shape)
    deformation = Deformation.from_matrix(homogeneous(np.eye(grid.ndim), np.array(shift)), grid)
    return resample(Image(values, grid), deformation, grid, interpolation).values


@pytest.mark.parametrize(
    ("interpolation", "theirs"), [("linear", sitk.sitkLinear), ("nearest", sitk.sitkNearestNeighbor)]
)
def test_the_saved_transform_resamples_alike_in_simpleitk(oriented_grid, tmp_path, monkeypatch, interpolation, theirs):
    monkeypatch.setitem(SLAB_VOXELS, "cpu", 3000)
    fixed = oriented_grid
    moving = Grid((25, 22, 28), homogeneous(np.diag([0.8, 0.9, 0.7]), fixed.centre - 9.5))
    values = np.random.default_rng(0).random(moving.shape, np.float32)
    forward = Deformation.from_function(lambda p: p + np.sin(p[:, ::-1] / 6), node_grid(fixed, 2000))
    write_transform(tmp_path / "transform.h5", forward)

    transform = sitk.ReadTransform(str(tmp_path / "transform.h5"))
    expected = sitk.Resample(to_itk(values, moving), to_itk(np.zeros(fixed.shape), fixed), transform, theirs)
    ours = resample(Image(values, moving), read_transform(tmp_path / "transform.h5", "mm"), fixed, interpolation).values
    assert (ours > 0).mean() > 0.4
    assert (np.abs(ours - sitk.GetArrayFromImage(expected)) > 1e-3).mean() < 2e-4


def test_cubic_volumes_equal_scipy_splines():
    values = np.random.default_rng(0).random((22, 23, 24), np.float32)
    index = np.random.default_rng(1).uniform(7, 14, (3, 200)).astype(np.float32)
    ours = sample(torch.from_numpy(values)[None, None], torch.from_numpy(index)[None], "cubic")[0, 0]
    np.testing.assert_allclose(ours, ndimage.map_coordinates(values, index, order=3), atol=2e-4)


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
def test_frames_are_sampled_alike_with_and_without_gradients(interpolation):
    random = torch.Generator().manual_seed(0)
    values, index = torch.rand(2, 3, 20, 30, generator=random), 19 * torch.rand(2, 2, 8, 9, generator=random)
    plain = sample(values, index, interpolation)
    np.testing.assert_allclose(plain, sample(values, index.requires_grad_(), interpolation).detach(), atol=1e-4)


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
def test_integers_do_not_wrap(ndim, interpolation):
    values = np.zeros((16,) * ndim, np.uint16)
    values[..., 6:10] = 65535
    result = shifted(values, [0.5, 0, 0][:ndim], interpolation)
    assert result.dtype == np.uint16
    np.testing.assert_allclose(result[(8,) * (ndim - 1)][4:11], [0, 32768, 65535, 65535, 65535, 32768, 0], atol=4000)


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic"])
def test_gaps_keep_their_size_and_values_their_range(ndim, interpolation):
    values = np.full((20,) * ndim, np.nan, np.float32)
    values[..., 6:12] = np.random.default_rng(0).choice([0.6, 1.0], values[..., 6:12].shape)
    result = shifted(values, [0.3, 0.2, 0.1][:ndim], interpolation)
    np.testing.assert_array_equal(np.isnan(result), np.isnan(values))
    assert np.float32(0.6) <= np.nanmin(result) <= np.nanmax(result) <= 1


def test_large_labels_survive():
    values = np.random.default_rng(0).choice([0, 2**40 + 1, 7], (9, 9, 9))
    np.testing.assert_array_equal(shifted(values, [1.2, 0, 0], "nearest")[..., :-1], values[..., 1:])


def test_labels_are_told_from_measurements(pair, movie):
    assert is_label_map(ndimage.label(pair.fixed.values > 0.05)[0])
    assert is_label_map((pair.fixed.values > 0.05).astype(np.float32))
    assert not any(map(is_label_map, [pair.fixed.values, movie.frames, movie.so2, (movie.frames >> 8).astype("u1")]))


@pytest.mark.parametrize("background", [0, -3])
def test_the_compiled_lookup_of_large_volumes_gives_what_torch_gives(monkeypatch, background):
    rng = np.random.default_rng(0)
    values = torch.from_numpy(rng.random((1, 2, 5, 2, 7), np.float32) + background)
    index = torch.from_numpy(np.array([[rng.uniform(-1.5, n + 0.5, (3, 10, 40)) for n in (5, 2, 7)]], "f4"))
    expected = sample(values, index), sampling.Resampler(values, "linear")(index)
    monkeypatch.setattr(sampling, "COMPILED_VOXELS", 1)
    monkeypatch.setattr(sampling, "_grid_sample", None)
    torch.testing.assert_close((sample(values, index), sampling.Resampler(values, "linear")(index)), expected)
    assert sample(values, torch.tensor([[torch.nan, -torch.inf, 1e30]])[..., None]).isfinite().all()
