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
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.core.files import file_sha256, write_json
from qfbench.core.progress import Activity, Progress
from qfbench.core.wording import unused_name
from qfbench.data.spool import Spool
from qfbench.data.store.block import Block
from qfbench.data.store.folders import publish, staging
from qfbench.data.store.manifest import (
    MANIFEST,
    OFFICIAL_FOLDS,
    SPLITS,
    DownloadRecord,
    Manifest,
    OfficialFolds,
    Origin,
    SplitFile,
    SplitName,
    split_path,
)
from qfbench.data.store.reader import Dataset, open_dataset
from qfbench.data.store.shuffle import Shuffler
from qfbench.data.store.split_file import arrow_schema, write_split
from qfbench.task.table import Schema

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
