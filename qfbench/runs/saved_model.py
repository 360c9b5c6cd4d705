"""A run's saved model: a folder that is enough for `predict` on its own.

saved.json      the format, the model's name and revision, and its `Setup`
manifest.json   the data set's, which has the schema and says how the columns were read
state/          what the model itself wrote
code/           a copy of the source, if the model is the user's own
checksums.json  of all the other files, so that no library reads a damaged one
"""

import errno
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel

from qfbench.core import migrations
from qfbench.core.errors import InputError, QfbenchError, damaged, is_out_of_memory, unknown
from qfbench.core.files import file_sha256, write_files, write_json
from qfbench.core.machine import DEVICE_PATTERN, usable_cores
from qfbench.core.record import CONFIG, MODEL, StoredRun
from qfbench.core.table import MISSING
from qfbench.data.store.manifest import MANIFEST, Manifest
from qfbench.data.store.reader import StoredTable
from qfbench.features.target_encoding import KeyCounts, Keys, locate
from qfbench.models.base import Model, Setup
from qfbench.models.exportable import Exportable
from qfbench.models.registry import Code, ModelSpec, model_spec
from qfbench.task.columns import category_keys, decoded, to_arrow

if TYPE_CHECKING:
    from qfbench.data.read.recipe import ImportRecipe

_DESCRIPTION, _STATE, _CODE, _CHECKSUMS = "saved.json", "state", "code", "checksums.json"
_CURE = "Train that run again with --force."


class _Description(BaseModel):
    format: int = migrations.SAVED_MODEL.newest
    model: str
    revision: int
    setup: dict[str, Any]  # without the schema
    unsaved: str | None = None  # why the model could not write its state
    has_checksums: bool
    adapter: str = ""
    source: str | None = None  # the hash of `code/`, if there is that copy


class _Checksums(BaseModel):
    format: int = migrations.CHECKSUMS.newest
    sha256: dict[str, str]  # by the path within the folder


@dataclass(frozen=True)
class SavedModel:
    name: str
    model: Model
    manifest: Manifest
    recipe: "ImportRecipe"

    @property
    def class_names(self) -> Sequence[str]:
        """As the user's file spelt them."""
        return self.recipe.class_names or self.manifest.columns.classes


def save_model(
    folder: Path, name: str, model: Model, manifest: Manifest, train: StoredTable, code: Code
) -> str | None:
    """Fill `folder`. If a plug-in cannot be saved, keep the reason there, and return it."""
    spec, unsaved = model_spec(name), None
    manifest = _keep_repeated_levels(model, manifest, train)
    (folder / _STATE).mkdir(parents=True)
    try:
        model.save(folder / _STATE)
    except Exception as error:
        if spec.is_ours or is_shortage(error, folder):
            raise
        unsaved = str(error) if isinstance(error, QfbenchError) else repr(error)
        shutil.rmtree(folder / _STATE)
    setup = {key: value for key, value in vars(model.setup).items() if key != "schema"}
    description = _Description(
        model=name, revision=spec.revision, setup=setup, unsaved=unsaved, has_checksums=True
    )
    if not code.is_library:
        description.adapter, description.source = spec.adapter, code.hash()
        write_files(folder / _CODE, code.files)
    write_json(folder / MANIFEST, manifest.model_dump(mode="json"))
    write_json(folder / _DESCRIPTION, description.model_dump(mode="json"))
    for path in (folder / _STATE).rglob("*"):  # safetensors ignores the umask
        if path.is_file() and not path.is_symlink():
            shutil.copymode(folder / MANIFEST, path)
    write_checksums(folder)
    return unsaved


