"""One OpenML task as a prepared data set. Its own three splits are those of its first fold."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from qfbench.core.errors import DamagedError, InputError
from qfbench.data.download.network import Network
from qfbench.data.download.raw import RawFile
from qfbench.data.importing.cells.basics import ALWAYS_MISSING, MAYBE_MISSING
from qfbench.data.importing.cells.categories import spell_numbers
from qfbench.data.importing.columns.target import TargetReader
from qfbench.data.importing.formats.detect import read_table
from qfbench.data.importing.formats.raw import RawTable, WantedNames, clean_name
from qfbench.data.importing.options import ReadOptions
from qfbench.data.importing.preparing.planning import make_plan
from qfbench.data.importing.preparing.request import ImportRequest
from qfbench.data.importing.preparing.spooling import spooled_file
from qfbench.data.openml.api import OpenMlServer, OpenMlTask
from qfbench.data.openml.names import dataset_name, store_suite, suite_id_of, task_id_of
from qfbench.data.openml.splits import read_roles
from qfbench.data.store import SPLITS, Dataset, is_prepared, open_dataset
from qfbench.data.store.block import Block
from qfbench.data.store.folders import dataset_lock, prepared_root
from qfbench.data.store.manifest import DownloadRecord
from qfbench.data.store.writer import dataset_writer
from qfbench.task.folds import with_validation
from qfbench.task.table import Integers, Schema

_MOST_BYTES = 64 << 30
# In ARFF only `?` is missing, and a category may be called None or NA.
_NOT_MISSING = tuple(sorted((ALWAYS_MISSING | MAYBE_MISSING) - {"?", "NaN", "nan"}))


def task_ids(names: Iterable[str], data_dir: Path, network: Network) -> list[int]:
    """Of the tasks that `names` stand for. The server is asked what each suite holds."""
    found = []
    for name in names:
        if (suite_id := suite_id_of(name)) is not None:
            store_suite(data_dir, suite_id, tasks := OpenMlServer(network).suite(suite_id))
            found += tasks
        elif (task_id := task_id_of(name)) is not None:
            found.append(task_id)
        else:
            raise InputError(f"{name!r} has no id. Write one as in openml:31 or openml-suite:457.")
    return list(dict.fromkeys(found))


@dataclass(frozen=True)
class TaskDownload:
    task_id: int
    data_dir: Path
    network: Network
    keep_raw: bool = False

    @property
    def name(self) -> str:
        return dataset_name(self.task_id)

    def run(self) -> tuple[Dataset, bool]:
        """The data set, and whether it is new."""
        with dataset_lock(self.data_dir, self.name), ExitStack() as stack:
            if found := self._existing():
                return found, False
            task = OpenMlServer(self.network).task(self.task_id)
            table, splits = (
                RawFile(self.data_dir, file, self.network) for file in (task.table, task.splits)
            )
            sources = []
            for raw in table, splits:
                stack.enter_context(raw.lock())
                sources.append(raw.fetch(_MOST_BYTES, verify=True))
            card = f"openml:{self.task_id}"
            record = DownloadRecord(card=card, recipe="", source="OpenML", files=sources)
            try:
                dataset = self._store(task, table.path, splits.path, record)
            except Exception:
                splits.delete()  # it has no checksum, and may be what is wrong
                raise
            if not self.keep_raw:
                table.delete()
                splits.delete()
            return dataset, True

    def _existing(self) -> Dataset | None:
        if not is_prepared(self.data_dir, self.name):
            return None
        try:
            found = open_dataset(self.data_dir, self.name)
        except DamagedError:
            return None
        if found.manifest.official_folds is None:
            raise InputError(
                f"{self.name} is a table that you imported, and would be lost. Delete "
                f"{found.folder}, or choose another --data-dir."
            )
        return found

    def _store(
        self, task: OpenMlTask, table: Path, splits: Path, record: DownloadRecord
    ) -> Dataset:
        progress = self.network.progress
        arff = read_table(table, ReadOptions(), WantedNames(), progress)
        lines, verbatim = _look_over(arff)
        roles = read_roles(splits, len(lines), progress)
        target_name = clean_name(task.target)
        ignored = set(map(clean_name, task.ignored)).intersection(arff.names) - {target_name}
        request = ImportRequest(
            self.name,
            target_name,
            {"train": table},
            task="multiclass" if task.has_classes else "regression",
            categorical=tuple(sorted(arff.nominal - ignored - {target_name})),
            drop=tuple(sorted(ignored)),
            not_missing=_NOT_MISSING,
            verbatim=tuple(verbatim if task.has_classes else verbatim - {target_name}),
        )
        plan = make_plan(request, progress)
        plan.recipe.split = "as in the task's first fold"
        plan.recipe.dropped |= dict.fromkeys(request.drop, "ignored by OpenML")
        target = TargetReader(plan.target)
        with spooled_file(plan, "train", target, prepared_root(self.data_dir), lines) as file:
            kind = target.settle(file.target_counts, None if task.has_classes else "regression")
            classes = np.zeros(len(lines))
            for block in map(Block, file.spool) if task.has_classes else ():
                classes[block.group] = block.target
            roles = np.apply_along_axis(with_validation, 2, roles, classes)
            recipe = plan.recipe
            schema = Schema(kind, recipe.numeric, recipe.categorical, tuple(target.classes))
            with dataset_writer(self.data_dir, self.name, schema) as writer:
                for spooled in map(Block, file.spool.drain()):
                    block = spooled.with_target(target.encode(spooled.target))
                    for role, split in enumerate(SPLITS):
                        writer.write(split, block.take(roles[0, 0, block.group] == role))
                return writer.commit("full", record, recipe.model_dump(mode="json"), roles=roles)


def _look_over(arff: RawTable) -> tuple[Integers, set[str]]:
    """The line of each row, and the columns to take as text: 1.1 and 1.10 may be two categories."""
    lines = [np.empty(0, np.int64)]
    values: dict[str, set[str]] = {name: set() for name in arff.nominal}
    for batch in arff.batches():
        lines.append(batch.lines)
        for name, cells in zip(arff.names, batch.columns, strict=True):
            if name in values:
                values[name].update(map(str.strip, cells.drop_null().unique().to_pylist()))
    verbatim = set(arff.strings)
    for name, texts in values.items():
        numbers = spell_numbers(pa.array(texts, pa.string()))
        if len(numbers.unique()) < len(texts):
            verbatim.add(name)
    return np.concatenate(lines), verbatim
