"""Finding impossible settings before any run starts, without importing a model's library.

For each library, a short process runs this module. It checks all that library's setups, and then
fills its compiler caches.
"""

import tempfile
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Self

from pydantic import BaseModel, TypeAdapter

from qfbench.core.errors import InputError
from qfbench.core.machine import usable_memory_bytes
from qfbench.core.table import Schema
from qfbench.core.wording import format_megabytes
from qfbench.models.base import Model, Setup
from qfbench.models.registry import model_spec
from qfbench.runs.parts import require_weights
from qfbench.runs.planned_run import PlannedRun
from qfbench.runs.process.children import ChildProcess, run_as_child
from qfbench.runs.process.hardware import MachineShare
from qfbench.runs.process.memory import MB


class SetupCheck(BaseModel):
    """The question whether a model can run with a setup."""

    model: str
    setup: Setup
    has_memory_limit: bool  # then a model that is too big is left for the limit to stop
    weighted: bool
    warm_up: bool

    @classmethod
    def of(cls, run: PlannedRun, schema: Schema, *, warm_up: bool) -> Self:
        return cls(
            model=run.model,
            setup=run.setup(schema, threads=1),
            has_memory_limit=run.limit_memory_mb is not None,
            weighted=run.weighted,
            warm_up=warm_up,
        )


_CHECKS = TypeAdapter(list[SetupCheck])
#: For each check, what is wrong, or None.
_ANSWERS = TypeAdapter(list[str | None])


@contextmanager
def checking(checks: Sequence[SetupCheck], share: MachineShare) -> Iterator[list[str | None]]:
    """Yield what is wrong with each setup, or None.

    Leaving the block waits until their caches are filled. Raising in it ends them at once.
    """
    by_module: dict[str, list[int]] = {}
    for number, check in enumerate(checks):
        module = model_spec(check.model).adapter.partition(":")[0]
        by_module.setdefault(module, []).append(number)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="qfbench-")))
        children = []
        for module, numbers in by_module.items():
            path, log = folder / f"{module}.json", folder / f"{module}.log"
            path.write_bytes(_CHECKS.dump_json([checks[number] for number in numbers]))
            child = ChildProcess(__name__, path, share, log)
            children.append(stack.enter_context(child))
        problems: dict[int, str | None] = {}
        for child, numbers in zip(children, by_module.values(), strict=True):
            problems.update(zip(numbers, _answers(child), strict=False))
        yield [problems.get(number) for number in range(len(checks))]
        for child in children:
            child.process.wait()


def _answers(child: ChildProcess) -> list[str | None]:
    """A library that crashes gives none. Its runs will crash too, and their logs show where."""
    while child.alive() and not child.latest_line(0.02):
        continue
    line = child.latest_line(0.0) or child.latest_line(1.0)
    return _ANSWERS.validate_json(line) if line else []


def _problem(check: SetupCheck) -> str | None:
    try:
        model = _build(check)
        model.check()
        require_weights(model, weighted=check.weighted)
        needed, there = model.least_memory_mb(0), usable_memory_bytes() / MB
    except InputError as error:
        return str(error)
    except Exception:  # a fault of the model's, not the user's: its runs will fail and say so
        traceback.print_exc()
        return None
    if needed > there and not check.has_memory_limit:
        return (
            f"it needs at least {format_megabytes(needed)} of memory, and this machine has "
            f"{format_megabytes(there)}. Make the model smaller."
        )
    return None


def _warm_up(check: SetupCheck) -> None:
    try:
        model = _build(check)
        if model.least_memory_mb(0) < usable_memory_bytes() / MB:
            model.warm_up()
    except Exception:
        traceback.print_exc()


def _build(check: SetupCheck) -> Model:
    return model_spec(check.model).load_class()(check.setup)


def _check_and_warm_up(request: bytes, channel: IO[str]) -> None:
    checks = _CHECKS.validate_json(request)
    answers = [_problem(check) for check in checks]
    channel.write(_ANSWERS.dump_json(answers).decode() + "\n")
    for check, problem in zip(checks, answers, strict=True):
        if check.warm_up and problem is None:
            _warm_up(check)


if __name__ == "__main__":
    run_as_child(_check_and_warm_up)
