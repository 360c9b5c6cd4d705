"""A file of predictions, with all that is needed to score them again.

It has a row for each row that was predicted. `target` and `prediction` hold the value or the
class's number, and `probability_0`... follow for classes. Then come `group`, `weight`, `time` and
`copy`, where the data set has them. `group` and `copy` are integers. The metadata names the metric
that decided the classes, and has their shares in training, so that another metric can decide anew.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from qfbench.core.table import Doubles, Rows
from qfbench.task.columns import one_array, to_arrow
from qfbench.task.metrics import ERROR, Metric, Outcomes, Tally, metric_named

WriteChunk = Callable[[Rows, Doubles], None]


@contextmanager
def writing_predictions(
    path: Path, metric: Metric = ERROR, class_shares: Sequence[float] = ()
) -> Iterator[WriteChunk]:
    writer, decide = None, metric.given(class_shares).decisions
    metadata = {"metric": metric.name, "class_shares": json.dumps(class_shares)}

    def write(rows: Rows, predictions: Doubles) -> None:
        nonlocal writer
        columns: dict[str, Any] = {"target": rows.target, "prediction": decide(predictions)}
        if predictions.ndim == 2:
            columns |= {f"probability_{n}": column for n, column in enumerate(predictions.T)}
        columns |= {"group": rows.group, "weight": rows.weight, "time": rows.time}
        columns["copy"] = rows.copy
        arrays = {name: to_arrow(array) for name, array in columns.items() if array is not None}
        batch = pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays), None, metadata)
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
        metadata = file.schema_arrow.metadata or {}  # the first releases wrote none
        self.class_shares = json.loads(metadata.get(b"class_shares", "[]"))
        self._decided_by = metric_named(metadata.get(b"metric", b"error").decode())

    def column(self, name: str, chunk: int | None = None) -> NDArray[Any]:
        chunks = range(self._file.num_row_groups) if chunk is None else [chunk]
        table = self._file.read_row_groups(chunks, [name], use_threads=False)
        return np.from_dlpack(one_array(table[name]))  # `to_numpy` would import pandas

    def weights(self, chunk: int | None = None) -> Doubles | None:
        return self.column("weight", chunk) if "weight" in self.names else None

    def outcomes(self, metric: Metric, chunk: int | None = None) -> Outcomes:
        target, weight = self.column("target", chunk), self.weights(chunk)
        if metric.needs_probabilities and (self.n_classes or "regression" not in metric.tasks):
            predictions = self._probabilities(chunk)
        else:
            predictions = self.decisions(metric, chunk)
        group = self.column("group", chunk) if "group" in self.names else None
        weight = np.ones(len(target)) if weight is None else weight
        return Outcomes(target, predictions, weight, group)

    def decisions(self, metric: Metric, chunk: int | None = None) -> Doubles:
        if not self.class_shares or metric.balances == self._decided_by.balances:
            return self.column("prediction", chunk)
        chunks = range(self._file.num_row_groups) if chunk is None else [chunk]
        decide = metric.given(self.class_shares).decisions
        return np.concatenate([decide(self._probabilities(one)) for one in chunks])

    def _probabilities(self, chunk: int | None) -> Doubles:
        names = [f"probability_{n}" for n in range(max(2, self.n_classes))]
        return np.stack([self.column(name, chunk) for name in names]).T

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
