"""The one route into the store: blocks of rows are split, shuffled and written as Parquet.

Memory does not grow with the rows, and without `commit` nothing changes.

    with dataset_writer(data_dir, "houses", schema) as writer:
        writer.split_and_write(pool.drain(), rule, pool.n_rows)
        dataset = writer.commit("imported")
"""

import dataclasses
import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.core.files import file_sha256, write_json
from qfbench.core.monitor import Activity, Progress
from qfbench.core.table import Schema
from qfbench.core.wording import unused_name
from qfbench.data.store import manifest as stored
from qfbench.data.store.manifest import LABEL_TYPES, SPLITS, SplitName, StoredSplit, split_path
from qfbench.data.store.reader import Dataset, open_dataset
from qfbench.data.store.spool import Block, Labels, Pool, Shuffler, Spool, read_ahead
from qfbench.task.columns import category_keys, to_arrow
from qfbench.task.splits import Parts, RandomSplit, StratifiedSplit

#: Sees the rows in order, and gives each one's position in `SPLITS`, or else `UNUSED`.
SplitRule = Callable[[Labels], Parts]

MOST_LEVELS = 64

_COLUMN_NAMES = {"weight": "row_weight", "time": "row_time", "copy": "row_copy"}  # or their role
_CHUNK_BYTES = 8 << 20
_MOST_CHUNK_ROWS = 65_536
# Each column of a chunk has a fixed cost, so a wide table gets larger chunks.
_FEWEST_CHUNK_ROWS = 2048
_MOST_CHUNK_BYTES = 32 << 20
_TILE_BYTES = 256 << 10
# A Parquet file's footer describes every column of every row group, and PyArrow holds all of it: at
# 2,000 columns and 400,000 rows, some 300 MB. So each chunk of a wider table is a file of its own.
_MOST_COLUMNS_IN_ONE_FILE = 200


@contextmanager
def dataset_writer(
    data_dir: Path, name: str, schema: Schema, progress: Progress | None = None
) -> Iterator["DatasetWriter"]:
    """A writer that holds the data set's lock. It finds `schema.levels` in the training rows.

    To look at what exists before writing, do both inside `dataset_lock`.
    """
    with ExitStack() as stack:
        # Arrow's own allocator keeps what each thread has freed, which raises the peak.
        stack.callback(pa.set_memory_pool, pa.default_memory_pool())
        pa.set_memory_pool(pa.system_memory_pool())
        folder = stack.enter_context(stored.staging(data_dir, name))
        try:
            writer = DatasetWriter(data_dir, name, schema, folder, progress or Progress())
            yield stack.enter_context(closing(writer))
        except OSError as error:
            if error.errno and not error.filename:  # spools have no name
                error.filename = str(folder.parent)
            raise


def random_rule(pool: Pool, sizes: list[int], classes: Sequence[float], seed: int) -> SplitRule:
    """Gives exactly `sizes[i]` of the pool's first `sum(sizes)` rows to split i, at random.

    With `classes`, the target that each has in the pool, each class is shared out alike.
    """
    if not classes:
        at_random = RandomSplit(sizes, seed)
        return lambda labels: at_random.assign(len(labels["target"]))
    counts = dict(zip(*pool.counts("target", sum(sizes)), strict=True))
    stratified = StratifiedSplit([int(counts.get(value, 0)) for value in classes], sizes, seed)
    return lambda labels: stratified.assign(labels["target"])


