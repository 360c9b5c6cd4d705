"""The short process that asks one library about all its setups, and then fills its caches."""

import sys
import traceback
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from qfbench.core.errors import InputError
from qfbench.core.machine import usable_memory_bytes
from qfbench.models.base import Model, Setup
from qfbench.models.registry import model_spec
from qfbench.runs.process.children import attach_to_parent, leave
from qfbench.runs.process.memory import MB
from qfbench.runs.units import format_megabytes


class SetupCheck(BaseModel):
    """Can this model run so? With `limited`, a model too big is for the limit to deal with."""

    model: str
    setup: Setup
    limited: bool = False
    warm_up: bool = False


QUESTIONS = TypeAdapter(list[SetupCheck])
#: For each question the reason why not, or None.
ANSWERS = TypeAdapter(list[str | None])


def _answer(question: SetupCheck) -> str | None:
    try:
        model = _build(question)
        model.check()
        needed, there = model.least_memory_mb(0), usable_memory_bytes() / MB
    except InputError as error:
        return str(error)
    except Exception:  # a fault of the model's, not the user's: its runs will fail and say so
        traceback.print_exc()
        return None
    if needed > there and not question.limited:
        return (
            f"it needs at least {format_megabytes(needed)} of memory, and this machine has "
            f"{format_megabytes(there)}. Make the model smaller."
        )
    return None


def _warm_up(question: SetupCheck) -> None:
    try:
        model = _build(question)
        if model.least_memory_mb(0) < usable_memory_bytes() / MB:
            model.warm_up()
    except Exception:
        traceback.print_exc()


def _build(question: SetupCheck) -> Model:
    return model_spec(question.model).load_class()(question.setup)


def main() -> None:
    channel = attach_to_parent()
    questions = QUESTIONS.validate_json(Path(sys.argv[1]).read_bytes())
    answers = [_answer(question) for question in questions]
    channel.write(ANSWERS.dump_json(answers).decode() + "\n")
    for question, problem in zip(questions, answers, strict=True):
        if question.warm_up and problem is None:
            _warm_up(question)
    leave()


if __name__ == "__main__":
    main()
