"""The requirements for `make test-lowest` and `make test-newest`. It needs no library.

python -m tests.requirements lowest|newest [torch==VERSION]
"""

import re
import sys
import tomllib
from pathlib import Path


def lowest(project: dict) -> dict[str, str]:
    """Each dependency of the product, at the very version that it names as its least."""
    extras = [project["optional-dependencies"][name] for name in ("cluster", "rivals", "onnx")]
    lines = project["dependencies"] + [line for extra in extras for line in extra]
    bounds = (re.match(r"([\w.-]+)>=([\d.]+)", line).groups() for line in lines)
    return {name: f"{name}=={version}" for name, version in bounds}


if __name__ == "__main__":
    which, *chosen = sys.argv[1:]
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    pins = lowest(project["project"]) if which == "lowest" else {}
    pins |= {line.partition("==")[0]: line for line in chosen}
    print(*pins.values(), sep="\n")
