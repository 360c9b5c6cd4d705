"""Figures of what `explain` found: importances, the trees' attention, and one tree."""

import re
from functools import partial

import pandas as pd
import plotnine as p9

from qfbench.core import migrations
from qfbench.core.errors import InputError
from qfbench.core.explanation import Explanation, Gate, TreeDrawing, TreeWeight
from qfbench.core.record import EXPLANATION, Record
from qfbench.core.wording import counted
from qfbench.report.figures.canvas import (
    COLOURS,
    GREY,
    INK,
    Figure,
    FigureSize,
    look,
    plain_numbers,
    shortened,
)
from qfbench.report.grid import Grid
from qfbench.task.metrics import Metric, metric_named

_MOST_RUNS = 12
_MOST_FEATURES = 15
_DEEPEST_DRAWN = 5
_LONGEST_NAME = 22
_TERMS_A_GATE = 3
_VALUES_A_LEAF = 2


def explanation_figures(grid: Grid, problems: list[str]) -> dict[str, list[Figure]]:
    """The figures of each explained run, by its title."""
    found = {}
    for row, column, cell in grid:
        for run in cell.scored:
            title = f"{row.name} on {column.name}, seed {run.record.seed} (run {run.record.id[:8]})"
            path, cure = run.folder / EXPLANATION, f"Run `qfbench explain {run.record.id}` again."
            try:
                if path.exists():
                    explanation = migrations.EXPLANATION.read(path, Explanation, cure=cure)
                    found[title] = _figures(run.record, explanation)
            except InputError as error:
                problems.append(str(error))
    if len(found) > _MOST_RUNS:
        problems.append(
            f"only {_MOST_RUNS} of {len(found)} explained runs are drawn. "
            "Choose others with --model and --dataset."
        )
    return dict(list(found.items())[:_MOST_RUNS])


def _figures(record: Record, explanation: Explanation) -> list[Figure]:
    run = re.sub(r"[^0-9a-zA-Z]", "_", record.id)
    figures = []
    if explanation.importances:
        caption = (
            f"How much the score on {counted(explanation.rows, 'validation row')} worsens when one "
            "column is shuffled, with the standard deviation over shuffles."
        )
        if len(explanation.importances) > _MOST_FEATURES:
            caption += f" The first {_MOST_FEATURES} of {len(explanation.importances):,} measured."
        plot = partial(_importances, explanation, metric_named(explanation.metric))
        figures.append(Figure(f"importance-{run}", "Permutation importance", caption, plot))
    forest = explanation.forest
    if forest and forest.attention:
        caption = (
            "The line is each tree's mean weight. The band holds its weight for 90% of the rows: "
            "where it is thin, attention ignores the row."
        )
        plot = partial(_attention, forest.attention)
        figures.append(Figure(f"attention-{run}", "Attention over trees", caption, plot))
    if forest and forest.tree.gates:
        caption = (
            "A row leans to the upper branch where the condition holds. A gate that reads one "
            "column is in that column's units. Any other is a sum of rescaled features, and shows "
            "its largest terms, with their share of its weight."
        )
        if _depth(forest.tree) > _DEEPEST_DRAWN:
            caption += f" Drawn to depth {_DEEPEST_DRAWN} of {_depth(forest.tree)}."
        plot = partial(_tree, forest.tree)
        figures.append(Figure(f"tree-{run}", f"Tree {forest.tree.tree}", caption, plot, False))
    return figures


def _importances(explanation: Explanation, metric: Metric, size: FigureSize) -> p9.ggplot:
    top = sorted(explanation.importances, key=lambda one: one.mean)[-_MOST_FEATURES:]
    rows = [(place, one.mean, one.std) for place, one in enumerate(top)]
    data = pd.DataFrame(rows, columns=["place", "rise", "std"])
    names = size.fit(one.feature for one in top)
    change = "fall" if metric.higher_is_better else "rise"
    return (
        p9.ggplot(data, p9.aes("place", "rise"))
        + p9.geom_col(fill=COLOURS[0], width=0.7)
        + p9.geom_linerange(p9.aes(ymin="rise - std", ymax="rise + std"), color=INK)
        + p9.scale_x_continuous(breaks=list(range(len(top))), labels=names)
        + p9.scale_y_continuous(labels=plain_numbers)
        + p9.coord_flip()
        + p9.labs(x="", y=f"{change} in {metric.label}")
        + look(size.width_for(1), 0.8 + 0.22 * len(top))
        + p9.theme(panel_grid_major_y=p9.element_blank())
    )


