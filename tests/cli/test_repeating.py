"""A run's own config.yaml, and the copy of the user's source beside it."""

import shutil

import pytest

from qfbench.core.record import read_runs
from qfbench.core.yaml_files import read_yaml
from tests.project import ended
from tests.runs.tables import make_dataset

LEVEL = """
from my_number import NUMBER

class Level:
    def fit(self, X, y):
        self.level = 1 / NUMBER
    def predict(self, X):
        return [self.level] * len(X)
"""
PARAMS = {"n_estimators": 3, "learning_rate": 1e-5, "max_bin": 15}
TUNED = {
    "label": "a: 'b' #c" + "x  \\ " * 18,
    "per_dataset": {"toy": {"max_bin": 31}},
    "tuned_on": ["toy"],
}
NESTED = {"per_fold": {"toy": [{"max_bin": 7}, {"max_bin": 9}]}, "encoding": "published"}


def runs_in(folder):
    return read_runs(folder)[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("entry", "top"),
    [(TUNED, {"metric": {"regression": "mae"}, "refit": True}), (NESTED, {"folds": 2})],
    ids=["tuned", "nested"],
)
def test_its_config_repeats_that_one_run_under_its_id(cli, project, entry, top):
    model = {"model": "lightgbm", "params": PARAMS} | entry
    project.configure(model, seeds=[7], limits={"time": "1h", "memory": "3GB"}, **top)
    assert cli("train", "--config", "c.yaml").code == 0
    run = max(runs_in(project.results), key=lambda run: run.record.fold or 0)
    outcome = cli("train", "--config", run.folder / "config.yaml", "--results-dir", "again")
    assert (outcome.code, "does not repeat" in outcome.err) == (0, False)
    (again,) = runs_in(project.folder / "again")
    same = {"id", "params", "overrides", "limits", "rows", "valid", "test"}
    assert again.record.model_dump(include=same) == run.record.model_dump(include=same)
    assert read_yaml(again.folder / "config.yaml") == read_yaml(run.folder / "config.yaml")


def test_it_has_the_limit_that_a_budget_gave_and_says_when_the_rows_are_others(cli, project):
    assert cli("train", "--dataset=toy", "--model=constant", "--budget=5m").code == 0
    (run,) = runs_in(project.results)
    config = run.folder / "config.yaml"
    assert "budget" not in read_yaml(config)
    assert read_yaml(config)["limits"] == {"time": f"{run.record.limits['seconds']:g}s"}
    make_dataset(project.folder / "datasets", "toy", "regression", grouped=False)
    assert f"does not repeat run {run.record.id}" in cli("train", "--config", config).err


@pytest.mark.parametrize(
    ("command", "top", "message"),
    [
        (["train"], {"fold": 0}, "Set `folds` too"),
        (["train"], {"fold": 2, "folds": 2}, "from 0 to 1"),
        (["tune", "--trials=1"], {"fold": 0, "folds": 2}, "Remove `fold`"),
        (["train", "--trust"], {}, "leave it out"),
    ],
)
def test_an_option_that_can_have_no_effect_is_refused(cli, project, command, top, message):
    project.configure("lightgbm", **top)
    outcome = cli(*command, "--config", "c.yaml")
    assert (outcome.code, message in outcome.err) == (2, True)


@pytest.mark.slow
def test_edited_or_missing_code_is_taken_from_the_run_only_on_trust(project):
    def repeat(*flags, code):
        words = "--config", "kept/config.yaml", "--results-dir", "again", *flags
        return ended(project.start(*words), code)

    (project.folder / "my_level.py").write_text(LEVEL)
    (number := project.folder / "my_number.py").write_text("NUMBER = 4")
    project.configure("my_level:Level")
    project.finish()
    (run,) = runs_in(project.results)
    shutil.copytree(run.folder, project.folder / "kept", ignore=shutil.ignore_patterns("model"))

    number.write_text("NUMBER = 0")
    assert "has been edited since this run" in repeat(code=2)
    project.finish(code=1)
    (failed,) = (one for one in runs_in(project.results) if one.record.status == "failed")
    assert (failed.folder / "source" / "my_number.py").read_text() == "NUMBER = 0"
    assert read_yaml(failed.folder / "config.yaml")["repeats"] == failed.record.id

    repeat("--trust", code=0)
    (again,) = project.records(project.folder / "again")
    assert (again.id, again.test) == (run.record.id, run.record.test)
    (project.folder / "my_level.py").unlink()
    assert "is not here" in repeat(code=2)
