"""Bounded prefetching of an iterator's items in background threads."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def map_in_threads[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    thread_count: int,
    initializer: Callable[[], None] | None = None,
) -> Iterator[R]:
    """Apply `function` to `items` in order, with at most two pending results for each thread."""
    with ThreadPoolExecutor(thread_count, initializer=initializer) as pool:
        yield from pool.map(function, items, buffersize=2 * thread_count)


def prefetch_items[T](items: Iterator[T]) -> Iterator[T]:
    """Yield `items`, and compute the next one in a thread while the caller uses the current one."""

    def take_next(_index: int) -> list[T]:
        """Return the next item in a list, which is empty at the end. An item may be None."""
        return list(itertools.islice(items, 1))

    with ThreadPoolExecutor(1) as pool:
        chunks = pool.map(take_next, itertools.count(), buffersize=1)
        yield from itertools.chain.from_iterable(itertools.takewhile(bool, chunks))
