"""RealMLP (Holzmüller, Grinsztajn and Steinwart, arXiv:2407.04491), through pytabkit.

pytabkit's estimators take no metric of ours and can only be pickled, so this uses their module.
"""

from __future__ import annotations

import inspect
import logging
import time
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor
from pytabkit.models.alg_interfaces.base import InterfaceResources, SplitIdxs
from pytabkit.models.data.data import DictDataset, TensorInfo
from pytabkit.models.training.lightning_modules import TabNNModule
from pytabkit.models.training.lightning_modules import pl as lightning  # of its two packages

from qfbench.core.errors import InputError, unknown
from qfbench.core.monitor import Monitor
from qfbench.core.table import Doubles, Floats, Rows, Table, all_labels
from qfbench.features.target import TargetScale
from qfbench.models.base import Fitted, Model, MoreRows, Setup
from qfbench.models.features import (
    Encoded,
    Features,
    few_rows,
    find_stand_ins,
    for_statistics,
    made_finite,
)
from qfbench.task.metrics import ERROR, MAE, validation_scores
from qfbench.task.stopping import Stopper
from qfbench.training.devices import find_device
from qfbench.training.module import mean_prediction
from qfbench.training.storage import TensorFile, write_tensors

# Until this share of the time has gone, a slow start would pass for a shortage of time.
_LEAST_SHARE_OF_TIME = 0.05
_FILE = "realmlp.safetensors"
_MOST_EMBEDDED_LEVELS = 100_000
_MADE_UP_ROWS = 64
#: pytabkit's parameters for what the harness decides: the rows, the metric, stopping, the machine.
_NOT_THE_USERS = {
    *("device", "random_state", "n_threads", "tmp_folder", "verbosity", "n_cv", "n_refit"),
    *("n_repeats", "val_fraction", "val_metric_name", "calibration_method", "stop_epoch"),
    *("use_early_stopping", "early_stopping_additive_patience", "use_best_mean_epoch_for_cv"),
    *("early_stopping_multiplicative_patience", "sort_quantile_predictions"),
}


