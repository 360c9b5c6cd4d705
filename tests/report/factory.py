"""The files that figures are drawn from, made up for the runs of `tests.made_up_runs`."""

import numpy as np

from qfbench.core import record as files
from qfbench.core.explanation import (
    Explanation,
    ForestView,
    Gate,
    Importance,
    TreeDrawing,
    TreeWeight,
)


def add_traces(run):
    """A learning curve that falls to the run's score, and a memory trace that rises to its peak."""
    record = run.record
    share = np.linspace(0.01, 1, 300)
    seconds = share * (record.train_seconds or 5)
    valid = (record.valid or 1) * (1 + np.exp(-12 * share) + 0.05 * (share - 0.7) ** 2)
    memory = (record.peak_memory_mb or 900) * np.minimum(1, 0.2 + 6 * share)
    for name, header, columns in (
        (files.CURVE, "step,seconds,valid", [np.arange(1, 301), seconds, valid]),
        (files.MEMORY, "seconds,memory_mb", [seconds, memory]),
    ):
        np.savetxt(run.folder / name, np.transpose(columns), "%g", ",", header=header, comments="")
    return run


def add_explanation(run, features=("carat", "depth", "clarity=VS1", "table"), depth=3):
    """With a `depth`, that of a forest."""
    random = np.random.default_rng(0)
    importances = [
        Importance(feature=name, mean=0.3 / rank**2, std=0.004)
        for rank, name in enumerate(features, 1)
    ]
    attention = [
        TreeWeight(tree=tree, mean=mean, std=0.1, low=mean * 0.8, high=mean * 1.15)
        for tree, mean in enumerate(random.uniform(0.3, 1.7, 256))
    ]
    gates = [
        Gate(
            features=[(str(name), random.normal()) for name in random.permutation(features)[:3]],
            threshold=random.normal(),
            share=random.uniform(0.5, 1),
        )
        for _ in range(2**depth - 1)
    ]
    tree = TreeDrawing(tree=7, gates=gates, leaves=random.normal(size=(2**depth, 1)).tolist())
    forest = ForestView(attention=attention, tree=tree) if depth else None
    explanation = Explanation(
        metric=run.record.metric, rows=500, importances=importances, forest=forest
    )
    (run.folder / files.EXPLANATION).write_text(explanation.model_dump_json())
    return run
