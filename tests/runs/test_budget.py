"""The sharing of a budget, on a simulated clock: no run is trained."""

import heapq
import math
import random
import re
from collections import defaultdict
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from qfbench.core.errors import InputError
from qfbench.core.record import RECORD
from qfbench.runs import budget, suite
from qfbench.runs.budget import BudgetedSuite, Job, Timetable
from qfbench.runs.config import Config
from qfbench.runs.dispatch import Load, Underway
from qfbench.runs.experiment import Experiment
from qfbench.runs.forecast import Need
from qfbench.runs.process.supervisor import Standing
from tests.made_up_runs import make_record
from tests.runs.tables import make_dataset

HUNGRY = Need(around=2, scoring_share=0, least=1, likely=100, most=math.inf)


def test_limits_worked_by_hand():
    small, large = Job("small", 1, HUNGRY), Job("large", 3, HUNGRY)
    assert Timetable([small, small, large], [0]).limits(106) == pytest.approx([20, 20, 60], 1e-4)
    # On two slots, the third has to wait for one of the others.
    assert Timetable([small] * 3, [0, 0]).limits(104) == pytest.approx([50] * 3, 1e-4)
    assert Timetable([small], [40, 70]).limits(104) == pytest.approx([62], 1e-4)
    quick = small._replace(need=HUNGRY._replace(most=8))
    assert Timetable([small, quick], [0]).limits(104)[0] == pytest.approx(92, 1e-4)


