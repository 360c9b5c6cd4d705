"""Where a prepared data set lies, and its manifest: what it holds, and where it came from.

A data set is built in a hidden folder and takes its place by a rename, so that a reader, even after
a kill, finds all of the old one or all of the new.
"""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from qfbench.core import migrations
from qfbench.core.errors import DamagedError, InputError, damaged
from qfbench.core.table import Schema

MANIFEST = "manifest.json"
OFFICIAL_FOLDS = "folds.npy"  # uint8 (repeats * folds, rows): each row's role, as in `task.splits`
PART_FILES = "part-??????.parquet"  # in the folder of a wide split

SplitName = Literal["train", "valid", "test"]
SPLITS: tuple[SplitName, ...] = ("train", "valid", "test")
Origin = Literal["full", "sample", "imported"]

#: What may follow the features in a split, in this order. `row_number` comes with official folds.
LABEL_TYPES = {
    "target": "float64",
    "group": "int64",
    "weight": "float64",
    "time": "float64",
    "copy": "int64",
    "row_number": "int64",
}
#: The key under which each Parquet file repeats its `StoredSplit.fingerprint`.
FINGERPRINT_KEY = b"qfbench.fingerprint"

_CURE = "Delete that folder, and download or import it again."
_NAME = re.compile(r"\w(?:[\w.-]{0,98}\w)?")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_MOST_NAME_BYTES = 200


class StoredSplit(BaseModel):
    rows: int
    bytes: int
    fingerprint: str
    #: The rows and bytes of each file, if the split is wide, and so a folder of part files.
    parts: list[tuple[int, int]] = []
    #: Set by a migration: the parts lie end to end in one file, and the fingerprint follows them.
    parts_joined: bool = False


class SourceFile(BaseModel):
    """One file that was read. `sha256` is None where only a part of it was."""

    location: str
    bytes: int | None = None
    sha256: str | None = None
    verified: bool = False  # it matched a checksum on the card
    verified_members: list[str] = []  # or else these files in it did


class DownloadRecord(BaseModel):
    """How `download` made the data set."""

    card: str
    card_hash: str = ""  # of what on the card decides the rows
    source: str  # the source on the card that the files came from, or whose layout they had
    files: list[SourceFile]
    row_limit: int | None = None
    request: str | None = None  # a hash of the --from arguments
    as_published: bool | None = None  # the card's; None from a release without that key
    offsets: dict[str, float] = {}  # as in the recipe of an import


class OfficialFolds(BaseModel):
    """Folds that the publisher chose. `OFFICIAL_FOLDS` has each row's role in each of them."""

    n_folds: int  # in each repeat
    n_repeats: int
    row_column: str  # each row's number in the publisher's file
    sha256: str


class Manifest(BaseModel):
    model_config = ConfigDict(extra="allow")

    format: int = migrations.MANIFEST.newest
    origin: Origin
    #: A hash of all that a run depends on. Names of files and the Parquet bytes play no part.
    fingerprint: str
    columns: Schema
    #: Holds the value (float64), or the position of the class in `columns.classes` (int32).
    target_column: str
    group_column: str | None = None
    weight_column: str | None = None
    time_column: str | None = None
    copy_column: str | None = None
    #: The columns that alone give the target away.
    giveaways: list[str] = []
    #: False where an earlier release split by time alone, although the rows have groups.
    groups_apart: bool = True
    #: Set by a migration: the rows were split by time, but their times were not stored.
    lacks_times: bool = False
    #: Set by a migration: folds take no regard of a group's classes or of a rare class, so that
    #: they stay those that the data set's stored runs and searches had.
    old_folds: bool = False
    #: Set by a migration: stands for the times and `groups_apart`, if `fingerprint` does not.
    time_fingerprint: str | None = None
    splits: dict[SplitName, StoredSplit] = Field(min_length=len(SPLITS))
    official_folds: OfficialFolds | None = None
    download: DownloadRecord | None = None
    #: The recipe: what `import` needs to read another file as it read this one.
    imported: dict[str, Any] | None = None

    @property
    def n_rows(self) -> int:
        return sum(split.rows for split in self.splits.values())

    @property
    def n_bytes(self) -> int:
        return sum(split.bytes for split in self.splits.values())

    @property
    def column_order(self) -> list[str]:
        """The features' columns as they stood in an imported file. Empty for a card's data set."""
        return [column["name"] for column in (self.imported or {}).get("columns", ())]

    def files(self, folder: Path, split: SplitName) -> dict[Path, int]:
        """The files of a split in order, each with its size."""
        stored = self.splits[split]
        if not stored.parts or stored.parts_joined:
            return {split_path(folder, split): stored.bytes}
        return {split_path(folder, split, n): size for n, (_, size) in enumerate(stored.parts)}


