"""The differentiable forests in the table: the paper's, forest-plus, and NODE."""

from dataclasses import replace
from typing import Any

import numpy as np

from qfbench.core.errors import InputError
from qfbench.core.explanation import ForestView
from qfbench.core.monitor import Monitor
from qfbench.core.table import MemoryTable, Rows, Schema, Table
from qfbench.core.validation import validated
from qfbench.features.crosses import MOST_CROSSES
from qfbench.forest.inspection import look_inside
from qfbench.forest.learner import ForestLearner, check_settings, least_bytes
from qfbench.forest.settings import SETTINGS, TreeSettings
from qfbench.models.base import Fitted
from qfbench.models.on_trainer import TrainerAdapter
from qfbench.training.learner import LearnerConfig


class _TreesAdapter(TrainerAdapter):
    libraries = ("torch", "numba")
    file_name = "forest.safetensors"
    learner: ForestLearner

    def _settings(self) -> TreeSettings:
        return validated(SETTINGS[self.name], self._with_setup(self.setup.params), "params")

    def _learner_class(self) -> type[ForestLearner]:
        return ForestLearner

    def check(self) -> None:
        settings = self._settings()
        check_settings(self.name, settings, self.setup.schema)
        for name, why in settings.idle().items():
            raise InputError(f"{name} has no effect {why}. Remove it.")

    def least_memory_mb(self, n_train_rows: int) -> float:
        return least_bytes(self.name, self._settings(), self.setup.schema, n_train_rows) / 2**20

    def warm_up(self) -> None:
        """A tiny fit needs the same kernels as a large one."""
        chosen = self._settings().model_dump(include={"kernel", "precision", "device"})
        settings = SETTINGS[self.name](**chosen, **self._tiny_shape(), max_steps=1)
        values = np.arange(8.0)
        rows = Rows(values.astype(np.float32)[:, None], np.empty((8, 0), np.uint64), values)
        table = MemoryTable(Schema("regression", ("x",)), rows)
        ForestLearner.fit(LearnerConfig(self.name, settings), table, table, Monitor())

    def _tiny_shape(self) -> dict[str, Any]:
        return {"n_trees": 32, "depth": 2}

    def fit(self, train: Table, valid: Table, monitor: Monitor) -> Fitted:
        fitted = super().fit(train, valid, monitor)
        return replace(fitted, kernel=self.learner.module.backend().name)

    def look_inside(self, rows: Rows, tree: int | None = None) -> ForestView:
        return look_inside(self.learner, rows, tree)


class ForestAdapter(_TreesAdapter):
    name = "forest"


class ForestPlusAdapter(_TreesAdapter):
    name = "forest-plus"

    def _tiny_shape(self) -> dict[str, Any]:
        n_layers = 1 if self.setup.params.get("n_layers") == 1 else 2
        return super()._tiny_shape() | {"n_layers": n_layers}

    def _settings(self) -> TreeSettings:
        """An encoding that decides on crosses does so in the record too."""
        settings, encoding = super()._settings(), self.setup.encoding
        given = settings.most_crosses() if "crosses" in settings.model_fields_set else None
        if encoding == "leak-free":
            return settings
        if given is not None and bool(given) != (encoding == "crossed"):
            raise InputError(f"crosses: {given} contradicts encoding: {encoding}. Remove one.")
        return settings.model_copy(
            update={"crosses": given or MOST_CROSSES * (encoding == "crossed")}
        )


class NodeAdapter(_TreesAdapter):
    name = "node"
