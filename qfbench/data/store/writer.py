"""Writing a data set from a stream of rows: in bounded memory, and all of it or nothing.

with dataset_writer(data_dir, "houses", schema) as writer:
    for batch, target in ...:
        writer.write("train", Block.from_arrow(batch, schema, target))
    ...
    dataset = writer.commit("imported", imported={...})
"""

import dataclasses
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from qfbench.core.errors import InputError
from qfbench.core.files import write_json
from qfbench.core.keys import category_keys
from qfbench.core.table import Schema
from qfbench.data.store.arrays import to_arrow
from qfbench.data.store.block import Block, regroup
from qfbench.data.store.folders import publish, staging
from qfbench.data.store.manifest import (
    FINGERPRINT_KEY,
    MANIFEST,
    SPLITS,
    Download,
    Manifest,
    Origin,
    SplitFile,
    SplitName,
    split_path,
)
from qfbench.data.store.reader import Dataset, open_dataset
from qfbench.data.store.spool import Shuffler, Spool

MOST_LEVELS = 64

_CHUNK_BYTES = 8 << 20
_MOST_CHUNK_ROWS = 65_536
# A footer describes every column of every chunk, so a wide table needs few, larger chunks.
_FEWEST_CHUNK_ROWS = 4096
_MOST_CHUNK_BYTES = 32 << 20
_TILE_BYTES = 256 << 10


class DatasetWriter:
    """Takes each split's rows, in any interleaving. Train is stored shuffled, the others as given.

    `folder` is on the data set's disk and goes away with the writer: the place for a `Spool`.
    """

    def __init__(self, data_dir: Path, name: str, schema: Schema, folder: Path) -> None:
        self.folder = folder
        #: Told the rows stored so far, and all there are, during `commit`.
        self.progress: Callable[[int, int], None] = lambda done, total: None
        self._data_dir, self._name, self._schema = data_dir, name, schema
        self._spools: dict[SplitName, Shuffler | Spool] = {
            split: Shuffler(folder) if split == "train" else Spool(folder) for split in SPLITS
        }
        self._levels: dict[str, set[str | None]] = {name: set() for name in schema.categorical}
        self._grouped = False

    def write(self, split: SplitName, block: Block) -> None:
        if len(block) == 0:
            return
        self._check(block)
        self._grouped = block.group is not None
        self._spools[split].add(block)
        if split == "train":
            self._note_levels(block)

    def commit(
        self,
        origin: Origin,
        *,
        download: Download | None = None,
        imported: dict[str, Any] | None = None,
    ) -> Dataset:
        """Write the files and put them in place of any data set of that name."""
        for split, spool in self._spools.items():
            if spool.n_rows == 0:
                raise InputError(f"{self._name} would have no {split} rows. Give it more rows.")
        schema = dataclasses.replace(self._schema, levels=self._few_levels())
        target = _unused_name("target", schema)
        group = _unused_name("group", schema) if self._grouped else None
        fields = _arrow_schema(schema, target, group)
        files = {
            split: _write_split(split_path(self.folder, split), fields, self._drain(split))
            for split in SPLITS
        }
        manifest = Manifest(
            origin=origin,
            fingerprint=_fingerprint(schema, files.values()),
            columns=schema,
            target_column=target,
            group_column=group,
            splits=files,
            download=download,
            imported=imported,
        )
        write_json(self.folder / MANIFEST, manifest.model_dump(mode="json"))
        publish(self.folder, self._data_dir, self._name)
        return open_dataset(self._data_dir, self._name)

    def close(self) -> None:
        for spool in self._spools.values():
            spool.close()

    def _drain(self, split: SplitName) -> Iterator[Block]:
        counts = [self._spools[name].n_rows for name in SPLITS]
        done = sum(counts[: SPLITS.index(split)])
        for block in self._spools[split].drain():
            done += len(block)
            self.progress(done, sum(counts))
            yield block

    def _check(self, block: Block) -> None:
        schema, target = self._schema, block.target
        widths = (block.numeric.shape[1], len(block.categories))
        if widths != (len(schema.numeric), len(schema.categorical)):
            raise ValueError(f"a block's columns, {widths}, are not the schema's")
        if not np.isfinite(target).all():
            raise ValueError("every target must be finite")
        if schema.classes and not np.isin(target, np.arange(schema.n_classes)).all():
            raise ValueError("every target must be the number of a class")

    def _note_levels(self, block: Block) -> None:
        for name, texts in zip(self._schema.categorical, block.categories, strict=True):
            if len(self._levels[name] - {None}) <= MOST_LEVELS:
                self._levels[name].update(texts.unique()[: MOST_LEVELS + 2].to_pylist())

    def _few_levels(self) -> dict[str, tuple[str, ...]]:
        levels = {
            name: tuple(sorted(text for text in seen if text is not None))
            for name, seen in self._levels.items()
        }
        return {name: texts for name, texts in levels.items() if len(texts) <= MOST_LEVELS}


