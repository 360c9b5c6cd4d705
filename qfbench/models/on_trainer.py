"""What every model on our trainer does alike: the forests, the networks, and a user's module."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from qfbench.core.monitor import Monitor
from qfbench.models.base import Fitted, Model, Setup
from qfbench.task.metrics import MAE
from qfbench.task.table import Rows, Table
from qfbench.training.devices import why_not_gpu
from qfbench.training.learner import Learner, LearnerConfig
from qfbench.training.settings import TrainingSettings


class TrainerAdapter(Model):
    exports_to_onnx = heeds_the_clock = True
    name: str
    file_name: str
    #: Set by `fit` and by `load`.
    learner: Learner[Any]

    @abstractmethod
    def _settings(self) -> TrainingSettings: ...

    @abstractmethod
    def _learner_class(self) -> type[Learner[Any]]: ...

    def _with_setup(self, params: dict[str, Any]) -> dict[str, Any]:
        """The run's device, and the loss that suits its metric, unless `params` name their own."""
        params = {"device": self.setup.device} | params
        if self.setup.metric is MAE and params.get("loss") is None:
            params["loss"] = "mae"
        return params

    def takes_weights(self) -> bool:
        return True

    def fit(self, train: Table, valid: Table, monitor: Monitor) -> Fitted:
        setup, settings = self.setup, self._settings()
        config = LearnerConfig(self.name, settings, setup.seed, setup.threads, setup.encoding)
        self.learner = self._learner_class().fit(config, train, valid, monitor, setup.metric)
        device, progress = self.learner.module.device, self.learner.progress
        settings = self.learner.config.settings
        loss = settings.loss_for(setup.schema.task)
        notes = (
            self.learner.preprocessor.plan.note(setup.schema),
            why_not_gpu() if settings.device == "auto" else "",
        )
        return Fitted(
            params=settings.model_dump(exclude={"device"}) | {"loss": loss},
            steps=progress.step,
            best_step=progress.best_step,
            stopped_by_cap=progress.was_cut_short(settings.max_steps, settings.patience),
            device=str(device),
            peak_gpu_memory_mb=(
                torch.cuda.max_memory_allocated(device) / 2**20 if device.type == "cuda" else None
            ),
            note="; ".join(filter(None, notes)),
        )

    def predict(self, rows: Rows) -> NDArray[np.float64]:
        return self.learner.predict(rows)

    def save(self, folder: Path) -> None:
        self.learner.save(folder / self.file_name)

    @classmethod
    def load(cls, folder: Path, setup: Setup) -> Self:
        model, path = cls(setup), folder / cls.file_name
        model.learner, _ = model._learner_class().load(path, setup.device, setup.threads)
        return model
