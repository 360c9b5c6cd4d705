"""An explanation in the terminal: bars for the columns, and a forest's attention and one tree."""

from collections.abc import Sequence

import numpy as np
from rich.tree import Tree

from qfbench.cli import terminal
from qfbench.cli.terminal import print_table
from qfbench.core.explanation import Explanation, Gate, TreeDrawing, TreeWeight
from qfbench.core.record import Record
from qfbench.core.wording import format_score
from qfbench.task.metrics import metric_named

_MOST_COLUMNS = 30
_BAR_WIDTH = 24
_BINS = 8
_TREES_AT_EACH_END = 5
_DEEPEST_DRAWN = 5
_MOST_RESPONSES = 3


def print_explanation(record: Record, explanation: Explanation, classes: Sequence[str]) -> None:
    fold = "" if record.fold is None else f", fold {record.fold}"
    _say(f"Run {record.id}: {record.label} on {record.dataset}, seed {record.seed}{fold}\n")
    _print_importances(explanation)
    if forest := explanation.forest:
        if forest.attention:
            _print_attention(forest.attention)
        _print_tree(forest.tree, classes)


def _print_importances(explanation: Explanation) -> None:
    metric = metric_named(explanation.metric)
    change = "Fall" if metric.higher_is_better else "Rise"
    _say(
        f"{change} in {metric.label} when a column is shuffled, "
        f"on {explanation.rows:,} validation rows"
    )
    shown = explanation.importances[:_MOST_COLUMNS]
    rows = [
        (one.feature, _number(one.mean), _number(one.std), _bar(one.mean, shown[0].mean))
        for one in shown
    ]
    print_table(("Column", change, "SD", ""), rows, right={change, "SD"})
    if hidden := len(explanation.importances) - len(shown):
        _say(f"and {hidden:,} columns that matter less")


def _print_attention(weights: list[TreeWeight]) -> None:
    _say(f"\nAttention: the mean weight of each of the {len(weights):,} trees")
    means = np.array([weight.mean for weight in weights])
    if np.ptp(means) > 1e-6 * np.abs(means).max():
        counts, edges = np.histogram(means, min(_BINS, len(weights)))
        bins = [
            (f"{_number(low)} to {_number(high)}", f"{count:,}", _bar(count, counts.max()))
            for low, high, count in zip(edges, edges[1:], counts, strict=False)
        ]
        print_table(("Weight", "Trees", ""), bins, right={"Trees"})
    ranked = sorted(weights, key=lambda weight: -weight.mean)
    if len(ranked) > 2 * _TREES_AT_EACH_END:
        ranked = ranked[:_TREES_AT_EACH_END] + ranked[-_TREES_AT_EACH_END:]
    _say("\nThe heaviest and the lightest trees, and how their weights vary over rows")
    headers = ("Tree", "Mean", "SD", "5% of rows below", "5% above")
    rows = [(str(w.tree), *map(_number, (w.mean, w.std, w.low, w.high))) for w in ranked]
    print_table(headers, rows, right=headers)


def _print_tree(drawing: TreeDrawing, classes: Sequence[str]) -> None:
    _say(
        f"\nTree {drawing.tree}. Gates are soft. One that reads a single column is in its units. "
        "Any other acts on rescaled features, and has the share of its weight shown in brackets."
    )
    terminal.stdout_console().print(_branch(drawing, 0, "", classes))


def _branch(drawing: TreeDrawing, node: int, answer: str, classes: Sequence[str]) -> Tree:
    """Nodes are numbered from the root down: the gates first, and then the leaves."""
    if node >= len(drawing.gates):
        text = _leaf_text(drawing.leaves[node - len(drawing.gates)], classes)
        return Tree(terminal.printable(answer + text))
    branch = Tree(terminal.printable(answer + _gate_text(drawing.gates[node])))
    yes, no = 2 * node + 1, 2 * node + 2
    if 2**_DEEPEST_DRAWN - 1 <= yes < len(drawing.gates):
        branch.add("...")
    else:
        branch.children.append(_branch(drawing, yes, "yes: ", classes))
        branch.children.append(_branch(drawing, no, "no: ", classes))
    return branch


def _gate_text(gate: Gate) -> str:
    if gate.rule:
        return f"{gate.rule.column} {gate.rule.condition}"
    terms = " ".join(f"{'-' if w < 0 else '+'} {abs(w):.2f} {name}" for name, w in gate.features)
    terms = terms[2:] if terms.startswith("+") else terms.replace("- ", "-", 1)
    return f"{terms or 0} > {gate.threshold:.2f}  [{gate.share:.0%}]"


def _leaf_text(responses: list[float], classes: Sequence[str]) -> str:
    if len(responses) == len(classes):
        strongest = sorted(zip(responses, classes, strict=True), reverse=True)[:_MOST_RESPONSES]
        return ", ".join(f"{name} {response:+.3g}" for response, name in strongest)
    if len(responses) == 1 and len(classes) == 2:
        return f"{responses[0]:+.3g} for {classes[1]}"
    shown = ", ".join(f"{response:+.3g}" for response in responses[:_MOST_RESPONSES])
    return f"{shown}, ..." if len(responses) > _MOST_RESPONSES else shown


def _bar(value: float, largest: float) -> str:
    mark = "█" if terminal.stdout_console().encoding.startswith("utf") else "#"
    return mark * round(_BAR_WIDTH * value / largest) if value > 0 else ""


def _number(value: float) -> str:
    return format_score(value) if value else "0"


def _say(text: str) -> None:
    terminal.stdout_console().print(terminal.printable(text))
