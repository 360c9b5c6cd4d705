"""One archive of a results folder, on which `compare` and `report` work once it is unpacked."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from qfbench.core import record
from qfbench.core.errors import InputError, QfbenchError
from qfbench.core.files import replacing
from qfbench.core.record import StoredRun, read_runs
from qfbench.core.wording import without_folders
from qfbench.report.page import write_page
from qfbench.report.selection import Selection, manifest_for_reports, select_runs

_PAGE = "report.html"
#: Packed as they are. The log is left out, as it names folders of the machine.
_COPIED = (
    *(record.CONFIG, record.SOURCE, record.PREDICTIONS),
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
    runs, top = shown, top_folder(path)
    if with_models:
        ids = {run.record.id for run in shown}
        runs = shown + [run for run in read_runs(results_dir)[0] if run.record.refit_of in ids]
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        TemporaryDirectory() as folder,
        replacing(path) as partial,
        ZipFile(partial, "w", ZIP_DEFLATED, strict_timestamps=False) as archive,
    ):
        warnings = write_page(shown, warnings, results_dir, selection, page := Path(folder, _PAGE))
        archive.write(page, f"{top}/{_PAGE}")
        archive.writestr(f"{top}/versions.txt", _versions(runs))
        # Git on Windows would change the line ends, and then no model's checksum would hold.
        archive.writestr(f"{top}/.gitattributes", "* -text\n")
        for run in runs:
            _add_run(archive, f"{top}/runs/{run.record.id}", run, with_models)
    return len(runs), warnings


def _add_run(archive: ZipFile, place: str, run: StoredRun, with_model: bool) -> None:
    names = *_COPIED, record.MODEL if with_model else record.MODEL_CODE
    for path in (run.folder / name for name in names):
        for file in filter(Path.is_file, [path, *sorted(path.rglob("*"))]):
            if "__pycache__" not in (name := file.relative_to(run.folder).as_posix()):
                compression = ZIP_STORED if file.suffix == ".parquet" else ZIP_DEFLATED
                archive.write(file, f"{place}/{name}", compression)
    if not with_model and (run.folder / record.MODEL_MANIFEST).exists():
        archive.writestr(f"{place}/{record.MODEL_MANIFEST}", json.dumps(manifest_for_reports(run)))
    stored = json.loads((run.folder / record.RECORD).read_bytes())
    if stored["finished"] != run.record.finished:
        raise QfbenchError(f"run {run.record.id} was trained again meanwhile. Pack again.")
    stored["message"] = without_folders(run.record.message)
    archive.writestr(f"{place}/{record.RECORD}", json.dumps(stored, indent=2))


def _versions(runs: list[StoredRun]) -> str:
    """A constraints file for pip, as long as each library had one version."""
    places = [run.record.environment for run in runs]
    remarks = {f"# qfbench {x.qfbench}, Python {x.python}, {x.system}" for x in places}
    pins = {f"{name}=={v.partition('+')[0]}" for x in places for name, v in x.libraries.items()}
    return "".join(f"{line}\n" for line in [*sorted(remarks), *sorted(pins)])