class RealMlp(Model):
    """It embeds categories itself. A missing number becomes the median, with a flag beside it."""

    libraries = ("torch", "pytabkit")
    heeds_the_clock = True

    _module: _PytabkitModule
    _features: Features
    _scale: TargetScale
    _stand_ins: Floats
    _flagged: list[int]  # the numeric columns that have missing values in training
    _absent: list[int]  # the classes that no training row has
    _n_codes: list[int]  # of each categorical column; code 0 is an unseen category

    def _config(self) -> dict[str, Any]:
        setup = self.setup
        kind = RealMLP_TD_Classifier if setup.schema.classes else RealMLP_TD_Regressor
        accepted = inspect.signature(kind).parameters.keys() - _NOT_THE_USERS
        for key in setup.params.keys() - accepted:
            raise unknown("realmlp parameter", key, accepted)
        for_metric: dict[str, Any] = {}
        if setup.metric is MAE:
            for_metric["train_metric_name"] = "mae"
        if setup.schema.classes and setup.metric is not ERROR:
            for_metric["use_ls"] = False  # its authors advise label smoothing for errors alone
        config: dict[str, Any] = kind(**for_metric | setup.params).get_config()
        return {key: value for key, value in config.items() if key not in _NOT_THE_USERS}

    def check(self) -> None:
        n_epochs = self._config()["n_epochs"]
        if type(n_epochs) is not int or n_epochs < 1:
            raise InputError(f"n_epochs should be a whole number of 1 or more, not {n_epochs!r}.")
        find_device(self.setup.device)
        try:
            self._untrained_module(1, [])
        except Exception as error:  # pytabkit checks nothing until it builds the network
            raise InputError(f"pytabkit refuses the parameters ({error}). Correct them.") from error

    def fit(self, train: Table, valid: Table, monitor: Monitor) -> Fitted:
        setup, config = self.setup, self._config()
        features = Features.fit(train, setup, valid, monitor, most_levels=_MOST_EMBEDDED_LEVELS)
        stopper = Stopper(setup.metric, monitor, config["n_epochs"], patience=None)
        return self._train(train, valid, features, config, stopper)

    def refit(self, more: MoreRows, monitor: Monitor) -> Fitted:
        """As pytabkit does: the same schedule, up to the epoch that was best."""
        features, earlier = self._features.refitted(more.table, self.setup, monitor), more.earlier
        stopper = Stopper(self.setup.metric, monitor, earlier.best_step, None, "last")
        config = self._config() | {"n_epochs": earlier.steps}
        return self._train(more.table, few_rows(more.table), features, config, stopper)

    def _train(
        self,
        train: Table,
        valid: Table,
        features: Features,
        config: dict[str, Any],
        stopper: Stopper,
    ) -> Fitted:
        setup = self.setup
        torch.set_num_threads(setup.threads)
        self._features, note = features, features.plan.note(setup.schema)
        train = for_statistics(train, setup)  # pytabkit takes its own scale from these targets
        self._scale = scale = TargetScale.standardising(train)
        matrix, target = Encoded(train, features, scale, is_train=True).whole()
        n_train, n_numeric = len(matrix), features.native.start
        self._flagged = np.flatnonzero(np.isnan(matrix[:, :n_numeric]).any(0)).tolist()
        self._n_codes = [int(np.nanmax(x, initial=0)) + 2 for x in matrix.T[features.native]]
        self._stand_ins = find_stand_ins(matrix)
        self._stand_ins[1, features.native] = -1
        held_out, _ = Encoded(valid, features, scale, is_train=False).whole()
        labels = all_labels(valid)
        self._absent = np.setdiff1d(np.arange(setup.schema.n_classes), target).tolist()
        target = np.pad(target, (0, len(labels)))  # pytabkit does not score the validation rows
        rows = DictDataset.join(self._inputs(np.vstack([matrix, held_out])), self._labels(target))
        del matrix, held_out

        def scores(outputs: torch.Tensor) -> list[float]:
            if stopper.keep == "last":
                return [0.0]
            return validation_scores(setup.metric, [(labels, self._decoded(outputs))])

        device = str(find_device(setup.device))
        self._module = _PytabkitModule(config, rows, n_train, setup.seed, device)
        self._module.learn(stopper, scores)
        steps = stopper.state.step, stopper.kept_step
        return Fitted(config, *steps, device, stopped_by_cap=stopper.stopped_by_cap, note=note)

    def _inputs(self, matrix: Floats) -> DictDataset:
        flags, native = np.isnan(matrix[:, self._flagged]), self._features.native
        matrix = made_finite(matrix, self._stand_ins)
        numbers = np.hstack([np.delete(matrix, native, 1), flags], dtype=np.float32)
        return _dataset(torch.from_numpy(numbers), matrix[:, native] + 1, self._n_codes)

    def _labels(self, target: Floats) -> DictDataset:
        n_classes, column = self.setup.schema.n_classes, torch.from_numpy(target)[:, None]
        if n_classes:
            return DictDataset({"y": column.long()}, {"y": TensorInfo(cat_sizes=[n_classes])})
        return DictDataset({"y": column}, {"y": TensorInfo(feat_shape=[1])})

    def _untrained_module(self, n_numbers: int, n_codes: list[int]) -> _PytabkitModule:
        """pytabkit builds a network only from rows, so it gets made-up ones."""
        with torch.random.fork_rng(devices=[]):
            codes = np.zeros((_MADE_UP_ROWS, len(n_codes)), np.float32)
            inputs = _dataset(torch.randn(_MADE_UP_ROWS, n_numbers), codes, n_codes)
            labels = self._labels(np.arange(_MADE_UP_ROWS, dtype=np.float32) % 2)
            rows, device = DictDataset.join(inputs, labels), str(find_device(self.setup.device))
            return _PytabkitModule(self._config(), rows, _MADE_UP_ROWS - 1, 0, device)

    def predict(self, rows: Rows) -> Doubles:
        if not len(rows):
            return np.empty(self.setup.schema.prediction_shape(0))
        return self._decoded(self._module.outputs(self._inputs(self._features.of(rows))))

    def _decoded(self, outputs: torch.Tensor) -> Doubles:
        outputs[:, self._absent] = -torch.inf
        return mean_prediction(outputs[:, None], self.setup.schema, self._scale)

    def save(self, folder: Path) -> None:
        self._features.save(folder)
        self._scale.save(folder)
        tensors = self._module.tensors() | {"stand_ins": self._stand_ins}
        header = {"flagged": self._flagged, "codes": self._n_codes, "absent": self._absent}
        write_tensors(folder / _FILE, header, tensors, stands_alone=False)

    @classmethod
    def load(cls, folder: Path, setup: Setup) -> Self:
        model, file = cls(setup), TensorFile(folder / _FILE)
        model._features = features = Features.load(folder, setup.schema)
        model._scale = TargetScale.load(folder)
        model._stand_ins = file["stand_ins"].numpy().copy()
        model._flagged, model._n_codes = file.header["flagged"], file.header["codes"]
        model._absent = file.header["absent"]
        n_numbers = features.width - len(features.native) + len(model._flagged)
        model._module = model._untrained_module(n_numbers, model._n_codes)
        model._module.restore(file.__getitem__)
        return model


