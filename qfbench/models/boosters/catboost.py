"""CatBoost behind the model contract.

It takes every categorical column itself, ids included: its ordered target statistics are its
strength. On a table in time order they follow that order, as its manual advises. The shared encoder
stands in for the published encoding, and where it serves `catboost-strong` better.
"""

import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import catboost
import numpy as np
import pandas as pd
from catboost.utils import get_gpu_device_count
from numpy.typing import NDArray

from qfbench.core.table import Floats, Reals, Rows, Task, chunks
from qfbench.features.target import TargetScale
from qfbench.features.target_encoding import Keys
from qfbench.models.boosters import parameters as p
from qfbench.models.boosters.base import CLASS_WEIGHT_KEYS, Booster, BoosterParts, mse_from_rmse
from qfbench.models.boosters.parameters import Need, Params, without_options
from qfbench.models.boosters.strong import Strong, catboost_tries
from qfbench.models.features import Encoded, spans
from qfbench.task.stopping import Stopper

_FILE = "catboost.cbm"
_KEPT = "qfbench_rounds"
_LOGGING = {"verbose", "silent", "logging_level"}
#: What `Pool.quantize` must be told, as training then finds the bins made.
_BINNING = (
    "border_count feature_border_type per_float_feature_quantization nan_mode ignored_features "
    "sparse_features_conflict_fraction dev_efb_max_buckets task_type used_ram_limit random_seed"
)
_ON_GPU = "devices gpu_ram_part pinned_memory_size gpu_cat_features_storage data_partition"
_SYNONYMS = (
    (p.ROUNDS, "iterations", "num_boost_round", "num_trees"),
    (p.PATIENCE, "od_wait"),
    ("objective", "loss_function"),
    ("learning_rate", "eta"),
    ("border_count", "max_bin"),
    ("depth", "max_depth"),
    ("rsm", "colsample_bylevel"),
    ("random_seed", "random_state"),
    ("l2_leaf_reg", "reg_lambda"),
    ("max_leaves", "num_leaves"),
    ("min_data_in_leaf", "min_child_samples"),
)

#: CatBoost's validation curves, by its names for them.
Curves = dict[str, list[float]]


def _bootstrap(kind: str) -> Need:
    def holds(params: Params, task: Task) -> bool:
        is_bayesian = task == "multiclass" or params.get("task_type") == "GPU"
        chosen: str = params.get("bootstrap_type", "Bayesian" if is_bayesian else "MVS")
        return chosen == kind

    return Need(f"`bootstrap_type: {kind}`", holds)


# CatBoost itself refuses most combinations that make no sense, when it trains.
RULES = p.ParameterRules(
    library="CatBoost",
    names=p.main_names(inspect.signature(catboost.CatBoostClassifier).parameters, _SYNONYMS),
    objectives={
        "regression": "RMSE MAE Huber Quantile Expectile LogCosh Lq MAPE",
        "binary": "Logloss CrossEntropy Focal",
        "multiclass": "MultiClass",
    },
    absolute="MAE",
    refused={
        p.SEED: "random_seed",
        p.THREADS: "thread_count",
        p.METRIC: "eval_metric custom_metric custom_loss metric_period od_type od_pval "
        "use_best_model best_model_min_trees eval_fraction",
        p.DATA: "cat_features text_features embedding_features classes_count class_names "
        "target_border allow_const_label",
        p.FILE: "input_borders output_borders train_dir snapshot_file",
        p.NO_EFFECT: "allow_writing_files save_snapshot snapshot_interval name metadata callback "
        "tokenizers dictionaries feature_calcers text_processing final_ctr_computation_mode "
        "device_config sampling_unit ctr_history_unit",
    },
    needs={
        "min_data_in_leaf": Need(
            "`grow_policy: Depthwise` or Lossguide",
            lambda params, _: params.get("grow_policy", "SymmetricTree") != "SymmetricTree",
        ),
        "bagging_temperature": _bootstrap("Bayesian"),
        "mvs_reg": _bootstrap("MVS"),
        "fold_len_multiplier": p.set_to("boosting_type", "Ordered"),
        "model_shrink_mode": p.any_set(
            "a `model_shrink_rate`", "model_shrink_rate langevin posterior_sampling"
        ),
        "penalties_coefficient": p.any_set(
            "feature penalties", "first_feature_use_penalties per_object_feature_penalties"
        ),
        _ON_GPU: p.set_to("task_type", "GPU"),
    },
)


