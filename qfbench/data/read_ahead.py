"""Letting two steps of a stream run at the same time."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def read_ahead(items: Iterator[T], depth: int = 2) -> Generator[T, None, None]:
    """Make `items`, none of which is None, in a thread. Closing the result ends that thread.

    `depth` items may wait for the caller while the next is being made.
    """
    thread = ThreadPoolExecutor(1, "read-ahead")
    try:
        pending = deque(thread.submit(next, items, None) for _ in range(depth + 1))
        while (item := pending.popleft().result()) is not None:
            pending.append(thread.submit(next, items, None))
            yield item
    finally:
        thread.shutdown(cancel_futures=True)
