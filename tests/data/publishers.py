"""Generated rows in the layout of every source on the shipped cards.

`publish(server, data_dir, name)` lays a small copy of a shipped card over the real one. All of its
addresses are the loopback server's, so no test can reach a real host.
"""

import bz2
import gzip
import hashlib
import io
import lzma
import tarfile
import zipfile
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from qfbench.core.yaml_files import dump_yaml
from qfbench.data.fetch.cards import card_paths, fetchable_cards, read_card

CARDS = {name: read_card(path) for name, path in card_paths().items() if name in fetchable_cards()}
LAYOUTS = [(name, source.name) for name, card in CARDS.items() for source in card.sources]
QUERY_ROWS = 10


@dataclass(frozen=True)
class Sizes:
    train: int = 160
    valid: int = 40
    test: int = 50

    @property
    def total(self):
        return self.train + self.valid + self.test


SMALL = Sizes()


@cache
def generate(name, sizes=SMALL):
    """Rows in the source's order: `target`, `qid` if the card has one, and the features.

    The first feature tells the target, so a model can learn it. The last numbers the rows.
    """
    card, n_rows = CARDS[name], sizes.total
    random = np.random.default_rng(0)
    width = len(card.feature_names)
    values = random.integers(-999, 1000, (n_rows, width)) / 1000
    if name in ("yahoo", "epsilon"):  # few values are quick to write and to pack
        values[:, 3:] = np.where(random.random((n_rows, width - 3)) < 0.02, values[:, 3:], 0)
    values[:, -1] = np.arange(n_rows)
    rows = pd.DataFrame(values, columns=card.feature_names)
    for column in card.categorical:
        rows[column] = [str(2**64 - 1 - int(n)) for n in random.integers(0, 9, n_rows)]
    if card.categorical:
        rows[card.categorical[-1]] = [str(2**63 + n) for n in range(n_rows)]
    if card.classes:
        target = np.where(values[:, 0] > 0.2, int(card.classes[1]), int(card.classes[0]))
    else:
        target = np.rint(2 * values[:, 0]).astype(int) + (2 if card.group else 1998)
    front = {"target": target} | (
        {"qid": np.arange(n_rows) // QUERY_ROWS + 1} if card.group else {}
    )
    return pd.concat([pd.DataFrame(front), rows], axis=1)


def delimited(rows, separator=",", end="\n"):
    lines = rows.to_numpy(object).tolist()
    return "".join(separator.join(map(str, line)) + end for line in lines).encode()


def libsvm(rows, sparse=False, end="\n"):
    front = [column for column in ("target", "qid") if column in rows]
    lines = []
    for head, values in zip(
        rows[front].to_numpy().tolist(), rows.drop(columns=front).to_numpy().tolist(), strict=True
    ):
        pairs = [f"{index}:{value}" for index, value in enumerate(values, 1) if value or not sparse]
        lines.append(" ".join([str(head[0]), *(f"qid:{qid}" for qid in head[1:]), *pairs]) + end)
    return "".join(lines).encode()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method, 1)
    return packed.getvalue()


