"""Finding impossible settings before any run starts, without importing a model's library here."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from qfbench.models.registry import model_spec
from qfbench.runs.process.checker import ANSWERS, CHECKS, SetupCheck
from qfbench.runs.process.children import ChildProcess
from qfbench.runs.process.hardware import MachineShare


@contextmanager
def checking(checks: Sequence[SetupCheck], share: MachineShare) -> Iterator[list[str | None]]:
    """Yield what is wrong with each setup, or None. One process per library answers.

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
            path.write_bytes(CHECKS.dump_json([checks[number] for number in numbers]))
            child = ChildProcess("qfbench.runs.process.checker", path, share, log)
            children.append(stack.enter_context(child))
        problems: dict[int, str | None] = {}
        for child, numbers in zip(children, by_module.values(), strict=True):
            problems.update(zip(numbers, _answers(child), strict=False))
        yield [problems.get(number) for number in range(len(checks))]
        for child in children:
            child.process.wait()


def _answers(child: ChildProcess) -> list[str | None]:
    """A library that crashes gives none. Its runs will crash too, and their logs show where."""
    lines: list[bytes] = []
    while not lines and child.alive():
        lines = child.lines(0.02)
    lines = lines or child.lines(1.0)
    return ANSWERS.validate_json(lines[0]) if lines else []
