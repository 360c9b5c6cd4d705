"""What all figures share: their look, their two sizes, their panels, and how they become files."""

import io
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
import plotnine as p9
from matplotlib.ticker import MaxNLocator

from qfbench.core.table import Doubles
from qfbench.report.grid import Grid
from qfbench.report.tables.layout import visible
from qfbench.task.metrics import Metric

#: Okabe and Ito's colours, which stay apart under the common kinds of colour blindness, and more.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#222222", "#7f3fbf", "#8c8c8c", "#8c564b"),
)
INK, GREY, _FAINT = "#24292f", COLOURS[8], "#e3e6ea"
FILE_TYPES = ("svg", "pdf", "png")

MOST_PANELS = 24
_LETTERS_AN_INCH, _DOTS_AN_INCH = 11, 200
_SETTINGS = {
    "text.parse_math": False,  # a user's `$` is a dollar sign
    "pdf.fonttype": 42,  # TrueType, as publishers refuse Type 3
    "svg.hashsalt": "qfbench",  # the same runs give the same bytes
}
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}


@dataclass(frozen=True)
class FigureSize:
    """`width` is in inches, and `longest_name` in characters."""

    width: float
    most_panels_across: int
    longest_name: int

    def across(self, n_panels: int) -> int:
        """Panels in a row, so that the rows are few and evenly filled."""
        return math.ceil(n_panels / math.ceil(n_panels / self.most_panels_across))

    def down(self, n_panels: int) -> int:
        return math.ceil(n_panels / self.most_panels_across)

    def width_for(self, n_panels: int) -> float:
        return self.width if n_panels > 1 else min(self.width, 6.4)

    def panel_width(self, n_panels: int) -> float:
        return self.width_for(n_panels) / self.across(n_panels)

    def fit(self, names: Iterable[str]) -> list[str]:
        return [shortened(name, self.longest_name) for name in names]


WIDE = FigureSize(9.6, 4, 32)
NARROW = FigureSize(4.4, 2, 20)


@dataclass(frozen=True)
class Figure:
    """`name` is safe as a file's name. `plot` may ignore the size if `adapts` is False."""

    name: str
    title: str
    caption: str
    plot: Callable[[FigureSize], p9.ggplot]
    adapts: bool = True


class Axes(NamedTuple):
    """The titles of the axes, and the kind of the first."""

    x: str
    y: str
    log_x: bool = False


def render(plot: p9.ggplot, file_types: Iterable[str]) -> dict[str, bytes]:
    """Draw once, and give the content of a file of each type."""
    matplotlib.use("agg")
    files = {}
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.simplefilter("ignore")  # of a missing glyph, or a line with one point
        drawing = plot.draw()
        for file_type in file_types:
            content = io.BytesIO()
            metadata = _UNDATED[file_type]
            drawing.savefig(content, format=file_type, dpi=_DOTS_AN_INCH, metadata=metadata)
            files[file_type] = content.getvalue()
    return files


def look(width: float, height: float) -> p9.theme:
    return p9.theme_minimal(base_size=9, base_family="DejaVu Sans") + p9.theme(
        figure_size=(width, height),
        text=p9.element_text(color=INK),
        strip_text=p9.element_text(weight="bold", size=8),
        plot_background=p9.element_rect(fill="white", color="white"),
        panel_grid_major=p9.element_line(color=_FAINT, size=0.5),
        panel_grid_minor=p9.element_blank(),
        panel_spacing_x=0.012,
        panel_spacing_y=0.1 / width,
        legend_position="top",
        legend_title=p9.element_blank(),
        legend_text=p9.element_text(size=8),
    )


def shortened(text: str, longest: int) -> str:
    """Cut in the middle, as names that begin alike tend to differ at the end."""
    text = visible(text)
    if len(text) <= longest:
        return text
    head = (longest - 1) // 2
    return f"{text[:head]}…{text[head + 1 - longest :]}"


def plain_numbers(breaks: Iterable[Any]) -> list[str]:
    """Ticks in all their digits. Four get no separator, as they may be a year."""
    return [
        f"{number:{',' * int(abs(number) >= 1e4)}.12g}"
        if abs(number) < 1e8
        else np.format_float_scientific(number, 11, trim="-")
        for number in breaks
    ]


def log_x_scale() -> Any:
    return p9.scale_x_log10(breaks=log_breaks, labels=plain_numbers, expand=(0.08, 0))


def log_breaks(limits: tuple[float, float]) -> list[float]:
    """Two to four round ticks: mizani's own choice often leaves a small panel with one."""
    low, high = limits
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for factors in ((1,), (1, 3), (1, 2, 5), range(1, 10)):
        inside = [
            n for power in powers for one in factors if low <= (n := one * 10.0**power) <= high
        ]
        if len(inside) > 1:
            return inside[:: math.ceil(len(inside) / 4)]
    return even_breaks(3, limits)  # so narrow an axis is nearly linear


