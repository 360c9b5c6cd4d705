"""Which models exist. Looking one up imports neither torch nor a booster."""

from copy import deepcopy
from dataclasses import dataclass, field
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from qfbench.core.errors import InputError, is_out_of_memory, missing_extra, unknown
from qfbench.models import defaults
from qfbench.models.base import Model
from qfbench.models.own.loading import adapter_for, code_hash

ENTRY_POINT_GROUP = "qfbench.models"

_RIVALS = ("tabm", "rtdl_num_embeddings", "pytabkit", "pytorch_lightning")
_STRONG = "sized to the table and chosen on validation"
#: Each model's adapter, revision and summary. Any defaults and search space go in `defaults`.
_BUILT_IN = {
    "forest": ("forest:ForestModel", 2, "The paper's differentiable forest, with tree attention"),
    "forest-plus": (
        "forest:ForestPlusModel",
        6,
        "The forest, reworked for accuracy without tuning",
    ),
    "node": ("forest:NodeModel", 3, "Neural oblivious decision ensembles"),
    "mgbdt": ("boosters.mgbdt:Mgbdt", 2, "Layers of boosted trees, trained by target propagation"),
    "lightgbm": ("boosters.lightgbm:LightGbm", 2, "LightGBM, stopped on validation"),
    "xgboost": ("boosters.xgboost:XgBoost", 2, "XGBoost, stopped on validation"),
    "catboost": ("boosters.catboost:CatBoost", 2, "CatBoost, stopped on validation"),
    "lightgbm-strong": ("boosters.lightgbm:LightGbmStrong", 2, f"LightGBM, {_STRONG}"),
    "xgboost-strong": ("boosters.xgboost:XgBoostStrong", 2, f"XGBoost, {_STRONG}"),
    "catboost-strong": ("boosters.catboost:CatBoostStrong", 2, f"CatBoost, {_STRONG}"),
    "mlp": ("neural.network:MlpModel", 2, "An MLP over piecewise-linear embeddings"),
    "tabm": ("neural.tabm:TabmModel", 2, "TabM: 32 MLPs that share most of their weights"),
    "realmlp": ("neural.realmlp:RealMlp", 2, "RealMLP, with pytabkit's tuned defaults"),
    "constant": ("constant:Constant", 1, "The floor: the mean, or the commonest class"),
}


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

    def source(self) -> str | None:
        """A hash that changes when a user edits the model. Ours have their `revision` for that."""
        return None if self.is_ours else code_hash(self.adapter.partition(":")[0])

    def load_class(self) -> type[Model]:
        """Import the adapter, and with it the model's library."""
        if self.needs_trust:
            return adapter_for(self.name)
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
    params, space = deepcopy((defaults.PARAMETERS.get(name, {}), defaults.SPACES.get(name, {})))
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
