import numpy as np
import pandas as pd
import pytest

from qfbench.data.store.reader import open_dataset
from tests.data.read.conftest import run_import  # noqa: F401
from tests.data.read.tables import Sample, houses, refusal, save, stored

# ruff: noqa: F811


@pytest.fixture
def table(tmp_path):
    def write(name="t.csv", **columns):
        pd.DataFrame(columns).to_csv(tmp_path / name, index=False)
        return name

    return write


def noise(n_rows, seed=0):
    return np.random.default_rng(seed).normal(size=n_rows)


def test_it_says_what_it_understood(run_import, tmp_path):
    frame = houses().frame().assign(nothing=None, secret=1)
    frame.loc[:2, "target"] = None
    frame.to_csv(tmp_path / "t.csv")
    outcome = run_import("t.csv", "--drop", "secret")
    assert [" ".join(line.split()) for line in outcome.out.splitlines()[:-1]] == [
        "Imported t",
        "task binary, target 'target', 2 classes",
        "classes cheap (54.1%), dear (45.9%)",
        "positive dear",
        "metric error",
        "rows 37: 22 train, 8 valid, 7 test; split at random within each class",
        "numeric 2: rooms, größe",
        "true/false 1: garden",
        "categorical 3: city, zip, note",
        "dates 2: sold, seen at",
        "dropped column_1 (an unnamed index), secret (--drop), nothing (empty)",
        "encoding utf-8",
    ]
    assert "dropped 3 rows without a target" in outcome.err
    assert "warning" not in outcome.err


def test_the_summary_names_each_files_encoding_where_they_differ(run_import, tmp_path):
    save(tmp_path / "a.csv", houses().text())
    save(tmp_path / "b.csv", houses(9).text().encode("utf-16"))
    assert "utf-8 (a.csv), utf-16 (b.csv)" in run_import("a.csv", "--test", "b.csv").out
    houses().frame().to_parquet(tmp_path / "t.parquet")
    outcome = run_import("t.parquet", "--force")
    assert outcome.code == 0 and "encoding" not in outcome.out


@pytest.mark.parametrize(
    ("values", "flags", "task", "classes"),
    [
        (["1", "-1", "1.0"], [], "binary", ("-1", "1")),
        (["TRUE", "false"], [], "binary", ("false", "true")),
        (["0"] * 9 + ["yes"], [], "binary", ("0", "yes")),
        (["50K", "9K"], [], "binary", ("50K", "9K")),
        (["b", "a", "None"], [], "multiclass", ("None", "a", "b")),
        (["NA", "EU", "APAC"], [], "multiclass", ("APAC", "EU", "NA")),
        (["yes", "no", "NA"], ["--missing", "NA"], "binary", ("no", "yes")),
        (["yes", "no", "N/A"], ["--not-missing", "N/A"], "multiclass", ("N/A", "no", "yes")),
        (["yes", "no", "N/A"], ["--not-missing", "N/A"], "multiclass", ("N/A", "no", "yes")),
        (["10", "9", "2.0"], ["--task", "multiclass"], "multiclass", ("2", "9", "10")),
        (["1", "2", "3", "inf"], [], "regression", ()),
        (["0", "1"], ["--task", "regression"], "regression", ()),
    ],
)
def test_the_task_and_the_classes(run_import, table, tmp_path, values, flags, task, classes):
    target = values * 6
    assert (
        run_import(table(row=range(len(target)), target=target), "--numeric=row", *flags).code == 0
    )
    schema, rows = open_dataset(tmp_path / "datasets", "t").schema, stored(tmp_path)
    assert (schema.task, schema.classes) == (task, classes)
    for row, value in zip(rows.row.astype(int), rows.target, strict=True):
        label = classes[value] if classes else value
        assert str(label).lower() == target[row].lower() or float(label) == float(target[row])


def test_classes_are_split_in_proportion(run_import, table, tmp_path):
    run_import(table(x=noise(100), target=["a"] * 90 + ["b"] * 10))
    assert stored(tmp_path).query("target == 1").split.value_counts().to_dict() == {
        "train": 6,
        "valid": 2,
        "test": 2,
    }


def test_given_splits_keep_their_rows_in_order(run_import, table, tmp_path):
    test = Sample(["Target", "extra", "x"], [[n, "e", f"{n},5"] for n in (9, 7, 8)]).text(";")
    main = table(x=noise(10), target=noise(10, 1))
    assert run_import(main, "--test", save(tmp_path / "test.csv", test)).code == 0
    dataset = open_dataset(tmp_path / "datasets", "t")
    assert [file.rows for file in dataset.manifest.splits.values()] == [8, 2, 3]
    rows = dataset.split("test").chunk(0)
    assert (rows.target.tolist(), rows.numeric[:, 0].tolist()) == ([9, 7, 8], [9.5, 7.5, 8.5])


