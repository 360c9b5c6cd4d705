"""The contract between the harness and a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from qfbench.core.explanation import ForestView
from qfbench.core.monitor import Monitor
from qfbench.core.table import Encoding, Rows, Schema, Table
from qfbench.task.metrics import Metric, chosen_metric


@dataclass(frozen=True)
class Setup:
    """All that a model is told before it sees a row.

    `params` are the user's, laid over the model's defaults. With `device` "auto" the model chooses.
    """

    schema: Schema
    params: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    threads: int = 1
    device: str = "auto"
    encoding: Encoding = "leak-free"
    metric_name: str | None = None  # None: the task's default
    class_shares: Sequence[float] = ()  # of the training rows' weight, if they are known
    columns: Sequence[str] = ()  # the user's features, in the order of their file, if that is known

    @property
    def metric(self) -> Metric:
        """What the model stops on and is scored by, and what decides the predicted class."""
        return chosen_metric(self.metric_name, self.schema.task).given(self.class_shares)


@dataclass(frozen=True)
class Fitted:
    """What a fit adds to the record. `params` are as resolved, the library's defaults included."""

    params: dict[str, Any]
    steps: int
    best_step: int
    device: str = "cpu"
    kernel: str | None = None
    peak_gpu_memory_mb: float | None = None
    stopped_by_cap: bool = False  # it took its last allowed step while still improving
    note: str = ""  # for the user: it becomes the record's message


@dataclass(frozen=True)
class MoreRows:
    """What a fitted model learns from in a refit: its training rows, and those that it held out."""

    table: Table
    growth: float  # how many times as many rows these are
    earlier: Fitted  # of the fit that was stopped on validation
    #: The same rows in two tables, for a model that has to stop on some. The second has a tenth.
    split: Callable[[], tuple[Table, Table]]


class Model(ABC):
    """A model in the table: four methods to write, and six that may be left as they are.

    Each run has a process of its own, which imports the adapter's module and no other model's.
    Import the library at the top of that module, so that `import_memory_mb` includes it.
    """

    #: Distributions whose versions go into the record.
    libraries: tuple[str, ...] = ()
    #: Whether `fit` reports each score and then asks for the time. If so, a run whose start-up
    #: outlasts the limit is left to reach its first score.
    heeds_the_clock: bool = False

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @abstractmethod
    def fit(self, train: Table, valid: Table, monitor: Monitor) -> Fitted:
        """Learn from `train`, stop on `setup.metric` of `valid`, and keep the best state.

        Raise `QfbenchError` when training goes wrong, as when the loss turns NaN.
        """

    @abstractmethod
    def predict(self, rows: Rows) -> NDArray[np.float64]:
        """(rows,) values in the target's own units, or (rows, classes) probabilities."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write the fitted state into an empty folder, without pickle. The setup is saved too."""

    @classmethod
    @abstractmethod
    def load(cls, folder: Path, setup: Setup) -> Self:
        """Undo `save`. Threads and device in `setup` may differ from those of the fit."""

    def refit(self, more: MoreRows, monitor: Monitor) -> Fitted:
        """Learn again from the start, with what the last fit chose. It may have been loaded since.

        Override it to train on all the rows, for `more.earlier.best_step` scaled by `more.growth`.
        """
        type(self).__init__(self, self.setup)
        return self.fit(*more.split(), monitor)

    def check(self) -> None:  # noqa: B027
        """Raise `InputError` for an unknown key, an impossible value or a missing device.

        Called in a short process of its own before any run starts.
        """

    def takes_weights(self) -> bool:
        """Whether `fit` heeds `Rows.weight`. If not, a data set with weights is refused."""
        return False

    def warm_up(self) -> None:  # noqa: B027
        """Fill any compiler cache. Called after `check`, so that no run pays for it."""

    def least_memory_mb(self, n_train_rows: int) -> float:
        """A figure that the run's peak is sure to exceed, or 0 when none is known."""
        return 0.0

    def look_inside(self, rows: Rows, tree: int | None = None) -> ForestView | None:
        """For the forests: attention over `rows`, and one tree (by default the weightiest)."""
        return None
