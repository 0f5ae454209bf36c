import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from pareg.core.deformation import Deformation, node_grid
from pareg.core.errors import InputError
from pareg.core.grid import Grid, homogeneous

seeds, dimensions = st.integers(0, 10**6), st.sampled_from([2, 3])


def rotation(rng, ndim, size):
    return Rotation.from_rotvec(rng.normal(0, size, 3) * [ndim == 3, ndim == 3, 1]).as_matrix()[:ndim, :ndim]


def random_grid(rng, ndim):
    linear = rotation(rng, ndim, 1.0) * rng.uniform(0.4, 2, ndim) * rng.choice([-1, 1], ndim)
    return Grid(rng.integers(20, 40, ndim), homogeneous(linear, rng.normal(0, 50, ndim)))


def random_map(rng, grid):
    turn, shift = rotation(rng, grid.ndim, 0.2), rng.normal(0, 2, grid.ndim)
    waves = rng.normal(0, 2 / grid.extent.max(), (grid.ndim, grid.ndim))
    return lambda p: (p - grid.centre) @ turn.T + grid.centre + shift + 0.6 * np.sin(p @ waves)


def points_in(rng, grid):
    return grid.to_points(rng.random((50, grid.ndim)) * (np.array(grid.shape) - 1))


@given(seeds, dimensions)
def test_grid_round_trips(seed, ndim):
    rng = np.random.default_rng(seed)
    grid, index = random_grid(rng, ndim), rng.normal(0, 20, (9, ndim))
    np.testing.assert_allclose(grid.to_index(grid.to_points(index)), index, atol=1e-9)
    np.testing.assert_allclose(grid.resized(rng.integers(1, 60, ndim)).corners(), grid.corners(), atol=1e-9)
    assert Grid(**grid.as_dict()).matches(grid)


@given(seeds, dimensions)
def test_inverse_returns_points(seed, ndim):
    rng = np.random.default_rng(seed)
    grid = random_grid(rng, ndim)
    forward, points = Deformation.from_function(random_map(rng, grid), node_grid(grid, 4000)), points_in(rng, grid)
    voxel = grid.spacing.min()
    np.testing.assert_allclose(forward.to_fixed(forward.to_moving(points)), points, atol=0.01 * voxel)
    np.testing.assert_allclose(forward.inverse(grid).to_moving(forward.to_moving(points)), points, atol=0.1 * voxel)


@given(seeds, dimensions)
def test_composition_applies_in_order(seed, ndim):
    rng = np.random.default_rng(seed)
    grid = random_grid(rng, ndim)
    first, second, points = random_map(rng, grid), random_map(rng, grid), points_in(rng, grid)
    wide = grid.covering(first(grid.corners()), grid.spacing_for(4000), margin=3)
    both = Deformation.from_function(first, node_grid(grid, 4000)).then(Deformation.from_function(second, wide))
    np.testing.assert_allclose(both.to_moving(points), second(first(points)), atol=0.05)


def test_jacobian_respects_spacing_and_rotation():
    turn = Rotation.from_rotvec([0.4, 0.1, -0.3]).as_matrix()
    grid = Grid((10, 40, 40), homogeneous(turn * [5.0, 1, 1]))
    scaling = Deformation.from_matrix(homogeneous(1.1 * np.eye(3)), grid)
    np.testing.assert_allclose(scaling.determinant(points_in(np.random.default_rng(0), grid)), 1.331)


def test_an_affine_map_goes_on_beyond_its_grid():
    shear = Deformation.from_matrix(homogeneous(np.array([[1, 0.2], [0, 1]]), np.array([1, 2])), Grid.regular((9, 9)))
    np.testing.assert_allclose(shear.to_moving([[100.0, -50.0]]), [[91, -48]])


@pytest.mark.parametrize("spacing", [0, -1, (1, 2), np.nan])
def test_bad_spacing_is_refused(spacing):
    with pytest.raises(InputError, match="spacing"):
        Grid.regular((4, 4, 4), spacing)
