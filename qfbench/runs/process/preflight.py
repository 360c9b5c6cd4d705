"""Finding impossible settings before any run starts, without importing a model's library here."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from qfbench.models.registry import model_spec
from qfbench.runs.planning.planned_run import MachineShare, PlannedRun
from qfbench.runs.process.checker import ANSWERS, QUESTIONS, SetupCheck
from qfbench.runs.process.children import ChildProcess
from qfbench.task.table import Schema


def question_for(job: PlannedRun, schema: Schema, *, warm_up: bool) -> SetupCheck:
    return SetupCheck(
        model=job.model,
        setup=job.setup(schema, threads=1),
        limited=job.limit_memory_mb is not None,
        warm_up=warm_up,
    )


@contextmanager
def asking(questions: Sequence[SetupCheck], place: MachineShare) -> Iterator[list[str | None]]:
    """Yield what is wrong with each question's setup, or None. One process per library answers.

    Leaving the block waits until their caches are filled. Raising in it ends them at once.
    """
    by_module: dict[str, list[int]] = {}
    for number, question in enumerate(questions):
        module = model_spec(question.model).adapter.partition(":")[0]
        by_module.setdefault(module, []).append(number)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="qfbench-")))
        children = []
        for module, numbers in by_module.items():
            order, log = folder / f"{module}.json", folder / f"{module}.log"
            order.write_bytes(QUESTIONS.dump_json([questions[number] for number in numbers]))
            children.append(
                stack.enter_context(ChildProcess("qfbench.runs.process.checker", order, place, log))
            )
        problems: dict[int, str | None] = {}
        for child, numbers in zip(children, by_module.values(), strict=True):
            problems.update(zip(numbers, _answers(child), strict=False))
        yield [problems.get(number) for number in range(len(questions))]
        for child in children:
            child.process.wait()


def _answers(child: ChildProcess) -> list[str | None]:
    """Nothing, from a library that crashes: its runs will too, and their logs will show where."""
    lines: list[bytes] = []
    while not lines and child.alive():
        lines = child.lines(0.02)
    lines = lines or child.lines(1.0)
    return ANSWERS.validate_json(lines[0]) if lines else []
