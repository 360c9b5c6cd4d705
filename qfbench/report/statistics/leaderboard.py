"""Models over many data sets: their mean ranks, who beats whom, and the Elo rating from that."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

from qfbench.core.table import Doubles
from qfbench.report.grid import Cell, DatasetColumn, Grid, ModelRow
from qfbench.report.statistics.bootstrap import LEVEL, SEED

LEAST_DATASETS = 3
_ELO_RESAMPLES = 1000
MEAN_ELO = 1000.0
#: Each pair gets this part of a drawn game. Or else a model that always wins has no finite rating.
PRIOR_GAMES = 0.1

_ELO_A_LOG_ODDS = 400 / np.log(10)
_MOST_NEWTON_STEPS = 100


@dataclass(frozen=True)
class Ranking:
    """Every row in `mean_ranks` was tried on every one of `columns`."""

    columns: list[DatasetColumn]
    mean_ranks: dict[ModelRow, float]


def judged(column: Collection[Cell]) -> list[Cell]:
    """A score that was reached counts, however early. One that is behind must not be too early."""
    best = min((cell.loss for cell in column), default=0.0)
    return [cell for cell in column if cell.scored and (cell.loss == best or not cell.is_too_early)]


def rank_rows(grid: Grid, least_columns: int = 2) -> Ranking:
    """Rank within the largest block of the grid that has no hole.

    Averaging each row over the columns that it happens to have would reward a model for skipping
    the hard ones, and a rank among three is not a rank among six. A failed cell is no hole: it
    comes last. One that was interrupted or is not `judged` is a hole, as it says nothing about the
    model.
    """
    tried: dict[ModelRow, set[DatasetColumn]] = {row: set() for row in grid.rows}
    for column in grid.columns:
        rivals = judged((cells := grid.down(column)).values())
        for row, cell in cells.items():
            if cell in rivals or (rivals and cell.status not in ("ok", "interrupted")):
                tried[row].add(column)
    # A data set counts once: by the version, metric and folds that the most models were tried with.
    n_tried = Counter(column for columns in tried.values() for column in columns)
    fullest: dict[str, DatasetColumn] = {}
    for column in sorted(grid.columns, key=lambda column: -n_tried[column]):
        fullest.setdefault(column.dataset, column)
    counted = {row: set(fullest.values()) & own for row, own in tried.items()}
    rows, columns = _largest_block(counted, least_columns)
    ranks = [_ranks([grid.cells[row, column].loss for row in rows]) for column in columns]
    means = [sum(of_row) / len(columns) for of_row in zip(*ranks, strict=True)]
    return Ranking(columns, dict(zip(rows, means, strict=True)))


def best_first(grid: Grid, ranking: Ranking) -> list[ModelRow]:
    """By mean rank. The other rows follow, by their mean place in the columns that they have."""
    places: dict[ModelRow, list[float]] = {row: [] for row in grid.rows}
    for cells in map(grid.down, grid.columns):
        ranks = _ranks([cell.loss for cell in cells.values()])
        for (row, cell), rank in zip(cells.items(), ranks, strict=True):
            places[row].append((rank - 0.5) / len(cells) if cell.scored else 1.0)
    return sorted(places, key=lambda row: (ranking.mean_ranks.get(row, np.inf), fmean(places[row])))


def _largest_block(
    tried: dict[ModelRow, set[DatasetColumn]], least_columns: int
) -> tuple[list[ModelRow], list[DatasetColumn]]:
    """Tries the columns of each row, and those that each two rows have in common."""
    spans = {frozenset(columns) for columns in tried.values()}
    blocks = {}
    for common in {one & other for one in spans for other in spans}:
        rows = [row for row, span in tried.items() if span >= common]
        columns = sorted(common, key=lambda column: column.name)
        if len(rows) > 1 and len(columns) >= least_columns:
            # The most cells win, then the most rows. The names only make the choice repeatable.
            names = tuple(column.name for column in columns)
            blocks[len(rows) * len(columns), len(rows), names] = rows, columns
    return blocks[max(blocks)] if blocks else ([], [])


def _ranks(losses: list[float]) -> list[float]:
    """Rank 1 is the lowest. Equal losses share the mean of their ranks."""
    ordered = sorted(losses)
    return [ordered.index(loss) + (ordered.count(loss) + 1) / 2 for loss in losses]


@dataclass(frozen=True)
class LeaderboardEntry:
    row: ModelRow
    mean_rank: float
    win_rate: float
    elo: float
    elo_low: float
    elo_high: float
    n_failed: int  # data sets on which a seed had no score
    n_stopped_by_time: int
    median_seconds: float | None


@dataclass(frozen=True)
class Leaderboard:
    """`entries` are from the best down. `wins[i, j]` is the share of data sets where i beats j."""

    entries: list[LeaderboardEntry]
    columns: list[DatasetColumn]
    wins: Doubles


def leaderboard_of(grid: Grid) -> Leaderboard | None:
    """None unless two models or more were all tried on enough data sets."""
    ranking = rank_rows(grid, LEAST_DATASETS)
    rows, columns = list(ranking.mean_ranks), ranking.columns
    if not columns:
        return None
    games = np.array([_games([grid.cells[row, column] for row in rows]) for column in columns])
    evenly = np.full(len(columns), 1 / len(columns))
    draws = np.random.default_rng(SEED).multinomial(len(columns), evenly, _ELO_RESAMPLES)
    ratings, shares = elo_ratings(games.sum(0)), games.mean(0)
    resampled = elo_ratings(np.tensordot(draws, games, 1))  # (resamples, models)
    lows, highs = np.quantile(resampled, [LEVEL / 2, 1 - LEVEL / 2], 0)
    order, entries = np.argsort(-ratings.round(6), kind="stable"), []
    for i in order.tolist():
        cells = [grid.cells[rows[i], column] for column in columns]
        seconds = [time for cell in cells if (time := cell.mean("train_seconds")) is not None]
        entries.append(
            LeaderboardEntry(
                rows[i],
                mean_rank=float(1 + shares[:, i].sum()),
                win_rate=float(shares[i].sum() / (len(rows) - 1)),
                elo=float(ratings[i]),
                elo_low=float(lows[i]),
                elo_high=float(highs[i]),
                n_failed=sum(_share_scored(cell) < 1 for cell in cells),
                n_stopped_by_time=sum(cell.stopped_by_time for cell in cells),
                median_seconds=median(seconds) if seconds else None,
            )
        )
    return Leaderboard(entries, columns, shares[np.ix_(order, order)])


def _games(cells: list[Cell]) -> Doubles:
    """(models, models): 1 for a win on this data set, and a half for a draw.

    A seed without a score loses to any score, and draws with another such seed.
    """
    losses, scored = np.array([[cell.loss, _share_scored(cell)] for cell in cells]).T
    by_score = (losses[:, None] < losses) + (losses[:, None] == losses) / 2
    games = np.outer(scored, scored) * by_score + np.outer((1 + scored) / 2, 1 - scored)
    np.fill_diagonal(games, 0)
    return np.asarray(games)


def _share_scored(cell: Cell) -> float:
    """Of its seeds. One that was only interrupted says nothing about the model."""
    failed = {
        run.record.seed for run in cell.runs if run.record.status not in ("ok", "interrupted")
    }
    return len(cell.seeds) / max(1, len(cell.seeds) + len(failed))


def elo_ratings(wins: Doubles) -> Doubles:
    """The Bradley-Terry model, by Newton's method. `wins` is (..., winner, loser), in games."""
    n_models = wins.shape[-1]
    wins = wins + PRIOR_GAMES / 2 * (1 - np.eye(n_models))
    games, skill = wins + wins.swapaxes(-1, -2), np.zeros(wins.shape[:-1])
    for _ in range(_MOST_NEWTON_STEPS):
        chance = 1 / (1 + np.exp(skill[..., None, :] - skill[..., None]))
        surplus, curvature = (wins - games * chance).sum(-1), games * chance * (1 - chance)
        # Only differences count. The 1 that is added keeps the mean at 0.
        matrix = curvature.sum(-1)[..., None] * np.eye(n_models) - curvature + 1
        step = np.linalg.solve(matrix, surplus[..., None])[..., 0]
        skill += step / np.abs(step).max(-1, keepdims=True).clip(min=1)
        if np.abs(step).max() < 1e-9:
            break
    return np.asarray(MEAN_ELO + _ELO_A_LOG_ODDS * skill)


def critical_difference(n_models: int, n_datasets: int) -> float:
    """Mean ranks that are closer are statistically tied, by Nemenyi's test (Demšar, 2006)."""
    from scipy.stats import studentized_range  # slow to import, and `compare` does not need it

    quantile = studentized_range.ppf(1 - LEVEL, n_models, np.inf)
    return float(quantile * np.sqrt(n_models * (n_models + 1) / (12 * n_datasets)))
