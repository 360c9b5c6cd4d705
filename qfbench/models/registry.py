"""Which models exist: ours, those that packages register, and any class that a config names.

Looking one up imports neither torch nor a booster.
"""

import ast
import hashlib
import os
import sys
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points, packages_distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from qfbench.core.errors import InputError, is_out_of_memory, missing_extra, suggestion, unknown
from qfbench.models import defaults
from qfbench.models.base import Model

ENTRY_POINT_GROUP = "qfbench.models"

_RIVALS = ("tabm", "rtdl_num_embeddings", "pytabkit", "pytorch_lightning")
_INSTALLED = {"site-packages", "dist-packages"}
_SELF_TUNED = "sized to the table and chosen on validation"
#: Each model's adapter, revision and summary. Any defaults and search space go in `defaults`.
_BUILT_IN = {
    "forest": ("forest:ForestModel", 4, "The paper's differentiable forest, with tree attention"),
    "forest-plus": (
        "forest_plus:ForestPlusModel",
        9,
        "The forest, reworked for accuracy without tuning",
    ),
    "node": ("forest:NodeModel", 5, "Neural oblivious decision ensembles"),
    "mgbdt": ("boosters.mgbdt:Mgbdt", 4, "Layers of boosted trees, trained by target propagation"),
    "lightgbm": ("boosters.lightgbm:LightGbm", 4, "LightGBM, stopped on validation"),
    "xgboost": ("boosters.xgboost:XgBoost", 4, "XGBoost, stopped on validation"),
    "catboost": ("boosters.catboost:CatBoost", 4, "CatBoost, stopped on validation"),
    "lightgbm-strong": ("boosters.lightgbm:LightGbmStrong", 4, f"LightGBM, {_SELF_TUNED}"),
    "xgboost-strong": ("boosters.xgboost:XgBoostStrong", 4, f"XGBoost, {_SELF_TUNED}"),
    "catboost-strong": ("boosters.catboost:CatBoostStrong", 4, f"CatBoost, {_SELF_TUNED}"),
    "mlp": ("network:MlpModel", 5, "An MLP over piecewise-linear embeddings"),
    "tabm": ("tabm:TabmModel", 5, "TabM: 32 MLPs that share most of their weights"),
    "realmlp": ("realmlp:RealMlp", 4, "RealMLP, with pytabkit's tuned defaults"),
    "constant": ("constant:Constant", 1, "The floor: the mean, or the commonest class"),
}


@dataclass(frozen=True)
class Code:
    """The source files of a plugged-in model, by their paths from where they are imported."""

    files: dict[str, bytes]
    is_library: bool = False  # installed, and so not kept with each run

    def hash(self, *, of_text: bool = False) -> str | None:
        """Comments, docstrings and layout play no part, unless it is a library or `of_text`."""
        digest = hashlib.sha256()
        for _, text in sorted(self.files.items(), key=lambda item: Path(item[0])):
            text = text if of_text or self.is_library else _meaning(text)
            digest.update(b"\n".join(text.splitlines()))  # git may change the lines' ends
        return digest.hexdigest()[:16] if self.files else None

    def imported_packages(self) -> set[str]:
        texts = [] if self.is_library else self.files.values()
        names = {name.partition(".")[0] for text in texts for name in _imports(text, ())}
        return names - {"", "qfbench", *sys.stdlib_module_names}


@dataclass(frozen=True)
class ModelSpec:
    """What the harness knows of a model without importing it.

    adapter:  its `Model` class, as "package.module:Class".
    revision: part of a run's id. Raise it when the same parameters give other results.
    defaults: what a user's `params` are laid over.
    space:    what `tune` searches when the config gives no `space`, in the config's own form.
    device_in_params: whether a `device` among the params says where the run takes place. It then
              overrides the config's `device` and, like that, is no part of the run's id.
    """

    name: str
    adapter: str
    revision: int = 1
    summary: str = ""
    defaults: dict[str, Any] = field(default_factory=dict)
    space: dict[str, Any] = field(default_factory=dict)
    device_in_params: bool = False

    @property
    def needs_trust(self) -> bool:
        """Whether loading a saved run can run code that its files name. Ask before `load_class`."""
        return ":" in self.name  # an estimator, a torch module or an adapter, named in the config

    @property
    def is_ours(self) -> bool:
        return self.adapter.startswith("qfbench.")

    def code(self, *, narrow: bool = False) -> "Code":
        """What a user could edit. Ours have none, as their `revision` tells of a change.

        With `narrow`, only the files whose hash a run has if it has no copy of them.
        """
        return Code({}) if self.is_ours else _read_code(self, narrow)

    def load_class(self) -> type[Model]:
        """Import the adapter, and with it the model's library."""
        if self.needs_trust:
            return _adapter_for(self.name)
        module, _, name = self.adapter.partition(":")
        try:
            adapter = getattr(import_module(module), name)
        except Exception as error:  # a missing shared library comes as any of several types
            raise _cannot_load(self.name, error) from error
        if not (isinstance(adapter, type) and issubclass(adapter, Model)):
            raise InputError(f"{self.adapter} must be a subclass of qfbench.models.base.Model.")
        return adapter


