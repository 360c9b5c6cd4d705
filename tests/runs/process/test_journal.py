from qfbench.runs.process.journal import History, Journal


def attempt(path, steps, seconds, peak, *, resumed):
    journal = Journal(path)
    journal.add_attempt(resumed=resumed)
    earlier = journal.replay().train_seconds
    for step in steps:
        journal.add_score(step, 1, peak)
    journal.add_totals(earlier + seconds, peak, shared=False)


def test_resumed_attempts_add_up_despite_a_cut_line_and_fresh_ones_start_again(tmp_path):
    path = tmp_path / "journal"
    attempt(path, [1, 2, 3], 10, 500, resumed=False)
    with path.open("a") as file:
        file.write('["totals", 99')
    attempt(path, [3, 4], 5, 400, resumed=True)
    journal = Journal(path).replay()
    assert (journal.attempts, journal.train_seconds, journal.peak_mb) == (2, 15, 500)
    journal.write_tables(tmp_path)
    rows = [line.split(",") for line in (tmp_path / "curve.csv").read_text().split()[1:]]
    assert [(int(row[0]), float(row[2])) for row in rows] == [
        (1, 500),
        (2, 500),
        (3, 400),
        (4, 400),
    ]

    attempt(path, [1], 2, 300, resumed=False)
    journal = Journal(path).replay()
    assert (journal.attempts, journal.train_seconds, journal.peak_mb) == (3, 2, 300)


def test_a_long_trace_is_thinned_and_keeps_its_spike(tmp_path):
    trace = [(second, 900 if second == 4321 else 100) for second in range(10_000)]
    History(trace=trace).write_tables(tmp_path)
    lines = (tmp_path / "memory.csv").read_text().split()
    assert len(lines) <= 2001 and "4321,900" in lines
