"""What `clean` can delete: runs, their models, and the work that commands have abandoned.

Each is deleted under the lock that its owner would hold, and only if it is still as it was listed.
"""

import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from qfbench.core import record
from qfbench.core.record import read_runs, runs_folder, tuning_folder
from qfbench.data.fetch.raw_files import half_fetched
from qfbench.data.store.manifest import being_staged, lock_of
from qfbench.runs.process.workspace import Workspace, lock_path, read_any_record, try_lock
from qfbench.runs.status import overview

_DELETING = ".deleting"  # where a folder goes first, so that no run is ever half there


@dataclass
class Leftover:
    name: str
    what: str
    paths: list[Path]
    lock: Path
    witness: Path  # a file that changes if the work is taken up again

    def __post_init__(self) -> None:
        self._seen = _stamp(self.witness)

    @property
    def n_bytes(self) -> int:
        own = (path for path in self.paths if not path.is_symlink())
        stamps = (_stamp(file) for path in own for file in [path, *path.rglob("*")])
        return sum(stamp[0] for stamp in stamps if stamp)

    @property
    def is_free(self) -> bool:
        if (held := try_lock(self.lock)) is None:
            return False
        with held:
            return True

    def delete(self) -> bool:
        """False if a command has taken it up since it was listed."""
        if (held := try_lock(self.lock)) is None:
            return False
        with held:
            if _stamp(self.witness) != self._seen:
                return False
            for path in self.paths:
                self._remove(path)
        return True

    def _remove(self, path: Path) -> None:
        if path.is_dir() and not path.is_symlink():
            doomed = self.lock.with_name(f".{uuid.uuid4().hex}{_DELETING}")
            shutil.rmtree(shutil.move(path, doomed))
        else:
            path.unlink(missing_ok=True)


def _stamp(path: Path) -> tuple[int, int] | None:
    """The size of a file, and when it was written."""
    with suppress(OSError):
        if path.is_file():
            return path.stat().st_size, path.stat().st_mtime_ns
    return None


def _of_run(folder: Path, what: str, paths: list[Path]) -> Leftover:
    one = read_any_record(folder)
    title = f"{one.dataset}/{one.label}, seed {one.seed}" if one else "a damaged run"
    title += "" if one is None or one.fold is None else f", fold {one.fold}"
    lock = lock_path(folder.parent, folder.name)
    return Leftover(folder.name, f"{title}: {what}", paths, lock, folder / record.RECORD)


def whole_run(folder: Path, what: str = "the whole run") -> Leftover:
    """With any checkpoints, from which it would otherwise resume."""
    return _of_run(folder, what, [folder, Workspace(folder.parent, folder.name).folder])


def models_of(folders: Collection[Path]) -> Iterator[Leftover]:
    """What the report and a repeat need stays: the manifest, and the code of a user's model."""
    for folder in folders:
        if folder.is_symlink() or (folder / record.MODEL).is_symlink():  # it is another folder's
            continue
        kept = folder / record.MODEL_MANIFEST, folder / record.MODEL_CODE
        if paths := sorted(path for path in folder.glob(f"{record.MODEL}/*") if path not in kept):
            # The files go first. Without them the model counts as deleted, and not as damaged.
            yield _of_run(folder, "its model", sorted(paths, key=Path.is_dir))


def scored_folders(results_dir: Path) -> list[Path]:
    """Without the refits of all rows, which are nothing but a model."""
    return [run.folder for run in read_runs(results_dir)[0] if run.record.test is not None]


def unfinished(results_dir: Path, data_dir: Path) -> Iterator[Leftover]:
    root = runs_folder(results_dir)
    listed = set()
    for folder in (run.folder for run in read_runs(results_dir)[0] if run.record.status != "ok"):
        found = whole_run(folder, "no score")  # first, so that it notices any later change
        # A run that met a limit of memory or time is a result, which the tables show.
        is_unfinished = (now := read_any_record(folder)) and now.status in ("failed", "interrupted")
        if is_unfinished and not _holds_a_score(Workspace(root, folder.name)):
            listed.add(folder)
            yield found
    for folder in sorted([*root.glob(".work/*"), *tuning_folder(results_dir).glob("*/.work/*")]):
        work = Workspace(folder.parent.parent, folder.name)
        if work.destination not in listed and not _holds_a_score(work):
            what = "abandoned training"
            yield Leftover(folder.name, what, [folder], work.lock, work.journal.path)
    for partial in half_fetched(data_dir):
        folder, what = partial.parent, "an abandoned download"
        yield Leftover(f"raw/{folder.name}", what, [folder], lock_of(folder), partial)
    for goal, folder in being_staged(data_dir).items():
        yield Leftover(goal.name, "a half prepared data set", [folder], lock_of(goal), folder)
    for place in (
        root / ".locks",
        *tuning_folder(results_dir).glob("*/.locks"),
        *data_dir.glob("*/"),
    ):
        for folder in sorted(place.glob(f".*{_DELETING}")):
            lock = folder.with_name(".clean.lock")
            yield Leftover(folder.name[1:13], "half deleted files", [folder], lock, folder)


def _holds_a_score(work: Workspace) -> bool:
    """As after a kill between a run's end and its move. The next `train` completes the move."""
    return (found := read_any_record(work.output)) is not None and found.status == "ok"


def wanted_by_commands(results_dir: Path) -> set[str]:
    """The ids of the runs that a live command is training or has queued, and of refits' sources."""
    now = overview(results_dir)
    runs = now["running"] + now["queued"]
    return {run[key] for run in runs for key in ("id", "refit_of") if run.get(key)}
