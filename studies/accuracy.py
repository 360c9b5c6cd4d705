"""The accuracy studies on real tables, each of which writes a page in results/published/.

    QFBENCH_TEST_DATA=FOLDER python -m studies.accuracy STUDY... [--jobs N]

A study imports its tables, trains configs/STUDY.yaml in that folder through `qfbench train`, and
writes STUDY.md from `qfbench compare`. Finished runs are kept in build/bench/STUDY, or under
QFBENCH_BENCH_DIR.
"""

import argparse
import shutil
from collections.abc import Callable
from dataclasses import dataclass

from qfbench.core.files import write_text
from qfbench.core.record import StoredRun
from studies import summaries
from studies.summaries import accuracy_and_time, against, against_best_booster, against_by_seed
from studies.tables import PUBLISHED, WORK, made_at, qfbench, run_study


@dataclass(frozen=True)
class Study:
    title: str
    summarise: Callable[[list[StoredRun]], str]
    tables: str = "small tables"
    timed: bool = False  # it shows times and peaks, so it needs the machine to itself
    on_validation: bool = False  # choices rest on it, so it shows no test score
    brief: bool = False  # its summary has all the scores
    figure: str | None = None  # the figure of `qfbench report` that its page shows


def _leaderboard(runs: list[StoredRun]) -> str:
    ranking = qfbench("compare", "--leaderboard", "--format=markdown", study="leaderboard")
    return f"{against_best_booster(runs, with_times=False)}\n{ranking}"


_WHOLE = "whole real tables"

STUDIES = {
    "large": Study(
        "The paper's six models, on two whole large tables",
        summaries.steps_taken,
        tables=_WHOLE,
        timed=True,
        figure="learning-curves",
    ),
    "attention": Study(
        "Attention in the paper's forest", against_by_seed("forest-no-attention"), _WHOLE
    ),
    "plus-attention": Study(
        "Attention in the layers of forest-plus", against_by_seed("layers-no-attention"), _WHOLE
    ),
    "plus-noisy": Study("forest-plus on noisy large tables", accuracy_and_time, _WHOLE, timed=True),
    "plus-rich": Study(
        "forest-plus for two minutes, on large tables with little noise",
        accuracy_and_time,
        _WHOLE,
        timed=True,
        figure="learning-curves",
    ),
    "plus-large-held-out": Study(
        "forest-plus on large tables it was not made on",
        accuracy_and_time,
        _WHOLE,
        timed=True,
        figure="learning-curves",
    ),
    "leaderboard": Study(
        "Today's field, on tables that forest-plus was not made on", _leaderboard, "real tables"
    ),
    "refit": Study(
        "Learning from the validation rows too", summaries.gain_of_refit, "real tables", brief=True
    ),
    "bf16": Study("bfloat16 against float32, on samples", against("float32")),
    "plus-ablation": Study(
        "forest-plus without each ingredient", against("whole", "valid"), _WHOLE, on_validation=True
    ),
}


def write_page(name: str, jobs: int) -> None:
    study, runs = STUDIES[name], run_study(name, jobs)
    parts = [
        f"# {study.title}",
        f"These are [{study.tables}](README.md#the-tables), not the paper's data sets.\n"
        f"{made_at(runs)}\n"
        f"`python -m studies.accuracy {name}` makes this page from "
        f"[its config](configs/{name}.yaml).",
        study.summarise(runs),
    ]
    if not (study.on_validation or study.brief):
        flags = [] if study.timed else ["--table=accuracy"]
        parts.append(qfbench("compare", "--format=markdown", *flags, study=name))
    if study.figure:
        parts.append(_reported_figure(name, study.figure))
    text = "\n\n".join(part.rstrip() for part in parts) + "\n"
    write_text(PUBLISHED / f"{name}.md", text)
    print(text)


def _reported_figure(name: str, figure: str) -> str:
    """Write the study's report beside its runs, and copy one figure beside its page."""
    folder = WORK / name
    qfbench("report", "-o", folder / "report.html", "--figures", folder / "figures", study=name)
    shutil.copyfile(folder / "figures" / f"{figure}.png", PUBLISHED / f"{name}.png")
    return f"![The figure `{figure}` of `qfbench report`]({name}.png)"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    options = parser.parse_args()
    for chosen in options.studies:
        write_page(chosen, options.jobs)
