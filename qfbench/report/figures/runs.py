"""Figures of what runs cost and how they learnt, from their records, curves and memory traces."""

import math
from collections.abc import Callable, Iterable
from functools import partial

import pandas as pd
import plotnine as p9

from qfbench.core.errors import InputError
from qfbench.core.record import CURVE, MEMORY, StoredRun
from qfbench.report.figures.canvas import COLOURS, GREY, INK, Axes, Figure, FigureSize, Panels, look
from qfbench.report.grid import STATUS_WORDS, Cell, Grid, Measure
from qfbench.report.paper import read_published
from qfbench.task.metrics import metric_named

#: Of the way from `constant` to the best strong booster: see `goal_of`.
SHARE_OF_THE_WAY = 0.98

_MOST_POINTS = 150
_SHAPES = ("o", "s", "^", "D", "v", "P", "X", "<", ">", "*")
_TRADE_OFFS: dict[str, tuple[Measure, Axes]] = {
    "time": ("train_seconds", Axes("training time, seconds", "test score", log_x=True)),
    "memory": ("peak_memory_mb", Axes("peak memory, MB", "test score")),
}

Points = list[tuple[float, float]]
_Plot = Callable[[Panels, pd.DataFrame, FigureSize], p9.ggplot]


def run_figures(grid: Grid, problems: list[str]) -> list[Figure]:
    """Those for which there is data. A file that cannot be read adds to `problems`."""
    panels, figures = Panels(grid), []
    columns, caveats = panels.grid.columns, panels.caveat
    if len({hardware for _, _, cell in panels.grid for hardware in cell.hardware}) > 1:
        caveats = f" The runs' hardware differs, as the tables show.{caveats}"

    def add(name: str, title: str, caption: str, plot: _Plot, data: pd.DataFrame) -> None:
        if len(data):
            figures.append(Figure(name, title, caption + caveats, partial(plot, panels, data)))

    caption, of_paper = "MB, mean over runs.", read_published().splits
    if all(one.origin == "full" and one.dataset in of_paper for one in columns):
        caption += " This is the paper's Figure 3, from our runs."
    add("peak-memory", "Peak memory by data set", caption, _bars, _peaks(panels))

    curves_rise = any(column.stopped_on.higher_is_better for column in columns)
    best, poor = ("best", "poor") if curves_rise else ("lowest", "high")
    caption = (
        f"Each model's first run, with a dot at its {best}. Early, {poor} scores are cut off. "
        "A curve of a sample of the validation rows is scaled to the score on all of them."
    )
    if any(goal_of(panels.grid.down(column).values()) for column in columns):
        caption += (
            f" The dashed line is {SHARE_OF_THE_WAY:.0%} of the way from constant to the best "
            "strong booster."
        )
    losses = _zoomed(_lines(panels, _loss_curve, min, problems))
    add("learning-curves", "Learning curves", caption, _curves, losses)

    caption = "Each model's first run. Sampled, so a spike that the peak counts may be missing."
    traces = _lines(panels, _read_memory, max, problems)
    add("memory-over-time", "Memory over time", caption, _traces, traces[traces.x > 0])

    any_rises = any(column.metric.higher_is_better for column in columns)
    caption = "Nearer the left is cheaper." if any_rises else "Nearer the lower left is better."
    caption += " Bars span one standard deviation over runs."
    if any(cell.is_too_early for _, _, cell in panels.grid):
        caption += " Models that were stopped too early to judge are left out."
    for word, (cost, axes) in _TRADE_OFFS.items():
        plot, data = partial(_scatter, axes), _trade_offs(panels, cost)
        add(f"accuracy-against-{word}", f"Accuracy against {word}", caption, plot, data)
    return figures


def goal_of(cells: Iterable[Cell]) -> float | None:
    """A validation score that is nearly the best strong booster's. It takes a run of `constant`.

    On a noisy table any model is within a few percent of the best, so the way to it is the scale.
    """
    records = [cell.first.record for cell in cells if cell.scored and not cell.first.rescored_from]
    scored = [(record.model, record.valid) for record in records if record.valid is not None]
    strong = [score for model, score in scored if model.endswith("-strong")]
    floors = [score for model, score in scored if model == "constant"]
    if not (strong and floors):
        return None
    best = max(strong) if records[0].higher_is_better else min(strong)
    return floors[0] + SHARE_OF_THE_WAY * (best - floors[0])


def read_curve(run: StoredRun) -> Points:
    """(seconds, validation score). A step that a resumed run reported twice counts once.

    Forests and networks watch a sample of a long split, which may be easier or harder than the
    whole. Their scores are scaled so that the kept step has the one measured on the whole.
    """
    rows = run.read_trace(CURVE, "step", "seconds", "valid")
    by_step = {step: (seconds, score) for step, seconds, score in rows}
    record, scale = run.record, 1.0
    if "validation_rows" in record.params and not run.rescored_from and record.best_step in by_step:
        on_sample, on_all = by_step[record.best_step][1], record.valid or 0.0
        if on_sample > 0 and on_all > 0:
            scale = on_all / on_sample
    clipped = metric_named(run.stopped_on).clipped
    return sorted((seconds, clipped(score * scale)) for seconds, score in by_step.values())


