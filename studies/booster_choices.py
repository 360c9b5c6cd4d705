"""Two choices that the harness makes for the boosters, tried on the suite's validation rows.

    QFBENCH_TEST_DATA=FOLDER python -m studies.booster_choices

A model stops on one half of the validation rows and is scored on the other, both ways round, so
that a rule gains nothing by fitting noise. No test row is read.
"""

from statistics import geometric_mean
from unittest.mock import patch

import numpy as np

from qfbench.core.monitor import Monitor
from qfbench.core.table import MemoryTable, Rows, Table, chunks
from qfbench.data.store.reader import open_dataset
from qfbench.models.base import Setup
from qfbench.models.boosters import base as booster
from qfbench.models.registry import model_spec
from qfbench.task.metrics import ERROR, LOG_LOSS
from qfbench.task.stopping import Stopper
from studies.summaries import BOOSTERS
from studies.tables import WORK, prepare

CLASSIFIED = ("higgs", "click", "magic", "electricity", "adult", "covertype")


class LogLossStopper(Stopper):
    def goes_on(self, score: float, tie_break: float = 0.0) -> bool:
        return super().goes_on(tie_break)


def halves(table: Table) -> list[MemoryTable]:
    parts = [(rows.numeric, rows.keys, rows.labels()) for _, rows in chunks(table)]
    whole = Rows(*map(np.concatenate, zip(*parts, strict=True)))
    return [MemoryTable(table.schema, whole.take(slice(first, None, 2))) for first in (0, 1)]


def held_out(name: str, table: str) -> np.ndarray:
    """The error rate and the log loss."""
    prepare(f"suite-{table}")
    dataset, spec = open_dataset(WORK / "datasets", f"suite-{table}"), model_spec(name)
    first, second = halves(dataset.split("valid"))
    scores = []
    for stopping, scoring in ((first, second), (second, first)):
        model = spec.load_class()(Setup(dataset.schema, spec.defaults))
        model.fit(dataset.split("train"), stopping, Monitor())
        target, predictions = scoring.rows.labels(), model.predict(scoring.rows)
        scores.append([metric.score(target, predictions) for metric in (ERROR, LOG_LOSS)])
    return np.mean(scores, axis=0)


def main() -> None:
    for name in BOOSTERS[:2]:  # CatBoost takes minutes a table, and its categories are all native
        ours = {table: held_out(name, table) for table in CLASSIFIED}
        with patch.object(booster, "Stopper", LogLossStopper):
            ratios = [ours[table][0] / held_out(name, table)[0] for table in CLASSIFIED]
        print(f"{name}: error under our rule / stopping on log loss: {geometric_mean(ratios):.3f}")
        for table, most_levels, words in (("adult", 0, "all encoded"), ("click", 10**6, "native")):
            with patch.object(booster.Booster, "most_native_levels", most_levels):
                other = held_out(name, table)
            print(f"  {table} (error, log loss): {ours[table].round(4)}, {words} {other.round(4)}")


if __name__ == "__main__":
    main()
