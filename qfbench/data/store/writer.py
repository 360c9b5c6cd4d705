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
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.core.files import file_sha256, write_json
from qfbench.core.progress import Activity, Progress
from qfbench.core.table import Schema
from qfbench.core.wording import unused_name
from qfbench.data.store.block import Block
from qfbench.data.store.manifest import (
    FINGERPRINT_KEY,
    MANIFEST,
    OFFICIAL_FOLDS,
    SPLITS,
    DownloadRecord,
    Manifest,
    OfficialFolds,
    Origin,
    SplitFile,
    SplitName,
    publish,
    split_path,
    staging,
)
from qfbench.data.store.reader import Dataset, open_dataset
from qfbench.data.store.segments import JoinedFooter
from qfbench.data.store.spool import Shuffler, Spool, read_ahead
from qfbench.task.columns import category_keys, to_arrow

# MERGED split_file:
# Writing one split's rows as a Parquet file, a chunk at a time.

_CHUNK_BYTES = 8 << 20
_MOST_CHUNK_ROWS = 65_536
# Each column of a chunk has a fixed cost, so a wide table gets larger chunks.
_FEWEST_CHUNK_ROWS = 2048
_MOST_CHUNK_BYTES = 32 << 20
_TILE_BYTES = 256 << 10
_MOST_COLUMNS_UNDER_ONE_FOOTER = 200


def arrow_schema(schema: Schema, target: str, extras: Mapping[str, str]) -> pa.Schema:
    """`extras` gives the column's name for each of `Block.extras`."""
    fields = [pa.field(name, pa.float32(), nullable=False) for name in schema.numeric]
    fields += [pa.field(name, pa.large_string()) for name in schema.categorical]
    kind = pa.float64() if schema.task == "regression" else pa.int32()
    fields.append(pa.field(target, kind, nullable=False))
    for role, name in extras.items():
        fields.append(
            pa.field(name, pa.int64() if role == "group" else pa.float64(), nullable=False)
        )
    return pa.schema(fields)


def write_split(
    path: Path, fields: pa.Schema, blocks: Iterable[Block], *, timed: bool
) -> SplitFile:
    pa.default_memory_pool().release_unused()  # or what earlier steps freed adds to the peak
    values, segments = _ValueDigest(), []
    # Making and hashing the blocks takes about as long as writing them, so a thread does that.
    with closing(read_ahead(values.hashing(blocks), depth=1)) as ready, path.open("w+b") as file:
        # Chunks decide a forest's batches, so times, which the fingerprint lacks, must not count.
        chunks = _chunks(ready, fields, _chunk_rows(len(fields) - int(timed)))
        if len(fields) <= _MOST_COLUMNS_UNDER_ONE_FOOTER:
            with _parquet_writer(file, fields) as parquet:
                for chunk in chunks:
                    parquet.write_batch(chunk)
                parquet.add_key_value_metadata({FINGERPRINT_KEY: values.hexdigest()})
        else:  # see segments.py
            with tempfile.TemporaryFile(dir=path.parent) as scratch:
                footer = JoinedFooter(scratch)
                for chunk in chunks:
                    start = file.tell()
                    with _parquet_writer(file, fields, store_schema=False) as parquet:
                        parquet.write_batch(chunk)
                    footer.add(file, start)
                    segments.append((len(chunk), file.tell()))
                file.write(values.hexdigest().encode())
                footer.write(file, values.n_rows)
        file.flush()
        os.fsync(file.fileno())
    return SplitFile(
        rows=values.n_rows,
        bytes=path.stat().st_size,
        fingerprint=values.hexdigest(),
        segments=segments,
        time_fingerprint=values.times.hexdigest() if timed else None,
    )


def _parquet_writer(
    file: IO[bytes], fields: pa.Schema, store_schema: bool = True
) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        file,
        fields,
        compression="none",  # a forest reads each chunk again every epoch
        use_dictionary=[field.name for field in fields if field.type == pa.large_string()],
        write_statistics=False,
        write_page_index=False,
        write_page_checksum=True,
        store_schema=store_schema,
    )


