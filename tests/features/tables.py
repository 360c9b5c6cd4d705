"""Generated tables whose rows come in groups or in time order, split as such tables are."""

from dataclasses import replace

import numpy as np

from qfbench.core.table import MemoryTable, Rows, Schema
from qfbench.task.columns import category_keys


def keys_of(*columns):
    return np.column_stack([category_keys(column.astype(str)) for column in columns])


def undeclared(table):
    return replace(table, rows=replace(table.rows, group=None, time=None))


def in_groups(extra=None, *, n_groups=600, size=20, seed=0, effect=0.0):
    """Train, valid and test. Each group has a level that no feature tells, but for an `effect`.

    `extra` is a further column that is constant within each group: a `number` or an `id` of its
    own, or a `code` or a `category` that about three groups share.
    """
    random = np.random.default_rng(seed)
    group = random.permutation(np.arange(n_groups * size) // size)
    numeric, colour = random.normal(size=(len(group), 2)), random.integers(0, 4, len(group))
    target = numeric[:, 0] + np.abs(numeric[:, 1]) + colour / 2 + random.normal(size=len(group)) / 2
    target += 0.7 * random.normal(size=n_groups)[group]
    own = random.normal(size=n_groups)
    if extra in ("code", "category"):
        own = np.floor(random.random(n_groups) * n_groups / 3)
    target += effect * (own / own.std())[group]
    schema, categories = Schema("regression", ("a", "b"), ("colour",)), [colour]
    if extra in ("number", "code"):
        schema = replace(schema, numeric=("a", "b", "extra"))
        numeric = np.column_stack([numeric, own[group]])
    elif extra:
        schema = replace(schema, categorical=("colour", "extra"))
        categories.append(own[group])
    rows = Rows(numeric.astype(np.float32), keys_of(*categories), target, group=group)
    parts = np.array([0, 0, 0, 1, 2])[group % 5]
    return [MemoryTable(schema, rows.take(parts == part), 3000) for part in range(3)]


def in_time(n_rows=10_000, *, trend=0.0, seed=0):
    """Train, valid and test, over 500 days. Each day and each of 60 shops has its own level."""
    random = np.random.default_rng(seed)
    day, shop, x = (
        random.integers(0, 500, n_rows),
        random.integers(0, 60, n_rows),
        random.normal(size=n_rows),
    )
    target = x + random.normal(size=60)[shop] + random.normal(size=500)[day] + trend * day / 500
    numeric = np.column_stack([x, day]).astype(np.float32)
    rows = Rows(numeric, keys_of(shop), target, time=day.astype(float))
    schema, parts = Schema("regression", ("x", "day"), ("shop",)), np.digitize(day, [300, 400])
    return [MemoryTable(schema, rows.take(parts == part), 3000) for part in range(3)]


SCHEMA = Schema("regression", ("noise", "hour"), ("from", "idle", "to"))


def timetable(n_rows=20_000, seed=0):
    """Each route has its own effect in each of four parts of the day. Its ids have a little too."""
    effects = np.random.default_rng(99).standard_normal((20, 20, 4))
    random = np.random.default_rng(seed)
    ids, numeric = random.integers(0, 20, (n_rows, 3)), random.random((n_rows, 2), np.float32)
    target = effects[ids[:, 0], ids[:, 2], (numeric[:, 1] * 4).astype(int)]
    keys = np.column_stack([category_keys(column.astype(str)) for column in ids.T])
    rows = Rows(numeric, keys, target + 0.1 * random.standard_normal(n_rows))
    return MemoryTable(SCHEMA, rows, 7000)
