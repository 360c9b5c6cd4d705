"""The short process that asks one library about all its setups, and then fills its caches."""

import sys
import traceback
from pathlib import Path
from typing import Self

from pydantic import BaseModel, TypeAdapter

from qfbench.core.errors import InputError
from qfbench.core.machine import usable_memory_bytes
from qfbench.models.base import Model, Setup
from qfbench.models.registry import model_spec
from qfbench.runs.planning.planned_run import PlannedRun
from qfbench.runs.process.children import attach_to_parent, leave
from qfbench.runs.process.memory import MB
from qfbench.runs.units import format_megabytes
from qfbench.task.table import Schema


class SetupCheck(BaseModel):
    """The question whether a model can run with a setup."""

    model: str
    setup: Setup
    has_memory_limit: bool  # then a model that is too big is left for the limit to stop
    warm_up: bool

    @classmethod
    def of(cls, run: PlannedRun, schema: Schema, *, warm_up: bool) -> Self:
        return cls(
            model=run.model,
            setup=run.setup(schema, threads=1),
            has_memory_limit=run.limit_memory_mb is not None,
            warm_up=warm_up,
        )


CHECKS = TypeAdapter(list[SetupCheck])
#: For each check, what is wrong, or None.
ANSWERS = TypeAdapter(list[str | None])


def _answer(check: SetupCheck) -> str | None:
    try:
        model = _build(check)
        model.check()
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


def main() -> None:
    channel = attach_to_parent()
    checks = CHECKS.validate_json(Path(sys.argv[1]).read_bytes())
    answers = [_answer(check) for check in checks]
    channel.write(ANSWERS.dump_json(answers).decode() + "\n")
    for check, problem in zip(checks, answers, strict=True):
        if check.warm_up and problem is None:
            _warm_up(check)
    leave()


if __name__ == "__main__":
    main()
