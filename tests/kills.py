"""kill -9 a suite of real models at seeded moments, and see that nothing is lost.

A kill hits the run, the parent, or both, at any stage. After each, the same command starts again.
When the suite is complete it must equal an unbroken one bit for bit, and then it begins anew.

Each kill takes some seconds, so pytest does not collect it.

    python -m tests.kills [--kills 100]
"""

import argparse
import random
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.shapes import Shape, prepare
from qfbench.core.record import Record
from tests.project import Project, is_gone, wait_for

TABLE = Shape("small", (20_000, 6_000, 6_000), 3, binary=True, ids=(3,))
LONGEST_WAIT_SECONDS = 20.0  # for a kill: past the start-up and a first checkpoint
_FOREST = {"n_trees": 256, "max_steps": 8000, "patience": None}
MODELS = (
    {"model": "forest", "params": _FOREST},
    {"model": "lightgbm", "params": {"n_estimators": 300}},
    {"model": "node", "params": _FOREST},
    "constant",
)


class Killer:
    """Kills the commands of one project, and checks its results after each kill."""

    def __init__(self, project: Project, expected: dict[str, object]) -> None:
        self.project, self.expected = project, expected
        self.victims: Counter[str] = Counter()
        self.suites = self.resumed = 0
        self.most_lost = 0.0
        self._moments = random.Random(0)
        self._finished: list[Record] = []

    def start_and_kill(self) -> None:
        parent = self.project.start()
        with suppress(subprocess.TimeoutExpired):
            parent.wait(self._moments.uniform(0, LONGEST_WAIT_SECONDS))
        if parent.poll() is not None:
            self.conclude()
            return
        victim = self._moments.choice(["run", "parent", "both"])
        children = psutil.Process(parent.pid).children()
        self.most_lost = max(self.most_lost, self._unsaved_seconds())
        for child in children if victim != "parent" else []:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        if victim != "run" or not children:
            parent.kill()
        self.victims[victim if children else "parent"] += 1
        parent.wait()
        wait_for(lambda: all(is_gone(child.pid) for child in children))
        self._check_nothing_is_lost()

    def conclude(self) -> None:
        self.project.finish()
        self._check_nothing_is_lost()
        assert self.project.outcomes() == self.expected, "the results differ from the unbroken ones"
        self.suites += 1
        self.resumed += sum(record.attempts > 1 for record in self._finished)
        self._finished = []
        shutil.rmtree(self.project.results)

    def _check_nothing_is_lost(self) -> None:
        finished = [record for record in self.project.records() if record.status == "ok"]
        assert all(record in finished for record in self._finished), "a finished run has changed"
        self._finished = finished

    def _unsaved_seconds(self) -> float:
        """How old the checkpoint is of a run that has saved one in this attempt."""
        with suppress(FileNotFoundError):
            for attempt in self.project.results.glob("runs/.work/*/instructions.json"):
                saved = [path.stat().st_mtime for path in attempt.parent.glob("checkpoints/[!.]*")]
                written = (attempt.parent / "journal.jsonl").stat().st_mtime
                if saved and max(saved) > attempt.stat().st_mtime and time.time() - written < 3:
                    return time.time() - max(saved)
        return 0.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    n_kills = parser.parse_args().kills
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder), prepare(TABLE, 1, Path(folder)))
        try:
            project.configure(*MODELS, threads=None)
            project.finish("--results-dir", "unbroken")
            killer = Killer(project, project.outcomes(project.folder / "unbroken"))
            while killer.victims.total() < n_kills:
                killer.start_and_kill()
            killer.conclude()
        finally:
            project.close()
    victims = ", ".join(f"{name} {count}" for name, count in sorted(killer.victims.items()))
    print(f"{n_kills} kills ({victims}): no finished run lost, no record damaged, no orphan")
    print(f"{killer.suites} suites equal the unbroken one; {killer.resumed} runs were retried")
    print(f"oldest checkpoint at a kill: {killer.most_lost:.1f} s")


if __name__ == "__main__":
    main()
