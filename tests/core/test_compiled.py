import numpy as np
import pytest
import scipy.linalg
from numba.core.caching import CacheImpl

from pareg.core.compiled import compiled, solve_banded


def test_a_loop_runs_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])

    def doubled(value):
        return 2 * value

    assert compiled(doubled)(21) == 42


@pytest.mark.parametrize(("size", "width"), [(5, 5), (40, 3), (60, 19)])
def test_a_banded_system_is_solved_as_scipy_solves_it(size, width):
    rng, band = np.random.default_rng(0), np.zeros((size, width + 16), "f4")
    band[:, :width] = rng.uniform(-1, 1, (size, width)) * (np.add.outer(range(size), range(width)) < size)
    band[:, 0], vector = 2 * width, rng.normal(size=size).astype("f4")
    expected = scipy.linalg.solveh_banded(band[:, :width].T, vector, lower=True)
    solve_banded(band, width, vector)
    np.testing.assert_allclose(vector, expected, atol=1e-6)