def _read_memory(run: StoredRun) -> Points:
    """(seconds, MB)"""
    return sorted((row[0], row[1]) for row in run.read_trace(MEMORY, "seconds", "memory_mb"))


def _loss_curve(run: StoredRun) -> Points:
    """The validation scores, signed so that lower is better. A log axis has no place for 0 s."""
    if run.record.status != "ok" or run.record.model == "constant":
        return []
    metric = metric_named(run.stopped_on)
    return [(seconds, metric.as_loss(score)) for seconds, score in read_curve(run) if seconds > 0]


def _lines(
    panels: Panels,
    read: Callable[[StoredRun], Points],
    extreme: Callable[..., tuple[float, float]],
    problems: list[str],
) -> pd.DataFrame:
    rows = []
    for row, column, cell in panels.grid:
        try:
            rows += [(row, column, *point) for point in thinned(read(cell.first), extreme)]
        except InputError as error:
            problems.append(str(error))
    return panels.frame(rows, "x", "y")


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


def _peaks(panels: Panels) -> pd.DataFrame:
    rows = []
    for row, column, cell in panels.grid:
        if peak := cell.mean("peak_memory_mb"):
            rows.append((row, column, peak, f"{peak:,.0f}"))
        elif not cell.scored:
            rows.append((row, column, 0.0, STATUS_WORDS[cell.status]))
    return panels.frame(rows if any(row[2] for row in rows) else [], "peak", "text")


def _trade_offs(panels: Panels, cost: Measure) -> pd.DataFrame:
    """Without the constant predictor, beside which all other scores would look the same."""
    rows = []
    for row, column, cell in panels.grid:
        score, std, spent = cell.mean("test"), cell.std("test") or 0.0, cell.mean(cost) or 0.0
        if score is not None and spent > 0 and not (cell.is_constant or cell.is_too_early):
            bar = map(cell.metric.clipped, (score - std, score + std))
            rows.append((row, column, spent, score, *bar))
    return panels.frame(rows, "x", "y", "low", "high")


def _bars(panels: Panels, data: pd.DataFrame, size: FigureSize) -> p9.ggplot:
    models, n_panels = list(data.model.cat.categories), data.panel.nunique()
    height = 0.35 + size.down(n_panels) * (0.35 + 0.19 * len(models))
    return (
        p9.ggplot(data.assign(end=data.peak + 0.02 * data.peak.max()), p9.aes("model", "peak"))
        + p9.geom_col(p9.aes(fill="model"), width=0.75, show_legend=False)
        + p9.geom_text(p9.aes(y="end", label="text"), ha="left", size=7, color=INK)
        + p9.scale_x_discrete(limits=models[::-1], labels=partial(panels.model_names, size))
        + p9.scale_y_continuous(expand=(0, 0, 0.4, 0))
        + p9.scale_fill_manual({key: COLOURS[int(key)] for key in models})
        + p9.coord_flip()
        + panels.facets(size, n_panels, "fixed")
        + p9.labs(x="", y="peak memory, MB")
        + look(size.width_for(n_panels), height)
        + p9.theme(panel_grid_major=p9.element_blank(), axis_text_x=p9.element_blank())
    )


def _curves(panels: Panels, losses: pd.DataFrame, size: FigureSize) -> p9.ggplot:
    grid = panels.grid
    metrics = [column.stopped_on for column in grid.columns]
    data = losses.assign(y=losses.y * [metrics[int(panel)].as_loss(1) for panel in losses.panel])
    best = data.loc[losses.groupby(["panel", "model"], observed=True).y.idxmin()]
    axes = Axes("training time, seconds", "validation score", log_x=True)
    plot = (
        panels.plot(data, axes, size, metrics) + p9.geom_line(size=0.6) + p9.geom_point(data=best)
    )
    goals = best[["panel"]].drop_duplicates()
    goals["y"] = [goal_of(grid.down(grid.columns[int(panel)]).values()) for panel in goals.panel]
    if len(goals := goals.dropna()):
        plot += p9.geom_hline(p9.aes(yintercept="y"), goals, linetype="dashed", color=GREY)
    return plot


def _traces(panels: Panels, data: pd.DataFrame, size: FigureSize) -> p9.ggplot:
    last = data.groupby(["panel", "model"], observed=True).tail(1)
    axes = Axes("seconds since the run began", "memory, MB", log_x=True)
    lines = panels.plot(data, axes, size) + p9.geom_line(size=0.6) + p9.geom_point(data=last)
    return lines + p9.expand_limits(y=0)


def _scatter(axes: Axes, panels: Panels, data: pd.DataFrame, size: FigureSize) -> p9.ggplot:
    shapes = {key: _SHAPES[int(key)] for key in data.model.cat.categories}
    return (
        panels.plot(data, axes, size, [column.metric for column in panels.grid.columns])
        + p9.geom_linerange(p9.aes(ymin="low", ymax="high"), show_legend=False)
        + p9.geom_point(p9.aes(shape="model"), size=2.4)
        + p9.scale_shape_manual(shapes, labels=panels.model_names(size, shapes))
    )
