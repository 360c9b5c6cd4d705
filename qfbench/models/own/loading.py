"""A user's own class, named as "package.module:Class": its adapter, and a hash of its code."""

import ast
import hashlib
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from pathlib import Path

from qfbench.core.errors import InputError, suggestion
from qfbench.models.base import Model

_INSTALLED = {"site-packages", "dist-packages"}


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


def code_hash(module: str) -> str | None:
    """Of a module, or all of a package. Nothing is imported. None if no code is found.

    Unless it is installed, the hash also covers what it imports from the folder that it lies in.
    """
    top = find_spec(module.partition(".")[0])
    places = top and (top.submodule_search_locations or [str(top.origin)])
    root = Path(next(iter(places))).parent if places else Path.cwd()
    waiting, texts = _files_of(module, root), {}
    while waiting:
        if (path := waiting.pop()) not in texts:
            texts[path] = path.read_bytes()
            if root.name not in _INSTALLED:
                names = _imports(texts[path], path.relative_to(root).parent.parts)
                waiting += [file for name in names for file in _files_of(name, root)]
    digest = hashlib.sha256()
    for path in sorted(texts):
        digest.update(b"\n".join(texts[path].splitlines()))  # git may change the lines' ends
    return digest.hexdigest()[:16] if texts else None


def _files_of(module: str, root: Path) -> list[Path]:
    path = root.joinpath(*module.split("."))
    if (path / "__init__.py").is_file():
        return [file for file in path.rglob("*.py") if file.stem.isidentifier()]
    return [file] if (file := Path(f"{path}.py")).is_file() else []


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
