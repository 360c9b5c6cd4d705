"""Crosses: categories made of several columns, such as carrier, airport and quarter of an hour.

A target mean of one column forgets which id a row had. The mean over a cross keeps what the ids
and numbers in it do together. A cross becomes one more categorical column, so `Encoder`
keeps the labels of each row's unit out of it. `cross_search` chooses them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from qfbench.core.table import Floats, Rows, Schema
from qfbench.features.units import joint_hash, search

#: What `encoding: crossed` gives any model, and what forest-plus gives itself on a long table.
MOST_CROSSES = 16
_BINS = 4, 16, 64, 256, 1024  # nested, so that finer bins of a column refine a cross


class Part(NamedTuple):
    """A categorical column or, with the sorted `edges` of its bins, a numeric one."""

    column: int
    edges: Floats | None = None

    def codes(self, rows: Rows) -> NDArray[np.uint64]:
        if self.edges is None:
            return rows.keys[:, self.column]
        values = np.ascontiguousarray(rows.numeric[:, self.column])
        bins = search(self.edges, values, "right") + 1
        return np.where(np.isnan(values), 0, bins).astype(np.uint64)

    def shares_column(self, other: "Part") -> bool:
        return self.column == other.column and (self.edges is None) == (other.edges is None)

    def name(self, schema: Schema) -> str:
        if self.edges is None:
            return schema.categorical[self.column]
        return f"{schema.numeric[self.column]} in {len(self.edges) + 1} bins"


Cross = tuple[Part, ...]


def cross_keys(cross: Cross, rows: Rows) -> NDArray[np.uint64]:
    return joint_hash(len(rows), (part.codes(rows) for part in cross))


def binnings(column: int, values: Floats) -> list[Part]:
    """Bins of equally many rows. The finest have one value each, if there are few enough values."""
    values = np.sort(values[~np.isnan(values)])
    distinct = np.unique(values)
    parts: list[Part] = []
    for n_bins in _BINS if len(distinct) > 1 else ():
        if len(distinct) <= 2 * n_bins:
            return [*parts, Part(column, distinct[1:])]
        parts.append(Part(column, np.unique(values[np.arange(1, n_bins) * len(values) // n_bins])))
    return parts


@dataclass(frozen=True)
class Crosses:
    each: tuple[Cross, ...] = ()

    def schema(self, plain: Schema) -> Schema:
        names = (" x ".join(part.name(plain) for part in cross) for cross in self.each)
        return replace(plain, categorical=(*plain.categorical, *names))

    def keys(self, rows: Rows) -> NDArray[np.uint64]:
        """The rows' own keys, and then one for each cross."""
        crossed = [cross_keys(cross, rows) for cross in self.each]
        return np.vstack([rows.keys.T, *crossed]).T if crossed else rows.keys

    def arrays(self) -> dict[str, NDArray[Any]]:
        """A row of `parts` holds the number of a cross, a column, and 1 if that is numeric."""
        parts = [(number, part) for number, cross in enumerate(self.each) for part in cross]
        listed = [(number, part.column, part.edges is not None) for number, part in parts]
        edges = {f"crosses.{i}": p.edges for i, (_, p) in enumerate(parts) if p.edges is not None}
        return edges | {"crosses.parts": np.array(listed, np.int64)} if parts else {}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        found: dict[int, list[Part]] = {}
        for i, (number, column, is_numeric) in enumerate(arrays.get("crosses.parts", ())):
            edges = arrays[f"crosses.{i}"] if is_numeric else None
            found.setdefault(number, []).append(Part(int(column), edges))
        return cls(tuple(map(tuple, found.values())))
