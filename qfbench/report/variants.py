"""Tells apart the setups that were run under one label.

A label makes one row as long as no data set has two setups of it, whatever it sets for each data
set. Otherwise it makes one row for each combination of the settings in which those setups differ.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations

from qfbench.report.cells import Cell
from qfbench.report.tables import telling_length

#: Settings as (name, value) pairs of text, in order of name.
Variant = tuple[tuple[str, str], ...]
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
    settings = [_field(cells, "model")] * _vary(cell.record.model for cell in cells)
    same_model = _grouped(cells, lambda cell: cell.record.model)
    if any(_vary(cell.record.revision for cell in group) for group in same_model):
        settings.append(_field(cells, "revision"))
    same_data = _grouped(cells, lambda cell: (cell.record.dataset, cell.record.fingerprint))
    pairs = [pair for group in same_data for pair in combinations(group, 2)]
    for candidates in (_chosen, _resolved, _hashed):
        pairs = [pair for pair in pairs if not any(_parts(one, pair) for one in settings)]
        if pairs:
            settings += [one for one in candidates(cells) if any(_parts(one, two) for two in pairs)]
    return {
        cell: tuple(sorted({(name, values.get(cell, _DEFAULT)) for name, values in settings}))
        for cell in cells
    }


def _parts(setting: _Setting, pair: tuple[Cell, Cell]) -> bool:
    values = setting[1]
    return pair[0] in values and pair[1] in values and values[pair[0]] != values[pair[1]]


def _field(cells: Sequence[Cell], name: str) -> _Setting:
    return name, {cell: str(getattr(cell.record, name)) for cell in cells}


def _chosen(cells: Sequence[Cell]) -> list[_Setting]:
    """What the user set. A default is spelt out only where it was the same in all runs."""
    settings = [_field(cells, "encoding")]
    for name in {name for cell in cells for name in cell.record.overrides}:
        chosen = _texts(cells, name, "overrides")
        usual = set(_texts([cell for cell in cells if cell not in chosen], name, "params").values())
        default = usual.pop() if len(usual) == 1 else _DEFAULT
        settings.append((name, {cell: chosen.get(cell, default) for cell in cells}))
    return settings


def _resolved(cells: Sequence[Cell]) -> list[_Setting]:
    """For setups that differ in a default, as they may between two releases."""
    names = {name for cell in cells for name in cell.record.params}
    return [
        (name, _texts(cells, name, "params"))
        for name in names
        if not any(word in name for word in _INCIDENTAL)
    ]


def _hashed(cells: Sequence[Cell]) -> list[_Setting]:
    length = telling_length((cell.record.setup for cell in cells), _SHORT_HASH)
    return [("setup", {cell: cell.record.setup[:length] for cell in cells})]


def _texts(cells: Sequence[Cell], name: str, field: str) -> dict[Cell, str]:
    held = {cell: getattr(cell.record, field) for cell in cells}
    return {cell: setting_text(values[name]) for cell, values in held.items() if name in values}


def _vary(values: Iterable[object]) -> bool:
    return len(set(values)) > 1


def _grouped(cells: Iterable[Cell], key: Callable[[Cell], object]) -> list[list[Cell]]:
    groups: dict[object, list[Cell]] = defaultdict(list)
    for cell in cells:
        groups[key(cell)].append(cell)
    return list(groups.values())
