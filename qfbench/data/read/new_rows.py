"""Reading a further file the way that a data set's own was read, for `predict`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.core.monitor import Progress
from qfbench.core.table import Doubles, Rows
from qfbench.data.read import cells
from qfbench.data.read.convert import CellConverter, NotationFinder, as_stored
from qfbench.data.read.input_file import RawTable, WantedNames, quoted_list
from qfbench.data.read.options import ReadOptions
from qfbench.data.read.recipe import ColumnRecipe, ImportRecipe, recipe_of
from qfbench.data.read.table_reader import TableReader, read_table
from qfbench.data.store.manifest import Manifest
from qfbench.task.columns import category_keys

_MOST_NOTED = 1000


def read_rows(
    origin: Path | RawTable, manifest: Manifest, options: ReadOptions, progress: Progress
) -> Iterator[tuple[Rows, NDArray[np.int64], int]]:
    """Each batch of data as a model takes it, its rows' places, and the number of all rows."""
    recipe = recipe_of(manifest)
    options = replace(options, missing_values=(*recipe.missing, *options.missing_values))
    names = [column.name for column in recipe.columns]
    wanted, quote = WantedNames(names, names), options.quote or recipe.notation.quote
    reader = TableReader(origin, options, wanted, progress, recipe.not_missing)
    if quote and isinstance(origin, Path) and reader.table.separator == recipe.notation.separator:
        alike = read_table(origin, replace(options, quote=quote), wanted, progress)
        if alike.names == reader.table.names:  # or else the header shows other quotes
            reader.table = alike
    columns = _columns_in(reader, recipe)
    reader.require([column.name for column in columns], loosely=True)
    surveys = reader.survey([column.name for column in columns])
    finder = NotationFinder(reader, surveys, columns, options, recipe.notation)
    converter = CellConverter(reader, finder.of_columns(), importing=False)
    categorical = [_KnownCategories(name, manifest) for name in recipe.categorical]
    n_rows, length, path = 0, reader.n_rows, reader.table.file
    # In the data set's own files, the offsets have been subtracted already.
    own_files = [file.fingerprint for file in manifest.splits.values()]
    offsets = {} if reader.table.fingerprint in own_files else recipe.offsets
    for batch in reader.batches():
        numeric, texts = converter.features(batch, columns, offsets)
        if not n_rows:
            _refuse_if_shifted(numeric, recipe.numeric, offsets)
        keys = np.empty((len(batch), len(texts)), np.uint64)
        for position, (known, column) in enumerate(zip(categorical, texts, strict=True)):
            keys[:, position] = category_keys(known.as_stored(column))
        n_rows += len(batch)
        yield Rows(as_stored(numeric), keys), batch.places, length
    if not n_rows:
        raise InputError(f"{path} has a header and no rows. Give a table with rows.")
    converter.report_unreadable()
    for known in categorical:
        known.report(progress)
    empty = [name for name, s in surveys.items() if not (s.filled or s.missing_spellings)]
    if empty and n_rows > 1:
        progress.warn(f"{path}: every value is missing in {quoted_list(empty)}")
    if n_rows < length:
        progress.warn(f"{path}: rows without data get an empty prediction ({length - n_rows:,})")


def _refuse_if_shifted(numeric: Doubles, names: Sequence[str], offsets: dict[str, float]) -> None:
    """A data frame from one of the data set's own files has no fingerprint to show it."""
    for name, offset in offsets.items():
        values = np.unique(numeric[names.index(name)])
        values = values[~np.isnan(values)]
        if len(values) > 1 and (np.abs(values + offset) < np.abs(values)).all():
            raise InputError(
                f"column {name!r} lies nearer 0 than {offset:.15g}, where it lay in training. If "
                "the rows are from a prepared data set's own file, add that number back."
            )


def _columns_in(reader: TableReader, recipe: ImportRecipe) -> list[ColumnRecipe]:
    """A data set's own Parquet files hold the features of a date in place of the date."""
    columns = []
    for column in recipe.columns:
        if column.name not in reader.positions and set(column.features) <= set(reader.positions):
            columns += [ColumnRecipe(name=feature, holds="numbers") for feature in column.features]
        else:
            columns.append(column)
    return columns


class _KnownCategories:
    """A categorical column's training values, where there are few enough to be on record."""

    def __init__(self, name: str, manifest: Manifest) -> None:
        self._name, self._unseen = name, Counter[str]()
        self._stored = self._spelt = pa.array(manifest.columns.levels.get(name, ()), pa.string())
        if manifest.imported is None:  # `download` stores a category as its source spelt it
            self._spelt = cells.spell_texts(cells.trimmed(self._stored))

    def as_stored(self, texts: pa.Array) -> pa.Array:
        """The texts as the training rows spell them. Those that are new are counted."""
        if not len(self._stored):
            return texts
        found = pc.index_in(texts, self._spelt)
        self._unseen.update(texts.filter(found.is_null()).drop_null()[:_MOST_NOTED].to_pylist())
        if len(self._unseen) > _MOST_NOTED:
            self._unseen = Counter(dict(self._unseen.most_common(_MOST_NOTED)))
        return pc.coalesce(self._stored.take(found), texts)

    def report(self, progress: Progress) -> None:
        if self._unseen:
            some = quoted_list([text for text, _ in self._unseen.most_common(3)])
            progress.note(f"column {self._name!r} has values new to the model, such as {some}")
