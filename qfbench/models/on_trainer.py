"""A whole model around a torch module: preprocessing, training, predicting, saving and loading.

The forests, the networks and a user's own module are all such models, in a run and in an estimator.
A kind of model names its settings, and says how to `build` its module.
"""

from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np
import torch

from qfbench.core.errors import InputError, is_out_of_memory
from qfbench.core.monitor import Monitor
from qfbench.core.table import Doubles, Rows, Table, count_rows, nothing_to_learn
from qfbench.core.validation import validated
from qfbench.features.crosses import Crosses
from qfbench.features.encoder import for_new_rows
from qfbench.features.plan import FeaturePlan, first_rows
from qfbench.features.preprocessing import Preprocessor
from qfbench.features.target import TargetScale, without_outliers
from qfbench.features.target_encoding import Keys
from qfbench.models.base import Fitted, MoreRows, Setup
from qfbench.models.exportable import Exportable
from qfbench.task.metrics import MAE
from qfbench.task.stopping import StoppingState
from qfbench.training.batches import Batches, Examples, HeldOut, PreparedChunks
from qfbench.training.devices import find_device, torch_defaults, why_not_gpu
from qfbench.training.module import TrainableModule, mean_prediction
from qfbench.training.settings import ROBUST_LOSSES, TrainingPlan, TrainingSettings
from qfbench.training.storage import (
    FEATURES,
    TensorFile,
    damaged,
    resumed,
    save_for_resuming,
    write_tensors,
)
from qfbench.training.trainer import Trainer, Validation

_MOST_DEVIATIONS = 1e9

M = TypeVar("M", bound=TrainableModule[Any])


