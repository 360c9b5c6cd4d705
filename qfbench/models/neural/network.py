"""A plain torch module on our trainer."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from qfbench.core.errors import InputError
from qfbench.core.validation import validated
from qfbench.features.preprocessing import Preprocessor
from qfbench.models.neural.settings import NetworkSettings
from qfbench.models.on_trainer import TrainerAdapter
from qfbench.task.table import Floats
from qfbench.training.averaging import Averaging, MovingAverage, Weights
from qfbench.training.devices import find_device
from qfbench.training.learner import Learner, LearnerConfig
from qfbench.training.module import TrainableModule

#: As `Preprocessor.levels`.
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
                sizes = features.width, features.levels, n_outputs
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
