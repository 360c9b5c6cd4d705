"""Finding impossible settings before any run starts, without importing a model's library.

For each library, a short process runs this module. It checks all that library's runs, and then
fills its compiler caches. A run's own process builds its model through the same checks.
"""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from pydantic import BaseModel

from qfbench.core.errors import InputError
from qfbench.core.machine import MB, MachineShare, usable_memory_bytes
from qfbench.core.wording import format_megabytes
from qfbench.models.base import Model, Setup
from qfbench.models.registry import model_spec
from qfbench.runs.planned_run import PlannedRun
from qfbench.runs.process.children import ChildProcess, run_as_child

#: What is wrong with the runs that cannot take place, by their ids.
Problems = dict[str, str]


class _Request(BaseModel):
    runs: list[PlannedRun]
    warm_up: bool


class _TooLarge(MemoryError):
    """The model's own estimate says so."""


def build_model(
    adapter: type[Model],
    run: PlannedRun,
    threads: int = 1,
    n_train_rows: int = 0,
    class_shares: Sequence[float] = (),
    *,
    check: bool,
) -> Model:
    """The run's model, if it can take the rows. With `check`, it also looks at its parameters."""
    setup = Setup(run.columns, run.params, run.seed, threads, run.device, run.encoding, run.metric)
    model = adapter(replace(setup, class_shares=class_shares, columns=run.column_order))
    if check:
        model.check()
    if run.weighted and not model.takes_weights():
        raise InputError(
            "the data set has weights, and this model cannot take them. Choose a model that can, "
            "such as an estimator whose `fit` has `sample_weight`, or import without --weight."
        )
    allowed = min(run.limit_memory_mb, usable_memory_bytes() / MB)
    if (needed := model.least_memory_mb(n_train_rows)) > allowed:
        whose = "the limit" if allowed == run.limit_memory_mb else "this machine's memory"
        raise _TooLarge(
            f"it needs at least {format_megabytes(needed)}, and {whose} is "
            f"{format_megabytes(allowed)}"
        )
    return model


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
            build_model(model_spec(run.model).load_class(), run, check=False).warm_up()


def _problem(run: PlannedRun) -> str | None:
    try:
        build_model(model_spec(run.model).load_class(), run, check=True)
    except InputError as error:
        return str(error)
    except _TooLarge as error:  # under a limit, it is recorded as a run that ran out of memory
        return None if "memory_mb" in run.limits else f"{error}. Make the model smaller."
    except Exception:  # a fault of the model's, not the user's: its runs will fail and say so
        pass
    return None


if __name__ == "__main__":
    run_as_child(_check_and_warm_up)
