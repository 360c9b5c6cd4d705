"""A real table with text, dates and gaps goes through every command without preparation."""

import json

import numpy as np
import pandas as pd
import pytest

from qfbench.core.record import EXPLANATION
from tests.runs.trained import train


@pytest.mark.slow
def test_flights_from_import_to_explain(cli, real_data, tmp_path):
    path = real_data / "raw" / "flights" / "flights.csv.zip"
    flights = pd.read_csv(path)
    known = flights.arr_delay.notna()

    imported = cli("import", path, "--name", "flights", "--target", "arr_delay")
    assert f"dropped {(~known).sum():,} rows without a target" in imported.err
    assert "4: carrier, tailnum, origin, dest" in imported.out and "1: time_hour" in imported.out
    assert "warning" not in imported.err

    floor = train(tmp_path, "flights", "constant").record.test
    assert floor == pytest.approx(flights.arr_delay.var(), rel=0.1)
    for model in ("lightgbm", "forest"):
        run = train(tmp_path, "flights", model, *["--set=max_steps=1000"] * (model == "forest"))
        assert run.record.test < floor / 2
        assert model in cli("compare").out

        assert cli("predict", run.record.id, path, "-o", "delays.csv").code == 0
        delays = pd.read_csv("delays.csv").prediction
        assert len(delays) == len(flights) and np.isfinite(delays).all()
        error = ((delays - flights.arr_delay)[known] ** 2).mean()
        assert error == pytest.approx(run.record.test, rel=0.2)

        assert cli("explain", run.record.id).code == 0
        importances = json.loads((run.folder / EXPLANATION).read_text())["importances"]
        assert importances[0]["feature"] == "dep_delay"
