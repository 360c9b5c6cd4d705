"""The packs of forest-plus: which follow which, how they are mixed, and a fit of several."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

from qfbench import ForestPlusClassifier, ForestPlusRegressor, load_run
from qfbench.core.monitor import Interrupted, Monitor
from qfbench.core.table import Schema
from qfbench.forest.committee import Committee, greedy_shares
from qfbench.forest.packs import Result, first_pack, next_pack
from qfbench.forest.plus import ForestPlus
from qfbench.forest.settings import ForestPlusSettings
from tests.features.tables import timetable
from tests.forest.test_training import TASKS, predictions, saved_and_loaded, untrained
from tests.released.specimens import FOLDER, name_of, runs_of
from tests.serving.test_export import feed_of
from tests.training.tables import Recorder, score, table

NUMBERS = Schema("regression", ("x",))
#: Its packs end after about a hundred steps.
QUICK = {"n_packs": 3, "least_gain": 0.2, "patience": 40, "batch_size": 64, "device": "cpu"}


class Asked(Recorder):
    def interrupted(self):
        self.questions += 1
        return self.questions == self.interrupt_at


def fit(task="regression", monitor=None, **settings):
    learner = untrained("forest-plus", table(task).schema, QUICK | settings)
    fitted = learner.fit(table(task), table(task, 300, seed=1), monitor or Monitor())
    return learner, fitted.params


def packs_for(n_rows, losses, first_steps=300, work=1e9, own_losses=None, crosses=False):
    """The packs that are trained if the committee's loss after each is as given."""
    results, pack = [], first_pack(n_rows)
    while pack is not None and len(results) < len(losses):
        at, steps = len(results), 300 if results else first_steps
        results.append(Result(pack, steps, work, 1.0, (own_losses or losses)[at], losses[at]))
        pack = next_pack(results, 0.003, crosses)
    return [result.pack for result in results]


def sizes(packs):
    return [(pack.n_layers, pack.n_members) for pack in packs]


def test_a_noisy_table_gets_fewer_tries_the_dearer_they_are():
    assert [len(packs_for(5000, [1] * 9, work=work)) for work in (1e9, 4e10, 1e11)] == [4, 3, 2]
    assert len(packs_for(5000, [1, 1, 1, 0.99, *[0.99] * 9])) == 7


def test_a_dear_pack_must_gain_more():
    losses = [1, 0.99, 0.98, 0.97]
    assert [len(packs_for(5000, losses, work=work)) for work in (1e11, 1e13)] == [4, 2]


def test_layers_are_tried_on_a_table_that_goes_on_teaching():
    assert sizes(packs_for(5000, [1, 1], first_steps=2000)) == [(1, 4), (3, 2)]
    assert sizes(packs_for(5000, [1, 1], first_steps=400)) == [(1, 4), (1, 4)]


def test_deep_packs_follow_only_a_trial_that_paid():
    rich = packs_for(10**6, [1, 0.5, 0.3, 0.3, 0.3], first_steps=800, work=1e13)
    assert sizes(rich) == [(1, 4), (6, 1), (6, 4), (6, 4)]
    noisy = packs_for(10**6, [1, 0.995, 0.995, 0.995], first_steps=1600, work=1e11)
    assert sizes(noisy) == [(1, 4), (6, 1), (1, 4)]
    assert [rich[2].within(n_steps).n_members for n_steps in (100, 17_000, 10**6)] == [1, 2, 4]


@pytest.mark.parametrize(("without", "stay"), [(0.9, False), (1.1, True)])
def test_crosses_stay_if_the_pack_without_them_is_worse(without, stay):
    packs = packs_for(5000, [1, 0.9, 0.8], own_losses=[1, without, 1], crosses=True)
    assert [pack.has_crosses for pack in packs] == [True, False, stay]


