import pyarrow as pa

from qfbench.data.store.spool import Spool


def test_batches_of_any_columns_come_back_as_often_as_wanted(tmp_path):
    batches = [
        pa.record_batch({"a": [1, 2, 3]}),
        pa.record_batch({"a": [4, None, 6]}).slice(1),
        pa.record_batch({"a": ["x", "y"]}).slice(2),
        pa.record_batch({"a": ["é", None], "b": [0.5, 1.5]}),
    ]
    spool = Spool(tmp_path)
    for batch in batches:
        spool.add(batch)
    assert (len(spool), spool.n_rows) == (4, 7)
    assert spool[3] == batches[3]
    assert list(spool) == list(spool.drain()) == batches
    assert list(tmp_path.iterdir()) == []
