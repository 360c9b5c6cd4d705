"""A sample of a file's numbers in full precision, to find the columns that need an offset."""

import numpy as np

from qfbench.core.progress import Progress
from qfbench.data.importing.recipe import ImportRecipe
from qfbench.task.offsets import merging_warning, offset_for, sample_rows
from qfbench.task.table import Doubles


class NumberSample:
    """The first rows, and evenly spaced ones. How the file is cut into batches plays no part."""

    def __init__(self, n_columns: int) -> None:
        self._size, self._n_seen, self._step = sample_rows(n_columns), 0, 1
        self._first = self._spaced = np.empty((n_columns, 0))

    def add(self, numeric: Doubles) -> None:
        """`numeric` is (columns, rows)."""
        if (room := self._size - self._n_seen) > 0:
            self._first = np.hstack([self._first, numeric[:, :room]])
        self._spaced = np.hstack(
            [self._spaced, numeric[:, -self._n_seen % self._step :: self._step]]
        )
        self._n_seen += numeric.shape[1]
        while self._spaced.shape[1] > self._size:
            self._spaced, self._step = self._spaced[:, ::2], 2 * self._step

    def offsets(self, recipe: ImportRecipe, progress: Progress) -> dict[str, float]:
        """A date needs none, as its day and its hour are features of their own."""
        plain, found = {c.name for c in recipe.columns if c.holds == "numbers"}, {}
        for name, *parts in zip(recipe.numeric, self._first, self._spaced, strict=True):
            if name in plain:
                offset = offset_for(np.concatenate(parts))
                if offset.value:
                    found[name] = offset.value
                    progress.note(
                        f"column {name!r}: models see it less {offset.value:.15g}, which keeps its "
                        "values apart in float32"
                    )
                if offset.still_merges:
                    progress.warn(merging_warning(name))
        return found
