"""Optuna's part: given the trials so far, the parameters of the next."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import optuna
from optuna import distributions

from qfbench.runs.planning.space import Range, Space, WholeRange

_MOST_DRAWS = 200

#: A trial's parameters, and its validation score as a loss: lower is better.
Finding = tuple[dict[str, Any], float]


def proposals(space: Space, findings: Sequence[Finding], seed: int) -> Iterator[dict[str, Any]]:
    """TPE's choice, and then random ones for a caller who has tried that already.

    The study is built anew from `findings` each time, so a resumed search draws what an unbroken
    one would, and there is no database to keep.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    shapes = {key: _distribution(dimension) for key, dimension in space.items()}
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    for params, loss in findings:
        study.add_trial(
            optuna.trial.create_trial(
                params={key: _encoded(space[key], params[key]) for key in space},
                distributions=shapes,
                value=loss,
            )
        )
    at_random = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=seed))
    for source in [study, *[at_random] * _MOST_DRAWS]:
        drawn = source.ask(shapes).params
        yield {key: _decoded(dimension, drawn[key]) for key, dimension in space.items()}


def _distribution(dimension: Range | list[Any]) -> distributions.BaseDistribution:
    if isinstance(dimension, WholeRange):
        return distributions.IntDistribution(dimension.low, dimension.high, log=dimension.log)
    if isinstance(dimension, Range):
        return distributions.FloatDistribution(dimension.low, dimension.high, log=dimension.log)
    return distributions.CategoricalDistribution(range(len(dimension)))  # a choice may be a list


def _encoded(dimension: Range | list[Any], value: Any) -> Any:
    return value if isinstance(dimension, Range) else dimension.index(value)


def _decoded(dimension: Range | list[Any], drawn: Any) -> Any:
    """Floats are cut to a few digits, as people will read them in the config."""
    if not isinstance(dimension, Range):
        return dimension[drawn]
    if isinstance(dimension, WholeRange):
        return drawn
    narrowness = max(abs(dimension.low), abs(dimension.high)) / (dimension.high - dimension.low)
    digits = 4 + max(0, int(math.log10(narrowness)))
    return min(max(float(f"{drawn:.{digits}g}"), dimension.low), dimension.high)
