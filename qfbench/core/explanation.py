"""What `explain` finds out about a run, as it is stored, and a quick look at what a model uses."""

from collections.abc import Callable, Sequence

import numpy as np
from pydantic import BaseModel

from qfbench.core import migrations
from qfbench.core.table import Doubles, Rows


class Importance(BaseModel):
    """How much the validation score worsens when one column is shuffled."""

    feature: str
    mean: float
    std: float


class TreeWeight(BaseModel):
    """One tree's attention weight over rows; `low` and `high` are percentiles 5 and 95."""

    tree: int
    mean: float
    std: float
    low: float
    high: float


class ColumnRule(BaseModel):
    """A gate that reads one column: a row goes left if that is `above` the value, or below it.

    The value is in the column's own units. It is None for a column that is 0 or 1.
    """

    column: str
    above: bool
    value: float | None

    @property
    def condition(self) -> str:
        if self.value is None:
            return "holds" if self.above else "does not hold"
        digits = ",.0f" if 1e4 <= abs(self.value) < 1e15 else ".4g"
        return f"{'>' if self.above else '<'} {self.value:{digits}}"


class Gate(BaseModel):
    """A row goes left where the weighted sum of its prepared features exceeds `threshold`.

    `features` holds the largest weights only; `share` is their part of the total absolute weight.
    """

    features: list[tuple[str, float]]
    threshold: float
    share: float
    rule: ColumnRule | None = None


class TreeDrawing(BaseModel):
    """Gates from the root down: the children of gate i are 2i + 1 (left) and 2i + 2.

    `leaves` holds each leaf's response vector, left to right.
    """

    tree: int
    gates: list[Gate]
    leaves: list[list[float]]


class ForestView(BaseModel):
    """The inside of a forest. `attention` is empty for one that has none."""

    attention: list[TreeWeight]
    tree: TreeDrawing


class Explanation(BaseModel):
    format: int = migrations.EXPLANATION.newest
    metric: str
    rows: int
    importances: list[Importance]
    forest: ForestView | None = None


def screen(
    predict: Callable[[Rows], Doubles], rows: Rows, columns: Sequence[list[int]], most_tries: int
) -> Doubles:
    """For each column, the mean squared change in the predictions when it is shuffled.

    A column is its features' places, with the numeric ones counted first. Too many to try alone are
    tried in groups, which share their change out evenly. The leading quarter is then tried again.
    """
    unshuffled, others = predict(rows), rows.take(np.roll(np.arange(len(rows)), len(rows) // 2))
    changes, leaders, width = np.zeros(len(columns)), np.arange(len(columns)), rows.numeric.shape[1]
    while True:
        for group in np.array_split(leaders, min(len(leaders), most_tries)):
            moves = np.zeros(width + rows.keys.shape[1], bool)
            moves[[place for column in group for place in columns[column]]] = True
            numeric = np.where(moves[:width], others.numeric, rows.numeric)
            shuffled = predict(Rows(numeric, np.where(moves[width:], others.keys, rows.keys)))
            changes[group] = np.square(shuffled - unshuffled).mean() / len(group)
        if len(leaders) <= most_tries:
            return changes
        leaders = leaders[np.argsort(-changes[leaders], kind="stable")[: len(leaders) // 4 + 1]]
