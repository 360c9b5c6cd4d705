"""The learning curve and the memory trace that lie beside a record."""

import csv
import math

from qfbench.core.errors import InputError
from qfbench.core.record import CURVE, MEMORY, StoredRun

Points = list[tuple[float, float]]


def read_curve(run: StoredRun) -> Points:
    """(seconds, validation score). A step that a resumed run reported twice counts once."""
    by_step = {row[0]: (row[1], row[2]) for row in _read(run, CURVE, ("step", "seconds", "valid"))}
    return sorted(by_step.values())


def read_memory(run: StoredRun) -> Points:
    """(seconds, MB)"""
    return sorted((row[0], row[1]) for row in _read(run, MEMORY, ("seconds", "memory_mb")))


def _read(run: StoredRun, name: str, columns: tuple[str, ...]) -> list[list[float]]:
    """The rows of finite numbers; none if the run did not get as far as writing the file."""
    path = run.folder / name
    try:
        with path.open(encoding="utf-8", newline="") as file:
            rows = [[float(row[column]) for column in columns] for row in csv.DictReader(file)]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, KeyError, TypeError, csv.Error) as error:
        raise InputError(f"{path} is damaged, and is left out of the figures.") from error
    return [row for row in rows if all(map(math.isfinite, row))]
