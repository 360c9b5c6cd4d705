"""Letting two steps of a stream run at the same time."""

import queue
import threading
from collections.abc import Generator, Iterator
from typing import TypeVar

T = TypeVar("T")


def read_ahead(items: Iterator[T], depth: int = 2) -> Generator[T, None, None]:
    """Make `items` in a thread of their own. Closing the result ends that thread."""
    ready: queue.Queue[tuple[T] | BaseException | None] = queue.Queue(depth)
    stop = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                ready.put((item,))
                if stop.is_set():
                    break
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    thread = threading.Thread(target=produce, name="read-ahead", daemon=True)
    thread.start()
    try:
        while isinstance(next_up := ready.get(), tuple):
            yield next_up[0]
        if next_up is not None:
            raise next_up
    finally:
        stop.set()
        while thread.is_alive():
            if not ready.empty():
                ready.get()
            thread.join(0.01)
