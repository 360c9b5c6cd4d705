"""Parquet and Feather, which name and type their columns themselves."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from qfbench.core.errors import InputError
from qfbench.data.read.input_file import (
    InputFile,
    RawTable,
    clean_name,
    numbered,
    typed_batch_rows,
)
from qfbench.data.store.manifest import FINGERPRINT_KEY
from qfbench.task.columns import decoded, kind_of

_PARQUET, _FEATHER, _ARROW_STREAM = b"PAR1\x15", b"ARROW1", b"\xff\xff\xff\xff"


def recognizes(file: InputFile) -> bool:
    return file.head.startswith((_PARQUET, _FEATHER, _ARROW_STREAM))


def read(file: InputFile) -> RawTable:
    def columns() -> Iterator[list[pa.Array]]:
        step = typed_batch_rows(len(schema))
        with _opened(file) as (_, _, stored):
            for whole in stored:
                for start in range(0, len(whole), step):
                    yield [decoded(column) for column in whole.slice(start, step).columns]

    with _opened(file) as (schema, metadata, _):
        return RawTable(
            file.name,
            schema.names,
            lambda: numbered(columns()),
            line_word="row",
            fingerprint=metadata.get(FINGERPRINT_KEY, b"").decode(errors="replace") or None,
            nominal={clean_name(name) for name in _categories(schema)},
            strings={clean_name(one.name) for one in schema if kind_of(one.type) == "text"},
        )


@contextmanager
def _opened(file: InputFile) -> Iterator[tuple[pa.Schema, Any, Iterator[pa.RecordBatch]]]:
    """The schema, the keys and values of Parquet's footer, and the rows."""
    with file.seekable() as stream:
        try:
            if file.head.startswith(_PARQUET):
                reader = pq.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
                schema = reader.schema_arrow
                stored = reader.iter_batches(typed_batch_rows(len(schema)), use_threads=False)
                yield schema, reader.metadata.metadata or {}, stored
            elif file.head.startswith(_FEATHER):
                reader = pa.ipc.open_file(stream)
                yield reader.schema, {}, map(reader.get_batch, range(reader.num_record_batches))
            else:
                reader = pa.ipc.open_stream(stream)
                yield reader.schema, {}, iter(reader)
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):  # not the file's
                raise
            why = str(error).partition("\n")[0]
            raise InputError(
                f"{file.name} is cut short or damaged ({why}). Copy or save it again."
            ) from error


def _categories(schema: pa.Schema) -> list[str]:
    """Parquet forgets that a column of numbers was categorical, but pandas leaves word of it."""
    typed = [field.name for field in schema if pa.types.is_dictionary(field.type)]
    try:
        described = (schema.pandas_metadata or {}).get("columns", [])
        return typed + [c["field_name"] for c in described if c["pandas_type"] == "categorical"]
    except (ValueError, KeyError, TypeError, AttributeError):
        return typed
