"""One OpenML task as a prepared data set. Its own three splits are those of its first fold.

The `openml` package is not used: it keeps pickles, reads a table whole, and cannot resume.
"""

import os
import re
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from qfbench.core.errors import InputError, QfbenchError
from qfbench.core.monitor import Progress
from qfbench.data.catalog import dataset_name, store_suite, suite_id_of, task_id_of
from qfbench.data.fetch.cards import File, is_url
from qfbench.data.fetch.download import prepare_once
from qfbench.data.fetch.http import BY_HAND, Network, Transfer, TransferError, without_secrets
from qfbench.data.fetch.raw_files import NoRoom, RawFile, require_room
from qfbench.data.importing.advice import note_giveaways
from qfbench.data.importing.plan import ImportPlan, ImportRequest, make_plan
from qfbench.data.importing.rows import ConvertedRows
from qfbench.data.read.cells import USUALLY_MISSING, plain_numbers, spell_numbers, trimmed
from qfbench.data.read.input_file import RawTable, WantedNames, clean_name, numbered
from qfbench.data.read.options import ReadOptions
from qfbench.data.read.table_reader import read_table
from qfbench.data.read.unpack import BadFile, is_web_page
from qfbench.data.store.manifest import DownloadRecord, SourceFile, prepared_root
from qfbench.data.store.reader import Dataset
from qfbench.data.store.spool import Labels, Spool
from qfbench.data.store.writer import dataset_writer
from qfbench.task.columns import to_cells
from qfbench.task.splits import TEST, TRAIN, UNUSED, Parts, with_validation

SERVER_VARIABLE = "OPENML_SERVER"

_SERVER, _INTERFACE = "https://www.openml.org", "/api/v1/xml"
_MOST_XML_BYTES, _MOST_FILE_BYTES = 16 << 20, 64 << 30
_CLASSIFICATION, _REGRESSION = "1", "2"  # task types
#: The server's codes for an id that it does not know, by what was asked for.
_UNKNOWN = {"task": "151", "study": "601", "data": "111"}
_LATER = f"Try again later, and check {SERVER_VARIABLE} if you have set it."
# In ARFF only `?` is missing, and a category may be called None or NA.
_MISSING = ("?", "NaN", "nan")


