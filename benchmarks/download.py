"""Time and peak memory of `qfbench download --from`, and the speed of the LIBSVM parser.

    python -m benchmarks.download [--scale 0.1] [higgs] [epsilon] [libsvm]

The files have the publishers' layouts and generated rows. To be cheap to make, each is one block of
rows, compressed once and repeated as gzip members or bzip2 streams. Blocks are far longer than
either format's window, so the repeats do not speed up decompression. Needs Linux and 6 GB of disk.
"""

import argparse
import bz2
import gzip
import hashlib
import io
import tempfile
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import commands
from qfbench.core.yaml_files import dump_yaml
from qfbench.data.fetch.cards import card_paths, read_card
from qfbench.data.read.input_file import LineReader
from qfbench.data.read.libsvm import parse_libsvm
from qfbench.data.read.unpack import file_chunks
from qfbench.data.store.manifest import SPLITS
from qfbench.task.splits import share_out


def higgs_text(n_rows: int) -> bytes:
    """Values repeat, as a detector's do, so that the text packs about as the real file does."""
    random = np.random.default_rng(0)
    values = random.normal(size=(n_rows, 29))
    values[:, 1:22] = np.round(values[:, 1:22] * 20_000) / 20_001
    values[:, [9, 13, 17, 21]] = random.integers(0, 3, (n_rows, 4)) * 1.0865
    values[:, 0] = random.random(n_rows) < 0.53
    text = io.BytesIO()
    np.savetxt(text, values.astype(np.float32), delimiter=",")
    return text.getvalue()


def epsilon_text(n_rows: int) -> bytes:
    random = np.random.default_rng(0)
    line = b"%d " + b" ".join(b"%d:%%.6g" % index for index in range(1, 2001)) + b"\n"
    rows = random.normal(0, 2000**-0.5, (n_rows, 2000)).tolist()
    return b"".join(line % (random.choice([-1, 1]), *row) for row in rows)


@dataclass(frozen=True)
class Case:
    name: str
    n_rows: int
    block_rows: int
    packed_block: Callable[[int], bytes]
    decompressor: Callable[[], object]


CASES = {
    "higgs": Case(
        "higgs",
        11_000_000,
        10_000,
        lambda n_rows: gzip.compress(higgs_text(n_rows), 6),
        lambda: zlib.decompressobj(31),
    ),
    "epsilon": Case(
        "epsilon", 50_000, 100, lambda n: bz2.compress(epsilon_text(n)), bz2.BZ2Decompressor
    ),
}


def write_source(case: Case, block: bytes, n_rows: int, folder: Path) -> list[Path]:
    """The first source's files, and the shipped card with their counts and checksums."""
    shipped = read_card(card_paths()[case.name])
    rule, source = shipped.split, shipped.sources[0]
    sizes = share_out(n_rows, [rule.train, rule.valid, rule.test])
    file_rows = [n_rows] if len(source.files) == 1 else [n_rows - sizes[2], sizes[2]]
    files = []
    for file, rows in zip(source.files, file_rows, strict=True):
        digest = hashlib.sha256()
        with (folder / file.file_name).open("wb") as packed:
            for _ in range(rows // case.block_rows):
                packed.write(block)
                digest.update(block)
        files.append({"name": file.file_name, "sha256": digest.hexdigest()})
    card = shipped.model_dump(exclude_defaults=True)
    card["split"] |= dict(zip(SPLITS, sizes, strict=True))
    card["sources"] = [card["sources"][0] | {"files": files}]
    (folder / "datasets").mkdir()
    (folder / "datasets" / f"{case.name}.yaml").write_text(dump_yaml(card))
    return [folder / file.file_name for file in source.files]


def decompress_alone(case: Case, paths: list[Path]) -> tuple[float, int]:
    """Seconds and bytes, for the standard library's bare decompressor on large reads."""
    started, total = time.perf_counter(), 0
    for path in paths:
        decompressor = case.decompressor()
        with path.open("rb") as file:
            for packed in file_chunks(file):
                while packed:
                    total += len(decompressor.decompress(packed))
                    packed = decompressor.unused_data
                    if decompressor.eof:
                        decompressor = case.decompressor()
    return time.perf_counter() - started, total


def download(case: Case, paths: list[Path], folder: Path) -> tuple[float, float]:
    """Seconds and peak megabytes of the whole command, in a fresh process."""
    given = [word for path in paths for word in ("--from", path)]
    cost = commands.measure(folder, "download", case.name, *given)
    return cost.seconds, cost.peak_bytes / 1e6


def measure(case: Case, scale: float) -> None:
    block = case.packed_block(case.block_rows)
    step = 50 * case.block_rows  # a tenth of the rows, and a fifth of that, are whole blocks
    n_rows = max(1, round(case.n_rows * scale / step)) * step
    with tempfile.TemporaryDirectory() as name:
        _, small_peak = download(
            case, write_source(case, block, n_rows // 10, Path(name)), Path(name)
        )
    with tempfile.TemporaryDirectory() as name:
        paths = write_source(case, block, n_rows, Path(name))
        alone, n_bytes = decompress_alone(case, paths)
        seconds, peak = download(case, paths, Path(name))
        packed = sum(path.stat().st_size for path in paths)
    print(
        f"{case.name}: {n_rows:,} generated rows, {n_bytes / 1e9:.2f} GB in {packed / 1e9:.2f} GB"
    )
    print(f"  time    {seconds / alone:.2f}x decompressing alone: {seconds:.1f} s, {alone:.1f} s")
    print(f"  peak    {peak:.0f} MB")
    print(f"  growth  {peak / small_peak - 1:+.1%} from a tenth of the rows")


def measure_parser() -> None:
    from sklearn.datasets import load_svmlight_file

    text = epsilon_text(500)

    def ours() -> list[np.ndarray]:
        blocks = LineReader([text], "generated").blocks()
        return [parse_libsvm(block.text).dense(2000) for block in blocks]

    def theirs() -> object:
        return load_svmlight_file(io.BytesIO(text))[0]

    np.testing.assert_array_equal(np.concatenate(ours()), theirs().toarray().astype(np.float32))
    best = dict.fromkeys((ours, theirs), np.inf)
    for parse in [ours, theirs] * 5:
        started = time.process_time()
        parse()
        best[parse] = min(best[parse], time.process_time() - started)
    rates = [f"{len(text) / 1e6 / seconds:.0f} MB/s" for seconds in best.values()]
    ratio = best[theirs] / best[ours]
    print(f"libsvm: {ratio:.1f}x load_svmlight_file; {rates[0]} against {rates[1]}, one thread")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help="higgs, epsilon, libsvm; all by default")
    parser.add_argument("--scale", type=float, default=1, help="share of the full rows")
    arguments = parser.parse_args()
    for name in arguments.cases or [*CASES, "libsvm"]:
        if name == "libsvm":
            measure_parser()
        else:
            measure(CASES[name], arguments.scale)


if __name__ == "__main__":
    main()