def model_spec(name: str) -> ModelSpec:
    """A model of ours, one that a package has registered, or "package.module:Class"."""
    if name in _BUILT_IN:
        return _built_in_spec(name)
    if ":" in name:
        return _own_class_spec(name)
    registered = _entry_points()
    if name in registered:
        return _registered_spec(registered[name])
    if "." in name and name.rpartition(".")[2].isidentifier():
        spelt = ":".join(name.rsplit(".", 1))
        raise InputError(f"unknown model {name!r}. Write an estimator's class as {spelt!r}.")
    raise unknown("model", name, [*_BUILT_IN, *registered])


def model_specs() -> list[ModelSpec]:
    """Our models, then the registered ones. One that is broken says so in its summary."""
    specs = [_built_in_spec(name) for name in _BUILT_IN]
    for name, entry in sorted(_entry_points().items()):
        try:
            specs.append(_registered_spec(entry))
        except InputError as error:
            specs.append(ModelSpec(name, entry.value, summary=str(error)))
    return specs


def _built_in_spec(name: str) -> ModelSpec:
    adapter, revision, summary = _BUILT_IN[name]
    params, space = defaults.parameters(name), deepcopy(defaults.SPACES.get(name, {}))
    has_device = params.pop("device", None) is not None  # the config's `device` is the default
    return ModelSpec(
        name, f"qfbench.models.{adapter}", revision, summary, params, space, has_device
    )


def _own_class_spec(name: str) -> ModelSpec:
    module, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in [*module.split("."), attribute]):
        raise InputError(
            f"model {name!r} is not of the form package.module:Class. Name a module rather than "
            "a file, as in sklearn.ensemble:RandomForestRegressor or my_model:MyModel."
        )
    return ModelSpec(name, name, 2, summary="A class of your own")


def _entry_points() -> dict[str, EntryPoint]:
    """No package can replace a model of ours: the same name would then mean two things."""
    entries = entry_points(group=ENTRY_POINT_GROUP)
    return {entry.name: entry for entry in entries if entry.name not in _BUILT_IN}


def _registered_spec(entry: EntryPoint) -> ModelSpec:
    try:
        found = entry.load()
    except Exception as error:
        raise _cannot_load(entry.name, error) from error
    if isinstance(found, type) and issubclass(found, Model):
        return ModelSpec(entry.name, entry.value, summary=(found.__doc__ or "").split("\n")[0])
    if not isinstance(found, ModelSpec) or found.name != entry.name:
        raise InputError(
            f"the entry point {entry.name} = {entry.value} must lead to a Model subclass, or to "
            f"a ModelSpec named {entry.name!r}. Correct that package, or uninstall it."
        )
    return found


def _cannot_load(name: str, error: Exception) -> Exception:
    if is_out_of_memory(error):
        return MemoryError(f"while importing {name}: {error}")
    if name in _BUILT_IN and isinstance(error, ModuleNotFoundError) and error.name in _RIVALS:
        return missing_extra(name, "rivals")
    if any(library in str(error) for library in ("libomp", "libgomp", "vcomp")):
        return InputError(
            f"{name} needs the OpenMP library, which is missing. Install it: `brew install libomp` "
            "on macOS, libgomp on Linux, the Visual C++ Redistributable on Windows."
        )
    return InputError(
        f"model {name!r} cannot be imported ({type(error).__name__}: {error}). "
        "Install or repair its package."
    )