def test_no_group_is_in_two_splits(run_import, table, tmp_path):
    patients = np.random.default_rng(0).integers(0, 30, 200)
    path = table(patient=[f"p{n}" for n in patients], x=noise(200), target=np.arange(200))
    assert "patient (names the groups)" in run_import(path, "--group", "patient").out
    rows = stored(tmp_path).assign(patient=patients)
    assert rows.groupby("patient").split.nunique().max() == 1
    assert rows.groupby("group").patient.nunique().max() == 1
    assert 100 < (rows.split == "train").sum() < 140


def test_groups_that_two_files_share_are_refused(run_import, table):
    main = table(g=list("abcde") * 2, x=noise(10), target=noise(10))
    test = table("test.csv", g=list("ez"), x=[1, 2], target=[1, 2])
    message = refusal(run_import(main, "--test", test, "--group", "g"))
    assert "train and test files share 1 group" in message and "leave out --group" in message


@pytest.mark.parametrize("as_dates", [False, True])
def test_time_trains_on_the_past_and_keeps_a_moment_whole(run_import, table, tmp_path, as_dates):
    days = np.random.default_rng(0).integers(-20, 20, 200)
    when = pd.to_datetime(days, unit="D").strftime("%d/%m/%Y") if as_dates else days
    path = table(when=[*when, None], x=noise(201), target=np.arange(201))
    outcome = run_import(path, "--time", "when", "--drop", "when")
    assert "dropped 1 row without a value for --time" in outcome.err
    rows = stored(tmp_path)
    span = rows.assign(day=days).groupby("split").day.agg(["min", "max", "size"]).T
    assert span.train["max"] < span.valid["min"] and span.valid["max"] < span.test["min"]
    assert abs(span.test["size"] - 40) < 8 and list(rows) == ["x", "target", "row_time", "split"]
    first = span.test["min"]
    shown = (pd.Timestamp(0) + pd.Timedelta(days=first)).date() if as_dates else first
    assert f", test {shown} to " in outcome.out


def test_with_groups_and_time_neither_leaks(run_import, table, tmp_path):
    random = np.random.default_rng(0)
    patient = np.arange(600) // 3
    day = patient + random.integers(0, 12, 600)
    path = table(patient=patient, day=day, x=noise(600), target=np.arange(600))
    outcome = run_import(path, "--group", "patient", "--time", "day")
    rows = stored(tmp_path)
    assert f"left out {600 - len(rows)} rows whose group" in outcome.err and 570 < len(rows) < 600
    assert rows.groupby("group").split.nunique().max() == 1
    span = rows.groupby("split").day.agg(["min", "max"]).T
    assert span.train["max"] < span.valid["min"] and span.valid["max"] < span.test["min"]
    assert (rows.split == "train").sum() == (day <= span.train["max"]).sum()


def test_groups_that_last_throughout_cannot_be_split_by_time(run_import, table):
    path = table(shop=np.arange(100) % 4, day=np.arange(100), x=noise(100), target=noise(100, 1))
    message = refusal(run_import(path, "--group", "shop", "--time", "day"))
    assert "leave out --time" in message and "leave out --group" in message


def test_a_libsvm_file_keeps_its_groups_under_time_until_they_are_dropped(run_import, tmp_path):
    lines = [f"{y:.3f} qid:{n % 4} 1:{n} 2:{n % 7}\n" for n, y in enumerate(noise(100))]
    path = save(tmp_path / "t.svm", "".join(lines))
    assert "--drop qid" in refusal(run_import(path, "--time", "f1"))
    assert run_import(path, "--time", "f1", "--drop", "qid").code == 0


def test_a_file_of_test_rows_that_are_not_the_latest_is_refused(run_import, table, tmp_path):
    main = table(day=range(10), x=noise(10), target=noise(10, 1))
    late, early = (table(f"{d}.csv", day=[d, None], x=[1, 2], target=[1, 2]) for d in (20, 3))
    assert run_import(main, "--test", late, "--time", "day").code == 0
    outcome = run_import(main, "--test", early, "--time", "day", "--force")
    assert "rows are later than" in refusal(outcome) and stored(tmp_path).day.max() == 20


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--time", "day"], "begins after the training period"),
        (["--group", "site"], "occurs in too few groups"),
        (["--test", "test.csv"], "is not in test.csv"),
    ],
)
def test_a_class_that_a_split_lacks_is_given_its_cause(run_import, table, flags, words):
    target = ["a", "b"] * 45 + ["new"] * 10
    table("test.csv", day=[1, 2], site=[1, 2], x=[1, 2], target=["a", "b"])
    path = table(
        day=noise(100).cumsum() + 9 * np.arange(100),
        site=np.arange(100) // 10,
        x=noise(100),
        target=target,
    )
    err = run_import(path, *flags).err
    assert f"class 'new' {words}" in err and "too rare" not in err


