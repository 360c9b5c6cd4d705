from qfbench.task.stopping import Progress


def after(*validations):
    progress = Progress()
    for score, log_loss in validations:
        progress.step += 1
        progress.note(score, log_loss)
    return progress.best_step, progress.last_gain


def test_a_falling_log_loss_is_a_gain_but_does_not_choose_the_best():
    assert after((0.2, 0.5), (0.3, 0.4), (0.3, 0.45)) == (1, 2)


def test_a_creeping_log_loss_breaks_ties_and_is_a_gain_only_once_it_adds_up():
    creeping = [(0.0, 0.01 - 4e-5 * step) for step in range(5)]
    assert after(*creeping[:3]) == (3, 1)
    assert after(*creeping) == (5, 4)
