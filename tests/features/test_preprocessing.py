import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from qfbench.core.table import MemoryTable, Rows, Schema
from qfbench.features.plan import FeaturePlan, first_rows
from qfbench.features.preprocessing import Preprocessor
from tests.features.tables import timetable


def numeric_table(chunk_rows=1000, **columns):
    values = np.column_stack([*columns.values()]).astype(np.float32)
    rows = Rows(values, np.empty((len(values), 0), np.uint64), np.arange(len(values), dtype=float))
    return MemoryTable(Schema("regression", tuple(columns)), rows, chunk_rows)


def fitted(table):
    return Preprocessor.fit(table, first_rows(table), FeaturePlan(), "leak-free", 0)


def test_a_skewed_column_gets_the_normal_scores_of_its_ranks():
    values = np.random.default_rng(0).lognormal(0, 2, 5000)
    table = numeric_table(x=values)
    expected = stats.norm.ppf((stats.rankdata(values) - 0.5) / 5000)
    inner = np.abs(expected) < 2
    assert fitted(table).transform(table.rows, 2)[inner, 0] == pytest.approx(
        expected[inner], abs=0.02
    )


def test_ties_missing_values_constants_and_infinities():
    table = numeric_table(
        tied=[0, 0, 0, 1],
        same=[7] * 4,
        empty=[np.nan] * 4,
        patchy=[np.nan, 1, 2, np.nan],
        wild=[-np.inf, -3e38, 3e38, np.inf],
    )
    preprocessor = fitted(table)
    assert preprocessor.names == ["tied", "patchy", "wild", "patchy (missing)"]
    new = numeric_table(a=[0.5, np.inf], b=[0, 0], c=[1, 1], d=[np.nan, -np.inf], e=[0, np.inf])
    low, high = stats.norm.ppf([3 / 8, 7 / 8])
    expected = [[(low + high) / 2, 0, 0, 1], [high, stats.norm.ppf(1 / 4), high, 0]]
    assert preprocessor.transform(new.rows, 1) == pytest.approx(np.array(expected), abs=1e-6)


def test_ranks_by_value_leave_room_beside_a_common_value():
    table = numeric_table(x=[0] * 97 + [1, 5, 9], even=[0] * 50 + [1] * 47 + [2, 3, 4])
    preprocessor = Preprocessor.fit(
        table, first_rows(table), FeaturePlan(), "leak-free", 0, by_value=True
    )
    shares = (np.array([0.485, 0.975, 0.985, 0.995]) + np.array([1, 3, 5, 7]) / 8) / 2
    found = preprocessor.transform(table.rows, 1)[-4:]
    assert found[:, 0] == pytest.approx(stats.norm.ppf(shares), abs=1e-6)
    assert found[:, 1] == pytest.approx(stats.norm.ppf([0.735, 0.975, 0.985, 0.995]), abs=1e-6)


def test_the_sample_is_bounded():
    assert len(first_rows(numeric_table(30_000, x=np.zeros(250_000)))) == 100_000


def test_subnormal_numbers_count_as_zero():
    table = numeric_table(x=[-1, -1e-42, 0, 1e-40, 1])
    low, *zeros, high = fitted(table).transform(table.rows, 1)[:, 0]
    assert low < zeros[0] == zeros[1] == zeros[2] < high


def test_preprocessing_imports_no_torch():
    code = "import sys, qfbench.features.preprocessing; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_training_rows_are_encoded_alike_in_any_company():
    table = timetable(25_000)
    preprocessor = fitted(table)
    whole = preprocessor.transform(table.rows, 1, 0)
    last = preprocessor.transform(table.rows.take(slice(24_990, None)), 1, 24_990)
    assert np.array_equal(whole[24_990:], last)
    assert not np.array_equal(last, preprocessor.transform(table.rows, 1)[24_990:])
