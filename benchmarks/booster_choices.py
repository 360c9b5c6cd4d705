"""Two choices that the harness makes for the boosters, tried on the suite's validation rows.

    QFBENCH_TEST_DATA=FOLDER python -m benchmarks.booster_choices

A model stops on one half of the validation rows and is scored on the other, both ways round, so
that a rule gains nothing by fitting noise. No test row is read.
"""

import os
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean
from unittest.mock import patch

import numpy as np
from sklearn.metrics import log_loss

from benchmarks.shapes import BOOSTERS
from qfbench.core.monitor import Monitor
from qfbench.models.boosters import base as booster
from qfbench.task.stopping import Stopper
from tests.models.tables import build, score, suite_split

CLASSIFIED = ("higgs", "click", "magic", "electricity", "adult", "covertype")


class LogLossStopper(Stopper):
    def goes_on(self, score: float, log_loss: float = 0.0) -> bool:
        return super().goes_on(log_loss)


def held_out(name: str, table: str) -> np.ndarray:
    """The error rate and the log loss."""
    folder = Path(os.environ["QFBENCH_TEST_DATA"])
    train, valid = (suite_split(folder, table, split) for split in ("train", "valid"))
    halves = [replace(valid, rows=valid.rows.take(slice(first, None, 2))) for first in (0, 1)]
    scores = []
    for stopping, scoring in (halves, halves[::-1]):
        model = build(name, train.schema)
        model.fit(train, stopping, Monitor())
        loss = log_loss(scoring.rows.target, model.predict(scoring.rows))
        scores.append([score(model, scoring), loss])
    return np.mean(scores, axis=0)


def main() -> None:
    for name in BOOSTERS[:2]:  # CatBoost takes minutes a table, and its categories are all native
        ours = {table: held_out(name, table) for table in CLASSIFIED}
        with patch.object(booster, "Stopper", LogLossStopper):
            ratios = [ours[table][0] / held_out(name, table)[0] for table in CLASSIFIED]
        print(f"{name}: error under our rule / stopping on log loss: {geometric_mean(ratios):.3f}")
        for table, most_levels, words in (("adult", 0, "all encoded"), ("click", 10**6, "native")):
            with patch.object(booster, "MOST_NATIVE_LEVELS", most_levels):
                other = held_out(name, table)
            print(f"  {table} (error, log loss): {ours[table].round(4)}, {words} {other.round(4)}")


if __name__ == "__main__":
    main()
