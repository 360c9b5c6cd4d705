"""Putting aside the threads, dtype and gradient mode that the caller has set in torch."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_LOCK = threading.Lock()
#: The caller's threads and dtype, once for each block that is open. Both belong to the process, so
#: a second thread must not take the first one's values for the caller's.
_CALLERS: list[tuple[int, torch.dtype]] = []


@contextmanager
def torch_defaults(n_threads: int) -> Iterator[None]:
    with _LOCK:
        own = torch.get_num_threads(), torch.get_default_dtype()
        _CALLERS.append(_CALLERS[0] if _CALLERS else own)
        torch.set_num_threads(n_threads)
        torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        with _LOCK:
            threads, dtype = _CALLERS.pop()
            torch.set_num_threads(threads)
            if not _CALLERS:
                torch.set_default_dtype(dtype)


def callers_threads() -> int:
    with _LOCK:
        return _CALLERS[0][0] if _CALLERS else torch.get_num_threads()
