"""From "package.module:Class" to an adapter."""

import sys
from importlib import import_module
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from pathlib import Path

from qfbench.core.errors import InputError, suggestion
from qfbench.models.base import Model


def adapter_for(reference: str) -> type[Model]:
    """Import the class, and wrap it unless it is an adapter already."""
    found = _import_class(reference)
    if issubclass(found, Model):
        return found
    # A class can only be a torch module if its own module has imported torch.
    is_module = "torch" in sys.modules and issubclass(found, sys.modules["torch"].nn.Module)
    base: type[Model]
    if hasattr(found, "fit") and hasattr(found, "predict"):
        from qfbench.models.own.estimator import EstimatorAdapter  # imports scikit-learn

        base, library = EstimatorAdapter, "scikit-learn"
    elif is_module:
        from qfbench.models.own.module import ModuleAdapter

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
