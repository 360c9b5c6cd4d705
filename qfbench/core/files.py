"""Writing files so that a reader sees all of one or none of it, and finding qfbench's own."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`; once it is written, flush it and rename it."""
    path = path.resolve() if path.is_symlink() else path  # a link stays, and its target changes
    partial = path.with_name(f".{uuid.uuid4().hex[:12]}.partial")
    try:
        if path.exists():  # a private file's successor is private from its first byte
            partial.touch(path.stat().st_mode & 0o777 | 0o600)
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(path, partial)
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename, error.filename2 = str(path), None
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def write_files(folder: Path, files: dict[str, bytes]) -> None:
    """Fill a folder that nobody reads yet. The keys are paths within it."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def shipped_folder(kind: Literal["configs", "datasets"]) -> Path:
    """The configs or cards that come with qfbench: in an installed wheel, or else the checkout."""
    package = Path(__file__).resolve().parent.parent
    installed = package / "shipped" / kind
    return installed if installed.is_dir() else package.parent / kind