class DatasetWriter:
    """Takes each split's rows, in any interleaving. Train is stored shuffled, the others as given.

    `folder` is on the data set's disk and goes away with the writer: the place for temporary files.
    """

    def __init__(
        self, data_dir: Path, name: str, schema: Schema, folder: Path, progress: Progress
    ) -> None:
        self.folder, self.progress = folder, progress
        self._data_dir, self._name, self._schema = data_dir, name, schema
        self._spools: dict[SplitName, Shuffler | Spool] = {
            split: Shuffler(folder) if split == "train" else Spool(folder) for split in SPLITS
        }
        self._pools: list[Pool] = []
        self._digests = {split: _ValueDigest() for split in SPLITS}
        self._levels: dict[str, set[str]] = {name: set() for name in schema.categorical}
        self._roles: list[str] = []
        self._weightless = set(SPLITS)

    def new_pool(self) -> Pool:
        self._pools.append(Pool(self.folder))
        return self._pools[-1]

    def split_and_write(self, blocks: Iterable[Block], rule: SplitRule, n_rows: int) -> None:
        """Give each of the `n_rows` rows to the split that `rule` names."""

        def pieces() -> Iterator[tuple[SplitName, Block]]:
            for block in blocks:
                parts = rule(block.labels)
                yield from ((split, block.take(parts == n)) for n, split in enumerate(SPLITS))

        done = 0
        with (
            closing(read_ahead(pieces())) as ready,
            self.progress.start("splitting", "rows") as activity,
        ):
            for split, block in ready:
                self.write(split, block)
                activity.advance(done := done + len(block), n_rows)

    def write(self, split: SplitName, block: Block) -> None:
        if len(block) == 0:
            return
        self._check(block)
        labels = block.labels
        self._roles = list(labels)
        if "weight" not in labels or labels["weight"].any():
            self._weightless.discard(split)
        self._digests[split].update(block)
        self._spools[split].add(block.batch)
        if split == "train":
            self._note_levels(block)

    def commit(
        self,
        origin: stored.Origin,
        download: stored.DownloadRecord | None = None,
        imported: dict[str, Any] | None = None,
        official_folds: NDArray[np.uint8] | None = None,
        review: Callable[[Dataset], None] | None = None,
    ) -> Dataset:
        """Write the files and put them in place of any data set of that name.

        `official_folds` is (repeats, folds, rows): the role of the row with each `row_number`.
        `review` sees the data set before it takes its place, to refuse it or add to its manifest.
        """
        for split, spool in self._spools.items():
            if spool.n_rows == 0:
                raise InputError(f"{self._name} would have no {split} rows. Give it more rows.")
            if split in self._weightless:
                raise InputError(f"every {split} row has the weight 0. Give some a higher one.")
        schema = self._schema
        features = {*schema.numeric, *schema.categorical}
        names = {role: unused_name(_COLUMN_NAMES.get(role, role), features) for role in self._roles}
        with self.progress.start("storing", "rows") as activity:
            splits = {split: self._write_split(split, names, activity) for split in SPLITS}
        official = None
        if official_folds is not None:
            official = self._write_folds(official_folds, names["row_number"])
        offsets = (imported or {}).get("offsets", download.offsets if download else {})
        facts = [
            [schema.task, schema.numeric, schema.categorical, schema.classes],
            [split.fingerprint for split in splits.values()],
            [official and official.sha256, offsets],
        ]
        levels = {name: tuple(sorted(seen)) for name, seen in self._levels.items()}
        manifest = stored.Manifest(
            origin=origin,
            fingerprint=hashlib.sha256(json.dumps(facts).encode()).hexdigest(),
            columns=dataclasses.replace(schema, levels=levels),
            target_column=names["target"],
            group_column=names.get("group"),
            weight_column=names.get("weight"),
            time_column=names.get("time"),
            copy_column=names.get("copy"),
            splits=splits,
            official_folds=official,
            download=download,
            imported=imported,
        )
        if review:
            review(Dataset(self._name, self.folder, manifest))
        write_json(self.folder / stored.MANIFEST, manifest.model_dump(mode="json"))
        stored.publish(self.folder, self._data_dir, self._name)
        return open_dataset(self._data_dir, self._name)

    def close(self) -> None:
        for spool in (*self._spools.values(), *self._pools):
            spool.close()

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

    def _write_split(
        self, split: SplitName, names: dict[str, str], activity: Activity
    ) -> StoredSplit:
        pa.default_memory_pool().release_unused()  # or what earlier steps freed adds to the peak
        fields, fingerprint = _arrow_schema(self._schema, names), self._digests[split].hexdigest()
        path, parts = split_path(self.folder, split), []
        # Chunks decide a model's batches, which should not change when rows merely get a time.
        chunk_rows = _chunk_rows(len(fields) - ("time" in names))
        # Shuffling takes about as long as writing, so a thread does that.
        with closing(read_ahead(self._drain(split, activity), depth=1)) as blocks:
            chunks = _chunks(blocks, fields, chunk_rows)
            if len(fields) <= _MOST_COLUMNS_IN_ONE_FILE:
                size = _write_file(path, fields, chunks, fingerprint)
            else:
                path.mkdir()
                for number, chunk in enumerate(chunks):
                    path = split_path(self.folder, split, number)
                    parts.append((len(chunk), _write_file(path, fields, [chunk], fingerprint)))
                size = sum(size for _, size in parts)
        n_rows = self._spools[split].n_rows
        return StoredSplit(rows=n_rows, bytes=size, fingerprint=fingerprint, parts=parts)

    def _drain(self, split: SplitName, activity: Activity) -> Iterator[Block]:
        counts = [self._spools[name].n_rows for name in SPLITS]
        done = sum(counts[: SPLITS.index(split)])
        for block in map(Block, self._spools[split].drain()):
            activity.advance(done := done + len(block), sum(counts))
            yield block

    def _write_folds(self, roles: NDArray[np.uint8], row_column: str) -> stored.OfficialFolds:
        n_repeats, n_folds, n_rows = roles.shape
        np.save(path := self.folder / stored.OFFICIAL_FOLDS, roles.reshape(-1, n_rows))
        return stored.OfficialFolds(
            n_folds=n_folds, n_repeats=n_repeats, row_column=row_column, sha256=file_sha256(path)
        )