def test_weights_stay_with_their_rows_and_are_a_feature_only_if_asked(run_import, table, tmp_path):
    path = table(w=np.arange(50) / 4, x=noise(50), target=np.arange(50))
    assert "w (weighs the rows)" in run_import(path, "--weight", "w").out
    assert list(stored(tmp_path)) == ["x", "target", "row_weight", "split"]
    assert run_import(path, "--weight", "w", "--numeric", "w", "--force").code == 0
    rows = stored(tmp_path)
    assert rows.w.tolist() == rows.row_weight.tolist() == (rows.target / 4).tolist()


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ([1] * 9 + [-2], "line 11: the weight in column 'w' is negative (-2)"),
        ([1] * 9 + [None], "line 11: the weight in column 'w' is missing"),
        ([1] * 9 + [np.inf], "line 11: the weight in column 'w' is inf"),
        ([1] * 9 + ["heavy"], "line 11: 'heavy' in column 'w' is not a number"),
        ([0] * 10, "every train row has the weight 0"),
    ],
)
def test_a_bad_weight_is_refused(run_import, table, tmp_path, weights, words):
    path = table(w=weights, x=noise(10), target=noise(10))
    assert words in refusal(run_import(path, "--weight", "w"))
    assert not (tmp_path / "datasets" / "prepared" / "t").exists()


def test_keeping_columns_is_dropping_the_others(run_import, table, tmp_path):
    path, found = table(a=noise(20), b=noise(20, 1), c=noise(20, 2), target=noise(20, 3)), []
    for flags in (["--keep", "c", "--keep", "a"], ["--drop", "b"]):
        assert run_import(path, *flags, "--force").code == 0
        found.append(open_dataset(tmp_path / "datasets", "t"))
    assert found[0].schema.numeric == ("a", "c") and found[0].fingerprint == found[1].fingerprint


def test_leaks_and_rare_classes_are_warned_of(run_import, table):
    x = noise(300)
    target = np.where(x + noise(300, 1) > 0, "up", "down").astype(object)
    target[0] = "rare"
    path = table(
        income=np.random.default_rng(2).integers(0, 10**6, 300),
        x=x,
        verdict=[word[::-1] for word in target],
        target=target,
    )
    warnings = [line for line in run_import(path).err.splitlines() if line.startswith("warning")]
    assert [" ".join(line.split()[1:6]) for line in warnings] == [
        "column 'verdict' alone gives the",
        "class 'rare' is too rare",
    ]


def test_a_transformed_amount_is_a_leak_and_a_good_predictor_is_not(run_import, table, tmp_path):
    target = noise(300)
    err = run_import(table(leak=np.exp(target), good=target + noise(300, 1) / 3, target=target)).err
    assert "'leak' alone gives the target away" in err and "'good'" not in err
    assert open_dataset(tmp_path / "datasets", "t").manifest.giveaways == ["leak"]


def test_values_that_differ_only_in_case_are_pointed_out(run_import, table):
    err = run_import(table(x=["Co", "CO", "m", "M"] * 9, target=noise(36))).err
    assert "has both 'CO' and 'Co'" in err


def test_a_few_whole_numbers_may_be_classes(run_import, table):
    assert "--task multiclass" in run_import(table(x=noise(30), target=[1, 2, 3] * 10)).err


def test_a_taken_name_is_replaced_only_by_force_and_only_by_a_good_file(
    run_import, table, tmp_path
):
    def fingerprint():
        return open_dataset(tmp_path / "datasets", "t").fingerprint

    run_import(table(x=noise(20), target=noise(20)))
    first, other = fingerprint(), table(x=noise(20, 1), target=noise(20))
    assert "exists already" in refusal(run_import(other))
    refusal(run_import(table("bad.csv", x=noise(20), target=1), "--force"))
    assert fingerprint() == first
    assert run_import(other, "--force").code == 0 and fingerprint() != first


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--name", "../x"], "cannot be the name"),
        (["--name", "higgs"], "--name my-higgs"),
        (["--name", "year-sample"], "qfbench download"),
        (["--drop", "citty"], "Did you mean 'city'?"),
        (["--drop", "target"], "--target and --drop"),
        (["--numeric", "zip", "--categorical", "zip"], "--categorical and --numeric"),
        (["--numeric", "city"], "holds no number"),
        (["--group", "sold", "--time", "sold"], "leave out --group"),
        (["--keep", "city", "--drop", "zip"], "Choose one"),
        (["--keep", "citty"], "Did you mean 'city'?"),
        (["--keep", "city", "--numeric", "zip"], "Add it to --keep"),
        (["--weight", "city"], "needs a column of numbers"),
        (["--weight", "target"], "--target and --weight"),
        (["--weight", "größe"], "the weight in column 'größe' is missing"),
        (["--group", "garden"], "has 2 distinct values"),
        (["--time", "city"], "dates or numbers"),
        (["--task", "multiclass"], "Pass --task binary"),
        (["--task", "regression"], "holds text such as 'cheap'"),
        (["--test", "t.csv"], "one file is given for two splits"),
        (["--test", "absent.csv"], "there is no file absent.csv"),
        (["--test", "."], "is a folder"),
        (["--encoding", "rot13"], "unknown --encoding"),
        (["--encoding", "ascii"], "line 1 is not ASCII text"),
        (["--separator", ";;"], "one character"),
        (["--header-line", "900"], "no header on line 900"),
    ],
)
def test_bad_flags(run_import, tmp_path, flags, words):
    assert words in refusal(run_import(save(tmp_path / "t.csv", houses().text()), *flags))
