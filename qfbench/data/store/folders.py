"""Where a prepared data set lies, and how a new one takes its place in one step."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from qfbench.core.errors import InputError

_NAME = re.compile(r"\w(?:[\w.-]{0,98}\w)?")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_MOST_NAME_BYTES = 200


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
    return locked(_beside(prepared_root(data_dir) / check_name(name), "lock"), waiting)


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
