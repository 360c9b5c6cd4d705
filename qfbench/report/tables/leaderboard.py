"""The leaderboard as a table."""

from qfbench.core.wording import listed
from qfbench.report.grid import Grid
from qfbench.report.statistics.bootstrap import LEVEL
from qfbench.report.statistics.leaderboard import MEAN_ELO, Leaderboard, LeaderboardEntry
from qfbench.report.tables.layout import NO_VALUE, DisplayTable, Heading, Note, TableEntry
from qfbench.report.tables.marks import variant_notes

_HEADINGS = [
    Heading("model", numeric=False),
    Heading("Elo"),
    Heading("interval", f"{1 - LEVEL:.0%}"),
    Heading("mean", "rank"),
    Heading("win", "rate"),
    Heading("failed", "data sets"),
    Heading("out of time", "data sets"),
    Heading("training", "median s"),
]


def leaderboard_table(board: Leaderboard, grid: Grid) -> DisplayTable:
    caption = (
        f"Over {len(board.columns)} data sets, by their test scores. The mean Elo is "
        f"{MEAN_ELO:.0f}, and a lead of 400 means odds of ten to one. The intervals are from "
        "resampling the data sets. A failed run loses, and one that ran out of time is scored at "
        "its best until then."
    )
    rows = [_row(entry, board.entries[0].elo) for entry in board.entries]
    notes = variant_notes(grid) + [Note(text) for text in left_out(board, grid)]
    return DisplayTable("Leaderboard", _HEADINGS, rows, caption, notes)


def left_out(board: Leaderboard, grid: Grid) -> list[str]:
    sentences, ranked = [], {entry.row for entry in board.entries}
    if names := [row.name for row in grid.rows if row not in ranked]:
        sentences.append(f"Not ranked, as they were not run on every data set: {listed(names)}.")
    if names := [column.name for column in grid.columns if column not in board.columns]:
        sentences.append(
            f"Left out, for lack of runs or to count a data set once: {listed(names)}."
        )
    return sentences


def _row(entry: LeaderboardEntry, best: float) -> list[TableEntry]:
    seconds = entry.median_seconds
    return [
        TableEntry(entry.row.name),
        TableEntry(f"{entry.elo:.0f}", tone="best" if best - entry.elo < 1e-6 else "plain"),
        TableEntry(f"{entry.elo_low:.0f} to {entry.elo_high:.0f}"),
        TableEntry(f"{entry.mean_rank:.2f}"),
        TableEntry(f"{entry.win_rate:.0%}"),
        TableEntry(str(entry.n_failed), tone="failure" if entry.n_failed else "quiet"),
        TableEntry(
            str(entry.n_stopped_by_time), tone="plain" if entry.n_stopped_by_time else "quiet"
        ),
        NO_VALUE if seconds is None else TableEntry(f"{seconds:,.1f}"),
    ]
