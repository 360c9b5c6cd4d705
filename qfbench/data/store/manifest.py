"""manifest.json: what a prepared data set holds, and where it came from."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from qfbench.core.errors import DamagedError, damaged
from qfbench.core.versioned import read_versioned
from qfbench.task.table import Schema

#: 2 has weights. A data set without them is written as 1.
FORMAT = 2
MANIFEST = "manifest.json"
OFFICIAL_FOLDS = "folds.npy"  # uint8 (repeats * folds, rows), as in `task.folds`

SplitName = Literal["train", "valid", "test"]
SPLITS: tuple[SplitName, ...] = ("train", "valid", "test")
Origin = Literal["full", "sample", "imported"]

#: The key under which a Parquet file repeats its `SplitFile.fingerprint`.
FINGERPRINT_KEY = b"qfbench.fingerprint"

_CURE = "Delete that folder, and download or import it again."


class SplitFile(BaseModel):
    rows: int
    bytes: int
    fingerprint: str
    #: For a wide table: the rows of each chunk, and the offset at which its segment ends. The
    #: fingerprint follows the last.
    segments: list[tuple[int, int]] = []
    #: Times are hashed apart, and are no part of `Manifest.fingerprint`.
    time_fingerprint: str | None = None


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
    recipe: str  # a hash of what on the card decides the rows
    source: str  # the source on the card that the files came from, or whose layout they had
    files: list[SourceFile]
    row_limit: int | None = None
    request: str | None = None  # a hash of the --from arguments


class OfficialFolds(BaseModel):
    """Folds that the publisher chose. `OFFICIAL_FOLDS` has each row's role in each of them."""

    n_folds: int  # in each repeat
    n_repeats: int
    row_column: str  # the splits' last column: each row's number in the publisher's file
    sha256: str


class Manifest(BaseModel):
    model_config = ConfigDict(extra="allow")

    format: int = 1
    origin: Origin
    #: A hash of the schema and of every value. Names of files and the Parquet bytes play no part.
    fingerprint: str
    columns: Schema
    #: Holds the value (float64), or the position of the label in `columns.classes` (int32).
    target_column: str
    group_column: str | None = None
    weight_column: str | None = None
    time_column: str | None = None
    #: Whether a split by time keeps each group on one side. Not so if the same groups last.
    groups_apart: bool = True
    splits: dict[SplitName, SplitFile] = Field(min_length=len(SPLITS))
    official_folds: OfficialFolds | None = None
    download: DownloadRecord | None = None
    #: What `import` needs to read another file as it read this one.
    imported: dict[str, Any] | None = None


def split_path(folder: Path, split: SplitName) -> Path:
    return folder / f"{split}.parquet"


def read_manifest(folder: Path) -> Manifest:
    """The manifest of the data set in `folder`, once its files are seen to have their sizes."""
    what = f"the data set in {folder}"
    manifest = read_versioned(folder / MANIFEST, Manifest, FORMAT, cure=_CURE, what=what)
    for split, expected in manifest.splits.items():
        path = split_path(folder, split)
        if not path.is_file():
            raise damaged_dataset(folder, f"{path.name} is missing")
        if (size := path.stat().st_size) != expected.bytes:
            raise damaged_dataset(folder, f"{path.name} has {size:,} bytes, not {expected.bytes:,}")
    return manifest


def damaged_dataset(folder: Path, why: str) -> DamagedError:
    return damaged(f"the data set in {folder}", why, _CURE)
