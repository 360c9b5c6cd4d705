"""A task's file of splits: which rows train and test in each fold of each repeat."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from qfbench.core.progress import Progress
from qfbench.data.files.streams import BadFile
from qfbench.data.importing.formats.detect import read_table
from qfbench.data.importing.formats.raw import WantedNames
from qfbench.data.importing.options import ReadOptions
from qfbench.task.folds import TEST, TRAIN, UNUSED


def read_roles(path: Path, n_rows: int, progress: Progress) -> NDArray[np.uint8]:
    """(repeats, folds, rows). The file has a line for each row of each fold."""
    table = read_table(path, ReadOptions(), WantedNames(), progress)
    folds: dict[tuple[int, int], NDArray[np.uint8]] = {}
    try:
        for batch in table.batches():
            cells = dict(zip(table.names, map(pc.utf8_trim_whitespace, batch.columns), strict=True))
            rows, repeat, fold = (
                cells[name].cast(pa.uint32()).to_numpy() for name in ("rowid", "repeat", "fold")
            )
            kinds = pc.index_in(cells["type"], pa.array(["TRAIN", "TEST"])).to_numpy()
            roles = np.array([TRAIN, TEST])[kinds]
            for key in set(zip(repeat.tolist(), fold.tolist(), strict=True)):
                own = (repeat == key[0]) & (fold == key[1])
                if key not in folds:
                    folds[key] = np.full(n_rows, UNUSED, np.uint8)
                folds[key][rows[own]] = roles[own]
        n_repeats, n_folds = (number + 1 for number in max(folds))
        found = np.array([[folds[r, f] for f in range(n_folds)] for r in range(n_repeats)])
    except (LookupError, ValueError) as error:
        raise _misfit(n_rows) from error
    if (found == UNUSED).any():  # a file that was cut short has no checksum to show it
        raise _misfit(n_rows)
    return found


def _misfit(n_rows: int) -> BadFile:
    return BadFile(
        f"the task's splits do not give each of its {n_rows:,} rows a place in every fold. Run the "
        "command again, and if that does not help, choose another task."
    )