def _keep_repeated_levels(model: Any, manifest: Manifest, train: StoredTable) -> Manifest:
    """The manifest without the user's file names, or a category that only one training row has.

    A model that can be exported is given the texts of the other categories.
    """
    levels, spellings = dict(manifest.columns.levels), {}
    exports = isinstance(model, Exportable) and not model.onnx_refusal()
    for column, name in enumerate(train.schema.categorical):
        noted = (manifest.imported or {}).get("spellings", {}).get(name, {})
        rare = {*levels.get(name, ()), *noted.values()} - {None}
        for texts, keys in _repeated_texts(train, column) if rare or exports else ():
            rare.difference_update(texts)
            if exports:
                model.keep_category_texts(column, texts, keys)
        if name in levels:
            levels[name] = tuple(text for text in levels[name] if text not in rare)
        if noted and exports:
            spellings[name] = {cell: text for cell, text in noted.items() if text not in rare}
    imported = manifest.imported and manifest.imported | {"files": {}, "spellings": spellings}
    schema = replace(manifest.columns, levels=levels)
    return manifest.model_copy(update={"columns": schema, "imported": imported, "download": None})


def _repeated_texts(train: StoredTable, column: int) -> Iterator[tuple[list[str], Keys]]:
    """Each of them once, with its key. A chunk at a time, which needs little memory."""
    seen = KeyCounts(sys.maxsize)
    for index in range(len(train.chunk_sizes)):
        texts, earlier = train.texts(index, column), seen.repeated
        seen.add(keys := category_keys(texts))
        new = seen.repeated
        new = new[~locate(earlier, new)[1] & (new != MISSING)]
        places, is_new = locate(new, keys)
        rows = np.empty(len(new), np.intp)  # one with each new key
        rows[places[is_new]] = np.flatnonzero(is_new)
        yield decoded(texts.take(to_arrow(rows))).to_pylist(), new


def is_shortage(error: BaseException, folder: Path) -> bool:
    """Whether the machine is at fault. Libraries report a full disk in their own words."""
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno):
        return True
    words = map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO))
    return any(one in str(error) for one in words) or shutil.disk_usage(folder).free < 1 << 20


def write_checksums(folder: Path) -> None:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    found = {path.relative_to(folder).as_posix(): file_sha256(path) for path in paths}
    found.pop(_CHECKSUMS, None)
    write_json(folder / _CHECKSUMS, _Checksums(sha256=found).model_dump())


def require_saved(run: StoredRun) -> None:
    if run.record.status != "ok":
        raise InputError(
            f"run {run.record.id} has no model, as its status is {run.record.status}. "
            "Train it again, or choose another from `qfbench list runs`."
        )
    if not any((run.folder / MODEL / name).exists() for name in (_DESCRIPTION, _CHECKSUMS)):
        again = ["train", "--config", str(run.folder / CONFIG)]
        if not (run.folder / CONFIG).exists():
            again = ["refit", run.record.refit_of] if run.record.refit_of else ["train", "..."]
        command = shlex.join([*again, "--force", "--results-dir", str(run.folder.parent.parent)])
        raise InputError(
            f"the model of run {run.record.id} was deleted, or left out of an archive. Make it "
            f"again with `qfbench {command}`."
        )


def model_of_run(run: StoredRun, warn: Callable[[str], None], **loading: Any) -> SavedModel:
    """`loading` is for `load_model`."""
    record = run.record
    require_saved(run)
    saved = load_model(run.folder / MODEL, **loading)
    if record.source and not (run.folder / MODEL / _CODE).is_dir():  # a library, or an old run
        code = model_spec(record.model).code(narrow=True)
        if code.hash(of_text=True) != record.source:
            changed = f"{record.model} has changed since this run, and may predict otherwise now."
            if not code.is_library:
                raise InputError(f"{changed} Restore its source, or train it again.")
            warn(changed)
    return saved


