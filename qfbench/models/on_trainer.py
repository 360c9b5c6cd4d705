"""What every model on our trainer does alike: the forests, the networks, and a user's module."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from qfbench.core.errors import InputError
from qfbench.core.monitor import Monitor
from qfbench.core.table import Floats, Rows, Table
from qfbench.core.validation import validated
from qfbench.features.preprocessing import Preprocessor
from qfbench.models.base import Fitted, Model, Setup
from qfbench.models.defaults import NetworkSettings
from qfbench.task.metrics import MAE
from qfbench.training.devices import find_device, why_not_gpu
from qfbench.training.learner import Learner, LearnerConfig
from qfbench.training.module import TrainableModule
from qfbench.training.schedule import Averaging, MovingAverage, Weights
from qfbench.training.settings import TrainingSettings

# MERGED on_trainer:
# (its docstring heads the file)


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


# MERGED network:
# A plain torch module on our trainer.

#: As `Preprocessor.quantiles`.
Levels = list[Floats | None]

_TRAINING = "training"


class NetworkModule(TrainableModule[NetworkSettings]):
    """`layers` give (rows, outputs) or, for an ensemble, (rows, members, outputs)."""

    def __init__(self, layers: nn.Module, seed: int) -> None:
        super().__init__()
        self.layers, self._seed = layers, seed

    def members(self, inputs: Tensor) -> Tensor:
        output: Tensor = self.layers(inputs)
        return output[:, None] if output.ndim == 2 else output

    def changing_buffers(self) -> Weights:
        return dict(self.named_buffers())

    def before_step(self, step: int) -> None:
        torch.manual_seed(self._seed + step * 1_000_003)  # the CPU's generator reads 32 bits

    def averaging(self, settings: NetworkSettings, weights: Weights) -> Averaging:
        decay = settings.average_decay
        return MovingAverage(weights, decay) if decay else Averaging(weights)

    def prediction_rows(self) -> int:
        return 128  # an ensemble multiplies them, and blocks past the cache are slow

    def predict_in_parts(self, inputs: Floats) -> Iterator[tuple[slice, Tensor]]:
        with _seeded(self._seed):  # some modules draw at random in eval mode too
            yield from super().predict_in_parts(inputs)


class NetworkAdapter(TrainerAdapter):
    libraries: tuple[str, ...] = ("torch",)
    file_name = "network.safetensors"
    settings_class: type[NetworkSettings] = NetworkSettings

    @abstractmethod
    def layers(self, settings: Any, width: int, levels: Levels, n_outputs: int) -> nn.Module:
        """The first inputs, one for each of `levels`, are continuous. The rest are 0 or 1."""

    def _split_params(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The module's own, and those under `training` or named like `training.max_steps`."""
        params, prefix = dict(self.setup.params), f"{_TRAINING}."
        training = params.pop(_TRAINING, None) or {}
        if not isinstance(training, dict):
            raise InputError(f"params: training should hold `key: value` pairs, not {training!r}.")
        dotted = [key for key in params if key.startswith(prefix)]
        return params, training | {key.removeprefix(prefix): params.pop(key) for key in dotted}

    def _settings(self) -> NetworkSettings:
        own, training = self._split_params()
        return validated(self.settings_class, self._with_setup(own | training), "params")

    def check(self) -> None:
        settings, schema = self._settings(), self.setup.schema
        find_device(settings.device)
        settings.loss_for(schema.task)

    def _learner_class(self) -> type[Learner[NetworkModule]]:
        """Bound to this adapter, so that no saved file decides which code is run."""
        adapter = self

        class NetworkLearner(Learner[NetworkModule]):
            @staticmethod
            def build(
                config: LearnerConfig, features: Preprocessor, n_outputs: int, _: torch.Generator
            ) -> NetworkModule:
                sizes = features.width, features.quantiles, n_outputs
                with _seeded(config.seed):
                    return NetworkModule(adapter.layers(config.settings, *sizes), config.seed)

            @staticmethod
            def read_settings(model: str, saved: dict[str, Any]) -> NetworkSettings:
                return adapter.settings_class(**saved)

        return NetworkLearner


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """The caller's own random numbers on the CPU go on as if nothing had been drawn."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
