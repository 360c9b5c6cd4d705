"""forest-plus as a whole model: a committee of packs or, if the settings say so, a single pack."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from qfbench.core.errors import InputError
from qfbench.core.monitor import Monitor
from qfbench.core.table import Rows
from qfbench.features.crosses import MOST_CROSSES
from qfbench.forest.committee import Committee
from qfbench.forest.embedding import LabelledRows, jumps_from, signals_of
from qfbench.forest.ensemble import TreeNetwork
from qfbench.forest.growing import Growth, regrow
from qfbench.forest.packs import Pack
from qfbench.forest.plus import ForestPlus
from qfbench.forest.settings import ForestPlusSettings
from qfbench.models.base import Fitted, MoreRows, Setup
from qfbench.models.forest import START_ROWS, Start, TreesModel
from qfbench.task.stopping import StoppingState
from qfbench.training.batches import Examples, PreparedChunks
from qfbench.training.settings import TrainingPlan
from qfbench.training.trainer import Validation

#: What the record says of each pack.
_OF_A_PACK = {
    *("n_layers", "n_trees", "depth", "embedding_dim", "crosses"),
    *("learning_rate", "weight_decay", "batch_size"),
}
_PART_VALUES = 1 << 20


class ForestPlusModel(TreesModel):
    name, settings_class = "forest-plus", ForestPlusSettings
    module_class = ForestPlus
    _start: Start  # during a fit

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._kept: list[Any] = []  # the settings of a committee's packs
        self._account: list[dict[str, Any]] = []  # of all packs that were trained

    def given_settings(self) -> ForestPlusSettings:
        """An encoding that decides on crosses does so in the record too."""
        settings: ForestPlusSettings = super().given_settings()
        encoding, given = self.setup.encoding, settings.crosses
        if encoding == "leak-free":
            return settings
        if "crosses" in settings.model_fields_set and bool(given) != (encoding == "crossed"):
            raise InputError(f"crosses: {given} contradicts encoding: {encoding}. Remove one.")
        crosses = (given or MOST_CROSSES) if encoding == "crossed" else 0
        return settings.model_copy(update={"crosses": crosses})

    def plan_for(self, n_rows: int, validates: bool) -> TrainingPlan:
        given = self.given_settings()
        settings = given if validates else given.model_copy(update={"n_packs": 1})
        return settings.resolve(n_rows, self.setup.schema)

    def _new_pack(self, settings: ForestPlusSettings, generator: torch.Generator) -> ForestPlus:
        skips = bool(self.preprocessor.plan.crosses.each) and not settings.crosses
        pack: ForestPlus = self.new_forest(settings, generator, skips_crosses=skips)
        return pack

    def start_of(self, sample: Rows) -> Start:
        self._start, n_continuous = super().start_of(sample), self.preprocessor.n_continuous
        if self.settings.start_steps and n_continuous and self.settings.n_curves(n_continuous):
            jumps = jumps_from(self._labelled_parts(sample), n_continuous)
            self._start = self._start._replace(jumps=jumps * self.settings.start_steps)
        return self._start

    def _labelled_parts(self, sample: Rows) -> Iterator[LabelledRows]:
        size = max(START_ROWS, _PART_VALUES // self.preprocessor.width)
        units = self.preprocessor.plan.units
        clusters = units.clusters(units.declared(sample))
        order = np.arange(len(sample)) if clusters is None else np.argsort(clusters, kind="stable")
        for first in range(0, len(sample), size):
            rows = order[first : first + size]
            inputs, target, weight = map(torch.from_numpy, self.examples(sample.take(rows), first))
            own = None if clusters is None else torch.from_numpy(clusters[rows])
            yield LabelledRows(inputs, signals_of(target, self.setup.schema), weight, own)

    def train(
        self,
        plan: TrainingPlan,
        chunks: PreparedChunks[Examples],
        valid: Validation | None,
        monitor: Monitor,
    ) -> StoppingState:
        start, given, setup = vars(self).pop("_start"), self.given_settings(), self.setup
        self._kept, self._account = [], []
        if valid is None or self.settings.n_packs == 1:
            return super().train(plan, chunks, valid, monitor)

        def started(pack: Pack, seed: int) -> tuple[TrainingPlan, ForestPlus]:
            own = given.resolve(int(chunks.sizes.sum()), setup.schema, pack)
            return own, self._started(start, own, seed)

        has_crosses = self.preprocessor.plan.crosses.each and len(self.preprocessor.uncrossed)
        growth = Growth(started, plan, chunks, valid, setup.metric, monitor)
        progress = growth.run(
            setup.seed, bool(has_crosses) and "crosses" not in given.model_fields_set
        )
        self.module = growth.committee()
        for trained, share in zip(growth.trained, growth.shares.tolist(), strict=True):
            settings = trained.plan.settings
            self._kept += [settings] if share else []
            steps = {"steps": trained.result.steps, "best_step": trained.result.best_step}
            facts = {"loss": trained.plan.loss, **steps, "share": share}
            self._account.append(settings.model_dump(include=_OF_A_PACK) | facts)
        return progress

    def _started(self, start: Start, plan: TrainingPlan, seed: int) -> ForestPlus:
        generator = torch.Generator().manual_seed(seed)
        module = self._new_pack(plan.settings, generator)
        start.apply(module, generator)
        return module.to(self.module.device)

    def plan_again(self, settings: Any, best_step: int, more: MoreRows) -> TrainingPlan:
        return super().plan_again(settings.model_copy(update={"n_packs": 1}), best_step, more)

    def train_again(
        self, plan: TrainingPlan, chunks: PreparedChunks[Examples], more: MoreRows, monitor: Monitor
    ) -> StoppingState:
        """A committee trains the packs that it kept, and mixes them in the same shares."""
        if not self._kept:
            return super().train_again(plan, chunks, more, monitor)
        started, setup = partial(self._started, vars(self).pop("_start")), self.setup
        self._account = [pack for pack in more.earlier.params["packs"] if pack["share"]]
        pairs = zip(self._kept, self._account, strict=True)
        plans = [self.plan_again(settings, pack["best_step"], more) for settings, pack in pairs]
        packs, progress = regrow(plans, started, chunks, setup.seed, setup.metric, monitor)
        shares = [pack["share"] for pack in self._account]
        self.module = Committee(packs, shares, bool(setup.schema.classes))
        return progress

    def finish(self, plan: TrainingPlan) -> Fitted:
        fitted = super().finish(plan)
        if not self._account:
            return fitted
        first = self._account[0]
        varying = {name for pack in self._account for name in first if pack[name] != first[name]}
        shared = {name: value for name, value in fitted.params.items() if name not in varying}
        return replace(fitted, params=shared | {"packs": self._account})

    def module_header(self) -> dict[str, Any]:
        return super().module_header() | {"packs": [each.model_dump() for each in self._kept]}

    def rebuild(self, header: dict[str, Any]) -> TreeNetwork[Any]:
        self._kept = [self.saved_settings(each) for each in header.get("packs", ())]
        if not self._kept:
            return super().rebuild(header)
        packs = [self._new_pack(settings, torch.Generator()) for settings in self._kept]
        return Committee(packs, [0.0] * len(packs), bool(self.setup.schema.classes))
