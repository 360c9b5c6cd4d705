"""The LIBSVM parser, against scikit-learn's."""

import io

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from qfbench.data.read.input_file import Malformed
from qfbench.data.read.libsvm import parse_libsvm


@pytest.mark.parametrize("seed", range(8))
def test_libsvm_equals_scikit_learn(seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=(40, 30)) * 10.0 ** random.integers(-9, 9, (40, 30))
    values *= random.random(values.shape) < (0.03, 0.5, 1, 1)[seed % 4]
    queries = random.integers(0, 10**12, 40) if seed % 2 else None
    file = io.BytesIO()
    dump_svmlight_file(values, random.normal(size=40), file, query_id=queries, comment="x:1 qid:")
    blank, end = [(b" ", b"\n"), (b" ", b" \r\n"), (b"\t", b" # q\n\n"), (b"  ", b"\n")][seed // 2]
    text = file.getvalue().replace(b" ", blank).replace(b"\n", end)
    features, labels = load_svmlight_file(io.BytesIO(text), n_features=30, zero_based=True)
    rows = parse_libsvm(text)
    np.testing.assert_array_equal(rows.dense(30, 0), features.toarray())
    np.testing.assert_array_equal(rows.labels, labels)
    np.testing.assert_array_equal(rows.queries, np.nan if queries is None else queries)


def test_libsvm_takes_signed_labels_and_bare_ones():
    rows = parse_libsvm(b"+1 2:+.5\n-1\n")
    assert rows.labels.tolist() == [1, -1] and rows.dense(2).tolist() == [[0, 0.5], [0, 0]]


@pytest.mark.parametrize(
    "line",
    b"a 1:1|1:1|1 1:1 2|1 1:|1 :1|1 1:1:1|1 1: 1|1 x1:1|1 -1:1|1 1.5:1|1 1:1x|1 2:1 1:1|1 1:1 1:2|"
    b"1 1:1 qid:3|1 qid:1 qid:2|1 qid:a|1 4:1|1 200000000:1|1 400000000:1|1 1:1\r1 2:1".split(b"|"),
)
def test_libsvm_refuses(line):
    with pytest.raises(Malformed):
        parse_libsvm(b"0 1:1\n" + line + b"\n0 1:1\n").dense(4, first_index=0)
