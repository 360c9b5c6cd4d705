"""The figure of a verdict: each model's score with its interval."""

from functools import partial

import pandas as pd
import plotnine as p9

from qfbench.report.figures import canvas
from qfbench.report.statistics.comparison import Comparison
from qfbench.report.verdict import Verdict


def score_figures(comparison: Comparison, verdict: Verdict) -> list[canvas.Figure]:
    """One, or none if there is nothing to compare or there are too many data sets."""
    number = comparison.grid.columns.index(verdict.column) + 1
    if len(verdict.ranked) < 2 or number > canvas.MOST_PANELS:
        return []
    caption = "Blue is the best or tied with it. Intervals can overlap although a gap is real."
    title, plot = f"Scores on {verdict.column.name}", partial(_plot, comparison, verdict)
    return [canvas.Figure(f"scores-{number}", title, caption, plot, adapts=False)]


def _plot(comparison: Comparison, verdict: Verdict, _: canvas.FigureSize) -> p9.ggplot:
    rows, metric = [], verdict.column.metric
    for place, cell in enumerate(verdict.ranked):
        gap, score = comparison.gaps[cell], metric.as_loss(cell.loss)
        colour = canvas.COLOURS[0] if gap.is_tied else canvas.GREY
        ends = comparison.interval(cell) or (score, score)
        rows.append((-place, score, *ends, gap.size, colour, cell.is_constant))
    data = pd.DataFrame(rows, columns=["y", "x", "low", "high", "gap", "colour", "is_constant"])
    # A score far behind the others would squash them, so it is only named at the edge.
    usual = data.gap[~data.is_constant].quantile(0.5, "lower")
    is_far = data.gap > max(3 * (data.high[0] - data.low[0]), 4 * usual)
    pointer = "← {}" if metric.higher_is_better else "{} →"
    data["text"] = [pointer.format(row[1].text) for row in verdict.table.rows[: len(data)]]
    near, far = data[~is_far], data[is_far]
    low, high = near.low.min(), near.high.max()
    room = 0.3 * ((high - low) or abs(high) / 10 or 1) * is_far.any()
    edge, side = (low - room, "left") if metric.higher_is_better else (high + room, "right")
    names = canvas.NARROW.fit(verdict.ranked.values())
    return (
        p9.ggplot(near, p9.aes("x", "y", color="colour"))
        + p9.geom_segment(p9.aes("low", xend="high", yend="y"), size=0.8)
        + p9.geom_point(size=2.2)
        + p9.geom_text(p9.aes(label="text"), far.assign(x=edge), ha=side, size=7)
        + p9.scale_color_identity()
        + p9.scale_x_continuous(breaks=partial(canvas.even_breaks, 5), labels=canvas.plain_numbers)
        + p9.scale_y_continuous(breaks=list(data.y), labels=names, expand=(0, 0.6))
        + p9.labs(x=f"{metric.label} on the test rows", y="")
        + canvas.look(canvas.NARROW.width, 0.55 + 0.25 * len(data))
        + p9.theme(panel_grid_major_y=p9.element_blank())
    )
