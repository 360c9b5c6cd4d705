"""Runs the bootstrap on one data set's cells, from their stored predictions.

Each result is cached in a file, named by a hash of all that it depends on. Losing the cache, or not
being able to write it, only costs time.
"""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from qfbench.core.errors import InputError
from qfbench.core.files import write_text
from qfbench.core.record import PREDICTIONS, StoredRun, runs_folder
from qfbench.report.cells import Cell
from qfbench.report.statistics import bootstrap
from qfbench.report.statistics.losses import RowLosses, read_losses, unusable
from qfbench.task.metrics import Doubles

_METHOD = (1, bootstrap.RESAMPLES, bootstrap.SEED, bootstrap.MOST_BLOCKS)
_CACHE_FORMAT = 1
_MOST_CACHED = 1000


class TieTest(BaseModel):
    """`p_values` maps a setup to its corrected p-value, for the cells that could be tested."""

    p_values: dict[str, float] = {}
    grouped: bool = False
    problems: list[str] = []


def run_tie_test(cells: Sequence[Cell], results_dir: Path) -> TieTest:
    """Test each of these scored cells against the best of them."""
    ranked = sorted(cells, key=lambda cell: (cell.loss, cell.record.setup))
    if len(ranked) < 2:
        return TieTest()
    inputs = [_METHOD, [[_identity(run) for run in cell.scored] for cell in ranked]]
    digest = hashlib.sha256(json.dumps(inputs).encode()).hexdigest()
    path = runs_folder(results_dir) / ".statistics" / f"{_CACHE_FORMAT}-{digest[:32]}.json"
    with suppress(OSError, ValueError):
        return TieTest.model_validate_json(path.read_bytes())
    ties = _compute(ranked)
    if not ties.problems:  # a problem such as a permission can end with no file changing
        _cache(ties, path)
    return ties


def _cache(ties: TieTest, path: Path) -> None:
    with suppress(OSError):  # a read-only or full disk, or another command tidying up
        path.parent.mkdir(exist_ok=True)
        write_text(path, ties.model_dump_json())
        entries = list(path.parent.glob("*.json"))
        if len(entries) > _MOST_CACHED:
            entries.sort(key=lambda entry: entry.stat().st_mtime_ns)
            for entry in entries[: len(entries) // 2]:
                entry.unlink()


def _identity(run: StoredRun) -> list[object]:
    """Changes when the run is trained again, or its predictions are replaced."""
    record = run.record
    try:
        file = (run.folder / PREDICTIONS).stat()
    except OSError:
        return [record.id]
    return [record.id, record.finished, record.test, file.st_size, file.st_mtime_ns]


def _compute(ranked: Sequence[Cell]) -> TieTest:
    """One run's predictions are in memory at a time, beside those of the best."""
    try:
        reference = read_losses(ranked[0].first)
        blocks = bootstrap.deal_into_blocks(len(reference.losses), reference.groups)
        sums = {ranked[0].record.setup: _block_sums(ranked[0], reference, blocks)}
    except InputError as error:
        return TieTest(problems=[str(error)])
    ties = TieTest(grouped=reference.groups is not None)
    if len(blocks.sizes) < 2:
        return ties
    for cell in ranked[1:]:
        try:
            sums[cell.record.setup] = _block_sums(cell, reference, blocks)
        except InputError as error:
            ties.problems.append(str(error))
    p_values = bootstrap.p_values_against_best(np.stack(list(sums.values())), blocks.sizes, best=0)
    ties.p_values = dict(zip(sums, p_values.tolist(), strict=True))
    return ties


def _block_sums(cell: Cell, reference: RowLosses, blocks: bootstrap.Blocks) -> Doubles:
    """Averaged over the cell's seeds, like the score in the table."""
    total = np.zeros(len(blocks.sizes))
    for run in cell.scored:
        rows = read_losses(run)
        if not np.array_equal(rows.targets, reference.targets):
            raise unusable(run, "has other test rows than the best run on its data set")
        total += blocks.sums(rows.losses) / len(cell.scored)
    return total