class _PytabkitModule(TabNNModule):
    """pytabkit's own training, validated by our metric and fitted into our time.

    The first `n_train` of `rows` train, and the rest validate.
    """

    def __init__(
        self, config: dict[str, Any], rows: DictDataset, n_train: int, seed: int, device: str
    ) -> None:
        super().__init__(**config, use_best_epoch=False)  # we keep the best ourselves
        self._device_name = device
        numbers = torch.arange(rows.n_samples)[None]
        own_seed = int(np.random.RandomState(seed).randint(2**31 - 1))  # as pytabkit derives it
        split = SplitIdxs(numbers[:, :n_train], numbers[:, n_train:], None, seed, [own_seed], 0)
        resources = InterfaceResources(torch.get_num_threads(), [] if device == "cpu" else [device])
        self.compile_model(rows.to(device), [split], resources)

    def tensors(self) -> dict[str, torch.Tensor]:
        """All that was fitted: the network's weights, and the statistics of its inputs."""
        both = torch.nn.ModuleDict({"inputs": self.creator.static_model, "network": self.model})
        return dict(both.state_dict())

    def restore(self, tensors: Callable[[str], torch.Tensor]) -> None:
        for name, tensor in self.tensors().items():
            tensor.copy_(tensors(name))

    def learn(self, stopper: Stopper, scores: Callable[[torch.Tensor], list[float]]) -> None:
        """A step is an epoch. `scores` takes the outputs for the validation rows."""
        self._stopper, self._scores = stopper, scores
        self._seconds, self._started = stopper.monitor.seconds_left(), time.monotonic()
        self._best: dict[str, torch.Tensor] = {}
        gpu = torch.device(self._device_name)
        environments = import_module(f"{lightning.__name__}.plugins.environments")
        logging.getLogger(lightning.__name__).setLevel(logging.WARNING)
        with warnings.catch_warnings(action="ignore"):  # Lightning's advice on its own set-up
            trainer = lightning.Trainer(
                accelerator=gpu.type,
                devices=1 if gpu.type == "cpu" else [gpu.index or 0],
                callbacks=self.create_callbacks(),
                max_epochs=stopper.most_steps,
                num_sanity_val_steps=0,
                barebones=True,
                plugins=[environments.LightningEnvironment()],  # never SLURM's
            )
            trainer.fit(self, self.train_dl, self.val_dl)
        stopper.finish()
        self.to(self._device_name).restore(self._best.__getitem__)

    def to(self, *arguments: Any, **options: Any) -> _PytabkitModule:
        super().to(*arguments, **options)  # which returns nothing
        return self

    def on_train_batch_end(self, *_: Any) -> None:
        """Its rates end at 0. Where time is short, the schedule follows the clock to get there."""
        if self._seconds:
            share = (time.monotonic() - self._started) / self._seconds
            by_clock = min(share, 1) * self._stopper.most_steps
            if share > _LEAST_SHARE_OF_TIME and by_clock > self.progress.epoch_float:
                self.progress.epoch_float = by_clock
                self._stopper.monitor.cut_by_time()
        if self._stopper.monitor.out_of_time() or self._stopper.monitor.interrupted():
            self.trainer.should_stop = True  # it validates first

    def on_validation_epoch_end(self) -> None:
        self.model.train()
        self.progress.epoch += 1
        outputs = self._postprocess_ens_pred(torch.cat(self.val_preds, -2))[0]
        self.trainer.should_stop |= not self._stopper.goes_on(*self._scores(outputs))
        if self._stopper.kept_step == self._stopper.state.step:
            self._best = {name: tensor.clone() for name, tensor in self.tensors().items()}

    def outputs(self, rows: DictDataset) -> torch.Tensor:
        """(rows, outputs)."""
        batches = self.get_predict_dataloader(rows.to(self._device_name))
        return torch.cat([self.predict_step(batch, 0)[0] for batch in batches])


def _dataset(numbers: torch.Tensor, codes: Floats, n_codes: list[int]) -> DictDataset:
    tensors = {"x_cont": numbers, "x_cat": torch.from_numpy(codes).long()}
    shapes = TensorInfo(feat_shape=numbers.shape[1:]), TensorInfo(cat_sizes=n_codes)
    return DictDataset(tensors, dict(zip(tensors, shapes, strict=True)))