@contextmanager
def dataset_writer(data_dir: Path, name: str, schema: Schema) -> Iterator[DatasetWriter]:
    """A writer that holds the data set's lock. Without `commit`, nothing changes.

    To look at what exists before writing, do both inside `folders.dataset_lock`.
    `schema.levels` is ignored: the writer finds the levels in the training rows.
    """
    with ExitStack() as stack:
        folder = stack.enter_context(staging(data_dir, name))
        try:
            yield stack.enter_context(closing(DatasetWriter(data_dir, name, schema, folder)))
        except OSError as error:
            if error.errno and not error.filename:  # spools have no name
                error.filename = str(folder.parent)
            raise


def _unused_name(name: str, schema: Schema) -> str:
    while name in schema.numeric or name in schema.categorical:
        name += "_"
    return name


def _arrow_schema(schema: Schema, target: str, group: str | None) -> pa.Schema:
    fields = [pa.field(name, pa.float32(), nullable=False) for name in schema.numeric]
    fields += [pa.field(name, pa.large_string()) for name in schema.categorical]
    kind = pa.float64() if schema.task == "regression" else pa.int32()
    fields.append(pa.field(target, kind, nullable=False))
    if group:
        fields.append(pa.field(group, pa.int64(), nullable=False))
    return pa.schema(fields)


def _chunk_rows(n_columns: int) -> int:
    row_bytes = 4 * n_columns
    fewest = min(_FEWEST_CHUNK_ROWS, max(1, _MOST_CHUNK_BYTES // row_bytes))
    return max(fewest, min(_MOST_CHUNK_ROWS, _CHUNK_BYTES // row_bytes))


def _write_split(path: Path, fields: pa.Schema, blocks: Iterable[Block]) -> SplitFile:
    digest, n_rows = _ValueDigest(), 0
    texts = [field.name for field in fields if field.type == pa.large_string()]
    with path.open("wb") as file:
        with pq.ParquetWriter(
            file,
            fields,
            compression="snappy",
            use_dictionary=texts,
            write_statistics=False,
            write_page_checksum=True,
        ) as parquet:
            for block in regroup(blocks, _chunk_rows(len(fields))):
                digest.update(block)
                parquet.write_batch(_unpacked(block, fields), row_group_size=len(block))
                n_rows += len(block)
            parquet.add_key_value_metadata({FINGERPRINT_KEY: digest.text()})
        file.flush()
        os.fsync(file.fileno())
    return SplitFile(rows=n_rows, bytes=path.stat().st_size, fingerprint=digest.text())


def _unpacked(block: Block, fields: pa.Schema) -> pa.RecordBatch:
    rows = block.numeric
    by_column = np.empty(rows.shape[::-1], np.float32)
    step = max(64, _TILE_BYTES // max(1, rows[0].nbytes))
    for first in range(0, len(rows), step):  # tiles that fit the cache
        by_column[:, first : first + step] = rows[first : first + step].T
    columns = [*map(to_arrow, by_column), *block.categories]
    columns.append(to_arrow(block.target).cast(fields.field(len(columns)).type))
    if block.group is not None:
        columns.append(to_arrow(block.group))
    return pa.RecordBatch.from_arrays(columns, schema=fields)


class _ValueDigest:
    """A hash of a split's values, in order. It does not depend on where chunks end."""

    def __init__(self) -> None:
        self._parts = [hashlib.sha256() for _ in ("numeric", "categories", "target", "group")]

    def update(self, block: Block) -> None:
        numeric = block.numeric
        if numeric.size and np.isnan(numeric.min()):  # NaN has many bit patterns
            numeric = np.where(np.isnan(numeric), np.float32("nan"), numeric)
        texts = block.categories
        keys = np.column_stack([category_keys(column) for column in texts]) if texts else None
        parts = (numeric, keys, block.target, block.group)
        for digest, values in zip(self._parts, parts, strict=True):
            if values is not None:
                digest.update(values.astype(values.dtype.newbyteorder("<"), copy=False).ravel())

    def text(self) -> str:
        return hashlib.sha256(b"".join(part.digest() for part in self._parts)).hexdigest()


def _fingerprint(schema: Schema, files: Iterable[SplitFile]) -> str:
    described = [schema.task, schema.numeric, schema.categorical, schema.classes]
    text = json.dumps([described, [file.fingerprint for file in files]])
    return hashlib.sha256(text.encode()).hexdigest()
