"""Figures with a panel for each data set, and a colour for each model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
import plotnine as p9
from mizani.breaks import breaks_extended

from qfbench.report.figures.canvas import (
    COLOURS,
    FigureSize,
    look,
    plain_numbers,
    shortened,
)
from qfbench.report.grid import Grid

_MOST_PANELS = 24
_LETTERS_AN_INCH = 11


@dataclass(frozen=True)
class Axes:
    x: str
    y: str
    log_x: bool = False


def shown_part(grid: Grid) -> Grid:
    return Grid(grid.rows[: len(COLOURS)], grid.columns[:_MOST_PANELS], grid.cells)


def reservations(grid: Grid, shown: Grid, *, of_costs: bool = True) -> str:
    text = ""
    if of_costs and len({hardware for _, _, cell in shown for hardware in cell.hardware}) > 1:
        text += " The runs' hardware differs, as the tables show."
    if (shown.rows, shown.columns) != (grid.rows, grid.columns):
        text += " Only the first models and data sets fit: pick others with --model and --dataset."
    return text


# Models and data sets go into a frame as their places in the grid: names may be cut short, and
# two that then look the same must not be joined.
def frame_of(grid: Grid, rows: Sequence[tuple[object, ...]], names: Sequence[str]) -> pd.DataFrame:
    frame = pd.DataFrame(rows, columns=["model", "panel", *names])
    for name, places in (("model", grid.rows), ("panel", grid.columns)):
        keys = {place: str(index) for index, place in enumerate(places)}
        used = [keys[place] for place in frame[name]]
        frame[name] = pd.Categorical(used, sorted(set(used), key=int))
    return frame


def panels(grid: Grid, data: pd.DataFrame, axes: Axes, size: FigureSize) -> p9.ggplot:
    models, n_panels = list(data.model.cat.categories), data.panel.nunique()
    width = size.width_for(n_panels)
    longest = max(map(len, model_names(grid, size, models)))
    legend_rows = math.ceil(len(models) / max(1, int(width / (0.5 + 0.07 * longest))))
    panel_height = min(max(0.6 * size.panel_width(n_panels), 1.9), 2.9)
    height = 0.6 + 0.25 * legend_rows + size.down(n_panels) * panel_height
    x_scale: Any
    if axes.log_x:
        x_scale = p9.scale_x_log10(breaks=log_breaks, labels=plain_numbers, expand=(0.08, 0))
    else:
        x_scale = p9.scale_x_continuous(
            breaks=partial(even_breaks, 3), labels=plain_numbers, expand=(0.1, 0)
        )
    titles = panel_names(grid, size.panel_width(n_panels), with_metric="score" in axes.y)
    return (
        p9.ggplot(data, p9.aes("x", "y", color="model"))
        + p9.facet_wrap("panel", ncol=size.across(n_panels), scales="free", labeller=titles)
        + x_scale
        + p9.scale_y_continuous(breaks=partial(even_breaks, 4), labels=plain_numbers)
        + p9.scale_color_manual(
            {key: COLOURS[int(key)] for key in models}, labels=partial(model_names, grid, size)
        )
        + p9.guides(color=p9.guide_legend(nrow=legend_rows, byrow=True))
        + p9.labs(x=axes.x, y=axes.y)
        + look(width, height)
    )


def even_breaks(count: int, limits: tuple[float, float]) -> list[float]:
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


def panel_names(grid: Grid, inches: float, with_metric: bool) -> Any:
    """plotnine takes a function from key to name, although its annotations do not say so."""
    names, longest = {}, int(inches * _LETTERS_AN_INCH)
    for index, column in enumerate(grid.columns):
        name = shortened(column.name, longest)
        if with_metric:
            metric = f"({column.metric.label})"
            name += f" {metric}" if len(name + metric) < longest else f"\n{metric}"
        names[str(index)] = name.strip()
    return names.__getitem__


def model_names(grid: Grid, size: FigureSize, keys: Sequence[str]) -> list[str]:
    return [shortened(grid.rows[int(key)].name, size.longest_name) for key in keys]
