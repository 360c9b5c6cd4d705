"""The boosters' parameters.

The three libraries often ignore a parameter without a word, so `ParameterRules` checks it first.
mGBDT is ours, and declares its own in `MgbdtSettings`.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from qfbench.core.errors import InputError, unknown
from qfbench.core.table import Task
from qfbench.models.defaults import BOOSTER
from qfbench.task.metrics import MAE, Metric

Params = dict[str, Any]
_Count = Annotated[int, Field(ge=1)]
_Width = Annotated[int, Field(ge=1, le=1024)]

ROUNDS, PATIENCE = "n_estimators", "early_stopping_rounds"

# Why a key that the library knows is refused. Each completes "KEY ...".
SEED = "comes from the run's seed. Use `seeds` in the config, or --seed."
THREADS = "is the same for all models. Use `threads` in the config."
METRIC = (
    "cannot be set: every booster stops by one rule, on the score in the table. "
    f"Remove it; `{ROUNDS}` and `{PATIENCE}` are yours to set."
)
DATA = "comes from the data set. Remove it; `qfbench import` chooses the columns and the task."
FILE = "names a file. Remove it."  # a run's id could not tell when the file changes
NO_EFFECT = "would have no effect under qfbench. Remove it."


@dataclass(frozen=True)
class Need:
    """What some keys need in order to act. `wording` completes "has no effect without"."""

    wording: str
    holds: Callable[[Params, Task], bool]


def set_to(key: str, value: str, *others: str) -> Need:
    wording = " or ".join([f"`{key}: {value}`", *others])
    return Need(wording, lambda params, _: params.get(key) in (value, *others))


def any_set(wording: str, keys: str) -> Need:
    return Need(wording, lambda params, _: any(key in params for key in keys.split()))


@dataclass(frozen=True)
class ParameterRules:
    """A library's parameters. Lists of names are strings, with spaces between the names.

    names:      every spelling, mapped to its main name. The other fields use main names.
    objectives: those that predict the target's value or a probability. The first is the default.
    absolute:   the objective that minimises the absolute error.
    refused:    for each reason, the keys that cannot be set.
    needs:      for each list of keys, what they have no effect without.
    """

    library: str
    names: Mapping[str, str]
    objectives: Mapping[Task, str]
    absolute: str
    refused: Mapping[str, str]
    needs: Mapping[str, Need]

    def read(self, given: Params, task: Task) -> Params:
        """`given` under main names and without nulls, or an `InputError`."""
        spelt = self._spellings(given)
        params = BOOSTER | {main: given[key] for main, key in spelt.items()}
        _require_count(params[ROUNDS], spelt.get(ROUNDS), "")
        if params[PATIENCE] is not None:
            _require_count(params[PATIENCE], spelt.get(PATIENCE), ", or null to train all rounds")
        params = {main: value for main, value in params.items() if value is not None}
        for main, value in params.items():
            if isinstance(value, float) and not math.isfinite(value):
                raise InputError(f"{spelt[main]} must be a finite number, not {value}.")
        rate = params.get("learning_rate", 1)
        if isinstance(rate, bool) or not isinstance(rate, int | float) or rate <= 0:
            raise InputError(f"{spelt['learning_rate']} must be above 0, not {rate!r}.")
        for keys, need in self.needs.items():
            for main in keys.split():
                if main in params and not need.holds(params, task):
                    raise InputError(
                        f"{self.library}: {spelt[main]} has no effect without {need.wording}. "
                        "Change one or the other."
                    )
        if _is_dart(params) and PATIENCE in params:
            raise InputError(
                f"{self.library}: dart reweighs earlier trees, so it cannot go back to its best "
                f"round. Set `{PATIENCE}: null`, and choose `{ROUNDS}` yourself."
            )
        return params

    def objective(self, params: Params, task: Task, metric: Metric) -> str:
        fitting = self.objectives[task].split()
        chosen = str(params.get("objective", self.absolute if metric is MAE else fitting[0]))
        name = without_options(chosen) if self.library == "CatBoost" else chosen
        if name not in fitting:
            raise InputError(
                f"{self.library}: the objective {chosen!r} does not suit a {task} data set. "
                f"Choose from: {', '.join(fitting)}; `per_dataset` sets one for some only."
            )
        return chosen

    def refusal(self, main: str) -> str | None:
        return next((why for why, keys in self.refused.items() if main in keys.split()), None)

    def _spellings(self, given: Params) -> dict[str, str]:
        """The user's spelling of each main name."""
        # The user's params come laid over ours, so `num_round: 5` arrives beside our 10,000.
        respelt = {self.names.get(key) for key in given if key not in BOOSTER}
        spelt: dict[str, str] = {}
        for key, value in given.items():
            if key in respelt and (key, value) in BOOSTER.items():
                continue
            if key not in self.names:
                allowed = [name for name, main in self.names.items() if not self.refusal(main)]
                raise unknown(f"{self.library} parameter", key, allowed)
            main = self.names[key]
            if why := self.refusal(main):
                raise InputError(f"{self.library}: {key} {why}")
            if main in spelt:
                raise InputError(
                    f"{spelt[main]!r} and {key!r} are the same to {self.library}. Keep one."
                )
            spelt[main] = key
        return spelt


class MgbdtSettings(BaseModel):
    """The published settings are unknown, so these were chosen on small tables' validation rows."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, extra="forbid")

    #: Of the hidden layers. None: one layer as wide as the classes, from 4 to 16.
    widths: Annotated[list[_Width], Field(min_length=1, max_length=16)] | None = None
    max_epochs: _Count = 100
    patience: _Count | None = 10
    rounds_per_epoch: _Count = 5
    depth: Annotated[int, Field(ge=1, le=30)] = 5
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.2
    loss: Literal["mse", "mae"] | None = None  # of a regression. None: as the metric
    alpha: Annotated[float, Field(gt=0)] | None = None  # None: 0.5 for regression, 3 for classes
    epsilon: Annotated[float, Field(ge=0)] = 1.0

    @classmethod
    def defaults(cls) -> Params:
        return cls().model_dump()


def _is_dart(params: Params) -> bool:
    """Newer XGBoost turns it on for a `rate_drop` or `one_drop`, whatever the `booster`."""
    is_named = "dart" in (params.get("boosting"), params.get("booster"))
    return bool(is_named or params.get("rate_drop") or params.get("one_drop"))


def reweighs_trees(params: Params) -> bool:
    """Whether later rounds change earlier trees: dart, and CatBoost's shrinking of the model."""
    shrinking = "model_shrink_rate", "langevin", "posterior_sampling"
    return _is_dart(params) or any(params.get(key) for key in shrinking)


def main_names(keys: Iterable[str], synonyms: Iterable[Sequence[str]]) -> dict[str, str]:
    """Map every spelling to the first of its synonyms, or to itself."""
    return {key: key for key in keys} | {key: group[0] for group in synonyms for key in group}


def without_options(name: str) -> str:
    """CatBoost writes options after the name of an objective or a metric: `Huber:delta=1`."""
    return name.partition(":")[0]


def _require_count(value: object, key: str | None, otherwise: str) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or not 1 <= value < 2**31:
        raise InputError(f"{key} must be a whole number from 1 up{otherwise}, not {value!r}.")
