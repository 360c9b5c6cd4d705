"""Writing one split's rows as a Parquet file, a chunk at a time."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from qfbench.data.read_ahead import read_ahead
from qfbench.data.store.block import Block
from qfbench.data.store.manifest import FINGERPRINT_KEY, SplitFile
from qfbench.data.store.segments import JoinedFooter
from qfbench.task.arrays import to_arrow
from qfbench.task.keys import category_keys
from qfbench.task.table import Schema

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