class CatBoost(Booster):
    libraries = ("catboost",)
    rules = RULES
    library_error = catboost.CatBoostError

    _trees: catboost.CatBoost

    def _leaves_keys(self) -> bool:
        return self.setup.encoding != "published"

    def _chosen_keys(self) -> set[str]:
        """CatBoost derives these from the number of rounds."""
        return {"learning_rate", "leaf_estimation_iterations", "max_ctr_complexity"}

    def _read_params(self) -> Params:
        """Its rules depend on where it runs, which `device` may say in place of `task_type`."""
        on_gpu = {"task_type": "GPU"} if self.setup.device.startswith("cuda") else {}
        return self.rules.read(on_gpu | self.setup.params, self.setup.schema.task)

    def _complete(self, params: Params) -> Params:
        setup, task = self.setup, self.setup.schema.task
        params = dict(params)
        objective = params.pop("objective")
        ours: Params = {
            "loss_function": objective,
            "random_seed": setup.seed,
            "thread_count": setup.threads,
            "task_type": "CPU",
            "allow_writing_files": False,  # or it leaves catboost_info/ in the user's folder
            "allow_const_label": True,
        }
        if task == "binary" and objective == "Logloss":
            ours["class_names"] = [0, 1]
        if task == "multiclass":
            ours["classes_count"] = setup.schema.n_classes
        if not _LOGGING & params.keys():
            ours["logging_level"] = "Silent"
        params = ours | params
        if params["task_type"] == "GPU":
            if get_gpu_device_count() == 0:
                raise self._no_cuda()
            self._device = "cuda"
            params.setdefault("devices", "0")  # or it takes them all
        return params

    def _boost(self, params: Params, train: Encoded, valid: Encoded, stopper: Stopper) -> Params:
        if train.features.plan.units.by_time and not train.features.has_categories:
            params = {"has_time": True} | params
        train_pool, seen = self._quantized(train, params)
        scorer: NativeScorer | OwnScorer
        if self._library_can_score(valid):
            valid_pool, known_share = self._known_rows(valid, seen)
            scorer = NativeScorer(params, self.setup.schema.task, self._scale, known_share)
        else:  # its labels go unused, but must be ones that CatBoost knows
            matrix, keys, target = self._read(valid)
            labels = target if seen is None else np.where(np.isin(target, seen), target, seen[0])
            valid_pool = self._as_pool(matrix, keys, labels)
            if valid.weights is not None:  # for its own stopping, on a GPU
                valid_pool.set_weight(valid.weights)
            scorer = OwnScorer(
                lambda raw: self._scores_of(self._outputs(raw, seen), valid), len(valid)
            )
        # Without `use_best_model` CatBoost chooses a far lower rate, as if it could not stop. The
        # least number of trees keeps it from cutting the model at a best round of its own.
        rounds = stopper.most_steps
        stopping = {"use_best_model": True, "best_model_min_trees": rounds}
        params = params | stopping | {"iterations": rounds}
        if self._device == "cpu":
            self._trees = catboost.CatBoost(params | scorer.params(on_cpu=True))
            callback = SimpleNamespace(
                after_iteration=lambda at: stopper.goes_on(*scorer.latest(at.metrics["validation"]))
            )
            stopper.begin()
            self._trees.fit(train_pool, eval_set=valid_pool, callbacks=[callback])
        else:  # no callbacks there: CatBoost stops on its loss, and the round is chosen afterwards
            self._trees = catboost.CatBoost(params | scorer.params(on_cpu=False))
            self._trees.fit(train_pool, eval_set=valid_pool, early_stopping_rounds=stopper.patience)
            stopper.heeds_time = False
            for scores in scorer.of_each_round(self._trees, valid_pool):
                if not stopper.goes_on(*scores):
                    break
        # CatBoost can cut off symmetric trees only, so note how many rounds to predict with.
        self._trees.get_metadata()[_KEPT] = str(stopper.finish())
        resolved: Params = self._trees.get_all_params()
        return resolved | {"objective": params["loss_function"]}

    def onnx_refusal(self) -> str:
        if not self._features.has_categories:
            return "CatBoost's exporter takes no categorical columns. Export LightGBM or XGBoost"
        if self._trees.get_all_params()["grow_policy"] != "SymmetricTree":
            return "CatBoost's exporter takes only symmetric trees. Train without `grow_policy`"
        return ""

    def parts(self) -> BoosterParts:
        trees = self._trees.copy()
        trees.shrink(int(self._trees.get_metadata()[_KEPT]))
        return super().parts()._replace(trees=trees)

    def _outputs(self, raw: Reals, seen: Floats | None) -> Reals:
        """From raw values (outputs, rows). In training, a class that it has not seen has none."""
        if seen is None:
            return np.exp(-np.logaddexp(0, -raw[0])) if self.setup.schema.classes else raw[0]
        shares = np.zeros((self.setup.schema.n_classes, raw.shape[1]))
        shares[seen.astype(np.intp) if len(raw) < len(shares) else ...] = np.exp(raw - raw.max(0))
        return shares.T

    def _quantized(self, train: Encoded, params: Params) -> tuple[catboost.Pool, Floats | None]:
        """The binned rows, which no longer hold their values, and the classes among them."""
        matrix, keys, target = self._read(train)
        pool = self._as_pool(matrix, keys, target)
        if train.weights is not None:
            pool.set_weight(train.weights)
        pool.quantize(**{key: params[key] for key in _BINNING.split() if key in params})
        # A pool keeps its input alive even once it is quantized. A slice of all its rows does not.
        pool = pool.slice(_time_order(train) if params.get("has_time") else np.arange(len(target)))
        return pool, np.unique(target) if self.setup.schema.task == "multiclass" else None

    def _known_rows(self, valid: Encoded, seen: Floats | None) -> tuple[catboost.Pool, float]:
        """The rows that the model can get right, and their share.

        CatBoost would score a class that it has never seen as if it were the first class.
        """
        matrix, keys, target = self._read(valid)
        known = np.ones(len(target), bool) if seen is None else np.isin(target, seen)
        if known.any() and not known.all():
            matrix, keys, target = matrix[known], keys[known], target[known]
        return self._as_pool(matrix, keys, target), float(known.mean())

    def _read(self, split: Encoded) -> tuple[Floats, Keys, Floats]:
        matrix, target = split.whole("F")  # CatBoost copies a matrix in any other order
        n_keys = 0 if split.features.has_categories else len(split.table.schema.categorical)
        keys = np.empty((len(matrix), n_keys), np.uint64, "F")
        for index, span in enumerate(spans(split.table) if n_keys else ()):
            keys[span] = split.features.plan.coarsening.apply(split.table.chunk(index)).keys
        return matrix, keys, target

    def _as_pool(self, matrix: Floats, keys: Keys, target: Floats | None = None) -> catboost.Pool:
        threads = self.setup.threads
        if self._features.has_categories or not keys.shape[1]:
            return catboost.Pool(matrix, target, thread_count=threads)
        # A frame is the one input that holds floats beside integers without boxing each value.
        columns = dict(enumerate([*matrix.T, *keys.view(np.int64).T]))
        categories = list(range(matrix.shape[1], len(columns)))
        frame = pd.DataFrame(columns, copy=False)
        return catboost.Pool(frame, target, cat_features=categories, thread_count=threads)

    def _predict(self, rows: Rows) -> Reals:
        kind = "Probability" if self.setup.schema.classes else "RawFormulaVal"
        pool = self._as_pool(self._features.of(rows), rows.keys)
        kept, threads = int(self._trees.get_metadata()[_KEPT]), self.setup.threads
        return np.asarray(self._trees.predict(pool, kind, ntree_end=kept, thread_count=threads))

    def _save_trees(self, folder: Path) -> None:
        self._trees.save_model(str(folder / _FILE))

    def _load_trees(self, folder: Path) -> None:
        self._trees = catboost.CatBoost().load_model(str(folder / _FILE))


