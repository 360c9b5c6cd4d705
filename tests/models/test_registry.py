import subprocess
import sys

import pytest

from qfbench.core.errors import InputError
from qfbench.models.constant import Constant
from qfbench.models.registry import ModelSpec, model_spec, model_specs
from tests.models.tables import register


def test_looking_models_up_imports_none_of_their_libraries():
    code = """
import sys
from qfbench.models.registry import model_spec, model_specs
print(len(model_specs()), model_spec("sklearn.linear_model:Ridge").needs_trust)
print(*{"torch", "numba", "sklearn", "lightgbm", "xgboost", "catboost"} & set(sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.split() == [str(len(model_specs())), "True"]


def test_looking_one_model_up_loads_the_settings_of_no_other():
    code = """
import sys
from qfbench.runs.saved_model import model_spec
model_spec("lightgbm")
print(*{"qfbench.forest.settings", "qfbench.training.settings"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


def test_an_unknown_model_names_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'lightgbm'"):
        model_spec("lightgmb")


def test_changing_a_specs_defaults_changes_no_other():
    model_spec("xgboost").defaults["n_estimators"] = 1
    assert model_spec("xgboost").defaults == {"n_estimators": 10_000, "early_stopping_rounds": 100}


def test_entry_points_add_models_and_a_broken_one_harms_no_other(tmp_path, monkeypatch):
    floor = "qfbench.models.constant:Constant"
    register(tmp_path, {"floor": floor, "lightgbm": floor, "gone": "no_such:X", "odd": "math:pi"})
    monkeypatch.syspath_prepend(tmp_path)
    assert model_spec("floor").load_class() is Constant
    assert not model_spec("floor").needs_trust
    assert model_spec("lightgbm").adapter != floor
    summaries = {spec.name: spec.summary for spec in model_specs()}
    assert "cannot be imported" in summaries["gone"]
    assert "must lead to a Model subclass" in summaries["odd"]
    with pytest.raises(InputError, match="no_such"):
        model_spec("gone")


def test_a_missing_openmp_library_is_explained(tmp_path, monkeypatch):
    (tmp_path / "needs_openmp.py").write_text("raise OSError('Library not loaded: libomp.dylib')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match="brew install libomp"):
        ModelSpec("booster", "needs_openmp:Model").load_class()
