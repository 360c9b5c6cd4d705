"""Finding impossible settings before any run starts, without importing a model's library.

For each library, a short process runs this module. It checks all that library's runs, and then
fills its compiler caches.
"""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from pydantic import BaseModel

from qfbench.core.errors import InputError
from qfbench.core.machine import usable_memory_bytes
from qfbench.core.wording import format_megabytes
from qfbench.models.registry import model_spec
from qfbench.runs.planned_run import PlannedRun
from qfbench.runs.process.children import ChildProcess, run_as_child
from qfbench.runs.process.hardware import MachineShare
from qfbench.runs.process.memory import MB

#: What is wrong with the runs that cannot take place, by their ids.
Problems = dict[str, str]


class _Request(BaseModel):
    runs: list[PlannedRun]
    warm_up: bool


@contextmanager
def checking(runs: Sequence[PlannedRun], share: MachineShare, warm_up: bool) -> Iterator[Problems]:
    """Leaving the block waits until the caches are filled. Raising in it ends that at once."""
    by_module = defaultdict(list)
    for run in runs:
        by_module[model_spec(run.model).adapter.partition(":")[0]].append(run)
    with tempfile.TemporaryDirectory(prefix="qfbench-") as folder, ExitStack() as stack:
        children = []
        for module, own in by_module.items():
            path, log = Path(folder, f"{module}.json"), Path(folder, f"{module}.log")
            path.write_text(_Request(runs=own, warm_up=warm_up).model_dump_json(), "utf-8")
            children.append(stack.enter_context(ChildProcess(__name__, path, share, log)))
        yield {run_id: why for child in children for run_id, why in _answer(child).items()}
        for child in children:
            child.process.wait()


def _answer(child: ChildProcess) -> Problems:
    """A library that crashes gives none. Its runs will crash too, and their logs show where."""
    while child.alive() and not child.latest_line(0.02):
        continue
    return json.loads(child.latest_line(0.0) or child.latest_line(1.0) or "{}")


def _check_and_warm_up(file: bytes, channel: IO[str]) -> None:
    request = _Request.model_validate_json(file)
    problems = {run.id: why for run in request.runs if (why := _problem(run))}
    channel.write(json.dumps(problems) + "\n")
    # The first run of an entry on a data set stands for all its trials.
    firsts = {(run.dataset, run.label): run for run in request.runs[::-1] if run.id not in problems}
    for run in firsts.values() if request.warm_up else ():
        with suppress(Exception):  # its runs will meet the same fault, and report it
            model = model_spec(run.model).load_class()(run.model_setup(threads=1))
            if model.least_memory_mb(0) < usable_memory_bytes() / MB:
                model.warm_up()


def _problem(run: PlannedRun) -> str | None:
    try:
        model = model_spec(run.model).load_class()(run.model_setup(threads=1))
        model.check()
        run.require_weights(model)
        needed, there = model.least_memory_mb(0), usable_memory_bytes() / MB
    except InputError as error:
        return str(error)
    except Exception:  # a fault of the model's, not the user's: its runs will fail and say so
        return None
    if needed > there and "memory_mb" not in run.limits:  # or else the limit will stop it
        return (
            f"it needs at least {format_megabytes(needed)} of memory, and this machine has "
            f"{format_megabytes(there)}. Make the model smaller."
        )
    return None


if __name__ == "__main__":
    run_as_child(_check_and_warm_up)
