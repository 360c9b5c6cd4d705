"""The `project` fixture: a folder with a toy data set and the scripted model."""

import json
import os
from contextlib import suppress

import pytest

from tests.project import Project
from tests.runs.adapters import register
from tests.runs.tables import make_dataset


class ScriptedProject(Project):
    def __init__(self, folder):
        super().__init__(folder, "toy")
        self.paths = register(folder / "plugins")
        self.variables["PYTHONPATH"] = os.pathsep.join(self.paths)
        self.variables["SCRIPTED_DIARY"] = str(folder / "diary.jsonl")
        make_dataset(folder / "datasets", "toy", "regression", grouped=True)

    def configure(self, *models, **top):
        """A dict without `model` is the scripted model's parameters."""
        entries = [
            one
            if isinstance(one, str) or "model" in one
            else {"model": "scripted", "label": one.get("fault", "scripted"), "params": one}
            for one in models
        ]
        super().configure(*entries, **top)

    def diary(self, what):
        with suppress(FileNotFoundError):
            lines = (self.folder / "diary.jsonl").read_text().split("\n")[:-1]
            return [entry for entry in map(json.loads, lines) if entry["what"] == what]
        return []


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Also serves the `cli` fixture, which runs a command in the test's own process."""
    made = ScriptedProject(tmp_path)
    for path in made.paths:
        monkeypatch.syspath_prepend(path)
    for name, value in made.variables.items():
        monkeypatch.setenv(name, value)
    yield made
    made.close()
