"""A hash of a user's source, found without importing any of it."""

import ast
import hashlib
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

_INSTALLED = {"site-packages", "dist-packages"}


def source_hash(module: str) -> str | None:
    """Of a module, or all of a package. None if there is no source to be found.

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


def _imports(source: bytes, package: Sequence[str]) -> Iterator[str]:
    """Every dotted name that could be a module which `source` imports."""
    try:
        tree = ast.parse(source)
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
