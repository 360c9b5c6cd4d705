"""A whole model around a torch module: preprocessing, training, predicting, saving and loading."""

import json
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from qfbench.core.errors import InputError, is_out_of_memory
from qfbench.core.monitor import Monitor
from qfbench.core.table import Doubles, Rows, Schema, Table, count_rows, nothing_to_learn
from qfbench.features.plan import FeaturePlan, Mode, first_rows
from qfbench.features.preprocessing import Preprocessor
from qfbench.features.target import TargetScale, without_outliers
from qfbench.task.metrics import MAE, Metric, default_metric
from qfbench.task.stopping import StoppingState
from qfbench.training.batches import Batches, Examples, HeldOut, PreparedChunks
from qfbench.training.checkpoints import resumed_features, save_features
from qfbench.training.devices import find_device, torch_defaults
from qfbench.training.module import TrainableModule
from qfbench.training.settings import TrainingSettings
from qfbench.training.tensor_file import TensorFile, damaged, write_tensors
from qfbench.training.trainer import TargetTransform, Trainer

_MOST_DEVIATIONS = 1e9

M = TypeVar("M", bound=TrainableModule[Any])


@dataclass(frozen=True)
class LearnerConfig:
    model: str
    settings: Any  # `TrainingSettings`, or the model's own subclass of them
    seed: int = 0
    n_threads: int = 1
    encoding: Mode = "leak-free"

    def sized_for(self, train: Table) -> Self:
        return replace(self, settings=self.settings.sized_for(count_rows(train), train.schema))


