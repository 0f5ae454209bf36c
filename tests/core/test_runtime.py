import threading

import pytest
import torch

from pareg.core.lazy import lazy
from pareg.core.runtime import in_threads, library_call, meanwhile, on_halves


@pytest.mark.parametrize("threads", [2, 4])
def test_two_objects_compute_a_lazy_value_at_the_same_time(threads):
    both = threading.Barrier(2, timeout=20)

    class Scan:
        @lazy
        def copy(self):
            both.wait()
            return torch.get_num_threads()

    with library_call(threads):
        assert on_halves(lambda scan: scan.copy, [Scan(), Scan()]) == [threads // 2] * 2
        assert torch.get_num_threads() == threads


@pytest.mark.parametrize("threads", [1, 2])
def test_an_error_in_the_background_is_raised(threads):
    with library_call(threads), pytest.raises(ZeroDivisionError), meanwhile(lambda: 1 / 0):
        pass


def test_threads_may_write_to_a_tensor_of_inference_mode():
    with library_call(2), torch.inference_mode():
        values = torch.zeros(2)
        in_threads(lambda number: values[number].add_(1), [0, 1])
    assert values.tolist() == [1, 1]
