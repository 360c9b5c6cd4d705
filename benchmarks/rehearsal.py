"""Reproducing the paper from start to end, on generated rows in its data sets' full shapes.

    python -m benchmarks.rehearsal                              # 2 hours, and 12 GB of disk
    python -m benchmarks.rehearsal --scale 0.01 --budget 10m    # a trial

It trains the `paper` config within the budget, kills the command once, and resumes it with the time
that is left. Then it runs `compare --paper`, `report` and `pack`. It fails unless each cell has a
score that beats `constant`, or a reason. At full scale it writes our published Table 3.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from benchmarks.commands import environment, measure
from benchmarks.shapes import SHAPES, prepare
from qfbench.core.files import write_text
from qfbench.core.record import Record, read_runs
from qfbench.core.wording import format_score, format_seconds, parse_seconds
from qfbench.report.grid import hardware_of
from qfbench.runs.config import chosen_config
from studies.tables import PUBLISHED, WORK

_KILLED_AFTER = 0.25  # of the budget


def train_twice(work: Path, budget: float) -> float:
    """The seconds of the killed command and the resumed one together."""
    command = [sys.executable, "-m", "qfbench", "train", "--config=paper"]
    started, places = time.monotonic(), environment(work)
    with suppress(subprocess.TimeoutExpired):  # which kills it, with no chance to save
        subprocess.run(
            [*command, f"--budget={budget:.0f}s"], env=places, timeout=_KILLED_AFTER * budget
        )
    left = budget - (time.monotonic() - started)
    if subprocess.run([*command, f"--budget={left:.0f}s"], env=places).returncode not in (0, 1):
        sys.exit("The resumed command did not come to its end.")
    return time.monotonic() - started


def _cell(record: Record | None, figure: Callable[[Record], str]) -> str:
    if record is None:
        return "no room in the budget"
    return figure(record) + "†" * record.stopped_by_time if record.status == "ok" else record.status


def _peak(record: Record) -> str:
    return f"{record.peak_memory_mb:,.0f}"


def _score(record: Record) -> str:
    return format_score(record.test) + (f" ({record.steps:,})" if record.steps else "")


def _table(rows: dict[str, list[str]]) -> str:
    rows = {"": list(SHAPES), "---": ["--:"] * len(SHAPES)} | rows
    return "\n".join(f"| {' | '.join([head, *cells])} |" for head, cells in rows.items())


def page(records: dict[str, list[Record | None]], scale: float, costs: list[str]) -> str:
    sizes = {
        "Training rows": [f"{round(shape.rows[0] * scale):,}" for shape in SHAPES.values()],
        "Columns": [f"{shape.n_numeric + len(shape.ids):,}" for shape in SHAPES.values()],
    }
    peaks, scores = (
        {f"`{model}`": [_cell(record, figure) for record in own] for model, own in records.items()}
        for figure in (_peak, _score)
    )
    every = [record for own in records.values() for record in own if record]
    failures = [f"- `{x.label}` on `{x.dataset}`: {x.message}." for x in every if x.status != "ok"]
    reasons = "".join(f"\n{line}" for line in failures)
    return f"""# Table 3 on generated rows

The rows are **generated**, in the shapes of the paper's data sets, so no figure here is comparable
with a published one. `click` has 8 columns of ids, `microsoft` and `yahoo` come in queries, and two
thirds of `yahoo`'s values are 0. All other values are continuous, so they fill every bin of a
booster. Real columns with few values need less memory.

## Peak memory in MB

{_table(sizes | peaks)}

Each figure is the peak of a whole run of the `paper` config, from imports to the test predictions.
† marks a run that the budget cut short. A booster that trains for longer holds more trees.
{reasons}

## Test error or MSE, and the steps taken

{_table(scores)}

These show only that each model has learnt something. They do not rank the models.

## Method

`python -m benchmarks.rehearsal` made this page on: {"; ".join(sorted({*map(hardware_of, every)}))}.
{" ".join(costs)}
"""


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scale", type=float, default=1.0, help="share of the rows")
    parser.add_argument("--budget", type=parse_seconds, default="2h")
    options = parser.parse_args()
    work = WORK / f"rehearsal-{options.scale:g}"
    for shape in SHAPES.values():
        print("generating", prepare(shape, options.scale, work, "full"), flush=True)
    measure(work, "train", "--config=paper", "--model=constant")
    seconds = train_twice(work, options.budget)
    costs = [
        f"`train --config paper` had a budget of {format_seconds(options.budget)}. It was killed "
        f"once and resumed, and took {format_seconds(seconds)} in all."
    ]
    for name, *flags in (
        ("compare", "--paper"),
        ("report", "-o", work / "report.html"),
        ("pack", "-o", work / "paper.zip"),
    ):
        cost = measure(work, name, *flags)
        costs.append(f"`{name}` took {cost.seconds:.0f}s and {cost.peak_bytes / 2**20:,.0f} MB.")

    found = {(x.record.label, x.record.dataset): x.record for x in read_runs(work / "results")[0]}
    models = [*(entry.label for entry in chosen_config("paper").models), "constant"]
    records = {model: [found.get((model, name)) for name in SHAPES] for model in models}
    print(text := page(records, options.scale, costs))
    if options.scale == 1:
        write_text(PUBLISHED / "table3.md", text)
    scored = [x for x in found.values() if x.status == "ok" and x.model != "constant"]
    if idle := [x for x in scored if x.test >= found["constant", x.dataset].test]:
        sys.exit(f"No better than constant: {[f'{x.label} on {x.dataset}' for x in idle]}")


if __name__ == "__main__":
    main()