class World:
    """Each model wants `wants[label]` seconds on a table of size 1, and scores `1 / time`."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.now, self.started = folder, 0.0, []
        self.overheads = defaultdict(lambda: 2, constant=1)  # by label, and forecast as these
        make_dataset(folder, "small", "regression", rows=30)
        make_dataset(folder, "large", "regression", rows=270)
        monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: self.now))
        monkeypatch.setattr(suite, "need_of", self._need)

    @staticmethod
    def _need(model, params, *_):
        if model == "constant":
            return Need(1, 0, 0, 0, 0.1)
        return HUNGRY._replace(likely=params["n_estimators"], least=params.get("max_bin", 1))

    def command(self, seconds, wants, *, n_slots=1, adds_seeds=False, least=(), **top):
        models = ["constant"]
        for place, label in enumerate(wants):
            params = {"n_estimators": place + 1, "max_bin": dict(least).get(label, 1)}
            models.insert(0, {"model": "lightgbm", "label": label, "params": params})
        config = {"datasets": ["small"], "models": models, "budget": seconds} | top
        experiment = Experiment(Config.model_validate(config), self.folder)
        self.now, self.started = 0.0, []
        made = BudgetedSuite(experiment, self.folder, 0.0, force=False, adds_seeds=adds_seeds)
        executor = SimpleNamespace(threads=1, slots=lambda: range(n_slots), checking=self._checking)
        made.check(executor, warm_up=True)
        self._work(made, wants, n_slots)
        made.close(was_stopped=False)
        return made

    def _checking(self, *_):
        self.now += 2
        return nullcontext({})

    def _work(self, made, wants, n_slots):
        ends = []
        while True:
            running = {
                run.id: Underway(run, self.now - at, Standing()) for _, _, at, run, _ in ends
            }
            load = Load(n_slots, running)
            if len(ends) < n_slots and (run := next(made.candidates(load), None)):
                self.started.append(run)
                record = self._record(run, wants.get(run.label, 0))
                wall = record.train_seconds + self.overheads[run.label]
                heapq.heappush(ends, (self.now + wall, run.id, self.now, run, record))
            elif ends:
                self.now, _, began, run, record = heapq.heappop(ends)
                (made.root / run.id).mkdir(parents=True, exist_ok=True)
                (made.root / run.id / RECORD).write_text(record.model_dump_json())
                made.finish(run, record, self.now - began)
            else:
                return

    @staticmethod
    def _record(run, wanted):
        seconds = min(wanted, 0.95 * run.limit_seconds)
        fields = run.model_dump(include={"setup", "limits", "budget", "model", "fold", "folds"})
        fields |= {"stopped_by_time": seconds < wanted, "train_seconds": seconds}
        record = make_record(run.dataset, run.label, run.seed, 1 / (1 + seconds), **fields)
        return record.model_copy(update={"id": run.id})


@pytest.fixture
def world(tmp_path, monkeypatch):
    return World(tmp_path, monkeypatch)


def cuts(made):
    found = defaultdict(list)
    for entry in made.runs.values():
        if entry.result and entry.result.stopped_by_time:
            found[entry.run.dataset].append(entry.result.limits["seconds"])
    return found


def test_cheap_runs_come_first_and_what_they_leave_goes_to_the_rest_in_equal_parts(world):
    made = world.command(300, {"quick": 5, "slow": 1e4, "slower": 1e4})
    assert [run.label for run in world.started] == ["constant", "quick", "slow", "slower"]
    first, second = cuts(made)["small"]
    assert first == second and 140 < first < 146 and 280 < world.now <= 300


def test_a_larger_table_gets_more(world):
    made = world.command(400, {"a": 1e4, "b": 1e4}, datasets=["small", "large"])
    assert min(cuts(made)["large"]) > 2.5 * max(cuts(made)["small"])


def test_a_run_that_was_cut_early_is_repeated_with_what_the_others_left(world):
    made = world.command(300, {"slow": 1e4, "b": 3, "c": 3, "d": 3})
    assert [run.label for run in world.started].count("slow") == 2
    assert cuts(made)["small"][0] > 190 and world.now <= 300


def test_only_a_larger_budget_repeats_the_runs_that_were_cut(world):
    wants = {"quick": 5, "slow": 1e4, "slower": 1e4}
    before = cuts(world.command(300, wants))["small"]
    world.command(300, wants)
    assert world.started == []
    after = cuts(world.command(400, wants))["small"]
    assert sorted(run.label for run in world.started) == ["slow", "slower"]
    assert after[0] == after[1] > 1.3 * before[0]
    assert cuts(world.command(60, wants))["small"] == after


def test_a_rival_that_had_far_less_time_catches_up(world):
    world.command(300, {"a": 1e4})
    world.command(100, {"a": 1e4, "b": 1e4})
    first, second = cuts(world.command(400, {"a": 1e4, "b": 1e4}))["small"]
    assert first == second > 280 and [run.label for run in world.started] == ["b"]


def test_a_command_that_left_runs_out_can_be_repeated(world):
    wants, least = {"a": 1e4, "dear": 1e4}, {"dear": 100}
    world.command(20, wants, least=least)
    assert world.command(20, wants, least=least).has_an_answer and world.started == []
    assert cuts(world.command(80, wants, least=least))["small"][0] > 70


def test_a_repeat_that_fails_leaves_the_earlier_score_and_is_not_tried_again(world, monkeypatch):
    before, scored = cuts(world.command(60, {"a": 1e4})), world._record
    failure = {"status": "failed", "test": None, "train_seconds": 1.0}
    monkeypatch.setattr(world, "_record", lambda *x: scored(*x).model_copy(update=failure))
    assert cuts(world.command(600, {"a": 1e4})) == before and len(world.started) == 1


def test_a_limit_of_the_users_is_never_raised(world):
    made = world.command(300, {"slow": 1e4}, limits={"time": 20})
    assert cuts(made)["small"] == [20] and [run.budget for run in world.started] == [None, None]


def test_runs_without_room_are_named_at_the_start_and_no_seed_has_only_some_folds(world):
    wants, least = {"cheap": 1e4, "dear": 1e4}, {"dear": 40}
    made = world.command(100, wants, least=least, folds=3)
    assert made.warnings == [
        "the budget has no room for 3 runs, unless the others end early: small/dear."
    ]
    assert [entry.run.label for entry in made.runs.values() if entry.has_no_room] == ["dear"] * 3


def test_a_budget_for_constant_alone_is_refused_with_one_that_will_do(world):
    with pytest.raises(InputError, match="cheapest model, a on small") as refusal:
        world.command(10, {"a": 1e4, "b": 1e4}, least={"a": 20, "b": 90})
    assert world.now == 0
    advised = int(re.search(r"--budget (\d+)s", str(refusal.value))[1])
    world.command(advised, {"a": 1e4, "b": 1e4}, least={"a": 20, "b": 90})
    assert [run.label for run in world.started] == ["constant", "a"] and advised < 40


def test_spare_time_buys_seeds_for_the_leaders_and_the_best_first(world):
    made = world.command(300, {"poor": 1, "best": 9, "second": 8}, adds_seeds=True)
    added = [(run.label, run.seed) for run in world.started if run.seed]
    assert added == [("best", 1), ("best", 2), ("second", 1), ("second", 2)]
    assert not cuts(made)


def test_a_seed_is_added_only_if_it_can_train_as_long_as_the_first(world):
    made = world.command(130, {"poor": 1, "best": 50}, adds_seeds=True)
    assert [run.seed for run in world.started if run.label == "best"] == [0, 1]
    assert not cuts(made) and made.n_left == 0


@pytest.mark.parametrize("overhead", [6, 9, 12, 15, 18])
@pytest.mark.parametrize("top", [{"seeds": [0, 1, 2]}, {"folds": 3}], ids=["seeds", "folds"])
def test_a_run_that_could_not_be_averaged_with_its_setups_others_is_left_out(world, overhead, top):
    world.overheads["b"] = overhead
    made = world.command(100, {"a": 1e4, "b": 1e4}, **top)
    for label in "ab":
        limits = [run.limit_seconds for run in world.started if run.label == label]
        assert max(limits) <= 1.5 * min(limits)
    assert world.now <= 105 and all(x.result or x.has_no_room for x in made.runs.values())


def test_a_limit_that_a_seed_did_not_need_is_not_asked_for_the_others(world):
    world.command(3600, {"a": 20})
    assert cuts(world.command(40, {"a": 50}, seeds=[0, 1]))
    made = world.command(1800, {"a": 50}, seeds=[0, 1, 2])
    assert sorted(run.seed for run in world.started if run.label == "a") == [1, 2]
    assert not cuts(made)


def test_some_folds_of_a_seed_are_no_answer(world):
    world.overheads["a"] = 15
    made = world.command(60, {"a": 1e4}, folds=3)
    assert cuts(made) and made.n_left and not made.has_an_answer


@pytest.mark.parametrize("seed", range(60))
def test_any_command_ends_in_time_and_cuts_rivals_alike(world, seed):
    draw = random.Random(seed)
    wants = {f"m{n}": 10 ** draw.uniform(0, 3.5) for n in range(draw.randint(1, 5))}
    top = {"seeds": [0, 1, 2][: draw.randint(1, 3)], "folds": draw.choice([None, 2])}
    top["datasets"] = ["small", "large"][: draw.randint(1, 2)]
    seconds = draw.choice([60, 300, 3600])
    made = world.command(seconds, wants, n_slots=draw.randint(1, 3), **top)
    assert world.now <= 1.05 * seconds
    for table, limits in cuts(made).items():
        assert max(limits) <= 1.5 * min(limits)
        results = [x.result for x in made.runs.values() if x.result and x.run.dataset == table]
        assert max(one.train_seconds for one in results) <= 1.5 * min(limits)