class TorchModel(Exportable, Generic[M]):
    heeds_the_clock = True
    name: str
    file_name: str
    settings_class: type[TrainingSettings]

    # Set by `fit` and by `load`.
    settings: Any  # of `settings_class`, as resolved for the training table
    preprocessor: Preprocessor
    scale: TargetScale
    module: M
    progress: StoppingState

    @abstractmethod
    def build(self, n_outputs: int, generator: torch.Generator) -> M:
        """A new module on the CPU, by `self.settings`, for the rows of `self.preprocessor`."""

    def initialize(self, sample: Rows, generator: torch.Generator) -> None:
        """Fit the new module's weights to a sample of the training rows, before the first step."""

    def given_settings(self) -> Any:
        return self._validated(self.setup.params, "params")

    def _validated(self, params: dict[str, Any], place: str) -> Any:
        """With the run's device and the loss that suits its metric, unless `params` name theirs."""
        params = {"device": self.setup.device} | params
        if self.setup.metric is MAE and params.get("loss") is None:
            params["loss"] = "mae"
        return validated(self.settings_class, params, place)

    def saved_settings(self, saved: dict[str, Any]) -> Any:
        """Those of a fit, for predicting on this machine."""
        return self.settings_class.model_validate(saved | {"device": self.setup.device})

    def choose_device(self, settings: Any) -> torch.device:
        return find_device(settings.device)

    def torch_threads(self) -> int:
        return self.setup.threads

    def check(self) -> None:
        settings = self.given_settings()
        self.choose_device(settings)
        settings.loss_for(self.setup.schema.task)

    def check_size(self, n_rows: int) -> None:
        """Raise `InputError`, before any work, if a fit by `self.settings` cannot succeed."""

    def takes_weights(self) -> bool:
        return True

    def fit(self, train: Table, valid: Table | None, monitor: Monitor) -> Fitted:
        """Without `valid`, it trains to `max_steps` and keeps its last state."""
        plan = self.start(train, valid, monitor)
        setup, width, validation = self.setup, self.preprocessor.width, None
        folder, by_group = monitor.checkpoint_folder, setup.metric.needs_groups
        chunks = PreparedChunks(train, self.examples, width, folder=folder)
        if valid is not None:
            held_out = PreparedChunks(
                valid, self._held_out, width, plan.validation_rows, by_group, folder
            )
            validation = Validation(held_out, self._decode, self._beyond_reach(held_out, plan))
        with torch_defaults(self.torch_threads()):
            self.progress = self.train(plan, chunks, validation, monitor)
        return self.finish(plan)

    def refit(self, more: MoreRows, monitor: Monitor) -> Fitted:
        table, plan = more.table, self.plan_again(self.settings, more.earlier.best_step, more)
        self._category_texts = bytearray()
        self._start_by(plan, table, None, monitor, self.preprocessor.plan.moved_to(table))
        width, folder = self.preprocessor.width, monitor.checkpoint_folder
        chunks = PreparedChunks(table, self.examples, width, folder=folder)
        with torch_defaults(self.torch_threads()):
            self.progress = self.train_again(plan, chunks, more, monitor)
        return self.finish(plan)

    def plan_again(self, settings: Any, best_step: int, more: MoreRows) -> TrainingPlan:
        """As many passes over the rows as led to the best step."""
        longer = settings.model_copy(update={"max_steps": max(1, round(best_step * more.growth))})
        plan: TrainingPlan = longer.resolve(count_rows(more.table), self.setup.schema)
        return plan

    def train_again(
        self, plan: TrainingPlan, chunks: PreparedChunks[Examples], more: MoreRows, monitor: Monitor
    ) -> StoppingState:
        return self.train(plan, chunks, None, monitor)

    def finish(self, plan: TrainingPlan) -> Fitted:
        self.module.release_memory()
        device = self.module.device
        notes = (
            self.preprocessor.plan.note(self.setup.schema),
            why_not_gpu() if self.settings.device == "auto" else "",
        )
        return Fitted(
            params=self.settings.model_dump(exclude={"device"}) | {"loss": plan.loss},
            steps=self.progress.step,
            best_step=self.progress.best_step,
            stopped_by_cap=self.progress.was_cut_short(plan.max_steps, plan.patience),
            device=str(device),
            peak_gpu_memory_mb=(
                torch.cuda.max_memory_allocated(device) / 2**20 if device.type == "cuda" else None
            ),
            note="; ".join(filter(None, notes)),
        )

    def train(
        self,
        plan: TrainingPlan,
        chunks: PreparedChunks[Examples],
        valid: Validation | None,
        monitor: Monitor,
    ) -> StoppingState:
        batches = Batches(chunks, plan.batch_size, self.setup.seed)
        return Trainer(self.module, plan).run(batches, valid, self.setup.metric, monitor)

    def plan_for(self, n_rows: int, validates: bool) -> TrainingPlan:
        plan: TrainingPlan = self.given_settings().resolve(n_rows, self.setup.schema)
        return plan

    def start(self, train: Table, valid: Table | None, monitor: Monitor) -> TrainingPlan:
        """All before the first step: resolve the settings, and fit the rest to a sample."""
        plan = self.plan_for(count_rows(train), valid is not None)
        self._start_by(plan, train, valid, monitor)
        return plan

    def _start_by(
        self,
        plan: TrainingPlan,
        train: Table,
        valid: Table | None,
        monitor: Monitor,
        features: FeaturePlan | None = None,
    ) -> None:
        self.settings, is_robust = plan.settings, plan.loss in ROBUST_LOSSES
        self.check_size(count_rows(train))
        if is_robust:
            train, valid = without_outliers(train), valid and without_outliers(valid)
        setup, sample, folder = self.setup, first_rows(train), monitor.checkpoint_folder
        self.scale = _target_scale(train, sample, is_robust)
        self._target_range = sample.labels().min(), sample.labels().max()
        with torch_defaults(self.torch_threads()):
            # What it holds may depend on the clock, so a resumed run takes that of its checkpoint.
            if file := resumed(folder, FEATURES):
                self.preprocessor = Preprocessor.from_arrays(train.schema, file.arrays())
            else:
                features = features or FeaturePlan.make(
                    train, valid, setup.encoding, plan.crosses, monitor, setup.threads
                )
                self.preprocessor = Preprocessor.fit(
                    train, sample, features, setup.encoding, setup.seed, plan.rank_by_value, monitor
                )
                save_for_resuming(folder, FEATURES, {}, self.preprocessor.arrays())
            generator = torch.Generator().manual_seed(setup.seed)
            self.module = self.build(self.settings.n_outputs(setup.schema), generator)
            self.initialize(sample, generator)
            self.module.to(self.choose_device(self.settings))

    def examples(self, rows: Rows, first_row: int) -> Examples:
        """Consecutive training rows, as the trainer takes them."""
        inputs = self.preprocessor.transform(rows, self.setup.threads, first_row)
        target = self.scale.apply(self._within_reach(rows.labels()))
        return Examples(inputs, target, rows.weights().astype(np.float32))

    def _held_out(self, rows: Rows, first_row: int) -> HeldOut:
        labels = replace(rows.without_features(), target=self._within_reach(rows.labels()))
        return HeldOut(self.preprocessor.transform(rows, self.setup.threads), labels)

    def _within_reach(self, target: Doubles) -> Doubles:
        """Under an absolute loss, a target that no prediction nears need not swamp the sums."""
        if not (self.settings.loss in ROBUST_LOSSES and self.scale.unit):
            return target
        centre, reach = self.scale.centre, _MOST_DEVIATIONS * self.scale.unit
        return target.clip(centre - reach, centre + reach)

    def _beyond_reach(self, held_out: PreparedChunks[HeldOut], plan: TrainingPlan) -> float:
        """Without it, one huge target would make every gain look too small to train on for."""
        if not (plan.least_gain and plan.loss in ROBUST_LOSSES):
            return 0.0
        parts = [(rows.labels(), rows.weights()) for _, rows in held_out]
        target, weight = map(np.concatenate, zip(*parts, strict=True))
        return float(np.average(np.abs(target - target.clip(*self._target_range)), weights=weight))

    def predict(self, rows: Rows) -> Doubles:
        out = np.empty(self.setup.schema.prediction_shape(len(rows)))
        with torch_defaults(self.torch_threads()):
            inputs = self.preprocessor.transform(rows, self.setup.threads)
            for part, members in self.module.predict_in_parts(inputs):
                out[part] = self._decode(members)
        return out

    def _decode(self, members: torch.Tensor) -> Doubles:
        return mean_prediction(members, self.setup.schema, self.scale)

    def known_keys(self, column: int) -> Keys:
        return self.preprocessor.encoder.known_keys(column)

    def crosses(self) -> Crosses:
        return self.preprocessor.plan.crosses

    def save(self, folder: Path) -> None:
        self.write(folder / self.file_name)

    @classmethod
    def load(cls, folder: Path, setup: Setup) -> Self:
        return cls(setup).read(TensorFile(folder / cls.file_name))

    def write(self, path: Path, estimator: dict[str, Any] | None = None) -> None:
        """All that was fitted, as one file. An estimator adds its own part to the header."""
        header = self.module_header() | {
            "target": [self.scale.centre, self.scale.unit],
            "steps": [self.progress.step, self.progress.best_step],
            "categories": self._category_texts,
            "estimator": estimator,
        }
        network = {f"network.{name}": x for name, x in self.module.state_dict().items()}
        fitted = for_new_rows(self.preprocessor.arrays())
        arrays = {f"preprocessing.{name}": x for name, x in fitted.items()}
        write_tensors(path, header, network | arrays, stands_alone=estimator is not None)

    def module_header(self) -> dict[str, Any]:
        """All that `rebuild` needs."""
        return {"settings": self.settings.model_dump()}

    def rebuild(self, header: dict[str, Any]) -> M:
        return self.build(self.settings.n_outputs(self.setup.schema), torch.Generator())

    def read(self, file: TensorFile) -> Self:
        schema, header = self.setup.schema, file.header
        try:
            self.settings = self.saved_settings(header["settings"])
            self.preprocessor = Preprocessor.from_arrays(schema, file.arrays("preprocessing."))
            self.scale = TargetScale(*header["target"])
            self.progress = StoppingState(*header["steps"])
            self._category_texts = header["categories"]
            with torch_defaults(self.torch_threads()):
                self.module = self.rebuild(header)
            self.module.load_state_dict(file.tensors("network."))
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise
            raise damaged(file.path) from error
        self.module.to(self.choose_device(self.settings))
        return self


def _target_scale(train: Table, sample: Rows, is_robust: bool) -> TargetScale:
    """A regression target is standardised. With nothing to learn, it stays at the best constant."""
    if train.schema.classes:
        return TargetScale()
    if not nothing_to_learn(train):
        return TargetScale.of(sample)
    values = sample.labels()
    centre = np.median(values) if is_robust else np.average(values, weights=sample.weight)
    return TargetScale(float(centre), unit=0.0)
