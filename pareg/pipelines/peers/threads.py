"""ITK's thread count, which is one for the whole process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_LOCK = threading.RLock()


@contextmanager
def itk_threads(holder: Any) -> Iterator[None]:
    """As many as torch has, and the caller's number afterwards. Runs take turns, as each uses all of those threads.

    `holder` is `itk.MultiThreaderBase` or `SimpleITK.ProcessObject`: each library has a count of its own, and the
    filters that a registration makes inside follow no other.
    """
    with _LOCK:
        before = holder.GetGlobalDefaultNumberOfThreads()
        holder.SetGlobalDefaultNumberOfThreads(torch.get_num_threads())
        try:
            yield
        finally:
            holder.SetGlobalDefaultNumberOfThreads(before)
