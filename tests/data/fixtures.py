"""What the tests of `download` share."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qfbench.data.fetch import http
from qfbench.data.store.manifest import SPLITS, is_prepared
from qfbench.data.store.reader import open_dataset
from tests.data.publishers import write_card
from tests.data.server import Server, loopback

TOY_ROWS = 4000


@dataclass
class World:
    """A data folder, a loopback server, and the seconds of back-off that were asked for."""

    data_dir: Path
    server: Server
    waits: list = field(default_factory=list)

    def toy_card(self, *files, name="toy", source=None, **changes):
        """A card for `toy_text`, with a source for each of `files` (a URL, or a file's dict)."""
        sources = [
            {"name": f"s{number}", "files": [file if isinstance(file, dict) else {"url": file}]}
            | (source or {})
            for number, file in enumerate(files, 1)
        ]
        split = {"train": 3000, "valid": 600, "test": 400, "test_is_last": True}
        card = {"task": "binary", "features": 3, "classes": [0, 1], "split": split}
        write_card(self.data_dir, name, card | {"sources": sources} | changes)

    def frames(self, name):
        folder = open_dataset(self.data_dir, name).folder
        return {split: pd.read_parquet(folder / f"{split}.parquet") for split in SPLITS}

    def manifest(self, name):
        return open_dataset(self.data_dir, name).manifest

    def assert_holds_toy(self, seed=0, name="toy", n_rows=TOY_ROWS):
        stored = pd.concat(self.frames(name).values()).sort_values("f1")
        expected = toy_values(seed)[:n_rows].astype(np.float32)
        np.testing.assert_array_equal(stored[["target", "f1", "f2", "f3"]], expected)

    def assert_failed(self, outcome, *phrases, code=1, name="toy"):
        """One message, with every phrase in it, and nothing that looks prepared."""
        assert outcome.code == code, outcome.err
        errors = [line for line in outcome.err.splitlines() if line.startswith("error:")]
        assert len(errors) == 1 and "Traceback" not in outcome.err, outcome.err
        assert all(phrase in errors[0] for phrase in phrases), errors[0]
        assert not is_prepared(self.data_dir, name)
        assert not list(self.data_dir.glob("prepared/.*.partial"))

    def raw_files(self):
        return sorted(path.name for path in self.data_dir.glob("raw/*/*"))


@pytest.fixture
def world(cli, tmp_path, monkeypatch):
    with loopback() as server:
        made = World(tmp_path / "datasets", server)
        monkeypatch.setattr(http, "sleep", made.waits.append)
        yield made


def toy_values(seed=0, n_rows=TOY_ROWS):
    """Label, row number, and two random numbers of six digits."""
    random = np.random.default_rng(seed)
    columns = [random.integers(0, 2, n_rows), np.arange(n_rows)]
    return np.column_stack([*columns, random.integers(100_000, 999_999, (n_rows, 2))])


def toy_text(seed=0, n_rows=TOY_ROWS):
    return b"".join(b"%d,%d,%d,%d\n" % tuple(row) for row in toy_values(seed, n_rows).tolist())
