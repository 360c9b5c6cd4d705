"""Two generated tables, and ways to save them."""

import csv
import datetime
import io
import random
from dataclasses import dataclass

import numpy as np
import pandas as pd

from qfbench.core.monitor import Progress
from qfbench.data.read.new_rows import read_rows
from qfbench.data.read.options import ReadOptions
from qfbench.data.read.recipe import recipe_of
from qfbench.data.store.manifest import SPLITS
from qfbench.data.store.reader import open_dataset


@dataclass(frozen=True)
class Sample:
    names: list
    rows: list  # of Python values; None is a gap

    def frame(self):
        return pd.DataFrame(self.rows, columns=self.names)

    def text(self, separator=",", spell=str, gap="", **dialect):
        """`spell` writes one value."""
        text = io.StringIO()
        writer = csv.writer(text, delimiter=separator, lineterminator="\n", **dialect)
        writer.writerow(self.names)
        writer.writerows([gap if v is None else spell(v) for v in row] for row in self.rows)
        return text.getvalue()


def numbers():
    draw = random.Random(1)
    rows = [
        [
            round(draw.uniform(0, 9), 2),
            draw.randrange(5000),
            round(draw.uniform(500, 2e6), 2),
            None if row % 11 == 3 else round(draw.gauss(0, 3), 3),
            round(draw.uniform(10, 3000), 1),
        ]
        for row in range(40)
    ]
    return Sample(["f1", "f2", "f3", "f4", "target"], rows)


def houses(n_rows=40):
    """Text, dates, codes and gaps. The target follows `rooms`, `city` and the month of `sold`."""
    draw, start = random.Random(2), datetime.datetime(2023, 1, 1)
    rows = []
    for row in range(n_rows):
        city = draw.choice(["Zürich", "São Paulo", "New York"])
        sold, rooms = start.date() + datetime.timedelta(draw.randrange(600)), draw.randint(1, 7)
        signal = rooms + 2 * (city == "Zürich") + 2 * (sold.month > 6) + draw.gauss(0, 0.5)
        rows.append(
            [
                city,
                sold,
                start + datetime.timedelta(minutes=draw.randrange(600_000)),
                rooms,
                None if row % 9 == 2 else round(draw.uniform(20, 2500), 1),
                draw.random() < 0.5,
                draw.choice(["01234", "90210", "00501"]),
                draw.choice(["work, then; rest", 'the "best"', "it's\ntwo lines", None]),
                "dear" if signal > 5.5 else "cheap",
            ]
        )
    names = ["city", "sold", "seen at", "rooms", "größe", "garden", "zip", "note", "target"]
    return Sample(names, rows)


def save(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def column_file(path, cells, separator=","):
    """A column `x` beside a filler and a target that is each row's number."""
    rows = [[cell, number % 3, number] for number, cell in enumerate(cells)]
    return save(path, Sample(["x", "filler", "target"], rows).text(separator))


def stored(folder, name="t"):
    """All rows of the data set `name`, with the split of each, in the order of the target."""
    dataset = open_dataset(folder / "datasets", name)
    parts = [pd.read_parquet(dataset.folder / f"{s}.parquet").assign(split=s) for s in SPLITS]
    return pd.concat(parts).sort_values("target", kind="stable").reset_index(drop=True)


def as_predicted(path, dataset, **options):
    """What `predict` hands to a model."""
    how = dataset.manifest, recipe_of(dataset.manifest), ReadOptions(**options)
    batches = [rows for rows, _, _ in read_rows(path, *how, Progress())]
    return np.vstack([rows.numeric for rows in batches]), np.vstack([rows.keys for rows in batches])


def refusal(outcome):
    """The one message of a command that was given bad input."""
    assert (outcome.code, outcome.out) == (2, ""), outcome
    n_messages = outcome.err.count("\n") - outcome.err.count("\n  ")  # a line for each bad column
    assert outcome.err.startswith("error: ") and n_messages == 1, outcome.err
    return outcome.err
