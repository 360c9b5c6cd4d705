"""What `import` makes of classes: the positive one, the default metric, and their groups."""

import numpy as np
import pandas as pd
import pytest

from qfbench.core.table import Rows, chunks
from qfbench.data.store.manifest import SPLITS
from qfbench.data.store.reader import open_dataset


@pytest.fixture
def imported(cli, tmp_path):
    """The summary by its headings, and each split's rows. The feature `row` is a row's number."""

    def run(target, *flags, **columns):
        frame = pd.DataFrame({"row": range(len(target)), **columns, "y": target})
        frame.to_csv("t.csv", index=False)
        flags = "--numeric", "row", "--force", *flags
        outcome = cli("import", "t.csv", "--name", "t", "--target", "y", *flags)
        assert outcome.code == 0, outcome.err
        dataset = open_dataset(tmp_path / "datasets", "t")
        splits = [Rows.join([rows for _, rows in chunks(dataset.split(name))]) for name in SPLITS]
        for rows in splits:
            written = [str(target[int(row)]).lower() for row in rows.numeric[:, 0]]
            assert [dataset.schema.classes[int(x)].lower() for x in rows.target] == written
        return dict(line.split(maxsplit=1) for line in outcome.out.splitlines()), splits

    return run


@pytest.mark.parametrize(
    ("rare", "common", "flags", "positive"),
    [
        ("fraud", "legit", [], "fraud"),
        ("spam", "ham", [], "spam"),
        ("no", "YES", [], "YES"),
        ("FALSE", "TRUE", [], "TRUE"),
        (2, 1, [], "1"),
        (2, 4, [], "2"),
        ("fraud", "legit", ["--positive", "legit"], "legit"),
        ("FALSE", "TRUE", ["--positive", "FALSE"], "FALSE"),
    ],
)
def test_the_positive_class(imported, rare, common, flags, positive):
    summary, splits = imported([rare] * 10 + [common] * 40, *flags)
    assert summary["positive"] == positive
    assert splits[0].target.mean() == (0.2 if positive == str(rare) else 0.8)


def test_the_training_rows_alone_decide_which_class_is_rarer(imported):
    target = ["a"] * 20 + ["b"] * 40 + ["a"] * 40
    assert imported(target, "--time", "row")[0]["positive"] == "a"


def test_the_positive_class_moves_no_row_to_another_split(imported):
    one, other = (imported(list("aab" * 20), "--positive", name)[1] for name in "ab")
    assert one[2].numeric.tolist() == other[2].numeric.tolist()


@pytest.mark.parametrize(("target", "words"), [("abab", "unknown --positive"), ("abcc", "two")])
def test_a_positive_class_must_be_one_of_two(cli, target, words):
    pd.DataFrame({"x": np.arange(20) / 2, "y": list(target * 5)}).to_csv("t.csv", index=False)
    outcome = cli("import", "t.csv", "--name", "t", "--target", "y", "--positive", "c")
    assert outcome.code == 2 and words in outcome.err


@pytest.mark.parametrize(
    ("counts", "weight", "metric"),
    [
        ([90, 10], 1, "log_loss"),
        ([85, 15], 1, "error"),
        ([90, 5, 5], 1, "log_loss"),
        ([90, 10], 9, "error"),
        ([50, 50], 0.1, "log_loss"),
    ],
)
def test_the_default_metric_follows_the_commonest_class(imported, counts, weight, metric):
    target = np.repeat(list("abc")[: len(counts)], counts)
    summary, _ = imported(target, "--weight", "w", w=np.where(target == "b", weight, 1))
    assert summary["metric"] == metric


@pytest.mark.parametrize("first", [0, 10, 20])
def test_each_split_gets_groups_of_a_rare_class(imported, first):
    group = np.arange(200) // 5
    target = ((group >= first) & (group < first + 3)).astype(int)
    _, splits = imported(target, "--group", "g", g=group)
    assert [rows.target.sum() for rows in splits] == [5, 5, 5]
    assert sum(len(set(rows.group)) for rows in splits) == 40
