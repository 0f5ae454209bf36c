"""Settings that suit a process which runs one job and ends. A library call must not make them."""

import ctypes
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

KEEP_MEMORY = {-1: 2**30, -2: 2**26, -3: 2**25}
"""glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD. Memory that is given back must be faulted in again."""


@contextmanager
def one_job() -> Iterator[None]:
    """Enter before torch is imported."""
    # With huge pages, filling a new volume takes a fraction of the page faults. torch reads this on import.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        for setting in KEEP_MEMORY.items():
            libc.mallopt(*setting)
    gc.set_threshold(100_000)  # importing torch makes so many objects that the usual 700 costs a fifth of a second
    yield
    gc.freeze()  # or the exit would spend half a second collecting the libraries' objects


def leave(status: int) -> NoReturn:
    """End the process without taking the libraries apart, which takes a fifth of a second."""
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    os._exit(status)