def task_ids(names: Iterable[str], data_dir: Path, network: Network) -> list[int]:
    """Of the tasks that `names` stand for. The server is asked what each suite holds."""
    found = []
    for name in names:
        if (suite_id := suite_id_of(name)) is not None:
            store_suite(data_dir, suite_id, tasks := _Server(network).suite(suite_id))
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
        """The data set, and whether this call made it."""
        return prepare_once(self.data_dir, self.name, self.network.progress, self._prepare)

    def _prepare(self) -> Dataset:
        server = _Server(self.network)
        task = server.task(self.task_id)
        splits = RawFile(self.data_dir, task.splits, self.network)
        with splits.lock():
            try:
                dataset = self._from_either(server, task, splits)
            except (InputError, TransferError) as error:
                if isinstance(error, InputError):
                    splits.delete()  # it has no checksum, and may be what is wrong
                cure = "Try again later, and if that does not help, choose another task."
                raise QfbenchError(f"{_without_advice(error)} {cure}") from error
            if not self.keep_raw:
                splits.delete()
        return dataset

    def _from_either(self, server: "_Server", task: "_Task", splits: RawFile) -> Dataset:
        """The table as Parquet, or else as ARFF. OpenML has lacked each while it had the other."""
        noted = self._fetch(splits)  # first, so that a task without splits costs no table
        if task.parquet_url:
            try:
                typed = task._replace(declared=server.columns(task.data_id))
                return self._from_file(server.file(task.parquet_url), typed, splits.path, noted)
            except NoRoom:
                raise
            except QfbenchError as error:
                self.network.progress.warn(f"{_without_advice(error)} Trying the ARFF file.")
        return self._from_file(task.arff, task, splits.path, noted)

    def _from_file(self, file: File, task: "_Task", splits: Path, noted: SourceFile) -> Dataset:
        table = RawFile(self.data_dir, file, self.network)
        with table.lock():
            files = [self._fetch(table), noted]
            record = DownloadRecord(card=f"openml:{self.task_id}", source="OpenML", files=files)
            try:
                dataset = self._store(task, table.path, splits, record)
            except InputError:
                if not file.has_checksum:  # or the next call would meet the same bytes
                    table.delete()
                raise
            if not self.keep_raw:
                table.delete()
        return dataset

    def _fetch(self, raw: RawFile) -> SourceFile:
        check_room = partial(require_room, self.data_dir, self.name, [raw])
        return raw.fetch(_MOST_FILE_BYTES, verify=True, check_room=check_room)

    def _store(self, task: "_Task", table: Path, splits: Path, record: DownloadRecord) -> Dataset:
        progress, folder = self.network.progress, prepared_root(self.data_dir)
        with closing(Spool(folder)) as cells, ExitStack() as stack:
            plan = self._plan(task, table, cells)
            require_room(self.data_dir, self.name, [], 8 * cells.n_rows * len(plan.recipe.columns))
            roles = _read_roles(splits, cells.n_rows, progress)
            rows = stack.enter_context(closing(ConvertedRows(plan, folder, numbered=True)))
            schema = rows.read(None if task.has_classes else "regression", progress)
            classes = np.zeros(cells.n_rows)
            cells.close()
            for labels in rows.pools["train"].labels() if task.has_classes else ():
                classes[labels["row_number"]] = labels["target"]
            roles = np.apply_along_axis(with_validation, 2, roles, classes)

            def first_fold(labels: Labels) -> Parts:
                return roles[0, 0].take(labels["row_number"]).astype(np.intp)

            schema, pool = rows.with_positive_last(schema, first_fold, None), rows.pools["train"]
            with dataset_writer(self.data_dir, self.name, schema, progress) as writer:
                writer.split_and_write(map(rows.finished, pool.drain()), first_fold, pool.n_rows)
                recipe = plan.recipe.model_dump(mode="json")
                review = partial(note_giveaways, progress=progress)
                return writer.commit("full", record, recipe, roles, review)

    def _plan(self, task: "_Task", path: Path, cells: Spool) -> ImportPlan:
        """Parsing ARFF is slow, so a file is read once, into `cells`, and the plan reads those."""
        table = read_table(path, ReadOptions(), WantedNames(), self.network.progress)
        target = clean_name(task.target)
        ignored = set(map(clean_name, task.ignored)) - {target}
        if task.declared is not None:
            _declare(table, task.declared, ignored)
        ignored.intersection_update(table.names)
        levels: dict[str, set[str]] = {name: set() for name in table.nominal - ignored}
        texts = table.nominal | table.strings
        for batch in table.batches():
            columns = zip(table.names, batch.columns, strict=True)
            parsed = pa.record_batch({name: _cells(one, name in texts) for name, one in columns})
            cells.add(parsed)
            for name, seen in levels.items():
                seen.update(map(str.strip, parsed[name].drop_null().unique().to_pylist()))
        verbatim = set(table.strings) - ignored
        for name, seen in levels.items():  # 1.1 and 1.10 may be two categories
            if len(spell_numbers(pa.array(seen, pa.string())).unique()) < len(seen):
                verbatim.add(name)
            known = task.declared[name].levels if task.declared else None
            if known and not known.issuperset(map(str.lower, seen)):
                raise BadFile(f"{path.name} has categories in {name!r} that OpenML does not list.")
        request = ImportRequest(
            self.name,
            target,
            {"train": path},
            task="multiclass" if task.has_classes else "regression",
            categorical=tuple(sorted(table.nominal - ignored - {target})),
            drop=tuple(sorted(ignored)),
            not_missing=tuple(sorted(USUALLY_MISSING.difference(_MISSING))),
            keep_ids=True,
            options=ReadOptions(missing_values=_MISSING),
            verbatim=tuple(verbatim if task.has_classes else verbatim - {target}),
        )
        table = replace(table, batches=lambda: numbered(b.columns for b in cells), line_word="row")
        plan = make_plan(request, self.network.progress, table)
        plan.recipe.split = "as in the task's first fold"
        plan.recipe.dropped |= dict.fromkeys(request.drop, "ignored by OpenML")
        return plan


