"""The folders and machines that a command works with."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from qfbench.core.errors import InputError
from qfbench.core.machine import usable_cores
from qfbench.core.progress import Progress
from qfbench.runs.executor import Executor, LocalExecutor
from qfbench.runs.process.hardware import divide_machine


@dataclass(frozen=True)
class Resources:
    data_dir: Path
    results_dir: Path
    n_jobs: int = 1
    scheduler: str | None = None

    def executor(self, threads: int | None, progress: Progress) -> AbstractContextManager[Executor]:
        """The scheduler's workers if there is one, or else this machine."""
        if self.scheduler is None:
            if (wanted := self.n_jobs * (threads or 1)) > usable_cores():
                progress.warn(
                    f"{wanted} threads will share {usable_cores()} cores, which slows every run. "
                    "Lower `threads` or --jobs."
                )
            return nullcontext(LocalExecutor(divide_machine(self.data_dir, self.n_jobs, threads)))
        if self.n_jobs != 1:
            raise InputError(
                "with --scheduler each Dask worker takes one run at a time. Leave out --jobs, and "
                "start as many workers as you want runs."
            )
        if not self.scheduler.strip():  # as from a variable that is not set
            raise InputError("--scheduler is empty. Give an address, such as tcp://HOST:8786.")
        if find_spec("distributed") is None:
            raise InputError(
                "--scheduler needs Dask. Install the `cluster` extra: pip install '.[cluster]' in "
                "qfbench's folder."
            )
        from qfbench.runs.cluster.client import connected  # imports Dask, which is optional

        return connected(self.scheduler, self.data_dir, progress)
