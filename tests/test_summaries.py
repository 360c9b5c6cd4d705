"""The figures that head the pages in results/published/, on cases worked by hand."""

from types import SimpleNamespace

import numpy as np

from studies.summaries import (
    against,
    against_best_booster,
    against_by_seed,
    steps_taken,
    time_to_strong_score,
)
from tests.made_up_runs import add_run


def runs_of(errors):
    """By label and table, each seed's test error. Only seed 0 had the machine alone."""
    return [
        SimpleNamespace(
            record=SimpleNamespace(
                label=label,
                dataset=name,
                metric={"r": "rmse", "u": "auc"}.get(name, "mse"),
                test=error,
                valid=1 / error,
                train_seconds=10 * error,
                best_step=100 * error,
                steps=1000 * error,
                environment=SimpleNamespace(shared=seed > 0),
            )
        )
        for label, tables in errors.items()
        for name, seeds in tables.items()
        for seed, error in enumerate(seeds)
    ]


def test_the_best_booster_is_chosen_for_each_table_by_its_mean():
    errors = {
        "lightgbm": {"a": [3, 5], "b": [9, 9], "c": [7, 7]},
        "xgboost": {"a": [1, 9], "b": [2, 2], "c": [8, 8]},
        "catboost": {"a": [6, 6], "b": [3, 3], "c": [5, 5]},
        "forest-plus": {"a": [0.2, 0.3], "b": [5, 3], "c": [5, 5]},
    }
    text = against_best_booster(runs_of(errors))
    assert "Geometric mean 0.500; ahead on 1 of 3; worst b, at 2.000." in text
    assert "| a | lightgbm | 4 | 0.25 | 0.062 | 2 | 30 | 0.1 |" in text
    assert "| c | catboost | 5 | 5 | 1.000 | 50 | 50 |" in text


def test_auc_and_rmse_are_compared_as_errors():
    errors = {"lightgbm": {"r": [2], "u": [0.6]}, "xgboost": {"r": [3], "u": [0.8]}}
    text = against_best_booster(runs_of(errors | {"forest-plus": {"r": [1], "u": [0.9]}}), False)
    assert "| r | lightgbm | 4 | 1 | 0.250 |\n| u | xgboost | 0.2 | 0.1 | 0.500 |\n" in text


def test_an_ablation_reads_the_validation_scores():
    runs = runs_of({"whole": {"a": [2], "b": [8]}, "without": {"a": [1], "b": [1]}})
    assert "| without | 2.000 | 8.000 | 4.000 |" in against("whole", "valid")(runs)


def test_the_kept_step_stands_beside_the_last():
    assert "| node | 200 of 2,000 | 100 of 1,000 |" in steps_taken(
        runs_of({"node": {"b": [1], "a": [2]}})
    )


def test_a_ratio_has_an_interval_over_the_seeds():
    """The logarithms differ by 1 with a standard error of (2/3) ** 0.5, and t is 2.776."""
    runs = runs_of({"plain": {"a": np.exp([0, 1, 2])}, "other": {"a": np.exp([1, 2, 3])}})
    assert "| other | 2.718 (0.282 to 26.231) |" in against_by_seed("plain")(runs)


def test_the_time_to_a_strong_boosters_score_counts_a_miss(tmp_path):
    curves = {
        "forest-plus": [9, 2.0, 1.8],
        "lightgbm-strong": [3, 1.5, 1],
        "xgboost-strong": [3, 2, 1.5],
        "constant": [3],
    }
    sampled = {"test": 0.9, "params": {"validation_rows": 100}, "best_step": 3}
    runs = [
        add_run(tmp_path, "t", label, **(sampled if "forest" in label else {"test": curve[-1]}))
        for label, curve in curves.items()
    ]
    for run, curve in zip(runs, curves.values(), strict=True):
        lines = (f"{step},{10 * step},{score}\n" for step, score in enumerate(curve, 1))
        (run.folder / "curve.csv").write_text("step,seconds,valid\n" + "".join(lines))
    assert "| t | 1.04 | 20.0 | 30.0 | never | 1.0 |" in time_to_strong_score(runs)