def _time_order(train: Encoded) -> NDArray[np.intp]:
    """With `has_time`, a row's target statistics come from the rows before it in the pool."""
    units = train.features.plan.units
    if not units.by_time:
        return np.arange(len(train))
    times = [np.asarray(units.declared(rows).time) for _, rows in chunks(train.table)]
    return np.argsort(np.concatenate(times), kind="stable")


class CatBoostStrong(Strong, CatBoost):
    tries = staticmethod(catboost_tries)


class NativeScorer:
    """Reads each round's MSE, or error rate and loss, out of CatBoost, which runs its own loop.

    `latest` serves a callback, and `of_each_round` a GPU, where there are no callbacks.
    `known_share` of the rows have a class that CatBoost has trained on.
    """

    def __init__(self, given: Params, task: Task, scale: TargetScale, known_share: float) -> None:
        self._given, self._task, self._scale, self._known_share = given, task, scale, known_share

    def params(self, *, on_cpu: bool) -> Params:
        if self._task == "regression":
            return {"eval_metric": "RMSE"}
        # Unweighted, as in the table. CatBoost refuses to be told so without class weights.
        plain = "use_weights=false;" if CLASS_WEIGHT_KEYS & self._given.keys() else ""
        return {"custom_metric": [f"Accuracy:{plain}hints=skip_train~true"]}

    def latest(self, curves: Curves) -> list[float]:
        return self._scores(curves, -1)

    def of_each_round(
        self, trees: catboost.CatBoost, valid: catboost.Pool
    ) -> Iterator[list[float]]:
        curves = trees.get_evals_result()["validation"]
        return (self._scores(curves, step) for step in range(trees.tree_count_))

    def _scores(self, curves: Curves, step: int) -> list[float]:
        now = {without_options(name): curve[step] for name, curve in curves.items()}
        if self._task == "regression":
            return [mse_from_rmse(now["RMSE"], self._scale)]
        loss = now[without_options(self._given["loss_function"])]
        return [1 - self._known_share * now["Accuracy"], loss]


