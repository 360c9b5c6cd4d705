"""The forests as whole models. The estimators and the harness both use this."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from qfbench.core.errors import InputError
from qfbench.core.machine import usable_memory_bytes
from qfbench.core.monitor import Monitor
from qfbench.core.table import Rows, Schema, Table, count_rows
from qfbench.features.preprocessing import Preprocessor
from qfbench.forest.backends import base
from qfbench.forest.ensemble import Forest, Node, TreeEnsemble
from qfbench.forest.layers import LabelledRows, signals_of
from qfbench.forest.plus import ForestPlus
from qfbench.forest.settings import SETTINGS, TRAINING_ONLY, TreeSettings
from qfbench.training.devices import find_device, has_bf16
from qfbench.training.learner import Learner, LearnerConfig

MODULES: dict[str, type[TreeEnsemble[Any]]] = {
    "forest": Forest,
    "forest-plus": ForestPlus,
    "node": Node,
}

#: What a saved model that does not name a setting was trained with, where that is not the default.
_UNSAVED: dict[str, dict[str, Any]] = {"node": {"binary_logits": 1}}

_START_ROWS = 1024
_PART_VALUES = 1 << 20


def check_settings(model: str, settings: TreeSettings, schema: Schema) -> None:
    """Raise `InputError` if the device, the loss or the shape of the trees is impossible."""
    base.choose_device(settings)
    settings.loss_for(schema.task)
    MODULES[model].footprint(settings, schema)


def least_bytes(model: str, settings: TreeSettings, schema: Schema, n_rows: int) -> int:
    """The main memory that a fit is sure to need."""
    settings = settings.sized_for(n_rows, schema)
    footprint, device = MODULES[model].footprint(settings, schema), base.choose_device(settings)
    if device.type == "cuda":  # it holds all but the first copy of the weights
        return 4 * footprint.n_weights()
    batch_size = min(settings.batch_size, n_rows or settings.batch_size)
    return 4 * footprint.n_values(batch_size, base.choose_backend(settings.kernel, device.type))


class ForestLearner(Learner[TreeEnsemble[Any]]):
    @staticmethod
    def build(
        config: LearnerConfig, features: Preprocessor, n_outputs: int, generator: torch.Generator
    ) -> TreeEnsemble[Any]:
        settings = config.settings.model_dump(exclude=TRAINING_ONLY)
        module = MODULES[config.model].reading(features, n_outputs, generator=generator, **settings)
        return module.compute_with(n_threads=config.n_threads)

    def initialize(self, sample: Rows, generator: torch.Generator) -> None:
        self.module.start_from_labels(self._labelled_parts(sample))
        inputs = self.examples(sample.take(slice(_START_ROWS)), 0, training=True).inputs
        self.module.start_from(torch.from_numpy(inputs), generator)
        prior = self.target.prior(sample, self.config.settings.n_outputs(self.target.schema))
        self.module.shift_outputs(torch.from_numpy(prior).float())

    def _labelled_parts(self, sample: Rows) -> Iterator[LabelledRows]:
        size = max(_START_ROWS, _PART_VALUES // self.preprocessor.width)
        units = self.preprocessor.plan.units
        clusters = units.clusters(units.declared(sample))
        order = np.arange(len(sample)) if clusters is None else np.argsort(clusters, kind="stable")
        for first in range(0, len(sample), size):
            rows = order[first : first + size]
            examples = self.examples(sample.take(rows), first, training=True)
            inputs, target, weight = map(torch.from_numpy, examples)
            own = None if clusters is None else torch.from_numpy(clusters[rows])
            yield LabelledRows(inputs, signals_of(target, self.target.schema), weight, own)

    @staticmethod
    def read_settings(model: str, saved: dict[str, Any]) -> TreeSettings:
        """A model predicts wherever its kernel or its precision is not to be had."""
        settings = SETTINGS[model](**_UNSAVED.get(model, {}) | saved)
        try:
            device = base.choose_device(settings.model_copy(update={"precision": "float32"}))
        except InputError:
            settings = settings.model_copy(update={"kernel": "auto"})
            device = find_device(settings.device)
        in_float32 = settings.model_copy(update={"precision": "float32"})
        return settings if has_bf16(device) else in_float32

    choose_device = staticmethod(base.choose_device)

    @staticmethod
    def torch_threads(config: LearnerConfig) -> int:
        preferred = next(base.candidates(config.settings.kernel))
        return 1 if preferred.has_own_threads else config.n_threads

    @classmethod
    def start(
        cls,
        config: LearnerConfig,
        train: Table,
        valid: Table | None = None,
        monitor: Monitor | None = None,
    ) -> Self:
        """Raises `InputError`, before any work, for a fit that cannot succeed."""
        settings, available = config.sized_for(train).settings, usable_memory_bytes()
        check_settings(config.model, settings, train.schema)
        needed = least_bytes(config.model, settings, train.schema, count_rows(train))
        if needed > available:
            raise InputError(
                f"{settings.n_trees:,} trees of depth {settings.depth} need at least "
                f"{needed / 2**30:,.1f} GB of memory, and this machine has "
                f"{available / 2**30:,.1f} GB. Lower n_trees, depth or batch_size."
            )
        return super().start(config, train, valid, monitor)

    def on_threads(self, n_threads: int) -> Self:
        self.module.compute_with(n_threads=n_threads)
        self.config = replace(self.config, n_threads=n_threads)
        return self
