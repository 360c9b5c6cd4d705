"""A run's saved model: a folder that is enough for `predict` on its own.

saved.json          the format, the model's name and revision, and its `Setup`
manifest.json       the data set's, which says how its columns were read
state/              what the model itself wrote
categories.parquet  for `export`, the text of the training rows' categories
checksums.json      of all the other files
"""

import dataclasses
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from qfbench.core import migrations
from qfbench.core.checksums import CHECKSUMS, verify_checksums, write_checksums
from qfbench.core.errors import InputError, QfbenchError, damaged, is_out_of_memory, unknown
from qfbench.core.files import write_json
from qfbench.core.machine import usable_cores
from qfbench.core.record import MODEL, StoredRun
from qfbench.data.store import manifest as stored
from qfbench.data.store.reader import StoredTable
from qfbench.models.base import Model, Setup
from qfbench.models.registry import model_spec
from qfbench.task.columns import category_keys, to_arrow
from qfbench.training.settings import DEVICE_PATTERN

# MERGED categories:
# The text of each category that a model was trained on. The model itself knows only hashes.

CATEGORIES = "categories.parquet"

_COLUMNS = pa.schema([("column", pa.int64()), ("text", pa.large_string())])


def write_categories(folder: Path, train: StoredTable) -> None:
    """A column and a chunk at a time, so that this adds nothing to a run's peak memory."""
    with pq.ParquetWriter(folder / CATEGORIES, _COLUMNS, compression="zstd") as writer:
        for column in range(len(train.schema.categorical)):
            seen = np.empty(0, np.uint64)
            for index in range(len(train.chunk_sizes)):
                texts = train.texts(index, column)
                keys, firsts = np.unique(category_keys(texts), return_index=True)
                is_new = ~np.isin(keys, seen, assume_unique=True)
                if is_new.any():
                    seen = np.concatenate([seen, keys[is_new]])
                    new = texts.take(to_arrow(firsts[is_new]))
                    writer.write_table(
                        pa.table([to_arrow(np.full(len(new), column)), new], _COLUMNS.names)
                    )


def read_categories(folder: Path, n_columns: int) -> list[list[str]]:
    table = pq.read_table(folder / CATEGORIES).drop_null()
    columns = table["column"].to_numpy()
    return [table["text"].filter(columns == column).to_pylist() for column in range(n_columns)]


# MERGED saved:
# (its docstring heads the file)


_DESCRIPTION = "saved.json"
_STATE = "state"
_CURE = "Train that run again with --force."


class _ModelDescription(BaseModel):
    format: int
    model: str
    revision: int
    setup: Setup
    unsaved: str | None = None  # why the model could not write its state
    has_checksums: bool = False  # the first releases wrote none


@dataclass(frozen=True)
class SavedModel:
    name: str
    model: Model
    manifest: stored.Manifest
    folder: Path

    @property
    def state(self) -> Path:
        return self.folder / _STATE


def save_model(
    folder: Path,
    name: str,
    model: Model,
    manifest: stored.Manifest,
    train: StoredTable | None = None,
) -> str | None:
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
        has_checksums=True,
    )
    if train is not None and model.exports_to_onnx and train.schema.categorical:
        write_categories(folder, train)
    write_json(folder / stored.MANIFEST, manifest.model_dump(mode="json"))
    write_json(folder / _DESCRIPTION, description.model_dump(mode="json"))
    write_checksums(folder)
    return unsaved


def load_run(
    run: StoredRun, *, trust: bool, device: str = "auto", threads: int | None = None
) -> SavedModel:
    record = run.record
    if record.status != "ok":
        raise InputError(
            f"run {record.id} has no model, as its status is {record.status}. "
            "Train it again, or choose another from `qfbench list runs`."
        )
    return load_model(run.folder / MODEL, trust=trust, threads=threads, device=device)


def edit_warning(run: StoredRun) -> str | None:
    record = run.record
    if record.source and record.is_outdated_by(model_spec(record.model).source()):
        return f"{record.model} has been edited since this run, and may predict otherwise now."
    return None


def load_model(
    folder: Path, *, trust: bool = False, threads: int | None = None, device: str = "auto"
) -> SavedModel:
    """The model in a run's `model` folder, set up for this machine."""
    what = f"the saved model in {folder}"
    description = migrations.SAVED_MODEL.read(
        folder / _DESCRIPTION, _ModelDescription, cure=_CURE, what=what
    )
    manifest = migrations.MANIFEST.read(
        folder / stored.MANIFEST, stored.Manifest, cure=_CURE, what=what
    )
    from qfbench.data.read.recipe import recipe_of  # a run's process does without Arrow's text

    recipe_of(manifest)  # a newer format is named as that, before a checksum calls it damage
    if description.has_checksums or (folder / CHECKSUMS).exists():
        verify_checksums(folder, what, _CURE)
    if description.unsaved is not None:
        raise InputError(f"this run was scored, but its model was not saved: {description.unsaved}")
    spec = model_spec(description.model)
    if spec.needs_trust and not trust:
        raise InputError(
            f"loading {description.model} can run code that its files name. If you made this run, "
            "or trust whoever did, add --trust, or in Python trust=True."
        )
    setup = dataclasses.replace(description.setup, threads=threads or usable_cores(), device=device)
    adapter = spec.load_class()
    _check_device(device, adapter, description.model)
    try:
        return SavedModel(description.model, adapter.load(folder / _STATE, setup), manifest, folder)
    except (QfbenchError, PermissionError):
        raise
    except Exception as error:  # each library has its own types
        if is_out_of_memory(error):
            raise
        if description.has_checksums:
            raise QfbenchError(
                f"{what} is intact, but cannot be loaded here ({type(error).__name__}: {error}). "
                f"Install the versions that its record names, or train it again."
            ) from error
        why = str(error).partition("\n")[0] or type(error).__name__
        raise damaged(what, why, _CURE) from error


def _check_device(device: str, adapter: type[Model], name: str) -> None:
    if not re.fullmatch(DEVICE_PATTERN, device):
        raise unknown("device", device, ["auto", "cpu", "cuda"])
    is_on_cpu = adapter.__module__.startswith("qfbench.") and "torch" not in adapter.libraries
    if device.startswith("cuda") and is_on_cpu:
        raise InputError(f"{name} predicts on the CPU only. Choose the device cpu or auto.")


def _is_shortage(error: Exception, folder: Path) -> bool:
    """Whether the machine is at fault. Libraries report a full disk in their own words."""
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno):
        return True
    return "No space left" in str(error) or shutil.disk_usage(folder).free < 1 << 20
