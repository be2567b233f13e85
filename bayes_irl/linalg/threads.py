"""Work shared among threads. NumPy and SciPy release the interpreter's lock while they compute.

There are as many threads as BLAS has, so `OMP_NUM_THREADS` limits both. No result depends on that.
"""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import islice
from threading import Lock

import numpy as np
import scipy.linalg  # noqa: F401  (its own BLAS must be loaded before it can be found)
from threadpoolctl import ThreadpoolController

# The work is bound by memory, and each thread holds arrays of its own.
MOST_THREADS = 8
# Of an array: few enough to stay in a cache, and enough to outweigh the wait for the lock.
STRETCH_ENTRIES = 100_000

_is_worker = ContextVar("is_worker", default=False)
_lock, _limit = Lock(), ExitStack()
_holders = 0


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def thread_count() -> int:
    counts = (each["num_threads"] for each in _blas().info())
    return min(min(counts, default=os.cpu_count() or 1), MOST_THREADS)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For many small products, where BLAS's idle threads would spin on the cores that we need."""
    global _holders
    # The limit is the whole process's, so the last to leave lifts it.
    with _lock:
        if not _holders:
            thread_count()  # read before it is lowered
            _limit.enter_context(_blas().limit(limits=1))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()


def in_parallel[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], *, primes: bool = False
) -> Iterator[Result]:
    """`map`, which works only a few items ahead. Within `work` it is plain `map`.

    If the first item `primes` caches that the others share, it is done alone, in this thread.
    """
    count = thread_count()
    if count == 1 or _is_worker.get() or (isinstance(items, list) and len(items) < 2):
        yield from map(work, items)
        return

    def run(item: Item) -> Result:
        _is_worker.set(True)
        return work(item)

    pending: deque[Future[Result]] = deque()
    rest = iter(items)
    try:
        yield from map(work, islice(rest, int(primes)))
        with one_blas_thread(), ThreadPoolExecutor(count) as pool:
            for item in rest:
                # The context carries NumPy's error state.
                pending.append(pool.submit(copy_context().run, run, item))
                if len(pending) > count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
    finally:
        # After an error, its traceback would keep their own threads and limit alive.
        if isinstance(rest, Generator):
            rest.close()


def by_rows(
    work: Callable[[slice], Sequence[np.ndarray]], largest: np.ndarray
) -> Sequence[np.ndarray]:
    """What `work` would give for all rows, a stretch at a time, so that its temporaries stay small.

    `largest` is like the largest of them.
    """
    count = len(largest)
    step = max(STRETCH_ENTRIES * count // max(largest.size, 1), 1)
    if count < 2 * step:
        return work(slice(None))
    # No rows at all show the results' shapes.
    results = [np.empty((count, *each.shape[1:]), each.dtype) for each in work(slice(0))]

    def fill(start: int) -> None:
        rows = slice(start, start + step)
        for result, part in zip(results, work(rows), strict=True):
            result[rows] = part

    list(in_parallel(fill, range(0, count, step)))
    return results
