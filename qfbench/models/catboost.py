"""CatBoost behind the model contract.

It takes every categorical column itself, ids included: its ordered target statistics are its
strength. The shared encoder stands in only where the published encoding is asked for.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import catboost
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qfbench.core.encoding_counts import Keys
from qfbench.core.errors import InputError
from qfbench.core.table import Floats, Rows, Schema, Table
from qfbench.models.booster import Booster
from qfbench.models.catboost_params import BINNING, OBJECTIVES, VOCABULARY
from qfbench.models.features import Encoded, Features, SomeCategories, spans
from qfbench.models.stopping import Stopper
from qfbench.models.vocabulary import Params, require_objective

_FILE = "catboost.cbm"
_LOGGING = {"verbose", "silent", "logging_level"}
# The cheap metrics are otherwise taken on the training rows too, and weighted by class.
_ACCURACY = "Accuracy:use_weights=false;hints=skip_train~true"

History = dict[str, list[float]]


class CatBoost(Booster):
    libraries = ("catboost",)
    vocabulary = VOCABULARY
    library_error = catboost.CatBoostError

    _trees: catboost.CatBoost

    @property
    def _takes_keys(self) -> bool:
        return self.setup.encoding != "published"

    def _fit_features(self, train: Table) -> Features:
        return Features.fit(SomeCategories(train, []) if self._takes_keys else train, self.setup)

    def _encoded_schema(self) -> Schema:
        schema = self.setup.schema
        return replace(schema, categorical=()) if self._takes_keys else schema

    def _complete(self, params: Params) -> Params:
        setup, task = self.setup, self.setup.schema.task
        params = dict(params)
        objective = str(params.pop("objective", OBJECTIVES[task].split()[0]))
        require_objective("CatBoost", objective.partition(":")[0], task, OBJECTIVES[task])
        ours: Params = {
            "loss_function": objective,
            "random_seed": setup.seed,
            "thread_count": setup.threads,
            "task_type": "GPU" if setup.device.startswith("cuda") else "CPU",
            "allow_writing_files": False,  # or it leaves catboost_info/ in the user's folder
            "allow_const_label": True,
        }
        ours |= {"eval_metric": "RMSE"} if task == "regression" else {"custom_metric": [_ACCURACY]}
        if task == "multiclass":
            ours["classes_count"] = setup.schema.n_classes
        if not _LOGGING & params.keys():
            ours["logging_level"] = "Silent"
        params = ours | params
        if params["task_type"] == "GPU":
            if catboost.utils.get_gpu_device_count() == 0:
                raise InputError("CatBoost finds no CUDA device here. Use `device: cpu`, or auto.")
            self._device = "cuda"
            params.setdefault("devices", "0")  # or it takes them all
        return params

    def _boost(self, params: Params, train: Encoded, valid: Encoded, stopper: Stopper) -> Params:
        train_pool = self._pool(train)
        train_pool.quantize(**{key: params[key] for key in BINNING if key in params})
        # Without `use_best_model` CatBoost chooses a far lower rate, as if it could not stop. The
        # least number of trees keeps it from cutting the model at a best round of its own.
        rounds = stopper.most_rounds
        stopping = {"use_best_model": stopper.patience is not None, "best_model_min_trees": rounds}
        self._trees = catboost.CatBoost(params | stopping | {"iterations": rounds})

        def goes_on(history: History) -> bool:
            return stopper.goes_on(*self._scores(history, params["loss_function"], stopper.rounds))

        if self._device == "cpu":
            self._trees.fit(train_pool, eval_set=self._pool(valid), callbacks=[_Each(goes_on)])
        else:  # no callbacks there: CatBoost stops on its loss, and the round is chosen afterwards
            patience = stopper.patience
            self._trees.fit(train_pool, eval_set=self._pool(valid), early_stopping_rounds=patience)
            history = self._trees.get_evals_result()["validation"]
            while stopper.rounds < self._trees.tree_count_ and goes_on(history):
                pass
        self._trees.shrink(stopper.finish())
        resolved: Params = self._trees.get_all_params()
        return resolved | {"objective": params["loss_function"]}

    def _scores(self, history: History, loss: str, index: int) -> list[float]:
        if self.setup.schema.task == "regression":
            return [self._mse(history["RMSE"][index])]
        by_name = {name.partition(":")[0]: values for name, values in history.items()}
        return [1 - by_name["Accuracy"][index], by_name[loss.partition(":")[0]][index]]

    def _pool(self, split: Encoded) -> catboost.Pool:
        matrix, target = split.whole("F")  # CatBoost copies a matrix in any other order
        n_keys = len(split.table.schema.categorical) if self._takes_keys else 0
        keys = np.empty((len(matrix), n_keys), np.uint64, "F")
        for index, span in enumerate(spans(split.table) if n_keys else ()):
            keys[span] = split.table.chunk(index).keys
        return self._as_pool(matrix, keys, target)

    def _as_pool(self, matrix: Floats, keys: Keys, target: Floats | None = None) -> catboost.Pool:
        threads = self.setup.threads
        if not (self._takes_keys and keys.shape[1]):
            return catboost.Pool(matrix, target, thread_count=threads)
        # A frame is the one input that holds floats beside integers without boxing each value.
        columns = dict(enumerate([*matrix.T, *keys.view(np.int64).T]))
        categories = list(range(matrix.shape[1], len(columns)))
        frame = pd.DataFrame(columns, copy=False)
        return catboost.Pool(frame, target, cat_features=categories, thread_count=threads)

    def _predict(self, rows: Rows) -> NDArray[np.floating]:
        kind = "Probability" if self.setup.schema.classes else "RawFormulaVal"
        pool = self._as_pool(self._features.of(rows), rows.keys)
        return np.asarray(self._trees.predict(pool, kind, thread_count=self.setup.threads))

    def _save_trees(self, folder: Path) -> None:
        self._trees.save_model(str(folder / _FILE))

    def _load_trees(self, folder: Path) -> None:
        self._trees = catboost.CatBoost().load_model(str(folder / _FILE))


@dataclass(frozen=True)
class _Each:
    """CatBoost's form of a callback."""

    goes_on: Callable[[History], bool]

    def after_iteration(self, info: Any) -> bool:
        return self.goes_on(info.metrics["validation"])
