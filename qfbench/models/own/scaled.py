"""The networks' inputs, for an estimator that asks for scaled ones."""

from pathlib import Path
from typing import Self

from safetensors.numpy import load_file, save_file

from qfbench.core.monitor import Monitor
from qfbench.core.table import Floats, Rows, Schema, Table
from qfbench.features.plan import first_rows
from qfbench.features.preprocessing import Preprocessor
from qfbench.models.base import Setup
from qfbench.models.features import for_statistics, plan_features

_FILE = "scaled-features.safetensors"


class ScaledFeatures:
    """Stands in for `Features`."""

    def __init__(self, preprocessor: Preprocessor) -> None:
        self._preprocessor, self.width = preprocessor, preprocessor.width
        self.plan = preprocessor.plan

    @classmethod
    def fit(cls, train: Table, setup: Setup, valid: Table, monitor: Monitor) -> Self:
        plan, train = plan_features(train, setup, valid, monitor), for_statistics(train, setup)
        sample = first_rows(train)
        return cls(
            Preprocessor.fit(train, sample, plan, setup.encoding, setup.seed, monitor=monitor)
        )

    def of(self, rows: Rows, first_train_row: int | None = None) -> Floats:
        return self._preprocessor.transform(rows, 1, first_train_row)

    def save(self, folder: Path) -> None:
        save_file(self._preprocessor.arrays(), folder / _FILE)

    @classmethod
    def load(cls, folder: Path, schema: Schema) -> Self:
        return cls(Preprocessor.from_arrays(schema, load_file(folder / _FILE)))
