"""The floor of every comparison: a model that looks at no feature."""

from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from qfbench.core.errors import InputError
from qfbench.core.monitor import Monitor
from qfbench.models.base import Fitted, Model, Setup
from qfbench.task.table import Rows, Table, chunks, count_rows

_FILE = "constant.safetensors"


class Constant(Model):
    """Predicts the training mean, or each class's share of the training rows."""

    _answer: NDArray[np.float64]

    def check(self) -> None:
        for key in self.setup.params:
            raise InputError(f"constant takes no parameters. Remove {key!r}.")

    def fit(self, train: Table, valid: Table, monitor: Monitor) -> Fitted:
        n_classes, targets = train.schema.n_classes, (rows.labels() for _, rows in chunks(train))
        if n_classes:
            totals = [np.bincount(part.astype(np.intp), minlength=n_classes) for part in targets]
        else:
            totals = [part.sum(keepdims=True) for part in targets]
        self._answer = np.sum(totals, axis=0) / count_rows(train)
        return Fitted(params={}, steps=0, best_step=0)

    def predict(self, rows: Rows) -> NDArray[np.float64]:
        answers = np.tile(self._answer, (len(rows), 1))
        return answers[:, 0] if self.setup.schema.task == "regression" else answers

    def save(self, folder: Path) -> None:
        save_file({"answer": self._answer}, folder / _FILE)

    @classmethod
    def load(cls, folder: Path, setup: Setup) -> Self:
        model = cls(setup)
        model._answer = load_file(folder / _FILE)["answer"]
        return model