def _without_advice(error: QfbenchError) -> str:
    """The code for cards and for `import` advises flags that a task does not take."""
    if isinstance(error, InputError):  # its first sentence is the cause
        return re.split(r"(?<=\.)\s+(?=[A-Z-])", str(error))[0]
    return str(error).removesuffix(BY_HAND).removesuffix(_LATER).strip()


def _declare(table: RawTable, declared: dict[str, "_Column"], ignored: set[str]) -> None:
    """Give a Parquet file the ARFF file's types, which the conversion does not always keep."""
    if [n for n in table.names if n not in ignored] != [n for n in declared if n not in ignored]:
        raise BadFile(f"{Path(table.file).name} has other columns than OpenML lists.")
    table.nominal = {name for name in declared.keys() - ignored if declared[name].kind == "nominal"}
    table.strings = {name for name in declared.keys() - ignored if declared[name].kind == "string"}


def _cells(column: pa.Array, is_text: bool) -> pa.Array:
    """The same from either file: a number is a float64, however it was spelt or stored."""
    if (plain := to_cells(column)) is None:
        raise BadFile(f"the table has a column of {column.type}.")
    texts = plain.cast(pa.string())
    numbers = None if is_text else plain_numbers(trimmed(texts))
    return texts if numbers is None else pa.array(numbers)


def _read_roles(path: Path, n_rows: int, progress: Progress) -> NDArray[np.uint8]:
    """(repeats, folds, rows): which rows train and test. The file has a line for each of those."""
    table = read_table(path, ReadOptions(), WantedNames(), progress)
    folds: dict[tuple[int, int], NDArray[np.uint8]] = {}
    try:
        for batch in table.batches():
            cells = dict(zip(table.names, map(pc.utf8_trim_whitespace, batch.columns), strict=True))
            rows, repeat, fold = (
                cells[name].cast(pa.uint32()).to_numpy() for name in ("rowid", "repeat", "fold")
            )
            kinds = pc.index_in(cells["type"], pa.array(["TRAIN", "TEST"])).to_numpy()
            roles = np.array([TRAIN, TEST])[kinds]
            for key in set(zip(repeat.tolist(), fold.tolist(), strict=True)):
                own = (repeat == key[0]) & (fold == key[1])
                if key not in folds:
                    folds[key] = np.full(n_rows, UNUSED, np.uint8)
                folds[key][rows[own]] = roles[own]
        n_repeats, n_folds = (number + 1 for number in max(folds))
        found = np.array([[folds[r, f] for f in range(n_folds)] for r in range(n_repeats)])
    except (LookupError, ValueError) as error:
        raise _misfit(n_rows) from error
    if (found == UNUSED).any():  # a file that was cut short has no checksum to show it
        raise _misfit(n_rows)
    return found


def _misfit(n_rows: int) -> BadFile:
    return BadFile(f"the task's splits do not give each of {n_rows:,} rows a place in every fold.")


class _Column(NamedTuple):
    kind: str  # "numeric", "nominal", "string" or "date"
    levels: set[str]  # in lower case, as Parquet has booleans for TRUE and FALSE


class _Task(NamedTuple):
    has_classes: bool
    target: str
    ignored: tuple[str, ...]  # with the rows' id
    data_id: str
    parquet_url: str
    arff: File
    splits: File
    declared: dict[str, _Column] | None = None  # for a file without an ARFF header


