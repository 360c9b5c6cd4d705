"""A file of predictions, with all that is needed to score them again.

It has a row for each row that was predicted. `target` and `prediction` hold the value or the
class's number, and `probability_0`... follow for classes. Then come `group`, `weight` and `time`,
where the data set has them. All are float64 but `group`.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from qfbench.core.table import Doubles, Rows
from qfbench.task.columns import one_array, to_arrow
from qfbench.task.metrics import Metric, Outcomes, Tally, decisions

WriteChunk = Callable[[Rows, Doubles], None]


@contextmanager
def writing_predictions(path: Path) -> Iterator[WriteChunk]:
    writer = None

    def write(rows: Rows, predictions: Doubles) -> None:
        nonlocal writer
        columns: dict[str, Any] = {"target": rows.target, "prediction": decisions(predictions)}
        if predictions.ndim == 2:
            columns |= {f"probability_{n}": column for n, column in enumerate(predictions.T)}
        columns |= {"group": rows.group, "weight": rows.weight, "time": rows.time}
        arrays = {name: to_arrow(array) for name, array in columns.items() if array is not None}
        batch = pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays))
        if writer is None:
            writer = stack.enter_context(pq.ParquetWriter(file, batch.schema, use_dictionary=False))
        writer.write_batch(batch)

    with path.open("wb") as file, ExitStack() as stack:
        yield write


class StoredPredictions:
    """An open file. A `chunk` is the number of one of its row groups, or None for all rows."""

    def __init__(self, file: pq.ParquetFile) -> None:
        self._file, self.names = file, file.schema_arrow.names
        self.n_classes = sum(name.startswith("probability_") for name in self.names)

    def column(self, name: str, chunk: int | None = None) -> NDArray[Any]:
        chunks = range(self._file.num_row_groups) if chunk is None else [chunk]
        table = self._file.read_row_groups(chunks, [name], use_threads=False)
        return np.from_dlpack(one_array(table[name]))  # `to_numpy` would import pandas

    def weights(self, chunk: int | None = None) -> Doubles | None:
        return self.column("weight", chunk) if "weight" in self.names else None

    def outcomes(self, metric: Metric, chunk: int | None = None) -> Outcomes:
        target, weight = self.column("target", chunk), self.weights(chunk)
        if metric.needs_probabilities and (self.n_classes or "regression" not in metric.tasks):
            names = [f"probability_{n}" for n in range(max(2, self.n_classes))]
            predictions = np.stack([self.column(name, chunk) for name in names]).T
        else:
            predictions = self.column("prediction", chunk)
        group = self.column("group", chunk) if "group" in self.names else None
        weight = np.ones(len(target)) if weight is None else weight
        return Outcomes(target, predictions, weight, group)

    def score(self, metric: Metric) -> float:
        tally = Tally(metric)
        for chunk in range(self._file.num_row_groups):
            tally.add(*self.outcomes(metric, chunk))
        return tally.score

    def commonest_share(self) -> float:
        """Of the rows' weight, the share of the commonest class."""
        totals = np.bincount(self.column("target").astype(np.intp), self.weights())
        return float(totals.max() / totals.sum())


@contextmanager
def reading_predictions(path: Path) -> Iterator[StoredPredictions]:
    with pq.ParquetFile(path) as file:
        yield StoredPredictions(file)
