"""A long wait shows on a terminal, and nowhere else."""

import io
import sys
import threading

import pytest

from enfold._compiler import progress


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty, self.shown = lambda: is_terminal, threading.Event()

    def write(self, text):
        if "compiling" in text:
            self.shown.set()
        return super().write(text)


def test_a_terminal_shows_the_innermost_stage_and_is_then_cleared(monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := Screen(True))
    monkeypatch.setattr(progress, "_DELAY", 0)
    with progress.waiting("tracing"), progress.waiting("compiling"):
        assert screen.shown.wait(60)
    *_, last, blank, end = screen.getvalue().split("\r")
    assert last.startswith("enfold: ")
    assert blank.strip() == end == ""


@pytest.mark.parametrize(("is_terminal", "delay"), [(False, 0), (True, 600)])
def test_a_pipe_and_a_short_wait_show_nothing(is_terminal, delay, monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := Screen(is_terminal))
    monkeypatch.setattr(progress, "_DELAY", delay)
    with progress.waiting("compiling"):
        screen.shown.wait(0.3)
    assert screen.getvalue() == ""
