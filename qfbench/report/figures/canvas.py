"""What all figures share: their look, their two sizes, and how they become files."""

import io
import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import matplotlib
import plotnine as p9

from qfbench.report.wording import visible

#: Okabe and Ito's colours, which stay apart under the common kinds of colour blindness, and more.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#222222", "#7f3fbf", "#8c8c8c", "#8c564b"),
)
INK, FAINT = "#24292f", "#e3e6ea"
FILE_TYPES = ("svg", "pdf", "png")

_DOTS_AN_INCH = 200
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
        panel_grid_major=p9.element_line(color=FAINT, size=0.5),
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
    """Axis labels with separators, and with an exponent only where digits would not fit."""
    return [f"{number:,.0f}" if 1e3 <= abs(number) < 1e8 else f"{number:g}" for number in breaks]
