"""A square matrix of shares, as coloured tiles with their percentages."""

import numpy as np
import pandas as pd
import plotnine as p9

from qfbench.report.figures.canvas import INK, FigureSize, look
from qfbench.task.table import Doubles


def share_matrix(shares: Doubles, names: list[str], size: FigureSize) -> p9.ggplot:
    """A NaN gets no tile. The caller adds the scale of colours."""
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