def split_path(folder: Path, split: SplitName, part: int | None = None) -> Path:
    path = folder / f"{split}.parquet"
    return path if part is None else path / f"part-{part:06}.parquet"


def read_manifest(folder: Path) -> Manifest:
    """The manifest of the data set in `folder`, once its files are seen to have their sizes."""
    what = f"the data set in {folder}"
    manifest = migrations.MANIFEST.read(folder / MANIFEST, Manifest, cure=_CURE, what=what)
    for split in SPLITS:
        for path, expected in manifest.files(folder, split).items():
            name = path.relative_to(folder)
            if not path.is_file():
                raise damaged_dataset(folder, f"{name} is missing")
            if (size := path.stat().st_size) != expected:
                raise damaged_dataset(folder, f"{name} has {size:,} bytes, not {expected:,}")
    return manifest


def damaged_dataset(folder: Path, why: str) -> DamagedError:
    return damaged(f"the data set in {folder}", why, _CURE)


def is_name(name: str) -> bool:
    return (
        bool(_NAME.fullmatch(name))
        and not _WINDOWS_DEVICE.fullmatch(name)
        and len(name.encode()) <= _MOST_NAME_BYTES
    )


def check_name(name: str) -> str:
    """Return `name` if it can be a folder's name on every system."""
    if not is_name(name):
        raise InputError(
            f"{name!r} cannot be the name of a data set. Use up to 100 letters, digits and '_', "
            "with '-' or '.' between them."
        )
    return name


def prepared_root(data_dir: Path) -> Path:
    return data_dir / "prepared"


def dataset_folder(data_dir: Path, name: str) -> Path:
    """The data set's folder: its former one, if a kill came in the middle of replacing it."""
    folder = prepared_root(data_dir) / check_name(name)
    former = _beside(folder, "former")
    return former if former.is_dir() and not folder.exists() else folder


def is_prepared(data_dir: Path, name: str) -> bool:
    """Whether a data set of that name exists. Only opening it shows whether it is intact."""
    return is_name(name) and dataset_folder(data_dir, name).is_dir()


def prepared_names(data_dir: Path) -> list[str]:
    root = prepared_root(data_dir)
    entries = [path.name for path in root.iterdir()] if root.is_dir() else []
    names = {re.sub(r"^\.(.+)\.former$", r"\1", entry) for entry in entries}
    return sorted(name for name in names if is_prepared(data_dir, name))


def fingerprints(data_dir: Path) -> dict[str, str]:
    """Of the prepared data sets that can be read, by name."""
    found = {}
    for name in prepared_names(data_dir):
        with suppress(InputError):
            found[name] = read_manifest(dataset_folder(data_dir, name)).fingerprint
    return found


@contextmanager
def locked(path: Path, waiting: Callable[[], None] | None = None) -> Iterator[None]:
    """Hold a lock that the system frees when its process dies. The holder may take it again."""
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.resolve(), is_singleton=True)
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        if waiting:
            waiting()
        held = lock.acquire()
    with held:
        yield


def dataset_lock(
    data_dir: Path, name: str, waiting: Callable[[], None] | None = None
) -> AbstractContextManager[None]:
    """Keep other writers from the data set. `waiting` is called if one has it now."""
    return locked(lock_of(prepared_root(data_dir) / check_name(name)), waiting)


def lock_of(folder: Path) -> Path:
    return _beside(folder, "lock")


@contextmanager
def staging(data_dir: Path, name: str) -> Iterator[Path]:
    """An empty folder to build a data set in, for `publish`. Holds the data set's lock."""
    with dataset_lock(data_dir, name):
        folder = _beside(prepared_root(data_dir) / name, "partial")
        shutil.rmtree(folder, ignore_errors=True)  # what a killed writer left
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def being_staged(data_dir: Path) -> dict[Path, Path]:
    """The folders of `staging` that exist, by the data set's folder that each is to become."""
    found = sorted(prepared_root(data_dir).glob(".*.partial"))
    return {folder.with_name(folder.stem[1:]): folder for folder in found}


def publish(staged: Path, data_dir: Path, name: str) -> None:
    """Make `staged` the data set. At every moment `dataset_folder` finds the old or the new."""
    folder = prepared_root(data_dir) / name
    former = _beside(folder, "former")
    if folder.exists():
        shutil.rmtree(former, ignore_errors=True)
        folder.rename(former)
    staged.rename(folder)
    shutil.rmtree(former, ignore_errors=True)


def _beside(folder: Path, purpose: str) -> Path:
    return folder.with_name(f".{folder.name}.{purpose}")
