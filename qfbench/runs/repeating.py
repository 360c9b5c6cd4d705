"""What a run keeps so that it can be repeated: its config, and a copy of the user's own source."""

import os
import sys
from pathlib import Path

from qfbench.core.errors import InputError
from qfbench.core.files import write_files, write_text
from qfbench.core.record import CONFIG, SOURCE
from qfbench.core.yaml_files import dump_yaml
from qfbench.models.registry import Code, model_spec
from qfbench.runs.config import written_limits
from qfbench.runs.planned_run import PlannedRun

_HEADING = (
    "# `qfbench train --config` on this file repeats one run. Where the run exists already,\n"
    "# add --force or another --results-dir.\n"
)


def own_source(run: PlannedRun) -> dict[str, bytes]:
    """Read before the run begins, as the user may edit the files while it trains."""
    code = model_spec(run.model).code()
    return {} if code.is_library or code.hash() != run.source else code.files


def keep_means_to_repeat(run: PlannedRun, source: dict[str, bytes], folder: Path) -> None:
    """The limits are those that the run was given, which a budget may have decided."""
    write_files(folder / SOURCE, source)
    if run.config:
        limits = written_limits(run.limits.get("seconds"), run.limits.get("memory_mb"))
        config = {"repeats": run.id} | run.config | ({"limits": limits} if limits else {})
        write_text(folder / CONFIG, _HEADING + dump_yaml(config))


def _source_beside(config: Path) -> Code:
    folder = config.parent / SOURCE
    paths = (path for path in folder.rglob("*.py") if path.stem.isidentifier())
    return Code({path.relative_to(folder).as_posix(): path.read_bytes() for path in paths})


def import_from_copy(config: Path | None) -> None:
    """From now on, this process and its runs take the model's code from beside a run's config."""
    if config is None or not _source_beside(config).files:
        raise InputError(
            f"--trust is for a run's own {CONFIG}, with a copy of a model's code beside it. There "
            "is none here, so leave it out."
        )
    sys.path.insert(0, folder := str((config.parent / SOURCE).absolute()))
    folders = folder, os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))


def require_same_source(config: Path, model: str) -> None:
    copy, present = _source_beside(config), model_spec(model).code()
    if copy.files and copy.hash() != present.hash():
        raise InputError(
            f"{model} {'has been edited since this run' if present.files else 'is not here'}. To "
            f"use the code in {config.parent / SOURCE}, add --trust, if you made this run or trust "
            "whoever did. To train other code, copy the config elsewhere."
        )