class OwnScorer:
    """The same for any metric, through `score`, which takes raw values (outputs, validation rows).

    Only a user's metric is shown those values, so this poses as one, and keeps them.
    """

    _jited = True  # or CatBoost imports Numba to compile it, which would count in the run's peak

    def __init__(self, score: Callable[[Reals], list[float]], n_rows: int) -> None:
        self._score, self._n_rows, self._raw = score, n_rows, np.empty(0)

    def params(self, *, on_cpu: bool) -> Params:
        return {"eval_metric": self} if on_cpu else {}

    def latest(self, curves: Curves) -> list[float]:
        return self._score(self._raw)

    def of_each_round(
        self, trees: catboost.CatBoost, valid: catboost.Pool
    ) -> Iterator[list[float]]:
        for raw in trees.staged_predict(valid, "RawFormulaVal"):
            yield self._score(np.atleast_2d(raw.T))

    def evaluate(self, raw: Any, target: Any, weight: Any) -> tuple[float, float]:
        """Called for the training rows, and then for the validation rows."""
        if len(target) == self._n_rows:
            self._raw = np.array(raw)
        return 0.0, 1.0

    def get_final_error(self, error: float, weight: float) -> float:
        return error

    def is_max_optimal(self) -> bool:
        return False

    def __deepcopy__(self, memo: object) -> "OwnScorer":
        """CatBoost copies its parameters, and a copy would keep the values to itself."""
        return self
