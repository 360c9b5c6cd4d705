"""How often `compare` calls models of equal skill different, in each design. It should be 5%.

    python -m studies.false_differences [TRIALS]

All rows are generated. Each trial draws a new table, and passes three models' predictions through
the blocks and the test of `compare`. The models are alike by symmetry. The last column shows the
rate if the design were ignored: single test rows resampled, with the seeds averaged.

Lucky seeds are truly better fits of an equal method. The rows with one and two of them are why
`compare` speaks of methods only from `ENOUGH_SEEDS` on.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from qfbench.core.table import Rows, Schema
from qfbench.report.statistics.bootstrap import LEVEL, PairedTest, cut_into_blocks
from qfbench.task.metrics import MSE, Metric, Outcomes, metric_named
from qfbench.task.splits import TEST, TRAIN, fold_rule

MODELS, ROWS, FOLDS = 3, 400, 5


class Tested(NamedTuple):
    """The test rows of one fold, and the predictions (models, seeds, rows, ...)."""

    rows: Rows
    predictions: np.ndarray


Design = Callable[[np.random.Generator], tuple[Metric, list[Tested]]]


def _rows(target, **labels) -> Rows:
    return Rows(np.empty((len(target), 0)), np.empty((len(target), 0)), target, **labels)


def _drifting(random, shape, memory: float = 0.8) -> np.ndarray:
    """Along the last axis, each value keeps this share of the one before."""
    values = random.normal(size=shape)
    for step in range(1, shape[-1]):
        values[..., step] = (
            memory * values[..., step - 1] + (1 - memory**2) ** 0.5 * values[..., step]
        )
    return values


def noisy_copies(name: str, random, weighted: bool = False):
    """Each model sees the truth through noise of its own."""
    metric, truth = metric_named(name), random.normal(size=ROWS)
    seen = truth + 0.7 * random.normal(size=(MODELS, 1, ROWS))
    labels = {"weight": random.exponential(size=ROWS)} if weighted else {}
    if metric.needs_groups:
        target = (truth + random.normal(size=ROWS)).round().clip(0)
        labels["group"] = np.arange(ROWS) // 8
    elif "regression" in metric.tasks:
        target = truth + random.normal(size=ROWS)
    else:
        target = (random.logistic(size=ROWS) < 2 * truth - 2) * 1.0
        positive = expit(2 * seen - 2)
        seen = np.stack([1 - positive, positive], axis=-1)
    return metric, [Tested(_rows(target, **labels), seen)]


def groups(random):
    group = np.arange(ROWS) // 10
    errors = random.normal(size=(MODELS, 1, ROWS // 10))[..., group]
    return MSE, [Tested(_rows(0.3 * random.normal(size=ROWS), group=group), errors)]


def time(random):
    """Four rows a moment, and errors that last for some moments."""
    moment = np.arange(4 * ROWS) // 4
    errors = _drifting(random, (MODELS, 1, ROWS))[..., moment]
    return MSE, [Tested(_rows(random.normal(size=4 * ROWS), time=moment * 1.0), errors)]


def seeds(n_seeds: int, luck: float, random, n_deterministic: int = 0):
    """A seed's errors are its model's and its own, and all are larger or smaller by its `luck`."""
    errors = random.normal(size=(MODELS, 1, ROWS)) + random.normal(size=(MODELS, n_seeds, ROWS))
    errors[:n_deterministic] = errors[:n_deterministic, :1] * (1 + luck**2) ** 0.5  # the mean luck
    lucky = errors[n_deterministic:]
    lucky *= 1 + luck * random.normal(size=(len(lucky), n_seeds, 1))
    return MSE, [Tested(_rows(np.zeros(ROWS)), errors)]


def least_squares(inputs, target, new):
    return new @ np.linalg.solve(inputs.T @ inputs, inputs.T @ target)


def neighbours(inputs, target, new):
    distances = np.square(inputs).sum(axis=1) - 2 * new @ inputs.T
    return target[distances.argpartition(2, axis=1)[:, :2]].mean(axis=1)


def folds(learn, random, kind: str = "rows", n_seeds: int = 1):
    """Real learning, in the folds of `train`. Each model has its own third of the columns.

    With several seeds, each learns from a random half of the training rows.
    """
    shape, labels = (MODELS, 4, ROWS), {}
    inputs = _drifting(random, shape) if kind == "time" else random.normal(size=shape)
    if kind == "time":
        labels["time"] = np.arange(ROWS) * 1.0
    elif kind == "groups":
        labels["group"] = np.arange(ROWS) // 5
        inputs = 0.5 * inputs + inputs[..., labels["group"]]
    rows = _rows(inputs[:, 0].sum(axis=0) + random.normal(size=ROWS), **labels)
    rule = fold_rule(lambda: iter([rows]), Schema("regression", ()), FOLDS, groups_apart=True)
    tested = []
    for fold in range(FOLDS):
        (roles,) = rule.roles(fold)
        predictions = np.empty((MODELS, n_seeds, (roles == TEST).sum()))
        for model, seed in np.ndindex(MODELS, n_seeds):
            train = np.flatnonzero(roles == TRAIN)
            train = random.permutation(train)[::2] if n_seeds > 1 else train
            own = inputs[model].T
            predictions[model, seed] = learn(own[train], rows.target[train], own[roles == TEST])
        tested.append(Tested(rows.take(roles == TEST), predictions))
    return MSE, tested


DESIGNS: dict[str, Design] = {
    **{
        f"rows, {name}": partial(noisy_copies, name)
        for name in ("error", "balanced_error", "log_loss", "auc", "average_precision", "rmse")
    },
    "weighted rows, mae": partial(noisy_copies, "mae", weighted=True),
    "weighted rows, auc": partial(noisy_copies, "auc", weighted=True),
    "groups, ndcg@5": partial(noisy_copies, "ndcg@5"),
    "groups": groups,
    "time": time,
    "1 seed, no luck": partial(seeds, 1, 0.0),
    "3 seeds that differ by row": partial(seeds, 3, 0.0),
    "3 seeds, lucky or not": partial(seeds, 3, 0.06),
    "5 seeds, lucky or not": partial(seeds, 5, 0.06),
    "3 seeds, 2 deterministic": partial(seeds, 3, 0.06, n_deterministic=2),
    "3 seeds, far apart": partial(seeds, 3, 0.2),
    "5 seeds, far apart": partial(seeds, 5, 0.2),
    "5 folds, least squares": partial(folds, least_squares),
    "5 folds, 2 neighbours": partial(folds, neighbours),
    "5 folds by group": partial(folds, least_squares, kind="groups"),
    "5 rolling folds": partial(folds, least_squares, kind="time"),
    "5 folds and 3 seeds": partial(folds, least_squares, n_seeds=3),
}
#: In these, `compare` speaks only of the fitted models, which do differ.
TOO_FEW_SEEDS: dict[str, Design] = {
    "1 seed, lucky or not": partial(seeds, 1, 0.06),
    "2 seeds, lucky or not": partial(seeds, 2, 0.06),
    "1 seed, far apart": partial(seeds, 1, 0.2),
    "2 seeds, far apart": partial(seeds, 2, 0.2),
}


def _contributions(metric: Metric, rows: Rows, predictions: np.ndarray) -> np.ndarray:
    scored = predictions if metric.needs_probabilities else metric.decisions(predictions)
    return metric.contributions(Outcomes(rows.target, scored, rows.weights(), rows.group))


def is_called_different(metric: Metric, tested: list[Tested], *, naive: bool = False) -> bool:
    sums, sizes = [], []
    for rows, predictions in tested:
        weight = rows.weights()
        group, moments = (None, None) if naive else (rows.group, rows.time)
        blocks = cut_into_blocks(weight, group, moments, len(tested))
        sizes.append(blocks.sizes)
        sums.append(
            [[blocks.sums(_contributions(metric, rows, one)) for one in own] for own in predictions]
        )
    joined = np.concatenate(sums, axis=2)  # (models, seeds, blocks)
    fold_of_block = np.repeat(np.arange(len(tested)), [len(own) for own in sizes])
    if naive:
        joined, fold_of_block = joined.mean(axis=1, keepdims=True), 0 * fold_of_block
    test = PairedTest(
        list(joined), np.concatenate(sizes), fold_of_block, rolling=blocks.units == "time"
    )
    best = int(metric.as_loss(joined.sum(axis=(1, 2))).argmin())
    return any(test.difference(one, best).p_value <= LEVEL for one in range(len(joined)))


def rate(design: Design, trials: int, *, naive: bool = False) -> float:
    random = np.random.default_rng(0)
    return float(
        np.mean([is_called_different(*design(random), naive=naive) for _ in range(trials)])
    )


def main(trials: int) -> None:
    print(f"{trials:,} trials each: a rate of 5% is uncertain by {(0.0475 / trials) ** 0.5:.1%}")
    for name, design in (DESIGNS | TOO_FEW_SEEDS).items():
        naive = "" if "rows" in name else f"{rate(design, trials, naive=True):8.1%}"
        print(f"{name:32}{rate(design, trials):6.1%}{naive}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
