"""Reading a further file the way that a data set's own was read, for `predict`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.core.monitor import Progress
from qfbench.core.table import Doubles, Rows
from qfbench.data.read import cells
from qfbench.data.read.convert import CellConverter, ColumnNotation, NotationFinder, as_stored
from qfbench.data.read.input_file import CellBatch, RawTable, WantedNames, quoted_list
from qfbench.data.read.options import ReadOptions
from qfbench.data.read.recipe import ColumnRecipe, ImportRecipe
from qfbench.data.read.survey import ColumnSurvey
from qfbench.data.read.table_reader import TableReader, read_table
from qfbench.data.store.manifest import Manifest
from qfbench.task.columns import category_key, category_keys, kind_of

_MOST_NOTED = 1000


def open_table(
    path: Path, recipe: ImportRecipe, options: ReadOptions, progress: Progress
) -> RawTable:
    """With the imported file's quotes, if it has that file's separator."""
    options = replace(options, missing_values=(*recipe.missing, *options.missing_values))
    names = [column.name for column in recipe.columns]
    wanted, quote = WantedNames(names, names), options.quote or recipe.notation.quote
    table = read_table(path, options, wanted, progress)
    if quote and table.separator == recipe.notation.separator:
        alike = read_table(path, replace(options, quote=quote), wanted, progress)
        if alike.names == table.names:  # or else the header shows other quotes
            return alike
    return table


class CopiedColumns:
    """Some columns of a table as they are, in a pass of their own over all rows, data or not."""

    def __init__(self, table: RawTable, names: Sequence[str]) -> None:
        reader = TableReader(table, ReadOptions(), WantedNames(), Progress(), ())
        reader.require(names := list(dict.fromkeys(names)), loosely=True)

        def part(batch: CellBatch) -> pa.Table:
            columns = [reader.raw(batch, name) for name in names]
            if table.has_layout:  # the type of a sheet's column may differ between batches
                texts = map(copied_text, columns)
                columns = [pc.if_else(pc.equal(text, ""), None, text) for text in texts]
            return pa.table(columns, names)

        self._parts = map(part, table.batches() if names else ())
        self._held = next(self._parts, pa.table([pa.array([], pa.string())] * len(names), names))
        self.schema: pa.Schema = self._held.schema

    def take(self, n_rows: int) -> list[pa.ChunkedArray]:
        """Each column's cells in the next rows."""
        while self.schema and len(self._held) < n_rows:
            self._held = pa.concat_tables([self._held, next(self._parts)])
        taken, self._held = self._held[:n_rows], self._held[n_rows:]
        return list(taken.columns)


def copied_text(column: pa.Array) -> pa.Array:
    """Arrow writes a float from 1e10 on with an exponent, but pandas stores ids with gaps so."""
    texts = column.cast(pa.string())
    if not pa.types.is_floating(column.type):
        return texts
    is_long = pc.match_substring_regex(texts, r"e\+1[0-5]$")  # a longer one has lost digits
    return pc.replace_with_mask(texts, is_long, cells.spell_numbers(texts.filter(is_long)))