def tarred(members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return packed.getvalue()


def gz(content):
    return gzip.compress(content, 1, mtime=0)


def xz(content):
    return lzma.compress(content, preset=0)


def node_tsv(rows):
    """Line 1 is no row. Its tabs are spelt as a backslash and a t, and so are the first row's."""
    first_line = "\\t".join(map(str, range(rows.shape[1]))).encode() + b"\n"
    return first_line + delimited(rows, "\t").replace(b"\t", b"\\t", rows.shape[1] - 1)


def _catboost(train, test):
    return gz(tarred({"train.tsv": delimited(train, "\t"), "test.tsv": delimited(test, "\t")}))


def _higgs(source, rows, sizes):
    if source == "catboost":
        return {"higgs.tar.gz": _catboost(rows[: -sizes.test], rows[-sizes.test :])}, {}
    text = io.BytesIO()
    np.savetxt(text, rows.to_numpy(), delimiter=",")  # 1.000000000000000000e+00, labels too
    inner = {"HIGGS.csv.gz": gz(text.getvalue())}
    return {"higgs.zip": zipped(inner, zipfile.ZIP_STORED)} if source == "uci-zip" else inner, {}


def _click(source, rows, sizes):
    """An unnamed index comes first, and the columns are in an order of their own."""
    return {"click.csv": rows[sorted(rows.columns)].to_csv(lineterminator="\n").encode()}, {}


def _year(source, rows, sizes):
    inner = {"YearPredictionMSD.txt": delimited(rows)}
    archive = {"uci": "yearpredictionmsd.zip", "uci-legacy": "YearPredictionMSD.txt.zip"}
    return {archive[source]: zipped(inner)} if source in archive else inner, inner


def _microsoft(source, rows, sizes):
    train, test = rows[: -sizes.test], rows[-sizes.test :]
    texts = {"test": test, "train": train, "vali": test[:QUERY_ROWS]}
    texts = {f"{name}.txt": libsvm(part, end=" \r\n") for name, part in texts.items()}
    fold = {f"Fold1/{name}": text for name, text in texts.items()}
    decoys = {f"Fold2/{name}": texts["vali.txt"] for name in texts}
    header = "\t".join(["Label", "GroupId", *rows.columns[2:]]).encode() + b"\n"
    makers = {
        "catboost": lambda: {"msrank.tar.gz": _catboost(train, test)},
        "catboost-benchmarks": lambda: {
            "msrank.tar.gz": gz(tarred({f"MSRank/{name}": text for name, text in texts.items()}))
        },
        "node": lambda: {"msrank_train.tsv": node_tsv(train), "msrank_test.tsv": node_tsv(test)},
        "mlnet": lambda: {
            "MSLRWeb10KTrain720kRows.tsv": header + delimited(train, "\t"),
            "MSLRWeb10KTest240kRows.tsv": delimited(test, "\t"),
        },
    }
    return makers.get(source, lambda: {"MSLR-WEB10K.zip": zipped(decoys | fold)})(), fold


def _yahoo(source, rows, sizes):
    parts = rows[: sizes.train], rows[sizes.train : -sizes.test], rows[-sizes.test :]
    texts = {"set2.train.txt": b"1 qid:1 700:0.5\n"}
    for name, part in zip(("train", "valid", "test"), parts, strict=True):
        texts[f"set1.{name}.txt"] = libsvm(part, sparse=True)
    c14 = {"ltrc_yahoo.tar.bz2": bz2.compress(tarred(texts))}
    c14b = {"ltrc_yahoo.tgz": gz(tarred(texts))}
    if source == "node":
        named = zip(("train", "validation", "test"), parts, strict=True)
        return {f"yahoo_set_1_{name}.gz": gz(node_tsv(part)) for name, part in named}, c14 | c14b
    archive, folder, inner = {
        "huggingface": ("yahoo-ltrc-c14-dataset.tgz", "Learning to Rank Challenge/", c14),
        "webscope-c14": ("dataset.tgz", "Learning to Rank Challenge/", c14),
        "webscope-c14b": ("Webscope_C14B.tgz", "", c14b),
    }[source]
    members = {folder + name: content for name, content in ({"README": b"..."} | inner).items()}
    return {archive: gz(tarred(members))}, c14 | c14b


def _epsilon(source, rows, sizes):
    train, test = rows[: -sizes.test], rows[-sizes.test :]
    if source == "catboost":
        return {"epsilon.tar.gz": _catboost(train, test)}, {}
    suffix, pack = ("xz", xz) if source == "libsvm-xz" else ("bz2", lambda t: bz2.compress(t, 1))
    texts = {"epsilon_normalized": libsvm(train), "epsilon_normalized.t": libsvm(test)}
    return {f"{name}.{suffix}": pack(text) for name, text in texts.items()}, {}


_MAKERS = {
    "higgs": _higgs,
    "click": _click,
    "year": _year,
    "year-official": _year,
    "microsoft": _microsoft,
    "yahoo": _yahoo,
    "epsilon": _epsilon,
}


@cache
def source_files(name, source, sizes=SMALL):
    """A source's files by name, and those inside them that the card has checksums for."""
    return _MAKERS[name](source, generate(name, sizes), sizes)


def publish(server, data_dir, name, sources=None, sizes=SMALL, checksums=True):
    """Serve generated files, and write the card. Returns it as a dict, for `write_card`.

    `sources` names those to keep; by default the first that can be fetched. Each file is served
    as SOURCE/FILE_NAME, under a folder named for the data set (`year` for both of its cards).
    """
    shipped = CARDS[name]
    sources = sources or [next(s.name for s in shipped.sources if s.can_be_fetched)]
    card = shipped.model_dump(exclude_defaults=True)
    card["split"] |= {"train": sizes.train, "valid": sizes.valid, "test": sizes.test}
    card["sources"] = [source for source in card["sources"] if source["name"] in sources]
    for source in card["sources"]:
        files, members = source_files(name, source["name"], sizes)
        for file, real in zip(source["files"], _files_of(shipped, source["name"]), strict=True):
            content = files[real.file_name]
            if real.url:
                served = f"{name.removesuffix('-official')}/{source['name']}/{real.file_name}"
                file["url"] = server.serve(served, content)
            facts = {kind: hashlib.new(kind, content).hexdigest() for kind in ("sha256", "md5")}
            for key, value in (facts | {"bytes": len(content)}).items():
                if file.pop(key, None) and checksums:
                    file[key] = value
    keys = shipped.member_sha256 if checksums else ()
    card["member_sha256"] = {key: hashlib.sha256(members[key]).hexdigest() for key in keys}
    write_card(data_dir, name, card)
    return card


def publish_all(server, data_dir, sizes=SMALL):
    """Every shipped card, so that a bare `download` stays on the loopback interface."""
    for name in CARDS:
        publish(server, data_dir, name, sizes=sizes)


def write_card(data_dir, name, card):
    data_dir.mkdir(parents=True, exist_ok=True)
    (data_dir / f"{name}.yaml").write_text(dump_yaml(card), encoding="utf-8")


def _files_of(card, source):
    return next(one.files for one in card.sources if one.name == source)