def _adapter_for(reference: str) -> type[Model]:
    """Import the class, and wrap it unless it is an adapter already."""
    found = _import_class(reference)
    if issubclass(found, Model):
        return found
    # A class can only be a torch module if its own module has imported torch.
    is_module = "torch" in sys.modules and issubclass(found, sys.modules["torch"].nn.Module)
    base: type[Model]
    if hasattr(found, "fit") and hasattr(found, "predict"):
        from qfbench.models.estimator import EstimatorAdapter  # imports scikit-learn

        base, library = EstimatorAdapter, "scikit-learn"
    elif is_module:
        from qfbench.models.network import ModuleAdapter

        base, library = ModuleAdapter, "torch"
    else:
        raise InputError(
            f"{reference} is no estimator. Name a class with `fit` and `predict`, or a subclass "
            "of torch.nn.Module."
        )
    package = reference.partition(":")[0].partition(".")[0]
    libraries = tuple({library, *packages_distributions().get(package, [])})
    attributes = {
        "__module__": base.__module__,
        "wrapped": found,
        "name": reference,
        "libraries": libraries,
    }
    return type(found.__name__, (base,), attributes)


def _import_class(reference: str) -> type:
    module_name, _, class_name = reference.partition(":")
    package = module_name.partition(".")[0]
    # Only for a module that is not installed, and last, so that the folder shadows no library.
    if package not in sys.modules and find_spec(package) is None:
        sys.path.append(str(Path.cwd()))
    try:
        module = import_module(module_name)
    except Exception as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if missing and f"{module_name}.".startswith(f"{missing}."):
            raise InputError(
                f"there is no module {missing!r} for the model {reference}. Install its package, "
                "run qfbench in the folder that holds it, or add that folder to PYTHONPATH."
            ) from error
        raise InputError(
            f"importing {module_name} failed ({type(error).__name__}: {error}). Correct it."
        ) from error
    found = getattr(module, class_name, None)
    if not isinstance(found, type):
        classes = [name for name, value in vars(module).items() if isinstance(value, type)]
        raise InputError(
            f"{module_name} has no class {class_name!r}. {suggestion(class_name, classes)}"
        )
    return found


def _read_code(spec: ModelSpec, narrow: bool) -> Code:
    """The adapter's module or package, and the user's modules that it imports. None is imported."""
    module = spec.adapter.partition(":")[0]
    top = find_spec(package := module.partition(".")[0])
    places = top and (top.submodule_search_locations or [str(top.origin)])
    home = Path(next(iter(places))).parent if places else Path.cwd()
    search_path = "" if narrow else os.environ.get("PYTHONPATH", "")
    on_path = map(Path, filter(None, search_path.split(os.pathsep)))
    roots = [root for root in (home, *on_path) if root.name not in _INSTALLED]
    is_library = (spec.needs_trust or narrow) and home not in roots
    waiting, files = [(home, path) for path in _files_of(module, home)], {}
    while waiting:
        root, path = waiting.pop()
        if (name := path.relative_to(root)).as_posix() in files:
            continue
        files[name.as_posix()] = text = path.read_bytes()
        if is_library:
            continue
        above = [root / folder / "__init__.py" for folder in name.parents[:-1]]
        waiting += [(root, file) for file in above if file.is_file() and not narrow]
        for imported in _imports(text, name.parent.parts):
            if (first := imported.partition(".")[0]) != "qfbench":
                for place in [home] if first == package else roots:
                    waiting += [(place, file) for file in _files_of(imported, place)]
    return Code(files, is_library)


def _files_of(module: str, root: Path) -> list[Path]:
    path = root.joinpath(*module.split("."))
    if (path / "__init__.py").is_file():
        return [file for file in path.rglob("*.py") if file.stem.isidentifier()]
    return [file] if (file := Path(f"{path}.py")).is_file() else []


def _meaning(code: bytes) -> bytes:
    """Its syntax tree without the docstrings, written out in one way."""
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError):  # importing it will say so
        return code
    for node in ast.walk(tree):
        documented = ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef
        if isinstance(node, documented) and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.unparse(tree).encode(errors="backslashreplace")


def _imports(code: bytes, package: Sequence[str]) -> Iterator[str]:
    """Every dotted name that could be a module which `code` imports."""
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError):  # importing it will say so
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) + 1 - node.level] if node.level else []
            parts = [*above, *filter(None, [node.module])]
            yield ".".join(parts)
            yield from (".".join([*parts, alias.name]) for alias in node.names)
