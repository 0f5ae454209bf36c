"""Settings that suit a process which runs one job and ends. A library call must not make them."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def one_job() -> Iterator[None]:
    """Enter before torch is imported."""
    # With huge pages, filling a new volume takes a fraction of the page faults. torch reads this on import.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    gc.set_threshold(100_000)  # importing torch makes so many objects that the usual 700 costs a fifth of a second
    yield
    gc.freeze()  # or the exit would spend half a second collecting the libraries' objects