@dataclass
class Learner(ABC, Generic[M]):
    """A kind of model subclasses this with `build`, and may replace the four methods after that."""

    config: LearnerConfig
    preprocessor: Preprocessor
    target: TargetTransform
    module: M
    progress: StoppingState

    @staticmethod
    @abstractmethod
    def build(
        config: LearnerConfig, features: Preprocessor, n_outputs: int, generator: torch.Generator
    ) -> M:
        """A new module on the CPU, which reads `features.width` columns."""

    def initialize(self, sample: Rows, generator: torch.Generator) -> None:
        """Fit the new module's weights to a sample of the training rows, before the first step."""

    @staticmethod
    def read_settings(model: str, saved: dict[str, Any]) -> TrainingSettings:
        return TrainingSettings(**saved)

    @staticmethod
    def choose_device(settings: Any) -> torch.device:
        return find_device(settings.device)

    @staticmethod
    def torch_threads(config: LearnerConfig) -> int:
        return config.n_threads

    @classmethod
    def fit(
        cls,
        config: LearnerConfig,
        train: Table,
        valid: Table | None,
        monitor: Monitor,
        metric: Metric | None = None,
    ) -> Self:
        config = config.sized_for(train)
        settings = config.settings.for_rows(count_rows(train))
        metric = metric or (MAE if settings.resists_outliers else default_metric(train.schema.task))
        with torch_defaults(cls.torch_threads(config)):
            self = cls.start(config, train, valid, monitor)
            width = self.preprocessor.width
            chunks = PreparedChunks(train, partial(self.examples, training=True), width)
            held_out = None
            if valid is not None:
                held_out = PreparedChunks(
                    valid, self._held_out, width, settings.validation_rows, metric.needs_groups
                )
            trainer = Trainer(self.module, settings, self.target)
            batches = Batches(chunks, settings.batch_size, config.seed)
            self.progress = trainer.run(batches, held_out, metric, monitor)
        self.module.release_memory()
        return self

    @classmethod
    def start(
        cls,
        config: LearnerConfig,
        train: Table,
        valid: Table | None = None,
        monitor: Monitor | None = None,
    ) -> Self:
        """Everything that is fitted on a sample, before the first step."""
        config = config.sized_for(train)
        if config.settings.resists_outliers:
            train, valid = without_outliers(train), valid and without_outliers(valid)
        sample = first_rows(train)
        preprocessor = _preprocessor(config, train, valid, sample, monitor or Monitor())
        generator = torch.Generator().manual_seed(config.seed)
        module = cls.build(config, preprocessor, config.settings.n_outputs(train.schema), generator)
        target = TargetTransform.fit(train.schema, sample)
        if not train.schema.classes and nothing_to_learn(train):
            values, is_robust = sample.labels(), config.settings.resists_outliers
            centre = float(
                np.median(values) if is_robust else np.average(values, weights=sample.weight)
            )
            target = TargetTransform(train.schema, TargetScale(centre, 0.0))
        self = cls(config, preprocessor, target, module, StoppingState())
        self.initialize(sample, generator)
        module.to(cls.choose_device(config.settings))
        return self

    def examples(self, rows: Rows, first_row: int, training: bool = False) -> Examples:
        first_train_row = first_row if training else None
        inputs = self.preprocessor.transform(rows, self.config.n_threads, first_train_row)
        target = self.target.scale.apply(self._within_reach(rows.labels()))
        return Examples(inputs, target, rows.weights().astype(np.float32))

    def _held_out(self, rows: Rows, first_row: int) -> HeldOut:
        labels = replace(rows.without_features(), target=self._within_reach(rows.labels()))
        return HeldOut(self.preprocessor.transform(rows, self.config.n_threads), labels)

    def _within_reach(self, target: Doubles) -> Doubles:
        """Under an absolute loss, a target that no prediction nears need not swamp the sums."""
        if not (self.config.settings.resists_outliers and self.target.scale.unit):
            return target
        centre, reach = self.target.scale.centre, _MOST_DEVIATIONS * self.target.scale.unit
        return target.clip(centre - reach, centre + reach)

    def predict(self, rows: Rows) -> NDArray[np.float64]:
        """(rows,) values in the target's units, or (rows, classes) probabilities."""
        out = np.empty(self.target.schema.prediction_shape(len(rows)))
        with torch_defaults(self.torch_threads(self.config)):
            inputs = self.preprocessor.transform(rows, self.config.n_threads)
            for part, members in self.module.predict_in_parts(inputs):
                out[part] = self.target.decode(members)
        return out

    def save(self, path: Path, extra: dict[str, Any] | None = None, **bulky: Any) -> None:
        """Write one file. `load` gives back the caller's JSON: `extra` with `bulky` in it.

        The file's header holds at most 100 MB, so what may be long goes into a tensor.
        """
        header = {
            "recipe": asdict(self.config) | {"settings": self.config.settings.model_dump()},
            "schema": asdict(self.target.schema),
            "target": [self.target.scale.centre, self.target.scale.unit],
            "steps": [self.progress.step, self.progress.best_step],
            "extra": extra or {},
        }
        tensors = {f"network.{name}": tensor for name, tensor in self.module.state_dict().items()}
        for name, array in self.preprocessor.arrays().items():
            tensors[f"preprocessing.{name}"] = torch.from_numpy(array.copy())
        for name, value in bulky.items():
            content = bytearray(json.dumps(value).encode())
            tensors[f"extra.{name}"] = torch.frombuffer(content, dtype=torch.uint8)
        write_tensors(path, header, tensors)

    @classmethod
    def load(cls, path: Path, device: str, n_threads: int) -> tuple[Self, dict[str, Any]]:
        file = TensorFile(path)

        def part(prefix: str) -> dict[str, torch.Tensor]:
            return {n.removeprefix(prefix): file[n] for n in file.names if n.startswith(prefix)}

        try:
            header, saved = file.header, file.header["recipe"]
            settings = cls.read_settings(saved["model"], saved["settings"] | {"device": device})
            config = LearnerConfig(**saved | {"settings": settings, "n_threads": n_threads})
            schema = Schema.from_json(header["schema"])
            arrays = {name: t.numpy().copy() for name, t in part("preprocessing.").items()}
            preprocessor = Preprocessor.from_arrays(schema, arrays)
            with torch_defaults(cls.torch_threads(config)):
                module = cls.build(
                    config, preprocessor, settings.n_outputs(schema), torch.Generator()
                )
            module.load_state_dict(part("network."))
            target = TargetTransform(schema, TargetScale(*header["target"]))
            progress = StoppingState(*header["steps"])
            bulky = {name: json.loads(t.numpy().tobytes()) for name, t in part("extra.").items()}
        except InputError:
            raise
        except (KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise
            raise damaged(path) from error
        module.to(cls.choose_device(settings))
        return cls(config, preprocessor, target, module, progress), header["extra"] | bulky


def _preprocessor(
    config: LearnerConfig, train: Table, valid: Table | None, sample: Rows, monitor: Monitor
) -> Preprocessor:
    """What it holds may depend on the clock, so a resumed run takes that of its checkpoint."""
    if arrays := resumed_features(monitor.checkpoint_folder):
        return Preprocessor.from_arrays(train.schema, arrays)
    settings, encoding = config.settings, config.encoding
    plan = FeaturePlan.make(train, valid, encoding, settings.most_crosses(), monitor)
    fitted = Preprocessor.fit(
        train, sample, plan, encoding, config.seed, settings.ranks_values(), monitor
    )
    save_features(monitor.checkpoint_folder, fitted.arrays())
    return fitted
