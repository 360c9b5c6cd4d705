"""The accuracy studies in results/, on small real tables.

    QFBENCH_TEST_DATA=FOLDER python -m benchmarks.accuracy STUDY... [--jobs N]

Each trains results/configs/STUDY.yaml through `qfbench train`, and writes results/STUDY.md.
Finished runs are kept in build/bench, or in QFBENCH_BENCH_DIR.
"""

import argparse
from collections.abc import Callable

from benchmarks import summaries
from benchmarks.suite_tables import RESULTS, qfbench, run_study
from qfbench.core.files import write_text
from qfbench.core.record import StoredRun

STUDIES: dict[str, tuple[str, Callable[[list[StoredRun]], str]]] = {
    "six-models": ("The paper's six models, on samples", summaries.time_to_score),
    "attention": ("Attention, on samples", summaries.against("forest-no-attention")),
    "forest-small": ("The paper's forest on nine small tables", summaries.geometric_means),
    "bf16": ("bfloat16 against float32, on samples", summaries.against("float32")),
    "plus-suite": ("forest-plus against the boosters", summaries.against_best_booster),
    "plus-others": ("forest-plus on twelve more tables", summaries.against_best_booster),
    "plus-held-out": ("forest-plus on tables it was not made on", summaries.against_best_booster),
    "plus-ablation": ("forest-plus without each ingredient", summaries.against("whole", "valid")),
}

#: These want the machine to themselves. The others show no time of a shared run.
TIMED = {"six-models"}
#: Choices rest on these, so they show no test score.
ON_VALIDATION = {"plus-ablation"}


def write(study: str, jobs: int) -> None:
    title, summarise = STUDIES[study]
    runs = run_study(study, jobs)
    machines = {(run.record.environment.cpu, run.record.environment.threads) for run in runs}
    hardware = "; ".join(f"{cpu} (threads a run: {threads})" for cpu, threads in sorted(machines))
    tables = "" if study in ON_VALIDATION else qfbench("compare", "--format=markdown", study=study)
    if study not in TIMED:
        tables = tables.partition("\n### ")[0]
    text = (
        f"# {title}\n\n"
        "These are [small tables](README.md#the-tables), not the paper's data sets. Made by\n"
        f"`python -m benchmarks.accuracy {study}` from [its config](configs/{study}.yaml), on\n"
        f"{hardware}.\n\n"
        f"{summarise(runs)}\n{tables}"
    ).rstrip() + "\n"
    write_text(RESULTS / f"{study}.md", text)
    print(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    options = parser.parse_args()
    for name in options.studies:
        write(name, options.jobs)