def read_rows(
    origin: Path | RawTable,
    manifest: Manifest,
    recipe: ImportRecipe,
    options: ReadOptions,
    progress: Progress,
) -> Iterator[tuple[Rows, NDArray[np.int64], int]]:
    """Each batch of data as a model takes it, its rows' places, and the number of all rows."""
    table = open_table(origin, recipe, options, progress) if isinstance(origin, Path) else origin
    options = replace(options, missing_values=(*recipe.missing, *options.missing_values))
    reader = TableReader(table, options, WantedNames(), progress, recipe.not_missing)
    columns = _columns_in(reader, recipe)
    reader.require([column.name for column in columns], loosely=True)
    surveys, empty = _survey(reader, columns), [column.name for column in columns]
    in_doubt = [column for column in columns if column.name in surveys]
    found = NotationFinder(reader, surveys, in_doubt, options, recipe.notation).of_columns()
    notations = {one.name: found.get(one.name) or ColumnNotation(one) for one in columns}
    converter = CellConverter(reader, notations, importing=False)
    categorical = [_KnownCategories(name, manifest) for name in recipe.categorical]
    n_rows, length, path = 0, reader.n_rows, reader.table.file
    # In the data set's own files, the offsets have been subtracted already.
    own_files = [file.fingerprint for file in manifest.splits.values()]
    offsets = {} if reader.table.fingerprint in own_files else recipe.offsets
    for batch in reader.batches():
        numeric, _ = converter.features(batch, [c for c in columns if not c.categorical], offsets)
        if not n_rows:
            _refuse_if_shifted(numeric, recipe.numeric, offsets)
        keys = np.empty((len(batch), len(categorical)), np.uint64)
        for position, known in enumerate(categorical):
            keys[:, position] = known.keys(converter, batch)
        empty = [name for name in empty if length > 1 and _is_empty(reader.column(batch, name))]
        n_rows += len(batch)
        yield Rows(as_stored(numeric), keys), batch.places, length
    if not n_rows:
        raise InputError(f"{path} has a header and no rows. Give a table with rows.")
    converter.report_unreadable()
    for known in categorical:
        known.report(progress)
    if empty and n_rows > 1:
        progress.warn(f"{path}: every value is missing in {quoted_list(empty)}")
    if n_rows < length:
        progress.warn(f"{path}: rows without data get an empty prediction ({length - n_rows:,})")


def _survey(reader: TableReader, columns: Sequence[ColumnRecipe]) -> dict[str, ColumnSurvey]:
    """The recipe has settled what each column holds, so only some can leave a doubt."""
    surveys = defaultdict[str, ColumnSurvey](ColumnSurvey)
    for batch in reader.batches():
        for column in (column for column in columns if column.holds != "text"):
            given = reader.raw(batch, column.name)
            is_typed = kind_of(given.type) == column.holds in ("numbers", "booleans")
            if (column.unit or not is_typed) and given.null_count < len(given):
                given = reader.column(batch, column.name)
                surveys[column.name].add(given, batch.lines, reader.missing_values)
    return surveys


def _is_empty(given: pa.Array) -> bool:
    """Whether its cells are all blank or all NaN. A word such as NA was written on purpose."""
    values = cells.plain_numbers(given) if cells.is_text(given) else cells.doubles(given)
    if values is None:
        return bool(cells.trimmed(given).null_count == len(given))
    return bool(np.isnan(values).all())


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
        levels = manifest.columns.levels.get(name, ())
        self._stored = _by_spelling(levels, is_downloaded=manifest.imported is None)

    def keys(self, converter: CellConverter, batch: CellBatch) -> NDArray[np.uint64] | int:
        """Those of the texts as the training rows spell them. Texts that are new are counted."""
        reader, column = converter.reader, converter.notations[self._name].column
        given, missing = reader.raw(batch, self._name), converter.missing_in(column)
        text = cells.spell_alone(given, column.holds, column.digits, missing)
        if text is not None and text not in column.aliases:
            if text and self._stored and text not in self._stored:
                self._unseen[text] += 1
            return category_key(self._stored.get(text or None, text or None))
        texts = converter.texts(batch, column)
        if not self._stored:
            return category_keys(texts)
        found = pc.index_in(texts, pa.array(list(self._stored), pa.string()))
        self._unseen.update(texts.filter(found.is_null()).drop_null()[:_MOST_NOTED].to_pylist())
        if len(self._unseen) > _MOST_NOTED:
            self._unseen = Counter(dict(self._unseen.most_common(_MOST_NOTED)))
        return category_keys(pc.coalesce(pa.array(self._stored.values()).take(found), texts))

    def report(self, progress: Progress) -> None:
        if self._unseen:
            some = quoted_list([text for text, _ in self._unseen.most_common(3)])
            progress.note(f"column {self._name!r} has values new to the model, such as {some}")


@lru_cache(1 << 12)
def _by_spelling(levels: tuple[str, ...], is_downloaded: bool) -> dict[str | None, str]:
    """`download` stores a category as its source spelt it. Of two alike, the first counts."""
    stored = pa.array(levels[::-1], pa.string())
    spelt = cells.spell_texts(cells.trimmed(stored)) if is_downloaded else stored
    return dict(zip(spelt.to_pylist(), levels[::-1], strict=True))
