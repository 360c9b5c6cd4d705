"""What every format's reader gives: names, and batches of cells that know their place."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.core.wording import listed
from qfbench.data.files.lines import quoted
from qfbench.data.importing.options import LONGEST_LINE, MOST_COLUMNS

#: Cells in a batch that is built from Python objects.
BATCH_CELLS = 500_000


def typed_batch_rows(n_columns: int) -> int:
    """Rows in a batch of a table that types its columns itself."""
    return max(256, 2 * BATCH_CELLS // max(1, n_columns))


@dataclass(frozen=True)
class CellBatch:
    """One array per column, and each row's line in the file.

    Text formats give strings. Others give their own types, which may differ between batches.
    """

    columns: list[pa.Array]
    lines: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, keep: NDArray[np.bool_]) -> "CellBatch":
        if keep.all():
            return self
        mask = pa.array(keep)
        return CellBatch([column.filter(mask) for column in self.columns], self.lines[keep])


@dataclass(frozen=True)
class WantedNames:
    """Names that the caller will look for. They help to find the header among other lines."""

    names: Sequence[str] = ()
    #: LIBSVM leaves zeros out, so a file alone does not tell how many columns its table has.
    sparse_names: Sequence[str] = ()

    @cached_property
    def loose(self) -> set[str]:
        return set(map(loose_name, self.names))


@dataclass
class RawTable:
    """A table that can be read any number of times. An unnamed column has the name ""."""

    file: str
    names: list[str]
    batches: Callable[[], Iterator[CellBatch]]
    separator: str | None = None  # of a delimited text file
    encoding: str | None = None  # of a text file
    line_word: str = "line"
    #: People lay out text files and sheets, with empty rows and totals. Programs write the rest.
    has_layout: bool = False
    #: Empty rows that the reader has seen, and that no batch shows between two filled ones.
    n_hidden_empty_rows: int = 0
    fingerprint: str | None = None  # if it is a file of a prepared data set
    group: str | None = None  # LIBSVM's qid
    #: Columns that the file itself declares as categories, as text, or as a data frame's index.
    strings: set[str] = field(default_factory=set)
    nominal: set[str] = field(default_factory=set)
    index: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        refuse_too_wide(self.file, len(self.names))
        self.names = [clean_name(name) for name in self.names]
        for name, count in Counter(filter(None, self.names)).items():
            if count > 1:
                raise InputError(
                    f"{self.file} has {count} columns named {name!r}. Give each its own name."
                )

    def place(self, line: int) -> str:
        return f"{self.file}, {self.line_word} {line}"


def clean_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").split())


def loose_name(name: str) -> str:
    """The same for `dep_time` and `Dep Time`."""
    return re.sub(r"[-_. ]+", " ", clean_name(name).casefold())


def refuse_too_wide(file: str, n_columns: int) -> None:
    if n_columns > MOST_COLUMNS:
        raise InputError(
            f"{file} has {n_columns:,} columns, and the limit is {MOST_COLUMNS:,}. "
            "Keep the columns that matter."
        )


def too_long_cell(place: str) -> InputError:
    return InputError(
        f"{place} has a cell past the limit of {LONGEST_LINE:,} characters. Shorten or delete it."
    )


def quoted_list(texts: Sequence[str]) -> str:
    return listed(map(quoted, texts), most=12)


def text_batch(rows: Sequence[Sequence[str | None]], lines: Sequence[int]) -> CellBatch:
    """Rows of equal length as a batch."""
    columns = [pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)]
    return CellBatch(columns, np.array(lines, np.int64))