class _ValueDigest:
    """A hash of a split's values, in the order of their arrival, wherever the blocks end."""

    def __init__(self) -> None:
        self._parts: dict[str, Any] = defaultdict(hashlib.sha256)

    def update(self, block: Block) -> None:
        parts = {"numeric": block.numeric, **block.labels}
        parts |= {str(n): category_keys(texts) for n, texts in enumerate(block.categories)}
        for name, values in parts.items():
            if values.size and np.isnan(values.min()):  # NaN has many bit patterns
                values = np.where(np.isnan(values), values.dtype.type("nan"), values)
            little_endian = values.astype(values.dtype.newbyteorder("<"), copy=False)
            self._parts[name].update(little_endian.ravel().data)

    def hexdigest(self) -> str:
        digests = {name: part.hexdigest() for name, part in self._parts.items()}
        return hashlib.sha256(json.dumps(digests).encode()).hexdigest()


def _arrow_schema(schema: Schema, label_names: dict[str, str]) -> pa.Schema:
    fields = [pa.field(name, pa.float32(), nullable=False) for name in schema.numeric]
    fields += [pa.field(name, pa.large_string()) for name in schema.categorical]
    for role, name in label_names.items():
        kind = "int32" if role == "target" and schema.classes else LABEL_TYPES[role]
        fields.append(pa.field(name, kind, nullable=False))
    return pa.schema(fields)


def _chunk_rows(n_columns: int) -> int:
    row_bytes = 4 * n_columns
    fewest = min(_FEWEST_CHUNK_ROWS, max(1, _MOST_CHUNK_BYTES // row_bytes))
    return max(fewest, min(_MOST_CHUNK_ROWS, _CHUNK_BYTES // row_bytes))


def _chunks(blocks: Iterable[Block], fields: pa.Schema, n_rows: int) -> Iterator[pa.RecordBatch]:
    """The rows by column. Every chunk's numbers lie in one buffer: use each before the next."""
    # Rows of a length that is a power of two would all fall on the same lines of the cache.
    by_column = np.empty((fields.types.count(pa.float32()), n_rows + 16), np.float32)
    # Blocks are transposed a tile at a time, to stay in the cache.
    tile_rows = max(64, _TILE_BYTES // (4 * len(fields)))
    filled, others = 0, list[pa.RecordBatch]()

    def chunk() -> pa.RecordBatch:
        columns = [*map(to_arrow, by_column[:, :filled]), *pa.concat_batches(others).columns]
        return pa.RecordBatch.from_arrays(columns, schema=fields)  # it casts classes to int32

    for block in blocks:
        while len(block):
            taken, block = block.slice(0, n_rows - filled), block.slice(n_rows - filled)
            numeric = taken.numeric
            for first in range(0, len(taken), tile_rows):
                tile = numeric[first : first + tile_rows]
                by_column[:, filled : filled + len(tile)] = tile.T
                filled += len(tile)
            # A copy, or these columns would keep the numbers' memory alive.
            others.append(pa.concat_batches([taken.batch.remove_column(0)]))
            if filled == n_rows:
                yield chunk()
                filled, others = 0, []
    if filled:
        yield chunk()


def _write_file(
    path: Path, fields: pa.Schema, chunks: Iterable[pa.RecordBatch], fingerprint: str
) -> int:
    """Write each chunk as a row group, and return the file's size."""
    with path.open("wb") as file:
        with pq.ParquetWriter(
            file,
            fields,
            compression="none",  # a forest reads each chunk again every epoch
            use_dictionary=[field.name for field in fields if field.type == pa.large_string()],
            write_statistics=False,
            write_page_index=False,
            write_page_checksum=True,
            store_schema=False,
        ) as parquet:
            for chunk in chunks:
                parquet.write_batch(chunk)
            parquet.add_key_value_metadata({stored.FINGERPRINT_KEY: fingerprint})
        file.flush()
        os.fsync(file.fileno())
        return file.tell()
