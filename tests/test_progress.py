import io
import itertools

import pytest

from sominfer import progress


@pytest.fixture
def a_second_a_step(monkeypatch):
    monkeypatch.setattr(progress, "monotonic", itertools.count().__next__)


def test_a_log_gets_a_line_with_the_time_left_every_ten_seconds(a_second_a_step, capsys):
    assert list(progress.tracked(range(20), "Reading", "nights")) == list(range(20))
    assert capsys.readouterr() == (
        "",
        "Reading: 3 of 20 nights, about 17 s left\nReading: 13 of 20 nights, about 7 s left\n",
    )


def test_the_time_left_of_a_resumed_run_follows_from_its_own_pace(a_second_a_step, capsys):
    with progress.Progress("Training", 100, "epochs", done=90) as run:
        run.reach(90), run.reach(90.5), run.reach(91, "loss 1.2")
    assert capsys.readouterr().err == "Training: 91 of 100 epochs, about 18 s left, loss 1.2\n"


def test_a_slow_start_is_not_taken_for_the_pace(monkeypatch, capsys):
    monkeypatch.setattr(progress, "monotonic", itertools.chain([0], itertools.count(8)).__next__)
    list(progress.tracked(range(10), "Reading", "nights"))
    assert capsys.readouterr().err == "Reading: 3 of 10 nights, about 7 s left\n"


def test_a_quick_step_shows_nothing(capsys):
    list(progress.tracked(range(20), "Reading", "nights"))
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    "traits", [{"isatty": lambda _: True}, {"__module__": "ipykernel.iostream"}]
)
def test_a_terminal_and_a_notebook_get_one_line_that_is_redrawn(traits, monkeypatch):
    stream = type("Stream", (io.StringIO,), traits)()
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress, "SILENT_S", 0)
    list(progress.tracked(range(20), "Reading", "nights"))
    said = stream.getvalue()
    assert said.startswith("\rReading: 0 of 20 nights") and " left" in said and "\n" not in said