def test_what_is_given_holds_in_every_pack():
    given = {"depth": 3, "learning_rate": 0.1, "embedding_dim": 2, "loss": "mse", "n_layers": 2}
    chosen, kinds = ForestPlusSettings(**given), packs_for(5000, 0.9 ** np.arange(8), 2000)
    for pack in kinds:
        assert chosen.resolve(5000, NUMBERS, pack).settings.model_dump(include=set(given)) == given
    plans = [ForestPlusSettings().resolve(5000, NUMBERS, pack) for pack in kinds]
    assert {plan.loss for plan in plans} == {"mse", "quantiles"}
    assert {plan.settings.embedding_dim for plan in plans} == {None, 0}


def test_shares_worked_by_hand():
    errors = np.array([[1.0, 1], [-3, -3], [9, 9]])
    shares, loss = greedy_shares(errors, lambda mixed: np.square(mixed).mean())
    assert (shares.tolist(), loss) == ([0.75, 0.25, 0], 0)


@pytest.mark.parametrize(("n_outputs", "has_classes"), [(1, False), (1, True), (3, True)])
def test_a_committee_gives_the_weighted_mean_of_its_packs(n_outputs, has_classes):
    generator = torch.Generator().manual_seed(0)
    packs = [ForestPlus(4, n_outputs, n_trees=n, depth=2, generator=generator) for n in (16, 48)]
    for pack in packs:
        pack.trees.randomise(20, generator)
    rows = torch.randn(50, 4, generator=generator)

    def decoded(outputs):
        if not has_classes:
            return outputs
        return outputs.sigmoid() if n_outputs == 1 else outputs.softmax(-1)

    one, other = (decoded(pack.members(rows)).mean(1) for pack in packs)
    found = decoded(Committee(packs, [0.25, 0.75], has_classes)(rows))
    assert torch.allclose(found, 0.25 * one + 0.75 * other, atol=1e-5)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_a_fit_of_several_packs_reports_what_it_keeps_and_loads_alike(task, tmp_path):
    learner, params = fit(task, recorder := Recorder())
    packs, progress = params["packs"], learner.progress
    assert sum(pack["share"] > 0 for pack in packs) == len(learner.module.packs)
    assert len(packs) == 3
    assert sum(pack["share"] for pack in packs) == pytest.approx(1)
    assert sum(pack["steps"] for pack in packs) == progress.step == max(recorder.scores)
    found = score(learner, table(task, 300, seed=1).rows)
    assert found == pytest.approx(recorder.scores[progress.best_step], rel=1e-4)
    loaded = saved_and_loaded(learner, tmp_path)
    assert np.array_equal(predictions(loaded, task), predictions(learner, task))
    assert loaded.look_inside(table(task, 100).rows).tree.gates


