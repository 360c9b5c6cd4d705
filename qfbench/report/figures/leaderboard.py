"""The leaderboard's figures: critical differences, the win matrix, and Elo against time."""

from functools import partial

import numpy as np
import pandas as pd
import plotnine as p9

from qfbench.report.figures.canvas import (
    COLOURS,
    GREY,
    Figure,
    FigureSize,
    log_x_scale,
    look,
    share_matrix,
)
from qfbench.report.statistics.bootstrap import LEVEL
from qfbench.report.statistics.leaderboard import Leaderboard, critical_difference


def leaderboard_figures(board: Leaderboard) -> list[Figure]:
    least = critical_difference(len(board.entries), len(board.columns))
    of_ranks = (
        f"A bar joins models whose mean ranks differ by less than {least:.2f}. By Nemenyi's test "
        f"at the {LEVEL:.0%} level, those are statistically tied on {len(board.columns)} data sets."
    )
    of_wins = "The share of data sets, in percent, on which the row beats the column."
    of_time = "Nearer the upper left is better. Lines span the intervals of the leaderboard."
    ranks = partial(_ranks, board, least)
    figures = [
        Figure("critical-difference", "Critical differences", of_ranks, ranks),
        Figure("win-matrix", "Who beats whom", of_wins, partial(_wins, board)),
    ]
    if any(entry.median_seconds for entry in board.entries):
        plot = partial(_elo_and_time, board)
        figures.append(Figure("elo-against-time", "Elo against training time", of_time, plot))
    return figures


def cliques(ranks: list[float], least: float) -> list[tuple[float, float]]:
    """The ends of each longest run of sorted ranks that span less than `least`."""
    found: dict[float, float] = {}
    for index, low in enumerate(ranks):
        if near := [rank for rank in ranks[index + 1 :] if rank - low < least]:
            found.setdefault(near[-1], low)
    return [(low, high) for high, low in found.items()]


def _ranks(board: Leaderboard, least: float, size: FigureSize) -> p9.ggplot:
    entries = sorted(board.entries, key=lambda entry: entry.mean_rank)
    ranks = [entry.mean_rank for entry in entries]
    bars = pd.DataFrame(cliques(ranks, least), columns=["low", "high"], dtype=float)
    bars["y"] = 0.4 * (len(bars) - bars.index)
    top = 0.4 * (len(bars) + 1)
    points = pd.DataFrame({"rank": ranks, "y": [-place for place in range(len(ranks))]})
    names = size.fit(entry.row.name for entry in entries)
    ticks = [f"{name}  {rank:.2f}" for name, rank in zip(names, ranks, strict=True)]
    thin = {"color": GREY, "size": 0.4}
    return (
        p9.ggplot(points, p9.aes("rank", "y"))
        + p9.geom_segment(p9.aes(xend="rank"), yend=top, **thin)
        + p9.geom_segment(p9.aes(yend="y"), xend=0.8, **thin)
        + p9.geom_point(color=COLOURS[0], size=2)
        + p9.geom_segment(p9.aes("low - 0.03", "y", xend="high + 0.03", yend="y"), bars, size=2)
        + p9.scale_x_continuous(breaks=list(range(1, len(ranks) + 1)), expand=(0, 0))
        + p9.scale_y_continuous(breaks=list(points.y), labels=ticks)
        + p9.expand_limits(x=[0.8, len(ranks) + 0.2], y=[top, top])
        + p9.labs(x="mean rank; lower is better", y="")
        + look(size.width_for(1), 0.9 + 0.22 * (len(ranks) + top))
        + p9.theme(panel_grid_major_y=p9.element_blank())
    )


def _wins(board: Leaderboard, size: FigureSize) -> p9.ggplot:
    names = [entry.row.name for entry in board.entries]
    return (
        share_matrix(np.where(np.eye(len(names)), np.nan, board.wins), names, size)
        + p9.scale_fill_gradient2("#f0a070", "#f6f6f6", "#70b4dc", midpoint=0.5, limits=(0, 1))
        + p9.labs(x="", y="")
    )


def _elo_and_time(board: Leaderboard, size: FigureSize) -> p9.ggplot:
    """Names stand in a legend, as models that meet one time limit would cover each other's."""
    entries = [entry for entry in board.entries if entry.median_seconds][: len(COLOURS)]
    data = pd.DataFrame([vars(entry) for entry in entries])
    data["model"] = pd.Categorical(keys := list(map(str, data.index)), keys)
    names = size.fit(entry.row.name for entry in entries)
    return (
        p9.ggplot(data, p9.aes("median_seconds", "elo", color="model"))
        + p9.geom_linerange(p9.aes(ymin="elo_low", ymax="elo_high"), alpha=0.5, show_legend=False)
        + p9.geom_point(size=3)
        + log_x_scale()
        + p9.scale_color_manual(list(COLOURS[: len(entries)]), labels=names)
        + p9.labs(x="median training time, seconds", y="Elo")
        + look(size.width_for(1), 3.4)
        + p9.theme(legend_position="right")
    )
