"""The paper's Table 3, peak memory, on generated rows of each data set's full shape.

    python -m benchmarks.table3                     # everything
    python -m benchmarks.table3 --shapes higgs year --models forest --force

Runs are kept in the work folder, so the table can be filled in pieces. Each call measures the
chosen cells that are missing, and writes the table of all that are there.
"""

import argparse
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.shapes import BOOSTERS, SHAPES, Shape, latest_record, prepare, train
from qfbench.core.files import write_text
from qfbench.core.record import Record
from qfbench.data.store.manifest import dataset_folder

PAGE = Path(__file__).parent.parent / "results" / "published" / "table3.md"
STEPS, ROUNDS = 100, 10
FORESTS = ("forest", "forest-plus", "node")


@dataclass(frozen=True)
class Bench:
    work: Path
    scale: float

    def record(self, shape: Shape, model: str, share: float = 1.0) -> Record | None:
        return latest_record(self.work, shape.dataset(self.scale * share), model, _capped(model))

    def measure(self, shape: Shape, models: list[str], share: float, *, keep_data: bool) -> None:
        if not models:
            return
        dataset = prepare(shape, self.scale * share, self.work)
        for model in models:
            record = train(self.work, dataset, model, _capped(model))
            print(f"{dataset}, {model}: {_peak(record)} MB {record.message}", flush=True)
        if not keep_data:
            shutil.rmtree(dataset_folder(self.work / "datasets", dataset))


def _capped(model: str) -> dict[str, int]:
    if model == "forest-plus":  # its largest pack, which so few steps would not reach
        return {"max_steps": STEPS, "n_packs": 1}
    return {"max_steps": STEPS} if model in FORESTS else {"n_estimators": ROUNDS}


def _is_done(record: Record | None) -> bool:
    return record is not None and record.status == "ok"


def _peak(record: Record | None) -> str:
    if record is None:
        return "not run"
    return f"{record.peak_memory_mb:,.0f}" if record.status == "ok" else record.status


def _growth(full: Record | None, tenth: Record | None) -> str:
    if not (_is_done(full) and _is_done(tenth)):
        return "not run"
    return f"{full.peak_memory_mb / tenth.peak_memory_mb:.2f}x"


def markdown(bench: Bench) -> str:
    shapes = list(SHAPES.values())
    records = {m: [bench.record(shape, m) for shape in shapes] for m in (*FORESTS, *BOOSTERS)}
    tenths = [bench.record(shape, "forest", 0.1) for shape in shapes]
    rows = {
        "": [shape.name for shape in shapes],
        "---": ["---:"] * len(shapes),
        "Training rows": [f"{round(shape.rows[0] * bench.scale):,}" for shape in shapes],
        "Columns": [f"{shape.n_numeric + len(shape.ids):,}" for shape in shapes],
        **{f"`{model}`": [*map(_peak, found)] for model, found in records.items() if any(found)},
        "`forest` on a tenth of the rows": [*map(_peak, tenths)],
        "Ten times the rows": [*map(_growth, records["forest"], tenths)],
    }
    table = "\n".join(f"| {' | '.join([head, *cells])} |" for head, cells in rows.items())
    places = [record.environment for found in records.values() for record in found if record]
    machines = "; ".join(sorted({f"{place.cpu} (threads: {place.threads})" for place in places}))
    size = (
        "the full shape" if bench.scale == 1 else f"the shape, with {bench.scale:.0%} of the rows,"
    )
    option = "" if bench.scale == 1 else f" --scale {bench.scale:g}"
    return f"""# Peak memory in MB: generated rows, capped rounds

{table}

The rows are **generated**, in {size} of each data set. None is the real data. `click` has 8
id columns, mostly of rare ids, and two thirds of `yahoo`'s values are 0. All other values are
continuous, so they fill every bin of a booster; real columns with few values need less.

Each figure is the peak of a whole `qfbench train` run at default settings, from imports to the
test predictions, except that training is **capped** at {STEPS} steps or {ROUNDS} rounds. A booster
trained for longer holds more trees, and CatBoost also combines id columns from 200 rounds up.

Made by `python -m benchmarks.table3{option}` on: {machines}.
"""


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--shapes", nargs="*", choices=SHAPES, default=list(SHAPES))
    parser.add_argument(
        "--models", nargs="+", choices=FORESTS + BOOSTERS, default=["forest", *BOOSTERS]
    )
    parser.add_argument("--scale", type=float, default=1.0, help="share of the rows, from 0.01")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "qfbench-table3"))
    parser.add_argument("--output", type=Path, help="at full scale, our published page by default")
    parser.add_argument("--force", action="store_true", help="measure the chosen cells again")
    parser.add_argument("--keep-data", action="store_true", help="keep the rows for the next call")
    options = parser.parse_args()
    if options.scale < 0.01:
        parser.error("--scale must be at least 0.01")

    bench = Bench(options.work, options.scale)
    options.work.mkdir(parents=True, exist_ok=True)
    for shape in map(SHAPES.get, options.shapes):
        for share, models in ((1.0, options.models), (0.1, {"forest"} & {*options.models})):
            left = [
                m for m in models if options.force or not _is_done(bench.record(shape, m, share))
            ]
            bench.measure(shape, left, share, keep_data=options.keep_data)
    text = markdown(bench)
    print(text)
    if options.output or options.scale == 1:
        output = options.output or PAGE
        output.parent.mkdir(parents=True, exist_ok=True)
        write_text(output, text)


if __name__ == "__main__":
    main()
