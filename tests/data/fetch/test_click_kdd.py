"""The card `click-kdd`, and what the messages of `click` and `yahoo` advise."""

import numpy as np
import pandas as pd

from qfbench.core.files import shipped_folder
from qfbench.core.yaml_files import read_yaml
from qfbench.data.fetch.http import token
from qfbench.data.fetch.splitter import BalancedDraw
from qfbench.data.store.spool import Block
from tests.data.fixtures import world  # noqa: F401
from tests.data.publishers import publish, write_card
from tests.data.server import Reply

# ruff: noqa: F811


def drawn(n_blocks, seed=0):
    numbers, draw = np.arange(20_000), BalancedDraw(400, 2, seed)
    for part in np.array_split(numbers, n_blocks):
        draw.add(Block.of(part[:, None], part % 20 == 0))
    return Block.join(draw.blocks())


def test_a_draw_is_balanced_even_and_the_same_in_any_blocks():
    rows = drawn(57)
    assert np.bincount(rows.target.astype(int)).tolist() == [200, 200]
    assert np.histogram(rows.numeric, 4, (0, 20_000))[0].min() > 75
    assert np.array_equal(rows.numeric, drawn(1).numeric)
    assert not np.array_equal(rows.numeric, drawn(1, seed=1).numeric)


def test_the_competitions_layout_is_read(cli, world, tmp_path):
    card = read_yaml(shipped_folder("datasets") / "click-kdd.yaml")
    sizes = {"train": 160, "valid": 20, "test": 20}
    write_card(
        world.data_dir, "click-kdd", card | {"drawn_from": 3000, "split": card["split"] | sizes}
    )
    clicks = [n % 3 + 1 if n % 10 == 0 else 0 for n in range(3000)]
    lines = (
        f"{c}\t{n}\t{2**64 - 1 - n}\t1\t2\t3\t1\t5\t6\t7\t8\t9\n" for n, c in enumerate(clicks)
    )
    (tmp_path / "training.txt").write_text("".join(lines))
    assert "--from" in cli("download", "click-kdd").err
    assert cli("download", "click-kdd", "--from", "training.txt").code == 0
    rows = pd.concat(
        map(pd.read_parquet, (world.data_dir / "prepared/click-kdd").glob("*.parquet"))
    )
    assert (len(rows), rows.target.sum()) == (200, 100)
    assert rows.target.tolist() == (rows.impression % 10 == 0).tolist()
    assert rows.url_hash.tolist() == [str(2**64 - 1 - int(n)) for n in rows.impression]


def test_when_click_fails_the_message_names_the_other_card(cli, world):
    publish(world.server, world.data_dir, "click")
    for name in list(world.server._files):
        world.server.fail(name, then=Reply(status=404))
    assert "click-kdd" in cli("download", "click").err.splitlines()[-1]


def test_the_token_of_a_login_is_read_unless_the_environment_has_one(tmp_path, monkeypatch):
    for name in "HF_TOKEN", "HF_TOKEN_PATH", "HF_HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert token() == ""
    (tmp_path / "huggingface").mkdir()
    (tmp_path / "huggingface" / "token").write_text("saved\n")
    assert token() == "saved"
    monkeypatch.setenv("HF_TOKEN", "given")
    assert token() == "given"
