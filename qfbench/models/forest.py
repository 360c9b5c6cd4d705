"""The paper's forest and NODE as whole models, and the base that forest-plus shares with them."""

from dataclasses import replace
from statistics import fmean
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from qfbench.core.errors import InputError
from qfbench.core.explanation import ForestView
from qfbench.core.machine import usable_memory_bytes
from qfbench.core.monitor import Monitor
from qfbench.core.table import MemoryTable, Rows, Schema
from qfbench.forest import compute
from qfbench.forest.ensemble import Forest, Node, TreeEnsemble, TreeNetwork
from qfbench.forest.inspection import look_inside
from qfbench.forest.settings import (
    TRAINING_ONLY,
    ForestPlusSettings,
    ForestSettings,
    NodeSettings,
    TreeSettings,
)
from qfbench.models.base import Fitted, Setup
from qfbench.models.on_trainer import TorchModel
from qfbench.training.devices import find_device, has_bf16
from qfbench.training.settings import TrainingPlan

START_ROWS = 1024  # each threshold starts at a random quantile of these


class Start(NamedTuple):
    """What a new forest's first weights are fitted to."""

    inputs: torch.Tensor
    constant: torch.Tensor
    jumps: torch.Tensor | None = None  # of the embedding of forest-plus

    def apply(self, forest: Any, generator: torch.Generator) -> None:
        """It takes place on the CPU, before the forest moves to a GPU that its kernel may need."""
        kernel = forest.tree_layers()[0].options.kernel
        if not any(each.accepts("cpu", torch.float32) for each in compute.candidates(kernel)):
            forest.compute_with(kernel="torch")
        if self.jumps is not None:
            forest.start_with_jumps(self.jumps)
        forest.start_from(self.inputs, generator)
        forest.shift_outputs(self.constant)
        forest.compute_with(kernel=kernel)


class TreesModel(TorchModel[TreeNetwork[Any]]):
    """What all three do alike: start from the data, choose a back end, and estimate the memory."""

    libraries = ("torch", "numba")
    file_name = "forest.safetensors"
    settings_class: type[TreeSettings]
    module_class: ClassVar[type[TreeEnsemble[Any]]]

    def build(self, n_outputs: int, generator: torch.Generator) -> TreeNetwork[Any]:
        return self.new_forest(self.settings, generator)

    def new_forest(self, settings: Any, generator: torch.Generator, **more: Any) -> Any:
        """A `module_class`. `more` goes to its `reading`."""
        shape = settings.model_dump(exclude=TRAINING_ONLY) | more
        n_outputs = settings.n_outputs(self.setup.schema)
        module = self.module_class.reading(
            self.preprocessor, n_outputs, generator=generator, **shape
        )
        return module.compute_with(n_threads=self.setup.threads)

    def initialize(self, sample: Rows, generator: torch.Generator) -> None:
        self.start_of(sample).apply(self.module, generator)

    def start_of(self, sample: Rows) -> Start:
        inputs = self.examples(sample.take(slice(START_ROWS)), 0).inputs
        return Start(torch.from_numpy(inputs), self._best_constant(sample).float())

    def _best_constant(self, sample: Rows) -> torch.Tensor:
        """(outputs,): the logits of the classes' shares, or 0 for a standardised target."""
        schema = self.setup.schema
        if not schema.classes:
            return torch.zeros(1)
        counts = np.bincount(sample.labels().astype(np.intp), sample.weight, schema.n_classes)
        logs, has_one_logit = np.log(counts + 1.0), self.settings.n_outputs(schema) == 1
        return torch.from_numpy(logs[1:] - logs[0] if has_one_logit else logs - logs.mean())

    def saved_settings(self, saved: dict[str, Any]) -> TreeSettings:
        """A model predicts wherever its kernel or its precision is not to be had."""
        settings: TreeSettings = super().saved_settings(saved | {"precision": "float32"})
        try:
            device = self.choose_device(settings)
        except InputError:
            settings = settings.model_copy(update={"kernel": "auto"})
            device = find_device(settings.device)
        as_saved = settings.model_copy(update={"precision": saved["precision"]})
        return as_saved if has_bf16(device) else settings

    def choose_device(self, settings: TreeSettings) -> torch.device:
        return compute.choose_device(settings)

    def torch_threads(self) -> int:
        preferred = next(compute.candidates(self.settings.kernel))
        return 1 if preferred.has_own_threads else self.setup.threads

    def use_threads(self, n_threads: int) -> None:
        self.setup = replace(self.setup, threads=n_threads)
        self.module.compute_with(n_threads=n_threads)

    def check(self) -> None:
        super().check()
        settings = self.given_settings()
        self.module_class.footprint(settings, self.setup.schema)  # refuses an impossible shape
        for name, why in settings.idle().items():
            raise InputError(f"{name} has no effect {why}. Remove it.")

    def check_size(self, n_rows: int) -> None:
        needed, available = self._least_bytes(self.settings, n_rows), usable_memory_bytes()
        if needed > available:
            raise InputError(
                f"{self.settings.n_trees:,} trees of depth {self.settings.depth} need at least "
                f"{needed / 2**30:,.1f} GB of memory, and this machine has "
                f"{available / 2**30:,.1f} GB. Lower n_trees, depth or batch_size."
            )

    def least_memory_mb(self, n_train_rows: int) -> float:
        plan = self.given_settings().resolve(n_train_rows, self.setup.schema)
        return self._least_bytes(plan.settings, n_train_rows) / 2**20

    def _least_bytes(self, settings: TreeSettings, n_rows: int) -> int:
        """The main memory that a fit is sure to need."""
        device = self.choose_device(settings)
        footprint = self.module_class.footprint(settings, self.setup.schema)
        if device.type == "cuda":  # it holds all but the first copy of the weights
            return 4 * footprint.n_weights()
        batch_size = min(settings.batch_size, n_rows or settings.batch_size)
        backend = compute.choose_backend(settings.kernel, device.type)
        return 4 * footprint.n_values(batch_size, backend)

    def warm_up(self) -> None:
        """A tiny fit needs the same kernels as a large one."""
        params = self.given_settings().model_dump(include={"kernel", "precision", "device"})
        params |= {"n_trees": 32, "depth": 2, "max_steps": 1}
        if self.settings_class is ForestPlusSettings and self.setup.params.get("n_layers") != 1:
            params["n_layers"] = 2
        values = np.arange(8.0)
        rows = Rows(values.astype(np.float32)[:, None], np.empty((8, 0), np.uint64), values)
        table = MemoryTable(Schema("regression", ("x",)), rows)
        type(self)(Setup(table.schema, params)).fit(table, table, Monitor())

    def finish(self, plan: TrainingPlan) -> Fitted:
        return replace(super().finish(plan), kernel=self.module.backend().name)

    def look_inside(self, rows: Rows, tree: int | None = None) -> ForestView:
        inputs = torch.from_numpy(self.preprocessor.transform(rows, self.setup.threads))
        forest = self.module.to_draw()
        view = look_inside(forest, self.preprocessor, inputs, tree)
        if self.setup.schema.classes:
            return view
        _, outputs = next(forest.predict_in_parts(inputs[:1].numpy()))
        if (n_quantiles := outputs.shape[2]) > 1:
            view.tree.leaves = [[fmean(leaf[:n_quantiles])] for leaf in view.tree.leaves]
        return view


class ForestModel(TreesModel):
    name, settings_class, module_class = "forest", ForestSettings, Forest


class NodeModel(TreesModel):
    name, settings_class, module_class = "node", NodeSettings, Node
