"""Child processes that speak to their parent in lines of text, and never outlive it.

The parent holds the child's standard input open and writes nothing to it. However the parent ends,
the system closes that pipe, and the child and its own children die of it.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO, NoReturn, Self

import psutil

from qfbench.core.machine import MachineShare

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
)


class ChildProcess:
    """`python -m MODULE FILE`, with its output in `log`. Leaving the block kills it."""

    def __init__(self, module: str, file: Path, share: MachineShare, log: Path) -> None:
        environment = {**os.environ, **dict.fromkeys(_THREAD_VARIABLES, str(share.threads))}
        # Arrow's own allocator keeps what it has freed: 30 MB more at Higgs's shape, and no faster.
        environment["ARROW_DEFAULT_MEMORY_POOL"] = "system"
        # Dask sets this for its workers. It would change a run's time and peak.
        environment.pop("MALLOC_TRIM_THRESHOLD_", None)
        if share.gpu is not None:
            environment["CUDA_VISIBLE_DEVICES"] = share.gpu
        # -P: no file in the user's folder shadows a library. faulthandler: a crash leaves a trace.
        command = [sys.executable, "-P", "-u", "-X", "faulthandler", "-m", module, str(file)]
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                env=environment,
                # Out of the terminal's reach, so that Ctrl-C comes by way of the parent.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        self._latest_line = b""
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def latest_line(self, seconds: float) -> bytes:
        """What the child said last, if anything, after waiting that long or until it ends."""
        self._listener.join(seconds)
        if not self._listener.is_alive():
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(seconds)
        return self._latest_line

    def alive(self) -> bool:
        return self.process.poll() is None

    def kill(self) -> None:
        """End the child and all that it started."""
        if sys.platform == "win32":
            _kill_descendants(self.process.pid)
            self.process.kill()
        else:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        assert self.process.stdin
        self.process.stdin.close()

    def _listen(self) -> None:
        assert self.process.stdout
        with self.process.stdout as stream:
            for line in stream:
                if line.endswith(b"\n"):  # a kill can cut the last one
                    self._latest_line = line


def run_as_child(work: Callable[[bytes, IO[str]], None]) -> NoReturn:
    """Tie this process to its parent, and give `work` FILE and the stream that the parent reads.

    Whatever else prints, in Python or in a library, goes to the log.
    """
    lifeline, channel = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if sys.platform == "linux":
        # The kernel does the killing, even while native code keeps the thread below from running.
        import fcntl

        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    threading.Thread(target=_die_with_parent, args=(lifeline,), daemon=True).start()
    stream = os.fdopen(channel, "w", buffering=1, encoding="utf-8")
    work(Path(sys.argv[1]).read_bytes(), stream)
    os._exit(0)  # at once: a library's teardown takes time, and can hang


def _die_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    if sys.platform == "win32":
        _kill_descendants(os.getpid())
    else:
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)


def _kill_descendants(pid: int) -> None:
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            process.kill()
