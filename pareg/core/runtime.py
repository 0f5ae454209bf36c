"""Where and on how many threads work runs, and its progress bars."""

import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TypeVar

import cv2
import torch
from torch import Tensor
from tqdm import tqdm

from pareg.core.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")


def _guard_forks() -> None:
    """A forked loader worker would wait forever for OpenCV's threads, which a fork leaves behind. Stop them first."""
    before: list[int] = []

    def stop() -> None:
        before.append(cv2.getNumThreads())
        cv2.setNumThreads(1)

    os.register_at_fork(before=stop, after_in_parent=lambda: cv2.setNumThreads(before.pop()))


if hasattr(os, "register_at_fork"):
    _guard_forks()


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is CUDA where there is one, else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not str(name).startswith(("cpu", "cuda")):
        raise InputError(f"device must be auto, cpu or cuda, not {name!r}")
    device = torch.device(name)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise InputError("device cuda was asked for, but torch finds no CUDA device")
    return device


def available_cores() -> int:
    """The cores that this process may run on, which a scheduler such as SLURM may limit."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def use_threads(threads: int | None) -> None:
    """Size the thread pools. Without a number they only shrink: surplus threads spin and slow the others."""
    if threads is not None and threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}")
    torch.set_num_threads(threads or min(torch.get_num_threads(), available_cores()))
    cv2.setNumThreads(torch.get_num_threads())


class _SharedSettings:
    """Settings that all threads of a process share. The first call to enter changes them, the last restores them."""

    def __init__(self) -> None:
        self._lock, self._calls = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._calls:
                self._dtype, self._opencv_threads = torch.get_default_dtype(), cv2.getNumThreads()
                torch.set_default_dtype(torch.float32)
            self._calls += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                torch.set_default_dtype(self._dtype)
                cv2.setNumThreads(self._opencv_threads)


_SHARED_SETTINGS = _SharedSettings()


@contextmanager
def library_call(threads: int | None = None) -> Iterator[None]:
    """Around every call that users make: torch's usual modes and these threads inside, and the caller's afterwards."""
    before = torch.get_num_threads()
    with _SHARED_SETTINGS, torch.inference_mode(False), ExitStack() as modes:
        for kind in ("cpu", "cuda"):
            if torch.is_autocast_enabled(kind):
                modes.enter_context(torch.autocast(kind, enabled=False))
        modes.callback(torch.set_num_threads, before)
        use_threads(threads)
        yield


@contextmanager
def one_thread() -> Iterator[None]:
    """For work so small that further threads gain nothing, and now and then stall it for tens of milliseconds."""
    threads = torch.get_num_threads()
    use_threads(1)
    try:
        yield
    finally:
        use_threads(threads)


def _set_up_thread(threads: int) -> None:
    torch.get_num_threads()  # or torch would set this thread up later, from the shared setting
    torch.set_num_threads(threads)


def _in_this_mode(work: Callable[..., Result]) -> Callable[..., Result]:
    """Each thread has its own modes, and outside inference mode it cannot write to tensors that were made inside."""
    return torch.inference_mode()(work) if torch.is_inference_mode_enabled() else work


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Kept, since a new thread must fault its memory in again; per process, since threads do not survive a fork."""
    return ThreadPoolExecutor(threads, initializer=_set_up_thread, initargs=(1,))


@contextmanager
def side_by_side(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Iterator[Result]]:
    """The results of `in_threads`, each as soon as it is there. Work that has not begun by the end is dropped."""
    threads = torch.get_num_threads()
    if threads == 1 or len(items) == 1:
        yield map(work, items)
        return
    cv2.setNumThreads(1)
    futures = [_pool(threads, os.getpid()).submit(_in_this_mode(work), item) for item in items]
    try:
        yield map(Future.result, futures)
    finally:
        wait([future for future in reversed(futures) if not future.cancel()])
        use_threads(threads)


def in_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`work` on each item, each on one of the threads: for small tensors, twice as fast as sharing them."""
    with side_by_side(work, items) as results:
        return list(results)


@contextmanager
def _halves(threads: int, count: int) -> Iterator[ThreadPoolExecutor]:
    try:
        with ThreadPoolExecutor(count, initializer=_set_up_thread, initargs=(threads // 2,)) as executor:
            yield executor
    finally:
        use_threads(threads)


def on_halves(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`work` on two large items at once, each with half of the threads. Shared, they idle between steps."""
    threads = torch.get_num_threads()
    if threads < 4:
        return in_threads(work, items)
    with _halves(threads, 2) as halves:
        return list(halves.map(_in_this_mode(work), items))


@contextmanager
def meanwhile(work: Callable[[], object]) -> Iterator[None]:
    """Do `work` beside the block, with half of the threads; before it, if there is only one."""
    threads = torch.get_num_threads()
    if threads == 1:
        work()
        yield
        return
    with _halves(threads, 1) as helper:
        future = helper.submit(_in_this_mode(work))
        yield
        future.result()


def one_ahead(work: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result, None, None]:
    """`work` on each item in order, always on the next one while the caller uses the last."""
    threads, coming = torch.get_num_threads(), None
    if threads == 1:
        yield from map(work, items)
        return
    with _halves(threads, 1) as helper:
        for item in items:
            ready, coming = coming, helper.submit(work, item)
            if ready is not None:
                yield ready.result()
        if coming is not None:
            yield coming.result()


class Replay:
    """A function of one tensor of fixed shape that, on CUDA, is captured as a graph and then replayed in one call."""

    WARM_UP = 3

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        self.function, self.calls = function, 0

    def __call__(self, argument: Tensor) -> Tensor:
        if not argument.is_cuda:
            return self.function(argument)
        self.calls += 1
        if self.calls <= self.WARM_UP:  # torch wants these on a stream of their own
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                result = self.function(argument)
            torch.cuda.synchronize()
            return result
        if self.calls == self.WARM_UP + 1:
            self.argument, self.graph = argument.clone(), torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                self.result = self.function(self.argument)
        self.argument.copy_(argument)
        self.graph.replay()
        return self.result.clone()


def progress(label: str, items: Iterable | None = None, *, total: int | None = None) -> tqdm:
    """A bar that appears on a terminal once the work has lasted a second."""
    return tqdm(items, desc=label, total=total, disable=None, delay=1, leave=False)
