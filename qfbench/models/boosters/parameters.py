"""Checking a booster's parameters, which the libraries often ignore without a word."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from qfbench.core.errors import InputError, unknown
from qfbench.models.defaults import BOOSTER
from qfbench.task.table import Task

Params = dict[str, Any]

ROUNDS, WAIT = "n_estimators", "early_stopping_rounds"

# Why a key that the library knows is refused. Each completes "KEY ...".
SEED = "comes from the run's seed. Use `seeds` in the config, or --seed."
THREADS = "is the same for all models. Use `threads` in the config."
METRIC = (
    "cannot be set: every booster stops by one rule, on the score in the table. "
    f"Remove it; `{ROUNDS}` and `{WAIT}` are yours to set."
)
DATA = "comes from the data set. Remove it; `qfbench import` chooses the columns and the task."
UNUSED = "would have no effect under qfbench. Remove it."


@dataclass(frozen=True)
class Need:
    """`keys` act only when `holds(params, task)`; `wording` completes "has no effect without"."""

    keys: str
    wording: str
    holds: Callable[[Params, Task], bool]


@dataclass(frozen=True)
class Vocabulary:
    """A library's parameters. Apart from `names`, every field speaks in main names.

    names:    every spelling, mapped to its main name.
    reserved: keys that are refused, with the reason.
    untried:  keys that the trial in `check` leaves out, such as those with a value per column.
    """

    library: str
    names: Mapping[str, str]
    reserved: Mapping[str, str]
    needs: Sequence[Need]
    untried: frozenset[str]

    def read(self, given: Params, task: Task) -> Params:
        """`given` under main names and without nulls, or an `InputError`."""
        spellings: dict[str, str] = {}
        for key in self._without_overridden_defaults(given):
            main = self._main_name(key)
            if main in spellings:
                raise InputError(
                    f"{spellings[main]!r} and {key!r} are the same to {self.library}. Keep one."
                )
            spellings[main] = key
        params = {main: given[key] for main, key in spellings.items()}
        params = BOOSTER | params
        _require_count(params[ROUNDS], spellings.get(ROUNDS, ROUNDS), "")
        if params[WAIT] is not None:
            _require_count(params[WAIT], spellings.get(WAIT, WAIT), ", or null to keep all rounds")
        params = {main: value for main, value in params.items() if value is not None}
        for main, value in params.items():
            if isinstance(value, float) and not math.isfinite(value):
                raise InputError(f"{spellings[main]} must be a finite number, not {value}.")
        rate = params.get("learning_rate", 1)
        if isinstance(rate, bool) or not isinstance(rate, int | float) or rate <= 0:
            raise InputError(f"{spellings['learning_rate']} must be above 0, not {rate!r}.")
        for need in self.needs:
            for main in need.keys.split():
                if main in params and not need.holds(params, task):
                    raise InputError(
                        f"{self.library}: {spellings[main]} has no effect without {need.wording}. "
                        "Change one or the other."
                    )
        return params

    def _main_name(self, key: str) -> str:
        if key not in self.names:
            allowed = [name for name, main in self.names.items() if main not in self.reserved]
            raise unknown(f"{self.library} parameter", key, allowed)
        main = self.names[key]
        if main in self.reserved:
            raise InputError(f"{self.library}: {key} {self.reserved[main]}")
        return main

    def _without_overridden_defaults(self, given: Params) -> list[str]:
        """The user's params come laid over ours, so `num_round: 5` arrives beside our 10,000."""
        respelt = {self.names.get(key) for key in given if key not in BOOSTER}
        return [
            key
            for key, value in given.items()
            if not (key in respelt and key in BOOSTER and value == BOOSTER[key])
        ]


def main_names(keys: Iterable[str], synonyms: Iterable[Sequence[str]]) -> dict[str, str]:
    """Map every spelling to the first of its synonyms, or to itself."""
    return {key: key for key in keys} | {key: group[0] for group in synonyms for key in group}


def reserve(*groups: tuple[str, str]) -> dict[str, str]:
    """From (keys separated by spaces, reason) pairs."""
    return {key: reason for keys, reason in groups for key in keys.split()}


def require_objective(library: str, objective: object, task: Task, fitting: str) -> None:
    if objective not in fitting.split():
        raise InputError(
            f"{library}: the objective {objective!r} does not suit a {task} data set. "
            f"Choose from: {', '.join(fitting.split())}; `per_dataset` sets one for some only."
        )


def require_no_patience(library: str, params: Params) -> None:
    if WAIT in params:
        raise InputError(
            f"{library}: dart reweighs earlier trees, so it cannot go back to its best round. "
            f"Set `{WAIT}: null`, and choose `{ROUNDS}` yourself."
        )


def _require_count(value: object, key: str, otherwise: str) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or not 1 <= value < 2**31:
        raise InputError(f"{key} must be a whole number from 1 up{otherwise}, not {value!r}.")