@pytest.mark.slow
def test_a_resumed_fit_equals_an_unbroken_one_whichever_pack_it_was_in(tmp_path):
    unbroken, params = fit(monitor=(whole := Asked()))
    for _ in range(4):
        with pytest.raises(Interrupted):
            fit(monitor=Asked(tmp_path, interrupt_at=whole.questions // 5))
    resumed, resumed_params = fit(monitor=(rest := Asked(tmp_path)))
    assert np.array_equal(predictions(resumed), predictions(unbroken))
    assert (resumed.progress, resumed_params) == (unbroken.progress, params)
    assert rest.questions < whole.questions // 4


@pytest.mark.slow
def test_damaged_packs_mean_starting_again(tmp_path, caplog):
    unbroken, _ = fit(monitor=(whole := Asked()))
    with pytest.raises(Interrupted):
        fit(monitor=Asked(tmp_path, interrupt_at=whole.questions - 20))
    (tmp_path / "packs.safetensors").write_bytes(b"?")
    assert np.array_equal(predictions(fit(monitor=Asked(tmp_path))[0]), predictions(unbroken))
    assert "starts again" in caplog.text


@pytest.mark.slow
def test_max_steps_is_for_all_packs_together():
    first = fit(n_packs=2)[1]["packs"][0]["steps"]
    learner, params = fit(max_steps=first + 301, n_packs=9)
    assert len(params["packs"]) == 2 and learner.progress.step <= first + 301


def test_no_pack_begins_without_the_time_for_it():
    class Late(Monitor):
        was_cut = False

        def seconds_left(self):
            return 0.01

        def cut_by_time(self):
            self.was_cut = True

    assert len(fit(monitor=(late := Late()))[1]["packs"]) == 1 and late.was_cut


def test_a_pack_without_crosses_does_not_read_them(tmp_path):
    train = timetable()
    learner = untrained("forest-plus", train.schema, QUICK | {"n_packs": 2})
    params = learner.fit(train, timetable(2000, seed=1), Monitor()).params
    assert [pack["crosses"] for pack in params["packs"]] == [16, 0]
    features = learner.preprocessor
    pack = ForestPlus.reading(features, 1, n_trees=16, skips_crosses=True)
    inputs = torch.from_numpy(features.transform(train.rows, 1)).requires_grad_()
    pack(inputs).sum().backward()
    unread = {features.names[i] for i in np.flatnonzero(inputs.grad.abs().sum(0) == 0)}
    assert unread and unread == {name for name in features.names if " x " in name}


def test_the_estimators_of_a_committee_pickle_and_give_one_output():
    noise, *columns = np.random.default_rng(0).standard_normal((4, 600))
    x = np.column_stack(columns)
    for kind, y in (ForestPlusRegressor, x[:, 0] + noise), (ForestPlusClassifier, x[:, 0] > noise):
        model = kind(**QUICK, random_state=0).fit(x, y)
        assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(x), model.predict(x))
        assert model.network_(torch.zeros(5, 3)).shape == (5, 1)


def test_a_committee_is_on_the_device_of_its_packs():
    pack = ForestPlus(4, n_trees=16, kernel="torch").to("meta")
    assert all(x.is_meta for x in Committee([pack], [1.0], True).state_dict().values())


def test_under_mae_a_huge_validation_target_changes_nothing():
    x = np.random.default_rng(0).standard_normal((900, 3))
    y = x[:, 0] * x[:, 1] + 0.1 * x[:, 2] ** 2

    def predicted(outlier):
        model = ForestPlusRegressor(**QUICK | {"n_packs": 2}, loss="mae", random_state=0)
        model.fit(x[300:], y[300:], eval_set=(x[:300], np.append(outlier, y[1:300])))
        return model.predict(x[:300])

    assert np.array_equal(predicted(1e8), predicted(y[300:].max()))


def test_a_drawn_leaf_has_the_mean_of_its_quantiles():
    learner, _ = fit(n_packs=1, n_trees=16, max_steps=30, loss="quantiles")
    drawn = learner.look_inside(table(n_rows=50).rows, 0).tree.leaves
    means = learner.module.leaf_outputs(0).mean(1, keepdim=True).detach().numpy()
    assert np.array(drawn) == pytest.approx(means, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "specimen",
    [run for run in runs_of(FOLDER / "model3-packs") if run.record.model == "forest-plus"],
    ids=name_of,
)
def test_a_committee_exports_to_onnx(specimen, tmp_path):
    run = load_run(specimen.record.id, specimen.folder.parents[1])
    assert sum(pack["share"] > 0 for pack in run.record.params["packs"]) > 1
    rows = pd.read_csv(FOLDER / "model3-packs" / "files" / f"{run.record.dataset}-test.csv")
    run.to_onnx(path := tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(path)
    has_classes = hasattr(run, "classes_")
    name = "probabilities" if has_classes else "prediction"
    [found] = session.run([name], feed_of(path, rows))
    expected = run.predict_proba(rows) if has_classes else run.predict(rows)
    assert found.reshape(expected.shape) == pytest.approx(expected, abs=1e-3)