def share_matrix(shares: Doubles, names: list[str], size: FigureSize) -> p9.ggplot:
    """Tiles with their percentages, and none for a NaN. The caller adds the scale of colours."""
    names = size.fit(names)
    rows = [(j, -i, x, f"{100 * x:.0f}") for (i, j), x in np.ndenumerate(shares) if x == x]
    places, margin = list(range(len(names))), 0.06 * max(map(len, names))
    width = min(size.width, max(2.6, 0.7 + margin + 0.5 * len(names)))
    return (
        p9.ggplot(pd.DataFrame(rows, columns=["x", "y", "share", "text"]), p9.aes("x", "y"))
        + p9.geom_tile(p9.aes(fill="share"), color="white", show_legend=False)
        + p9.geom_text(p9.aes(label="text"), size=8, color=INK)
        + p9.scale_x_continuous(breaks=places, labels=names, expand=(0, 0))
        + p9.scale_y_continuous(breaks=[-place for place in places], labels=names, expand=(0, 0))
        + look(width, 0.7 + 0.65 * margin + 0.3 * len(names))
        + p9.theme(
            panel_grid_major=p9.element_blank(), axis_text_x=p9.element_text(angle=40, ha="right")
        )
    )


class Panels:
    """For figures with a panel for each data set, and a colour for each model.

    `grid` is the part of the whole grid that fits. Models and data sets go into a frame as their
    places in it: names may be cut short, and two that then look the same must not be joined.
    """

    def __init__(self, whole: Grid) -> None:
        self.grid = Grid(whole.rows[: len(COLOURS)], whole.columns[:MOST_PANELS], whole.cells)
        self.caveat = ""  # the end of each caption
        if (self.grid.rows, self.grid.columns) != (whole.rows, whole.columns):
            self.caveat = (
                " Only the first models and data sets fit: pick others with --model and --dataset."
            )

    def frame(self, rows: Sequence[tuple[object, ...]], *names: str) -> pd.DataFrame:
        """Each of `rows` holds a row of the grid, a column of it, and a value for each name."""
        frame = pd.DataFrame(rows, columns=["model", "panel", *names])
        for name, places in (("model", self.grid.rows), ("panel", self.grid.columns)):
            keys = {place: str(index) for index, place in enumerate(places)}
            used = [keys[place] for place in frame[name]]
            frame[name] = pd.Categorical(used, sorted(set(used), key=int))
        return frame

    def plot(
        self, data: pd.DataFrame, axes: Axes, size: FigureSize, metrics: Sequence[Metric] = ()
    ) -> p9.ggplot:
        """The axes, the panels and the legend. The caller adds what is drawn in them."""
        models, n_panels = list(data.model.cat.categories), data.panel.nunique()
        width, names = size.width_for(n_panels), self.model_names(size, models)
        names_a_row = max(1, int(width / (0.5 + 0.07 * max(map(len, names)))))
        legend_rows = math.ceil(len(models) / names_a_row)
        panel_height = min(max(0.6 * size.panel_width(n_panels), 1.9), 2.9)
        even_x = p9.scale_x_continuous(
            breaks=partial(even_breaks, 3), labels=plain_numbers, expand=(0.1, 0)
        )
        return (
            p9.ggplot(data, p9.aes("x", "y", color="model"))
            + self.facets(size, n_panels, "free", metrics)
            + p9.geom_blank(data=_room_around_lone_values(data))
            + (log_x_scale() if axes.log_x else even_x)
            + p9.scale_y_continuous(breaks=partial(even_breaks, 4), labels=plain_numbers)
            + p9.scale_color_manual({key: COLOURS[int(key)] for key in models}, labels=names)
            + p9.guides(color=p9.guide_legend(nrow=legend_rows, byrow=True))
            + p9.labs(x=axes.x, y=axes.y)
            + look(width, 0.6 + 0.25 * legend_rows + size.down(n_panels) * panel_height)
        )

    def facets(
        self, size: FigureSize, n_panels: int, scales: Any, metrics: Sequence[Metric] = ()
    ) -> p9.facet_wrap:
        """Each panel's title is its data set, and its metric if those of all columns are given."""
        longest = int(size.panel_width(n_panels) * _LETTERS_AN_INCH)
        titles = [shortened(column.name, longest) for column in self.grid.columns]
        for index, metric in enumerate(metrics):
            text = f"({metric.label})"
            titles[index] += (" " if len(titles[index] + text) < longest else "\n") + text
        # plotnine takes a function from key to title, although its annotations do not say so.
        title_of: Any = {str(index): title.strip() for index, title in enumerate(titles)}.get
        return p9.facet_wrap("panel", ncol=size.across(n_panels), scales=scales, labeller=title_of)

    def model_names(self, size: FigureSize, keys: Iterable[str]) -> list[str]:
        return size.fit(self.grid.rows[int(key)].name for key in keys)


def _room_around_lone_values(data: pd.DataFrame) -> pd.DataFrame:
    """Rows that widen an axis with one value. plotnine would take a score below 0 or past 1."""
    below, above = data.drop_duplicates("panel").copy(), data.drop_duplicates("panel").copy()
    for axis in "x", "y":
        values = data.groupby("panel", observed=True)[axis]
        is_lone = np.isclose(values.transform("min"), values.transform("max"), 1e-9, 0)
        value = data[axis][is_lone]
        higher = (1.01 * value).where(value != 0, 0.01)
        below[axis], above[axis] = 0.99 * value, higher.where(value > 1, higher.clip(upper=1))
    return pd.concat([below, above])


def even_breaks(count: int, limits: tuple[float, float]) -> list[float]:
    """Two round ticks or more. mizani's own choice may have only one within the limits."""
    ticks = MaxNLocator(count, steps=[1, 2, 2.5, 5, 10]).tick_values(*limits)
    return [tick for tick in ticks if limits[0] <= tick <= limits[1]]