def _attention(weights: list[TreeWeight], size: FigureSize) -> p9.ggplot:
    ranked = sorted(weights, key=lambda one: -one.mean)
    rows = [(place, one.mean, one.low, one.high) for place, one in enumerate(ranked, 1)]
    data = pd.DataFrame(rows, columns=["place", "weight", "low", "high"])
    return (
        p9.ggplot(data, p9.aes("place", "weight"))
        + p9.geom_ribbon(p9.aes(ymin="low", ymax="high"), fill=COLOURS[0], alpha=0.25)
        + p9.geom_hline(yintercept=1, linetype="dashed", color=GREY)
        + p9.geom_line(color=COLOURS[0], size=0.8)
        + p9.expand_limits(y=0)
        + p9.labs(x="trees, by mean weight", y="attention weight")
        + look(size.width_for(1), 2.8)
    )


def _tree(tree: TreeDrawing, size: FigureSize) -> p9.ggplot:
    """The root is at the left. Node i has the children 2i + 1, drawn above, and 2i + 2."""
    depth = min(_depth(tree), _DEEPEST_DRAWN)
    n_gates = 2**depth - 1
    gates = [(*_place(node), _gate_text(gate)) for node, gate in enumerate(tree.gates[:n_gates])]
    ends = [_leaf_text(leaf) for leaf in tree.leaves] if depth == _depth(tree) else []
    ends = (ends + ["…"] * 2**depth)[: 2**depth]
    # Leaves need less room than gates, so they stand nearer to their parents.
    leaves = [(depth - 0.4, _place(n_gates + leaf)[1], text) for leaf, text in enumerate(ends)]
    nodes = pd.DataFrame(gates + leaves, columns=["x", "y", "text"])
    parents = nodes.iloc[[(node - 1) // 2 for node in range(1, len(nodes))]]
    edges = nodes.iloc[1:].assign(from_x=parents.x.to_numpy(), from_y=parents.y.to_numpy())
    line = {"color": GREY, "size": 0.4}
    return (
        p9.ggplot(nodes, p9.aes("x", "y", label="text"))
        + p9.geom_segment(p9.aes(x="from_x", xend="from_x", y="from_y", yend="y"), edges, **line)
        + p9.geom_segment(p9.aes(x="from_x", xend="x", yend="y"), edges, **line)
        + p9.geom_label(data=nodes.iloc[:n_gates], size=8, fill="#eef4f9", label_size=0.3)
        + p9.geom_text(data=nodes.iloc[n_gates:], size=8, ha="left", nudge_x=0.02)
        + p9.scale_x_continuous(limits=(-0.55, depth + 0.4), expand=(0, 0))
        + p9.scale_y_continuous(limits=(-1, 0), expand=(0, 0))
        + p9.theme_void(base_family="DejaVu Sans")
        + p9.theme(
            figure_size=(1.9 * (depth + 0.95), 0.3 + 0.8 * 2 ** (depth - 1)),
            plot_background=p9.element_rect(fill="white", color="white"),
        )
    )


def _depth(tree: TreeDrawing) -> int:
    return (len(tree.gates) + 1).bit_length() - 1


def _place(node: int) -> tuple[float, float]:
    """x is the depth, and y runs from 0 at the top to -1."""
    depth = (node + 1).bit_length() - 1
    return depth, -(node + 1.5 - 2**depth) / 2**depth


def _gate_text(gate: Gate) -> str:
    if gate.rule:
        return f"{shortened(gate.rule.column, _LONGEST_NAME)}\n{gate.rule.condition}"
    shown = sorted(gate.features, key=lambda term: -abs(term[1]))[:_TERMS_A_GATE]
    listed = sum(abs(weight) for _, weight in gate.features)
    share = gate.share * sum(abs(weight) for _, weight in shown) / listed if listed else 0.0
    terms = [f"{weight:+.2f} {shortened(name, _LONGEST_NAME)}" for name, weight in shown]
    return "\n".join([*terms, f"> {gate.threshold:.2g}  ({share:.0%})"])


def _leaf_text(response: list[float]) -> str:
    values = [f"{value:+.2f}" for value in response[:_VALUES_A_LEAF]]
    return ", ".join([*values, "…"] if len(response) > _VALUES_A_LEAF else values)