def load_model(
    folder: Path, *, trust: bool = False, threads: int | None = None, device: str = "auto"
) -> SavedModel:
    """The model in a run's `model` folder, set up for this machine."""
    from qfbench.data.read.recipe import recipe_of  # a run's process does without the readers

    what = f"the saved model in {folder}"
    saved = migrations.SAVED_MODEL.read(folder / _DESCRIPTION, _Description, cure=_CURE, what=what)
    manifest = migrations.MANIFEST.read(folder / MANIFEST, Manifest, cure=_CURE, what=what)
    recipe = recipe_of(manifest)  # a newer format is named as that, before it is called damage
    if is_verified := saved.has_checksums or (folder / _CHECKSUMS).exists():
        _verify_checksums(folder, what)
    if saved.unsaved is not None:
        raise InputError(f"this run was scored, but its model was not saved: {saved.unsaved}")
    spec = ModelSpec(saved.model, saved.adapter)
    code = spec.code() if saved.source else Code({})
    is_edited, copy = code.hash() != saved.source, (folder / _CODE).absolute()
    if (is_edited or spec.needs_trust) and not trust:
        why = "has been edited or removed, so the run's own copy of its code would be used"
        raise InputError(
            f"{saved.model} {why if is_edited else 'can run code that its files name'}. If you "
            "made this run, or trust whoever did, add --trust, or in Python trust=True."
        )
    files = [path.relative_to(copy) for path in copy.rglob("*.py")] if is_edited else code.files
    own_code = _own_modules(_module_names(files), {}, [str(copy)] if is_edited else [])
    adapter = own_code(lambda: (spec if is_edited else model_spec(saved.model)).load_class())()
    _check_device(device, adapter, saved.model)
    try:
        saved.setup.update(threads=threads or usable_cores(), device=device)
        model = own_code(adapter.load)(folder / _STATE, Setup(manifest.columns, **saved.setup))
        if saved.source:  # it may import more as it predicts
            model.predict = own_code(model.predict)  # type: ignore[method-assign]
    except (QfbenchError, PermissionError):
        raise
    except Exception as error:  # each library has its own types
        if is_out_of_memory(error):
            raise
        if is_verified:
            raise QfbenchError(
                f"{what} is intact, but cannot be loaded here ({type(error).__name__}: {error}). "
                "Install the versions that its record names, or train it again."
            ) from error
        why = str(error).partition("\n")[0] or type(error).__name__
        raise damaged(what, why, _CURE) from error
    return SavedModel(saved.model, model, manifest, recipe)


def _module_names(files: Iterable[Path | str]) -> set[str]:
    paths = [Path(file).with_suffix("") for file in files]
    return {".".join(one.parts) for path in paths for one in (path, *path.parents[:-1])}


@contextmanager
def _own_modules(names: set[str], loaded: dict[str, Any], first: list[str]) -> Iterator[None]:
    """Meanwhile these names mean the modules of one run, which are looked for in `first` first.

    The process may hold another version of them, and gets that back. `loaded` keeps the run's.
    """
    others = {name: sys.modules.pop(name) for name in names & sys.modules.keys()}
    sys.modules.update(loaded)
    sys.path[:0] = first
    try:
        yield
    finally:
        del sys.path[: len(first)]
        loaded.update({name: sys.modules.pop(name) for name in names & sys.modules.keys()})
        sys.modules.update(others)


def _verify_checksums(folder: Path, what: str) -> None:
    stored = migrations.CHECKSUMS.read(folder / _CHECKSUMS, _Checksums, cure=_CURE, what=what)
    for name, expected in stored.sha256.items():
        if not (folder / name).is_file():
            raise damaged(what, f"{name} is missing", _CURE)
        if file_sha256(folder / name) != expected:
            raise damaged(what, f"{name} has changed since it was saved", _CURE)


def _check_device(device: str, adapter: type[Model], name: str) -> None:
    if not re.fullmatch(DEVICE_PATTERN, device):
        raise unknown("device", device, ["auto", "cpu", "cuda"])
    is_on_cpu = adapter.__module__.startswith("qfbench.") and "torch" not in adapter.libraries
    if device.startswith("cuda") and is_on_cpu:
        raise InputError(f"{name} predicts on the CPU only. Choose the device cpu or auto.")