def _chunk_rows(n_columns: int) -> int:
    row_bytes = 4 * n_columns
    fewest = min(_FEWEST_CHUNK_ROWS, max(1, _MOST_CHUNK_BYTES // row_bytes))
    return max(fewest, min(_MOST_CHUNK_ROWS, _CHUNK_BYTES // row_bytes))


def _chunks(blocks: Iterable[Block], fields: pa.Schema, n_rows: int) -> Iterator[pa.RecordBatch]:
    """The rows by column. Every chunk's numbers lie in one buffer: use each before the next."""
    n_numeric = fields.types.count(pa.float32())
    # Rows of a length that is a power of two would all fall on the same lines of the cache.
    by_column = np.empty((n_numeric, n_rows + 16), np.float32)
    # Blocks are transposed a tile at a time, to stay in the cache.
    tile_rows = max(64, _TILE_BYTES // (4 * len(fields)))
    filled, others = 0, []
    for block in blocks:
        while len(block):
            taken, block = block.slice(0, n_rows - filled), block.slice(n_rows - filled)
            numeric = taken.numeric
            for first in range(0, len(taken), tile_rows):
                tile = numeric[first : first + tile_rows]
                by_column[:, filled : filled + len(tile)] = tile.T
                filled += len(tile)
            others.append(taken.without_numeric())
            if filled == n_rows:
                yield _batch(by_column[:, :filled], Block.join(others), fields)
                filled, others = 0, []
    if filled:
        yield _batch(by_column[:, :filled], Block.join(others), fields)


def _batch(by_column: np.ndarray, others: Block, fields: pa.Schema) -> pa.RecordBatch:
    columns = [*map(to_arrow, by_column), *others.categories]
    columns.append(to_arrow(others.target).cast(fields.field(len(columns)).type))
    columns += map(to_arrow, others.extras.values())
    return pa.RecordBatch.from_arrays(columns, schema=fields)


class _ValueDigest:
    """A hash of a split's values, in order. It does not depend on where blocks end."""

    def __init__(self) -> None:
        self._parts = {part: hashlib.sha256() for part in ("numeric", "keys", "target", "group")}
        self.times = hashlib.sha256()
        self.n_rows = 0

    def hashing(self, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in blocks:
            self._update(block)
            yield block

    def hexdigest(self) -> str:
        return hashlib.sha256(b"".join(part.digest() for part in self._parts.values())).hexdigest()

    def _update(self, block: Block) -> None:
        self.n_rows += len(block)
        numeric = block.numeric
        if numeric.size and np.isnan(numeric.min()):  # NaN has many bit patterns
            numeric = np.where(np.isnan(numeric), np.float32("nan"), numeric)
        texts = block.categories
        keys = np.column_stack([category_keys(column) for column in texts]) if texts else None
        parts = {"numeric": numeric, "keys": keys, "target": block.target, **block.extras}
        for name, values in parts.items():
            if values is not None:
                digest = (
                    self.times if name == "time" else self._parts.setdefault(name, hashlib.sha256())
                )
                digest.update(
                    values.astype(values.dtype.newbyteorder("<"), copy=False).ravel().data
                )


# MERGED writer:
# (its docstring heads the file)

MOST_LEVELS = 64

_EXTRA_NAMES = {"group": "group", "weight": "row_weight", "time": "row_time"}


class DatasetWriter:
    """Takes each split's rows, in any interleaving. Train is stored shuffled, the others as given.

    `folder` is on the data set's disk and goes away with the writer: the place for a `Spool`.
    """

    def __init__(self, data_dir: Path, name: str, schema: Schema, folder: Path) -> None:
        self.folder = folder
        self._data_dir, self._name, self._schema = data_dir, name, schema
        self._spools: dict[SplitName, Shuffler | Spool] = {
            split: Shuffler(folder) if split == "train" else Spool(folder) for split in SPLITS
        }
        self._levels: dict[str, set[str]] = {name: set() for name in schema.categorical}
        self._extras: list[str] = []
        self._weightless = set(SPLITS)

    def write(self, split: SplitName, block: Block) -> None:
        if len(block) == 0:
            return
        self._check(block)
        self._extras = list(block.extras)
        if block.weight is None or block.weight.any():
            self._weightless.discard(split)
        self._spools[split].add(block.batch)
        if split == "train":
            self._note_levels(block)

    def commit(
        self,
        origin: Origin,
        download: DownloadRecord | None = None,
        imported: dict[str, Any] | None = None,
        progress: Progress | None = None,
        groups_apart: bool = True,
        roles: NDArray[np.uint8] | None = None,
    ) -> Dataset:
        """Write the files and put them in place of any data set of that name.

        `roles` (repeats, folds, rows) are official folds. A row's group is then its number.
        """
        for split, spool in self._spools.items():
            if spool.n_rows == 0:
                raise InputError(f"{self._name} would have no {split} rows. Give it more rows.")
            if split in self._weightless:
                raise InputError(f"every {split} row has the weight 0. Give some a higher one.")
        levels = {name: tuple(sorted(seen)) for name, seen in self._levels.items()}
        schema = dataclasses.replace(self._schema, levels=levels)
        target = unused_name("target", features := {*schema.numeric, *schema.categorical})
        extras = {role: unused_name(_EXTRA_NAMES[role], features) for role in self._extras}
        official = None
        if roles is not None:
            extras["group"] = unused_name("row_number", features)
            official = self._write_roles(roles, extras["group"])
        fields = arrow_schema(schema, target, extras)
        files = {}
        with (progress or Progress()).start("storing", "rows") as activity:
            for split in SPLITS:
                path, blocks = split_path(self.folder, split), self._drain(split, activity)
                files[split] = write_split(path, fields, blocks, timed="time" in extras)
        also = official and official.sha256, (imported or {}).get("offsets")
        manifest = Manifest(
            format=2 if "weight" in extras else 1,
            origin=origin,
            fingerprint=_fingerprint(schema, files.values(), also),
            columns=schema,
            target_column=target,
            group_column=None if official else extras.get("group"),
            official_folds=official,
            weight_column=extras.get("weight"),
            time_column=extras.get("time"),
            groups_apart=groups_apart,
            splits=files,
            download=download,
            imported=imported,
        )
        write_json(self.folder / MANIFEST, manifest.model_dump(mode="json"))
        publish(self.folder, self._data_dir, self._name)
        return open_dataset(self._data_dir, self._name)

    def _write_roles(self, roles: NDArray[np.uint8], row_column: str) -> OfficialFolds:
        n_repeats, n_folds, n_rows = roles.shape
        np.save(path := self.folder / OFFICIAL_FOLDS, roles.reshape(-1, n_rows))
        digest = file_sha256(path)
        return OfficialFolds(
            n_folds=n_folds, n_repeats=n_repeats, row_column=row_column, sha256=digest
        )

    def close(self) -> None:
        for spool in self._spools.values():
            spool.close()

    def _drain(self, split: SplitName, activity: Activity) -> Iterator[Block]:
        counts = [self._spools[name].n_rows for name in SPLITS]
        done = sum(counts[: SPLITS.index(split)])
        for block in map(Block, self._spools[split].drain()):
            done += len(block)
            activity.advance(done, sum(counts))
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
        """Collect each column's categories, and forget a column that has too many to list."""
        for name, texts in zip(self._schema.categorical, block.categories, strict=True):
            if (seen := self._levels.get(name)) is not None:
                seen |= set(texts.unique()[: MOST_LEVELS + 2].to_pylist()) - {None}
                if len(seen) > MOST_LEVELS:
                    del self._levels[name]


@contextmanager
def dataset_writer(data_dir: Path, name: str, schema: Schema) -> Iterator[DatasetWriter]:
    """A writer that holds the data set's lock. Without `commit`, nothing changes.

    To look at what exists before writing, do both inside `folders.dataset_lock`.
    `schema.levels` is ignored: the writer finds the levels in the training rows.
    """
    with ExitStack() as stack:
        # Arrow's own allocator keeps what each thread has freed, which raises the peak.
        stack.callback(pa.set_memory_pool, pa.default_memory_pool())
        pa.set_memory_pool(pa.system_memory_pool())
        folder = stack.enter_context(staging(data_dir, name))
        try:
            yield stack.enter_context(closing(DatasetWriter(data_dir, name, schema, folder)))
        except OSError as error:
            if error.errno and not error.filename:  # spools have no name
                error.filename = str(folder.parent)
            raise


def _fingerprint(schema: Schema, files: Iterable[SplitFile], also: Iterable[object]) -> str:
    described = [schema.task, schema.numeric, schema.categorical, schema.classes]
    text = json.dumps([described, [file.fingerprint for file in files], *filter(None, also)])
    return hashlib.sha256(text.encode()).hexdigest()
