"""The import rules of docs/architecture.md, and the links between the pages."""

import ast
import re
import subprocess
import sys
import tomllib
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
#: The diagram's arrows. A package may also import whatever these import.
IMPORTS = {
    "core": [],
    "kernels": [],
    "task": ["core"],
    "data": ["task"],
    "report": ["task"],
    "features": ["task", "kernels"],
    "training": ["features"],
    "forest": ["training"],
    "models": ["forest"],
    "runs": ["models", "data"],
    "serving": ["runs"],
    "cli": ["serving", "report"],
}
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("results/published/*.md")]


@cache
def nodes_of(path):
    return list(ast.walk(ast.parse(path.read_text("utf-8"))))


def names_imported(nodes):
    imported = set()
    for node in nodes:
        if isinstance(node, ast.ImportFrom | ast.Import):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {prefix + alias.name for alias in node.names}
    return imported


def imported_by(folder):
    """The dotted names that the files in `folder` import, at the top or inside a function."""
    return names_imported(node for path in (ROOT / folder).rglob("*.py") for node in nodes_of(path))


def libraries_of(folder):
    return {name.partition(".")[0] for name in imported_by(folder)}


def reachable_from(package):
    return {package}.union(*map(reachable_from, IMPORTS[package]))


@pytest.mark.parametrize(
    "package", [path.parent.name for path in ROOT.glob("qfbench/*/__init__.py")]
)
def test_imports_point_one_way(package):
    ours = {name for name in imported_by(f"qfbench/{package}") if name.startswith("qfbench.")}
    assert {name.split(".")[1] for name in ours} - {"__version__"} <= reachable_from(package)


def module_graph(folder, statements):
    """For each module in `folder`, the modules of qfbench that `statements(path)` import."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in ROOT.glob("qfbench/**/*.py")
    }
    return {
        module: {
            name if name in paths else name.rpartition(".")[0]
            for name in names_imported(statements(path))
            if name.startswith("qfbench.")
        }
        for module, path in paths.items()
        if path.is_relative_to(ROOT / folder)
    }


def test_no_modules_import_each_other_as_they_load():
    graph = module_graph("qfbench", lambda path: nodes_of(path)[0].body)
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)  # or a CycleError


def test_the_forest_has_no_circle_even_inside_functions_or_for_types():
    graph = module_graph("qfbench/forest", nodes_of)
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("qfbench.forest.backends.base") < order.index("qfbench.forest.trees")


def test_back_ends_know_the_equations_and_not_the_modules():
    imported = set().union(*module_graph("qfbench/forest/backends", nodes_of).values())
    of_forest = {name.split(".")[2] for name in imported if name.startswith("qfbench.forest.")}
    assert of_forest == {"backends", "equations"}


def test_features_load_no_torch():
    modules = [f"qfbench.features.{path.stem}" for path in ROOT.glob("qfbench/features/[!_]*.py")]
    script = f"import sys, {', '.join(modules)}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


@pytest.mark.parametrize("folder", ["benchmarks", "studies", "examples"])
def test_scripts_import_nothing_from_the_tests(folder):
    assert "tests" not in libraries_of(folder)


def test_the_dependencies_are_what_the_source_imports():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [project["optional-dependencies"][name] for name in ("cluster", "rivals", "onnx")]
    requirements = project["dependencies"] + [line for extra in extras for line in extra]
    declared = {re.split("[<>=]", line)[0].replace("-", "_") for line in requirements}
    names = {"sklearn": "scikit_learn", "ruamel": "ruamel.yaml", "pydantic_core": "pydantic"}
    libraries = libraries_of("qfbench") - {"qfbench", *sys.stdlib_module_names}
    libraries.add("skops")  # imported by its name, in models/estimator.py
    libraries.add("onnxscript")  # torch's exporter imports it
    libraries.add("pytorch_lightning")  # pytabkit imports it, or `lightning` if that is there
    libraries.remove("triton")  # it comes with torch's CUDA build
    assert {names.get(library, library) for library in libraries} == declared


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_between_pages_leads_somewhere():
    broken = []
    for page in PAGES:
        prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []
