"""One archive of a results folder, on which `compare` and `report` work once it is unpacked."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from qfbench.core import record
from qfbench.core.errors import InputError, QfbenchError
from qfbench.core.files import replacing
from qfbench.core.record import StoredRun, read_record, read_runs
from qfbench.report.page import write_report
from qfbench.report.selection import Selection, select_runs

#: The log is not among them: it names folders of the machine, and may quote rows.
_PACKED = (
    *(record.RECORD, record.CONFIG, record.SOURCE, record.PREDICTIONS),
    *(record.CURVE, record.MEMORY, record.EXPLANATION, record.WANTED),
)


def top_folder(archive: Path) -> str:
    """The one folder that it unpacks to."""
    return archive.stem.strip(".") or "results"


def write_pack(
    results_dir: Path, selection: Selection, path: Path, *, with_models: bool
) -> tuple[int, list[str]]:
    """Returns the number of runs, and warnings."""
    if path.suffix.lower() != ".zip":
        raise InputError(f"the archive is a zip file, and {path} does not end in .zip. Rename it.")
    shown, warnings = select_runs(results_dir, selection)
    if not shown:
        raise InputError(f"there is nothing to pack: {warnings[-1]}")
    ids = {run.record.id for run in shown}
    refits = [run for run in read_runs(results_dir)[0] if run.record.refit_of in ids]
    runs, top = shown + refits * with_models, top_folder(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        TemporaryDirectory() as folder,
        replacing(path) as partial,
        ZipFile(partial, "w", ZIP_DEFLATED, strict_timestamps=False) as archive,
    ):
        warnings = write_report(results_dir, selection, page := Path(folder, "report.html"), None)
        archive.write(page, f"{top}/{page.name}")
        archive.writestr(f"{top}/versions.txt", _versions(runs))
        for run in runs:
            for file in _files_of(run, with_models):
                name = f"{top}/runs/{run.record.id}/{file.relative_to(run.folder).as_posix()}"
                archive.write(file, name, ZIP_STORED if file.suffix == ".parquet" else None)
            if read_record(run.folder).finished != run.record.finished:
                raise QfbenchError(f"run {run.record.id} was trained again meanwhile. Pack again.")
    return len(runs), warnings


def _files_of(run: StoredRun, with_models: bool) -> Iterator[Path]:
    of_model = [run.folder / record.MODEL] if with_models else record.kept_without_model(run.folder)
    for path in [*(run.folder / name for name in _PACKED), *of_model]:
        for file in [path, *sorted(path.rglob("*"))]:
            if file.is_file() and "__pycache__" not in file.relative_to(run.folder).parts:
                yield file


def _versions(runs: list[StoredRun]) -> str:
    """A constraints file for pip, as long as each library had one version."""
    places = [run.record.environment for run in runs]
    remarks = {f"# qfbench {x.qfbench}, Python {x.python}, {x.system}" for x in places}
    pins = {f"{name}=={v.partition('+')[0]}" for x in places for name, v in x.libraries.items()}
    return "".join(f"{line}\n" for line in [*sorted(remarks), *sorted(pins)])
