import io
import sys
import time

import pytest

from qfbench.cli.terminal import showing_progress

HOSTILE = "[bold]{x}\x1b[2J"
SPELT_OUT = "[bold]{x}\\x1b[2J"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def test_a_log_gets_messages_and_milestones_at_once_and_the_rest_now_and_then(clock, capsys):
    with showing_progress() as progress:
        progress.warn(HOSTILE)
        with progress.start("fetching", "bytes") as fetch, progress.start("run") as run:
            run.describe("starting", milestone=True)
            for second in range(1, 32):
                clock[0] = second
                fetch.advance(second * 10**6, 2 * 10**9)
                run.describe(f"step {second}")
    printed = capsys.readouterr()
    assert printed.out == ""
    assert printed.err.splitlines() == [
        f"warning: {SPELT_OUT}",
        "run: starting",
        "fetching: 15.0 MB of 2.0 GB",
        "fetching: 30.0 MB of 2.0 GB",
        "run: step 30",
    ]


def test_a_terminal_shows_each_activity_until_it_ends_and_no_markup(clock, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    with showing_progress() as progress, progress.start("run") as run:
        with progress.start(HOSTILE, "rows") as reading:
            clock[0] = 1
            reading.advance(1500, 3000)
            run.describe("[red]step 7")
        during = screen.getvalue()
        progress.note("[blue]done")
        after = screen.getvalue()[len(during) :]
    assert all(text in during for text in (SPELT_OUT, "1,500 of 3,000 rows", "run: [red]step 7"))
    assert "[blue]done" in after and "run: [red]step 7" in after and "rows" not in after
