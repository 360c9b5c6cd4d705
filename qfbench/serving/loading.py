"""`load_run`: any finished run as a fitted scikit-learn estimator."""

import os
import shutil
import tempfile
import warnings
import weakref
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from qfbench.core.errors import InputError
from qfbench.core.files import write_files
from qfbench.core.monitor import Progress
from qfbench.core.record import MODEL, RECORD, StoredRun
from qfbench.core.table import Doubles
from qfbench.data.read.input_file import CellBatch, RawTable, typed_batch_rows
from qfbench.data.read.options import ReadOptions
from qfbench.runs.saved_model import model_of_run
from qfbench.serving.export import export_run
from qfbench.serving.lookup import find_run, results_folder
from qfbench.serving.predict import predictions, typed_classes
from qfbench.task.columns import from_pandas


def load_run(
    run: str | os.PathLike[str],
    results_dir: str | os.PathLike[str] | None = None,
    *,
    trust: bool = False,
    device: str = "auto",
    threads: int | None = None,
) -> "RunClassifier | RunRegressor":
    """`run` is an id, its beginning, `DATASET/LABEL`, or a run's folder.

    `trust` allows a class of your own to be loaded, which can run its own code.
    """
    stored = find_run(results_folder(results_dir), os.fspath(run))
    kind = RunRegressor if stored.record.task == "regression" else RunClassifier
    return kind(stored, trust=trust, device=device, threads=threads)


def _from_files(files: dict[str, bytes], loading: dict[str, Any]) -> "FinishedRun":
    """Undo pickling, in a folder that lasts as long as the result."""
    folder = Path(tempfile.mkdtemp(prefix="qfbench-"))
    write_files(folder, files)
    run = load_run(folder, **loading)
    weakref.finalize(run, shutil.rmtree, folder, ignore_errors=True)
    return run


class _AsWarnings(Progress):
    def warn(self, message: str) -> None:
        warnings.warn(message, stacklevel=2)


class FinishedRun(BaseEstimator):
    """It takes a data frame with the user's columns, or an array of `feature_names_in_`."""

    def __init__(self, stored: StoredRun, **loading: Any) -> None:
        self.record, self.folder = stored.record, stored.folder.absolute()
        self._loading, self._saved = loading, model_of_run(stored, _AsWarnings().warn, **loading)
        # For pickling. By then the folder may hold another model.
        paths = [self.folder / RECORD, *filter(Path.is_file, (self.folder / MODEL).rglob("*"))]
        self._files = {
            path.relative_to(self.folder).as_posix(): path.read_bytes() for path in paths
        }
        names = [column.name for column in self._saved.recipe.columns]
        self.feature_names_in_, self.n_features_in_ = np.array(names, object), len(names)
        self._names = pd.Index(names, dtype=object)

    def fit(self, X: Any, y: Any = None, **_: Any) -> NoReturn:
        raise InputError(
            "a run is trained already, and cannot be fitted again. For a tool that calls `fit`, "
            "wrap it in sklearn.frozen.FrozenEstimator."
        )

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """As `qfbench export`."""
        export_run(self._saved, Path(path))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """None can be set. Those of the training are in `record.params`."""
        return {}

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        record = self.record
        return f"<{type(self).__name__} {record.id}: {record.label} on {record.dataset}>"

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_files, (self._files, self._loading)

    def _predictions(self, X: Any) -> Doubles:
        frame = X.to_pandas() if hasattr(X, "to_pandas") else X
        if not isinstance(frame, pd.DataFrame):
            values = X if isinstance(X, np.ndarray) else np.array(X, object)
            if values.shape[1:] != (self.n_features_in_,):
                raise InputError(
                    f"the array has the shape {values.shape}, and the run has "
                    f"{self.n_features_in_} columns. Give a data frame, or those of "
                    "`feature_names_in_` in order."
                )
            as_it_is = object if values.dtype == object else None  # pandas would infer, slowly
            frame = pd.DataFrame(values, columns=self._names, dtype=as_it_is)
        parts = predictions(self._saved, read_frame(frame), ReadOptions(), _AsWarnings())
        return np.concatenate(list(parts))


class RunRegressor(RegressorMixin, FinishedRun):
    def predict(self, X: Any) -> Doubles:
        return self._predictions(X)


class RunClassifier(ClassifierMixin, FinishedRun):
    @property
    def classes_(self) -> NDArray[Any]:
        """Sorted, as scikit-learn expects, so the positive class may be the first."""
        return np.sort(self._classes)

    @cached_property
    def _classes(self) -> NDArray[Any]:
        """In the model's order."""
        return np.array(typed_classes(self._saved).to_numpy(zero_copy_only=False))

    def predict_proba(self, X: Any) -> Doubles:
        """(rows, classes), in the order of `classes_`."""
        return self._predictions(X)[:, self._classes.argsort()]

    def predict(self, X: Any) -> NDArray[Any]:
        numbers = self._saved.model.setup.metric.decisions(self._predictions(X))
        return self._classes.take(numbers.astype(np.intp))


def read_frame(frame: pd.DataFrame) -> RawTable:
    """A data frame in memory, read as its Parquet file would be."""
    step = typed_batch_rows(frame.shape[1])

    @lru_cache(1)  # a table is read twice, and most frames are one batch
    def batch(start: int) -> CellBatch:
        part = frame if len(frame) <= step else frame.iloc[start : start + step]
        # For one row, making a Series of each column would take longer than the model does.
        arrays = part._iter_column_arrays()
        plain = (np.asarray(x) if isinstance(x.dtype, np.dtype) else x for x in arrays)
        return CellBatch([*map(from_pandas, plain)], np.arange(start + 1, start + len(part) + 1))

    names, starts = list(map(str, frame.columns.tolist())), range(0, len(frame), step)
    return RawTable("the data frame", names, lambda: map(batch, starts), line_word="row")
