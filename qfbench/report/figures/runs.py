"""Figures that compare runs: a panel for each data set, and a colour for each model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd
import plotnine as p9
from mizani.breaks import breaks_extended

from qfbench.core.errors import InputError
from qfbench.core.record import StoredRun
from qfbench.report.cells import Measure
from qfbench.report.figures.canvas import (
    COLOURS,
    INK,
    Figure,
    FigureSize,
    look,
    plain_numbers,
    shortened,
)
from qfbench.report.figures.traces import Points, read_curve, read_memory
from qfbench.report.grid import Grid
from qfbench.report.wording import STATUS_WORDS
from qfbench.task.metrics import metric_named

_MOST_PANELS = 24
_MOST_POINTS = 150
_LETTERS_AN_INCH = 11
_SHAPES = ("o", "s", "^", "D", "v", "P", "X", "<", ">", "*")


@dataclass(frozen=True)
class _Axes:
    x: str
    y: str
    log_x: bool = False


_Plot = Callable[[Grid, pd.DataFrame, FigureSize], p9.ggplot]
_COSTS: dict[str, tuple[Measure, _Axes]] = {
    "time": ("train_seconds", _Axes("training time, seconds", "test score", log_x=True)),
    "memory": ("peak_memory_mb", _Axes("peak memory, MB", "test score")),
}


def run_figures(grid: Grid, problems: list[str]) -> list[Figure]:
    """Those for which there is data. A file that cannot be read adds to `problems`."""
    shown = Grid(grid.rows[: len(COLOURS)], grid.columns[:_MOST_PANELS], grid.cells)
    figures = []

    def add(name: str, title: str, caption: str, plot: _Plot, data: pd.DataFrame) -> None:
        if len(data):
            caption += _reservations(grid, shown)
            figures.append(Figure(name, title, caption, partial(plot, shown, data)))

    any_rises = any(column.metric.higher_is_better for column in shown.columns)
    caption = "The paper's Figure 3, from our runs: MB, mean over runs."
    add("peak-memory", "Peak memory by data set", caption, _bars, _memory_bars(shown))

    curves_rise = any(column.stopped_on.higher_is_better for column in shown.columns)
    best, poor = ("best", "poor") if curves_rise else ("lowest", "high")
    caption = f"Each model's first run, with a dot at its {best}. "
    caption += f"Early, {poor} scores are cut off."
    losses = _zoomed(_lines(shown, _loss_curve, min, problems))
    add("learning-curves", "Learning curves", caption, _curves, losses)

    caption = "Each model's first run. Sampled, so a spike that the peak counts may be missing."
    traces = _lines(shown, read_memory, max, problems)
    add("memory-over-time", "Memory over time", caption, _traces, traces[traces.x > 0])

    caption = "Nearer the left is cheaper." if any_rises else "Nearer the lower left is better."
    caption += " Bars span one standard deviation over runs."
    for word, (cost, axes) in _COSTS.items():
        plot, data = partial(_scatter, axes), _trade_offs(shown, cost)
        add(f"accuracy-against-{word}", f"Accuracy against {word}", caption, plot, data)
    return figures


def _reservations(grid: Grid, shown: Grid) -> str:
    text = ""
    if len({hardware for _, _, cell in shown for hardware in cell.hardware}) > 1:
        text += " The runs' hardware differs, as the tables show."
    if (shown.rows, shown.columns) != (grid.rows, grid.columns):
        text += " Only the first models and data sets fit: pick others with --model and --dataset."
    return text


# Models and data sets go into a frame as their places in the grid: names may be cut short, and
# two that then look the same must not be joined.
def _frame(grid: Grid, rows: Sequence[tuple[object, ...]], names: Sequence[str]) -> pd.DataFrame:
    frame = pd.DataFrame(rows, columns=["model", "panel", *names])
    for name, places in (("model", grid.rows), ("panel", grid.columns)):
        keys = {place: str(index) for index, place in enumerate(places)}
        used = [keys[place] for place in frame[name]]
        frame[name] = pd.Categorical(used, sorted(set(used), key=int))
    return frame


def _memory_bars(grid: Grid) -> pd.DataFrame:
    rows = []
    for row, column, cell in grid:
        if peak := cell.summary("peak_memory_mb"):
            rows.append((row, column, peak.mean, f"{peak.mean:,.0f}"))
        elif not cell.scored:
            rows.append((row, column, 0.0, STATUS_WORDS[cell.status]))
    return _frame(grid, rows if any(row[2] for row in rows) else [], ["peak", "text"])


def _trade_offs(grid: Grid, cost: Measure) -> pd.DataFrame:
    """Without the constant predictor, beside which all other scores would look the same."""
    rows = []
    for row, column, cell in grid:
        score, spent = cell.summary("test"), cell.summary(cost)
        if score and spent and spent.mean > 0 and not cell.is_constant:
            std = score.std or 0.0
            rows.append((row, column, spent.mean, score.mean, score.mean - std, score.mean + std))
    return _frame(grid, rows, ["x", "y", "low", "high"])


def _loss_curve(run: StoredRun) -> Points:
    """The validation scores, signed so that lower is better. A log axis has no place for 0 s."""
    if run.record.status != "ok" or run.record.model == "constant":
        return []
    metric = metric_named(run.stopped_on)
    return [(seconds, metric.as_loss(score)) for seconds, score in read_curve(run) if seconds > 0]


def _lines(
    grid: Grid,
    read: Callable[[StoredRun], Points],
    extreme: Callable[..., tuple[float, float]],
    problems: list[str],
) -> pd.DataFrame:
    rows = []
    for row, column, cell in grid:
        try:
            rows += [(row, column, *point) for point in thinned(read(cell.first), extreme)]
        except InputError as error:
            problems.append(str(error))
    return _frame(grid, rows, ["x", "y"])


def thinned(points: Points, extreme: Callable[..., tuple[float, float]]) -> Points:
    """The ends, and the lowest or highest of each stretch. Stretches grow, to suit a log axis."""
    if len(points) <= _MOST_POINTS:
        return points
    edges = {0} | {math.ceil(len(points) ** (n / _MOST_POINTS)) for n in range(_MOST_POINTS)}
    starts = sorted(edges - {len(points)})
    stretches = (points[a:b] for a, b in zip(starts, [*starts[1:], len(points)], strict=True))
    return sorted({points[-1], *(extreme(some, key=lambda point: point[1]) for some in stretches)})


def _zoomed(curves: pd.DataFrame) -> pd.DataFrame:
    """Drop the early losses that are far above where the models end, which hide all else."""
    if not len(curves):
        return curves
    ends = curves.groupby(["panel", "model"], observed=True).y.transform("min")
    by_panel = ends.groupby(curves.panel, observed=True)
    best, worst = by_panel.transform("min"), by_panel.transform("max")
    return curves[curves.y <= worst + 0.3 * (worst - best) + 0.25 * best.abs()]


def _bars(grid: Grid, data: pd.DataFrame, size: FigureSize) -> p9.ggplot:
    models, n_panels = list(data.model.cat.categories), data.panel.nunique()
    panel_names = _panel_names(grid, size.panel_width(n_panels), with_metric=False)
    height = 0.35 + size.down(n_panels) * (0.35 + 0.19 * len(models))
    return (
        p9.ggplot(data.assign(end=data.peak + 0.02 * data.peak.max()), p9.aes("model", "peak"))
        + p9.geom_col(p9.aes(fill="model"), width=0.75, show_legend=False)
        + p9.geom_text(p9.aes(y="end", label="text"), ha="left", size=7, color=INK)
        + p9.scale_x_discrete(limits=models[::-1], labels=partial(_model_names, grid, size))
        + p9.scale_y_continuous(expand=(0, 0, 0.4, 0))
        + p9.scale_fill_manual({key: COLOURS[int(key)] for key in models})
        + p9.coord_flip()
        + p9.facet_wrap("panel", ncol=size.across(n_panels), labeller=panel_names)
        + p9.labs(x="", y="peak memory, MB")
        + look(size.width_for(n_panels), height)
        + p9.theme(panel_grid_major=p9.element_blank(), axis_text_x=p9.element_blank())
    )


def _curves(grid: Grid, losses: pd.DataFrame, size: FigureSize) -> p9.ggplot:
    grid = replace(grid, columns=[replace(one, metric=one.stopped_on) for one in grid.columns])
    signs = [grid.columns[int(panel)].metric.as_loss(1) for panel in losses.panel]
    data = losses.assign(y=losses.y * signs)  # the scores again
    best = data.loc[losses.groupby(["panel", "model"], observed=True).y.idxmin()]
    axes = _Axes("training time, seconds", "validation score", log_x=True)
    return _panels(grid, data, axes, size) + p9.geom_line(size=0.6) + p9.geom_point(data=best)


def _traces(grid: Grid, data: pd.DataFrame, size: FigureSize) -> p9.ggplot:
    last = data.groupby(["panel", "model"], observed=True).tail(1)
    axes = _Axes("seconds since the run began", "memory, MB", log_x=True)
    lines = _panels(grid, data, axes, size) + p9.geom_line(size=0.6) + p9.geom_point(data=last)
    return lines + p9.expand_limits(y=0)


def _scatter(axes: _Axes, grid: Grid, data: pd.DataFrame, size: FigureSize) -> p9.ggplot:
    shapes = {key: _SHAPES[int(key)] for key in data.model.cat.categories}
    return (
        _panels(grid, data, axes, size)
        + p9.geom_linerange(p9.aes(ymin="low", ymax="high"), show_legend=False)
        + p9.geom_point(p9.aes(shape="model"), size=2.4)
        + p9.scale_shape_manual(shapes, labels=partial(_model_names, grid, size))
    )


def _panels(grid: Grid, data: pd.DataFrame, axes: _Axes, size: FigureSize) -> p9.ggplot:
    models, n_panels = list(data.model.cat.categories), data.panel.nunique()
    width = size.width_for(n_panels)
    longest = max(map(len, _model_names(grid, size, models)))
    legend_rows = math.ceil(len(models) / max(1, int(width / (0.5 + 0.07 * longest))))
    panel_height = min(max(0.6 * size.panel_width(n_panels), 1.9), 2.9)
    height = 0.6 + 0.25 * legend_rows + size.down(n_panels) * panel_height
    x_scale: Any
    if axes.log_x:
        x_scale = p9.scale_x_log10(breaks=log_breaks, labels=plain_numbers, expand=(0.08, 0))
    else:
        x_scale = p9.scale_x_continuous(
            breaks=partial(_even_breaks, 3), labels=plain_numbers, expand=(0.1, 0)
        )
    panel_names = _panel_names(grid, size.panel_width(n_panels), with_metric="score" in axes.y)
    return (
        p9.ggplot(data, p9.aes("x", "y", color="model"))
        + p9.facet_wrap("panel", ncol=size.across(n_panels), scales="free", labeller=panel_names)
        + x_scale
        + p9.scale_y_continuous(breaks=partial(_even_breaks, 4), labels=plain_numbers)
        + p9.scale_color_manual(
            {key: COLOURS[int(key)] for key in models}, labels=partial(_model_names, grid, size)
        )
        + p9.guides(color=p9.guide_legend(nrow=legend_rows, byrow=True))
        + p9.labs(x=axes.x, y=axes.y)
        + look(width, height)
    )


def _even_breaks(count: int, limits: tuple[float, float]) -> list[float]:
    return list(breaks_extended(count)(limits))


def log_breaks(limits: tuple[float, float]) -> list[float]:
    """Two to four round numbers: mizani's own choice often leaves a small panel with one."""
    low, high = limits
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for factors in ((1,), (1, 3), (1, 2, 5), range(1, 10)):
        inside = [
            n for power in powers for one in factors if low <= (n := one * 10.0**power) <= high
        ]
        if len(inside) > 1:
            return inside[:: math.ceil(len(inside) / 4)]
    return sorted({float(f"{low + share * (high - low):.3g}") for share in (0.2, 0.8)})


def _panel_names(grid: Grid, inches: float, with_metric: bool) -> Any:
    """plotnine takes a function from key to name, although its annotations do not say so."""
    names, longest = {}, int(inches * _LETTERS_AN_INCH)
    for index, column in enumerate(grid.columns):
        name = shortened(column.name, longest)
        if with_metric:
            metric = f"({column.metric.label})"
            name += f" {metric}" if len(name + metric) < longest else f"\n{metric}"
        names[str(index)] = name.strip()
    return names.__getitem__


def _model_names(grid: Grid, size: FigureSize, keys: Sequence[str]) -> list[str]:
    return [shortened(grid.rows[int(key)].name, size.longest_name) for key in keys]
