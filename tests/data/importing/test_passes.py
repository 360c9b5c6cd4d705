"""How often a file is read on its way into the store."""

import pandas as pd

from qfbench.data.read import arff
from qfbench.data.read.input_file import InputFile
from tests.data.openml_server import serve_task
from tests.data.server import loopback

#: `x` needs an offset, which is known only after the last row.
TABLE = pd.DataFrame({"x": [20240301 + n % 8 for n in range(60)], "target": range(60)})


def test_import_parses_a_csv_twice(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("qfbench.data.read.input_file._ENCODING_BYTES", 1000)
    pd.concat([TABLE] * 20_000).to_csv(path := tmp_path / "t.csv", index=False)
    real, passes = InputFile._chunks, []

    def counted(file):
        yield from real(file)
        passes.append(file)  # a look at its start, for the encoding or the header, stops earlier

    monkeypatch.setattr(InputFile, "_chunks", counted)
    assert "less 2024030" in cli("import", path, "--name", "t", "--target", "target").err
    assert len(passes) == 2


def test_openml_parses_an_arff_table_once(cli, monkeypatch):
    real, lines = arff._row, []
    monkeypatch.setattr(arff, "_row", lambda *given: lines.append(given[0]) or real(*given))
    with loopback() as server:
        monkeypatch.setenv("OPENML_SERVER", server.origin)
        serve_task(server, 7, TABLE, "target", kind=2, parquet_url=None)
        assert cli("download", "openml:7").code == 0
    assert sum(line.startswith("2024030") for line in lines) == len(TABLE)
