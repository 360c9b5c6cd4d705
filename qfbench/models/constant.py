"""The floor of every comparison: a model that looks at no feature."""

from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from qfbench.core.errors import InputError
from qfbench.core.monitor import Monitor
from qfbench.core.table import Rows, Table, all_labels, chunks
from qfbench.models.base import Fitted, Model, MoreRows, Setup
from qfbench.task.metrics import MAE, class_shares

_FILE = "constant.safetensors"


class Constant(Model):
    """Predicts the training mean, the median under MAE, or each class's share."""

    _answer: NDArray[np.float64]

    def check(self) -> None:
        for key in self.setup.params:
            raise InputError(f"constant takes no parameters. Remove {key!r}.")

    def takes_weights(self) -> bool:
        return True

    def fit(self, train: Table, valid: Table, monitor: Monitor) -> Fitted:
        each = (rows for _, rows in chunks(train))
        if n_classes := train.schema.n_classes:
            self._answer = np.array(class_shares(each, n_classes))
        elif self.setup.metric is MAE:
            labels = all_labels(train)
            self._answer = np.quantile(
                labels.labels(), [0.5], weights=labels.weights(), method="inverted_cdf"
            )
        else:
            parts = ((rows.labels(), rows.weights()) for rows in each)
            total, weight = np.sum([((y * w).sum(), w.sum()) for y, w in parts], axis=0)
            self._answer = np.array([total / weight])
        return Fitted(params={}, steps=0, best_step=0)

    def refit(self, more: MoreRows, monitor: Monitor) -> Fitted:
        return self.fit(more.table, more.table, monitor)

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
