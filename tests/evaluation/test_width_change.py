import numpy as np
import pytest
import torch

import pareg
from pareg.core.grid import Grid
from pareg.core.image import Volume
from pareg.evaluation.phantoms import Ear
from pareg.evaluation.width_change import CentreLines
from pareg.jobs.widths import width_change


def tube(grid, radius):
    """A vessel through the centre; and its centre, its direction and one of its normals."""
    along, across = np.array([[0.8, 0.6, 0.0], [-0.6, 0.8, 0.0]])[:, : grid.ndim]
    offsets = grid.points() - grid.centre
    distance = np.linalg.norm(offsets - (offsets @ along)[..., None] * along, axis=-1)
    values = 1 / (1 + np.exp(8 * (distance / radius - 1))) + np.random.default_rng(0).normal(0, 0.01, grid.shape)
    return Volume(torch.from_numpy(values).float(), grid), along, across


@pytest.fixture(scope="module", params=[((90, 120), (0.01, 0.012)), ((30, 50, 60), (0.4, 0.4, 0.5))], ids=["2D", "3D"])
def vessel(request):
    grid = Grid.regular(*request.param)
    image, along, across = tube(grid, 3 * grid.spacing.min())
    return CentreLines.of(image), grid, along, across


def mean(lines, grid, linear):
    return np.abs(lines.width_changes(lambda points: (points - grid.centre) @ linear.T + 5)).mean()


def test_squeezing_a_vessel_counts_by_its_cross_section(vessel):
    lines, grid, _, across = vessel
    squeeze = np.eye(grid.ndim) - 0.3 * np.outer(across, across)
    assert mean(lines, grid, squeeze) == pytest.approx(1 - 0.7 ** (1 / (grid.ndim - 1)), rel=0.03)
    assert mean(lines, grid, 1.2 * np.eye(grid.ndim)) == pytest.approx(0.2)


def test_turning_sliding_and_stretching_along_it_do_not(vessel):
    lines, grid, along, across = vessel
    turn = np.eye(grid.ndim)
    turn[:2, :2] = [[0.6, -0.8], [0.8, 0.6]]
    assert mean(lines, grid, turn) < 1e-9
    assert mean(lines, grid, np.eye(grid.ndim) + 0.3 * np.outer(along, along + across)) < 0.01


def test_a_blank_image_has_no_centre_lines():
    lines = CentreLines.of(Volume(torch.zeros(40, 40), Grid.regular((40, 40))))
    assert lines.width_changes(lambda points: points).shape == (0,)


def test_optical_flow_is_seen_to_erase_a_constriction():
    ear = Ear(5, (160, 384), density=1.5)
    narrowing, steady = (ear.movie(6, constriction=ratio).frames for ratio in (0.7, 1.0))
    assert width_change(pareg.stabilize(narrowing, method="dis")) > 0.045
    assert width_change(pareg.stabilize(narrowing, method="spline")) < 0.018
    assert width_change(pareg.stabilize(steady, method="dis")) < 0.025