class _Server:
    """What OpenML's XML interface says of a suite, a task and its table."""

    def __init__(self, network: Network) -> None:
        server = (os.environ.get(SERVER_VARIABLE) or _SERVER).strip().rstrip("/")
        if not is_url(server):
            raise InputError(
                f"{SERVER_VARIABLE} must be an address such as {_SERVER}. Set it again."
            )
        self._network = network
        self._base = server if "/api/" in server else server + _INTERFACE

    def suite(self, suite_id: int) -> list[int]:
        """The ids of its tasks."""
        study = self._ask("study", suite_id, "suite")
        tasks = [int(text) for text in _texts(study, "tasks/task_id") if text.isdecimal()]
        if not tasks:
            raise InputError(f"OpenML's study {suite_id} has no tasks. Name a suite of tasks.")
        return list(dict.fromkeys(tasks))

    def task(self, task_id: int) -> _Task:
        task = self._ask("task", task_id, "task")
        if (kind := _text(task, "task_type_id")) not in (_CLASSIFICATION, _REGRESSION):
            raise InputError(
                f"OpenML's task {task_id} is of the type {_text(task, 'task_type')!r}. Name a task "
                "of supervised classification or regression."
            )
        data_id = _text(task, "input/data_set/data_set_id")
        table = self._ask("data", data_id, "data set")
        ignored = [*_texts(table, "ignore_attribute"), *_texts(table, "row_id_attribute")]
        return _Task(
            has_classes=kind == _CLASSIFICATION,
            target=_text(task, "input/data_set/target_feature"),
            # Older descriptions list several names in one entry.
            ignored=(*ignored, *(name.strip(' "') for text in ignored for name in text.split(","))),
            data_id=data_id,
            parquet_url=table.findtext("parquet_url", "").strip(),
            arff=self.file(_text(table, "url"), table.findtext("md5_checksum", "")),
            splits=self.file(_text(task, "input/estimation_procedure/data_splits_url")),
        )

    def columns(self, data_id: str) -> dict[str, _Column]:
        """As the header of the ARFF file declares them."""
        features = self._ask("data/features", data_id, "column list")
        return {
            clean_name(_text(one, "name")): _Column(
                _text(one, "data_type"), {level.lower() for level in _texts(one, "nominal_value")}
            )
            for one in features.iterfind("feature")
        }

    def file(self, url: str, md5: str = "") -> File:
        """A server may name a file on a host, and never one on this machine."""
        with suppress(ValueError):
            if is_url(address := urljoin(self._base, url)):
                return File(url=address, md5=md5.strip().lower() or None)
        raise QfbenchError(f"OpenML gives {url!r} a bad address or checksum. {_LATER}")

    def _ask(self, kind: str, number: int | str, called: str) -> ElementTree.Element:
        url = f"{self._base}/{kind}/{number}"
        try:
            transfer = Transfer(self._network, url, _MOST_XML_BYTES)
            body, failure = b"".join(transfer.stream(f"asking for {called} {number}")), None
        except TransferError as error:
            body, failure = error.body, error
        answer = _parsed(body)
        if answer is not None and answer.tag == "error":
            words = " - ".join(_texts(answer, "message") + _texts(answer, "additional_information"))
            if _texts(answer, "code") == [_UNKNOWN.get(kind)] or words.startswith("Unknown"):
                raise InputError(
                    f"OpenML has no {called} {number} ({words}). Check the id: a task's is not "
                    "that of its data set."
                )
            raise QfbenchError(f"OpenML refuses {called} {number}: {words}. {_LATER}")
        if failure:
            raise QfbenchError(f"{_without_advice(failure)} {_LATER}")
        if answer is None:
            found = "a web page" if is_web_page(body) else "no XML"
            raise QfbenchError(f"{without_secrets(url)} answers with {found}. {_LATER}")
        return answer


def _parsed(body: bytes) -> ElementTree.Element | None:
    """Without the namespace of its tags."""
    try:
        root = ElementTree.fromstring(body.strip())
    except ElementTree.ParseError:
        return None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def _texts(parent: ElementTree.Element, path: str) -> list[str]:
    return [text for found in parent.iterfind(path) if (text := (found.text or "").strip())]


def _text(parent: ElementTree.Element, path: str) -> str:
    if not (texts := _texts(parent, path)):
        raise QfbenchError(f"OpenML's answer lacks {path.rpartition('/')[2]}. {_LATER}")
    return texts[0]
