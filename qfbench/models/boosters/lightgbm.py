"""LightGBM behind the model contract."""

import math
from bisect import bisect_right
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np

from qfbench.core.errors import InputError
from qfbench.models.boosters.base import Booster, mse_from_rmse
from qfbench.models.boosters.lightgbm_blocks import predict_in_blocks
from qfbench.models.boosters.lightgbm_params import RULES
from qfbench.models.boosters.parameters import Params
from qfbench.models.boosters.strong import Strong
from qfbench.models.boosters.strong_settings import lightgbm_tries
from qfbench.models.features import Encoded, spans
from qfbench.task.stopping import Stopper
from qfbench.task.table import Floats, Reals, Rows

_FILE = "lightgbm.txt"
_BIN_SAMPLE_ROWS = 200_000  # LightGBM's default
#: LightGBM's names for each task's default metric and its tie-break.
_NATIVE_METRICS = {
    "regression": ["l2"],
    "binary": ["binary_error", "binary_logloss"],
    "multiclass": ["multi_error", "multi_logloss"],
}


class LightGbm(Booster):
    libraries = ("lightgbm",)
    rules = RULES
    native_file = _FILE
    library_error = lightgbm.basic.LightGBMError

    _trees: lightgbm.Booster

    def check(self) -> None:
        try:
            super().check()
        except InputError as error:
            if "not enabled in this build" not in str(error):
                raise
            raise InputError(
                "this build of LightGBM cannot use a GPU. Use `device: auto`, which leaves the "
                "boosters on the CPU, or give lightgbm `params: {device_type: cpu}`."
            ) from error

    def _complete(self, params: Params) -> Params:
        setup, task = self.setup, self.setup.schema.task
        ours: Params = {
            "num_class": setup.schema.n_classes if task == "multiclass" else 1,
            "seed": setup.seed,
            "num_threads": setup.threads,
            "device_type": "cuda" if setup.device.startswith("cuda") else "cpu",
            "verbosity": -1,
        }
        # Left alone, LightGBM chooses by timing both layouts, and row-wise doubles its data.
        if "force_row_wise" not in params:
            ours["force_col_wise"] = True
        params = ours | params
        self._device = "cpu" if params["device_type"] == "cpu" else "cuda"
        return {"deterministic": self._device == "cpu"} | params

    def _boost(self, params: Params, train: Encoded, valid: Encoded, stopper: Stopper) -> Params:
        native = _NATIVE_METRICS[self.setup.schema.task] if self._library_can_score(valid) else []
        params = params | {"metric": native or "None"}
        train_set = _dataset(train, params)
        booster = lightgbm.Booster(params, train_set)
        booster.add_valid(_dataset(valid, params, train_set), "valid")
        lengths = []  # a round that finds no split adds no tree
        while True:
            booster.update()
            lengths.append(booster.current_iteration())
            if not stopper.goes_on(*self._scores(booster, valid, native)):
                break
        text = booster.model_to_string(num_iteration=lengths[stopper.finish() - 1])
        self._trees = lightgbm.Booster(model_str=text)
        return dict(self._trees.params)

    def _scores(self, booster: lightgbm.Booster, valid: Encoded, native: list[str]) -> list[float]:
        def ours(outputs: Reals, _: lightgbm.Dataset) -> list[Any]:
            """LightGBM wants (name, value, higher is better), of which only the value is used."""
            return [("score", score, False) for score in self._scores_of(outputs, valid)]

        if not native:
            return [result[2] for result in booster.eval_valid(ours)]
        by_name = {result[1]: float(result[2]) for result in booster.eval_valid()}
        if native == ["l2"]:
            return [mse_from_rmse(math.sqrt(by_name["l2"]), self._scale)]
        return [by_name[name] for name in native]

    def _predict(self, rows: Rows) -> Reals:
        return predict_in_blocks(self._trees, self._features.of(rows), self.setup.threads)

    def _save_trees(self, folder: Path) -> None:
        # Through Python, which reports a full disk and takes any path on Windows.
        (folder / _FILE).write_bytes(self._trees.model_to_string().encode())

    def _load_trees(self, folder: Path) -> None:
        text = (folder / _FILE).read_bytes().decode(errors="replace")
        if "end of parameters" not in text:  # on a cut file LightGBM ends the process
            raise self.library_error(f"{_FILE} is cut short")
        self._trees = lightgbm.Booster(model_str=text)


class LightGbmStrong(Strong, LightGbm):
    tries = staticmethod(lightgbm_tries)


class _RowSequence(lightgbm.Sequence):
    """A split that LightGBM reads in order, twice: some rows for the bins, then all of them."""

    def __init__(self, split: Encoded) -> None:
        self.target = np.empty(len(split), np.float32)  # complete once every row has been read
        self._split = split
        self._spans = list(spans(split.table))
        self._held = -1
        self._matrix: Floats = np.empty((0, 0), np.float32)

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, which: int | slice | list[int]) -> Reals:
        if isinstance(which, slice):
            return self._between(which.start, which.stop)
        if isinstance(which, list):
            return np.array([self[row] for row in which])
        return self._between(which, which + 1)[0].astype(np.float64)  # it bins doubles only

    def _between(self, start: int, stop: int) -> Floats:
        index = bisect_right(self._spans, start, key=lambda span: span.stop)
        span = self._spans[index]
        if index != self._held:
            self._matrix, self.target[span] = self._split.chunk(index)
            self._held = index
        head = self._matrix[start - span.start : stop - span.start]
        return head if stop <= span.stop else np.vstack([head, self._between(span.stop, stop)])


def _dataset(
    split: Encoded, params: Params, reference: lightgbm.Dataset | None = None
) -> lightgbm.Dataset:
    """Bin a split by the leaner of two paths, and let go of its values.

    Streaming holds its sample for the bins twice over in float64, which pays only for a table
    that is much longer than that sample. Columns go unnamed, as LightGBM refuses many names.
    """
    source: Floats | _RowSequence
    sample_rows = int(params.get("bin_construct_sample_cnt", _BIN_SAMPLE_ROWS))
    streams = reference is not None or len(split) > 2 * sample_rows
    if streams and not params.get("linear_tree"):  # linear trees keep the values themselves
        source = _RowSequence(split)
        target = source.target
    else:
        source, target = split.whole()
    native: list[int] = list(split.features.native)
    dataset = lightgbm.Dataset(
        source, target, reference, split.weights, params=params, categorical_feature=native
    )
    return dataset.construct()
