"""The differentiable forests in the table: the paper's, forest-plus, and NODE."""

from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.core.explanation import ForestView
from qfbench.core.monitor import Monitor
from qfbench.core.validation import validated
from qfbench.features.crosses import MOST_CROSSES
from qfbench.forest.inspection import look_inside
from qfbench.forest.learner import ForestLearner, check_settings, least_bytes
from qfbench.forest.settings import SETTINGS
from qfbench.forest.tree_settings import TreeSettings
from qfbench.models.base import Fitted, Model, Setup
from qfbench.task.metrics import MAE
from qfbench.task.table import MemoryTable, Rows, Schema, Table
from qfbench.training.devices import why_not_gpu
from qfbench.training.learner import LearnerConfig

_FILE = "forest.safetensors"


class _TreesAdapter(Model):
    libraries = ("torch", "numba")
    name: str
    _learner: ForestLearner

    def _settings(self) -> TreeSettings:
        params = {"device": self.setup.device} | self.setup.params
        if self.setup.metric is MAE and params.get("loss") is None:
            params["loss"] = "mae"
        return validated(SETTINGS[self.name], params, "params")

    def check(self) -> None:
        settings = self._settings()
        check_settings(self.name, settings, self.setup.schema)
        for name, why in settings.idle().items():
            raise InputError(f"{name} has no effect {why}. Remove it.")

    def takes_weights(self) -> bool:
        return True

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

    def _tiny_shape(self) -> dict[str, int]:
        return {"n_trees": 32, "depth": 2}

    def fit(self, train: Table, valid: Table, monitor: Monitor) -> Fitted:
        setup, settings = self.setup, self._settings()
        config = LearnerConfig(self.name, settings, setup.seed, setup.threads, setup.encoding)
        learner = self._learner = ForestLearner.fit(config, train, valid, monitor, setup.metric)
        device, settings = learner.module.device, learner.config.settings
        loss = settings.loss_for(setup.schema.task)
        return Fitted(
            params=settings.model_dump(exclude={"device"}) | {"loss": loss},
            steps=learner.progress.step,
            best_step=learner.progress.best_step,
            stopped_by_cap=learner.progress.was_cut_short(settings.max_steps, settings.patience),
            device=str(device),
            kernel=learner.module.backend().name,
            peak_gpu_memory_mb=(
                torch.cuda.max_memory_allocated(device) / 2**20 if device.type == "cuda" else None
            ),
            note=why_not_gpu() if settings.device == "auto" else "",
        )

    def predict(self, rows: Rows) -> NDArray[np.float64]:
        return self._learner.predict(rows)

    def save(self, folder: Path) -> None:
        self._learner.save(folder / _FILE)

    @classmethod
    def load(cls, folder: Path, setup: Setup) -> Self:
        model = cls(setup)
        model._learner, _ = ForestLearner.load(folder / _FILE, setup.device, setup.threads)
        return model

    def look_inside(self, rows: Rows, tree: int | None = None) -> ForestView:
        return look_inside(self._learner, rows, tree)


class ForestAdapter(_TreesAdapter):
    name = "forest"


class ForestPlusAdapter(_TreesAdapter):
    name = "forest-plus"

    def _tiny_shape(self) -> dict[str, int]:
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
