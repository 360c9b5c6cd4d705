"""A run's saved model: a folder that is enough for `predict` on its own.

saved.json      the format, the model's name and revision, and its `Setup`
manifest.json   the data set's, which says how its columns were read
state/          what the model itself wrote
"""

import dataclasses
import shutil
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from qfbench.core.errors import InputError, QfbenchError, damaged
from qfbench.core.files import write_json
from qfbench.core.machine import usable_cores
from qfbench.core.record import MODEL, StoredRun
from qfbench.core.versioned import read_versioned
from qfbench.data.store import manifest as stored
from qfbench.models.base import Model, Setup
from qfbench.models.registry import model_spec

#: 2 has the choice of metric. A model with its task's default is written as 1.
FORMAT = 2

_DESCRIPTION = "saved.json"
_STATE = "state"
_CURE = "Train that run again with --force."


class _ModelDescription(BaseModel):
    format: int
    model: str
    revision: int
    setup: Setup
    unsaved: str | None = None  # why the model could not write its state


@dataclass(frozen=True)
class SavedModel:
    name: str
    model: Model
    manifest: stored.Manifest


def save_model(folder: Path, name: str, model: Model, manifest: stored.Manifest) -> str | None:
    """Fill `folder`. If a plug-in cannot be saved, keep the reason there, and return it."""
    spec = model_spec(name)
    (folder / _STATE).mkdir(parents=True)
    unsaved = None
    try:
        model.save(folder / _STATE)
    except Exception as error:
        if spec.is_ours or _is_shortage(error, folder):
            raise
        unsaved = str(error) if isinstance(error, QfbenchError) else repr(error)
        shutil.rmtree(folder / _STATE)
    description = _ModelDescription(
        format=2 if model.setup.metric_name else 1,
        model=name,
        revision=spec.revision,
        setup=model.setup,
        unsaved=unsaved,
    )
    write_json(folder / stored.MANIFEST, manifest.model_dump(mode="json"))
    write_json(folder / _DESCRIPTION, description.model_dump(mode="json"))
    return unsaved


def load_run(run: StoredRun, *, trust: bool) -> SavedModel:
    record = run.record
    if record.status != "ok":
        raise InputError(
            f"run {record.id} has no model, as its status is {record.status}. "
            "Train it again, or choose another from `qfbench list runs`."
        )
    return load_model(run.folder / MODEL, trust=trust)


def load_model(folder: Path, *, trust: bool = False, threads: int | None = None) -> SavedModel:
    """The model in a run's `model` folder, set up for this machine."""
    what = f"the saved model in {folder}"
    description = read_versioned(
        folder / _DESCRIPTION, _ModelDescription, FORMAT, cure=_CURE, what=what
    )
    manifest = read_versioned(
        folder / stored.MANIFEST, stored.Manifest, stored.FORMAT, cure=_CURE, what=what
    )
    if description.unsaved is not None:
        raise InputError(f"this run was scored, but its model was not saved: {description.unsaved}")
    spec = model_spec(description.model)
    if spec.needs_trust and not trust:
        raise InputError(
            f"loading {description.model} can run code that its files name. If you made this run, "
            "or trust whoever did, add --trust."
        )
    setup = dataclasses.replace(description.setup, threads=threads or usable_cores(), device="auto")
    adapter = spec.load_class()
    try:
        return SavedModel(description.model, adapter.load(folder / _STATE, setup), manifest)
    except (QfbenchError, MemoryError):
        raise
    except Exception as error:  # each library has its own types
        why = str(error).partition("\n")[0] or type(error).__name__
        raise damaged(what, why, _CURE) from error


def _is_shortage(error: Exception, folder: Path) -> bool:
    """Whether the machine is at fault. Libraries report a full disk in their own words."""
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno):
        return True
    return "No space left" in str(error) or shutil.disk_usage(folder).free < 1 << 20
