"""Tells apart the setups that were run under one label.

A label makes one row as long as no data set has two setups of it, whatever it sets for each data
set. Otherwise it makes one row for each combination of the settings in which those setups differ.
"""

import json
from collections.abc import Sequence
from itertools import combinations

from qfbench.report.cells import Cell
from qfbench.report.wording import unique_prefix_length

#: Settings as (name, value) pairs of text, in order of name.
Variant = tuple[tuple[str, str], ...]
#: A setting's name, and its value as text in each cell that has it.
_Setting = tuple[str, dict[Cell, str]]

_SHORT_HASH = 8
_DEFAULT = "default"
# Resolved parameters that follow the seed or the machine, and so are no part of a setup.
_INCIDENTAL = ("seed", "random_state", "thread", "n_jobs", "device")


def setting_text(value: object) -> str:
    """A value as a config would spell it."""
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


def describe(variant: Variant) -> str:
    return ", ".join(f"{name}={value}" for name, value in variant)


def variants_of(cells: Sequence[Cell]) -> dict[Cell, Variant]:
    """For the cells of one label, the settings that decide each one's row."""
    # Another model, or another revision of it, is another row even on another data set.
    settings = []
    if len({cell.record.model for cell in cells}) > 1:
        settings.append(_field(cells, "model"))
    if any(
        one.record.model == other.record.model and one.record.revision != other.record.revision
        for one, other in combinations(cells, 2)
    ):
        settings.append(_field(cells, "revision"))
    # Two cells in one column need two rows. Add settings, the most telling kind first, until
    # each such pair differs in one.
    data = {cell: cell.contest for cell in cells}
    pairs = [(one, other) for one, other in combinations(cells, 2) if data[one] == data[other]]
    for candidates in (_set_by_user, _resolved_params, _setup_hash):
        pairs = [pair for pair in pairs if not any(_differs(one, pair) for one in settings)]
        if pairs:
            settings += [one for one in candidates(cells) if any(_differs(one, p) for p in pairs)]
    return {
        cell: tuple(sorted({(name, values.get(cell, _DEFAULT)) for name, values in settings}))
        for cell in cells
    }


def _differs(setting: _Setting, pair: tuple[Cell, Cell]) -> bool:
    values = setting[1]
    return pair[0] in values and pair[1] in values and values[pair[0]] != values[pair[1]]


def _field(cells: Sequence[Cell], name: str) -> _Setting:
    return name, {cell: str(getattr(cell.record, name)) for cell in cells}


def _set_by_user(cells: Sequence[Cell]) -> list[_Setting]:
    """A default is spelt out only where it was the same in all runs."""
    settings = [_field(cells, "encoding")]
    for name in {name for cell in cells for name in cell.record.overrides}:
        chosen = _texts(cells, name, "overrides")
        usual = set(_texts([cell for cell in cells if cell not in chosen], name, "params").values())
        default = usual.pop() if len(usual) == 1 else _DEFAULT
        settings.append((name, {cell: chosen.get(cell, default) for cell in cells}))
    return settings


def _resolved_params(cells: Sequence[Cell]) -> list[_Setting]:
    """For setups that differ in a default, as they may between two releases."""
    names = {name for cell in cells for name in cell.record.params}
    return [
        (name, _texts(cells, name, "params"))
        for name in names
        if not any(word in name for word in _INCIDENTAL)
    ]


def _setup_hash(cells: Sequence[Cell]) -> list[_Setting]:
    length = unique_prefix_length((cell.record.setup for cell in cells), _SHORT_HASH)
    return [("setup", {cell: cell.record.setup[:length] for cell in cells})]


def _texts(cells: Sequence[Cell], name: str, field: str) -> dict[Cell, str]:
    held = {cell: getattr(cell.record, field) for cell in cells}
    return {cell: setting_text(values[name]) for cell, values in held.items() if name in values}
