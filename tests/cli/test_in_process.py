"""The other tests run commands in-process, so that must be as good as a real process."""

import gc
import logging
import os
import signal
import sys
import warnings
from pathlib import Path

import pytest

from monitor import Calibration
from tests.support.cli import probe_monitor, probe_monitor_process

MORE_THAN_A_PIPE_HOLDS = '{"id": "狼", "margin": 0.5}\n' * 5000


@pytest.mark.parametrize(
    ("arguments", "code"),
    [(["score", "normal.json", "--fpr=0.1"], 1), (["score", "absent.json", "--fpr=0.1"], 2)],
    ids=["claims and a reject", "stdin left unread"],
)
@pytest.mark.slow
def test_it_gives_what_a_process_gives(normal_path, arguments, code):
    options = {"stdin": MORE_THAN_A_PIPE_HOLDS + '{"margin": "é"}\n', "cwd": normal_path.parent}
    here = probe_monitor(*arguments, **options)
    there = probe_monitor_process(*arguments, **options)
    assert here.returncode == there.returncode == code
    assert (here.stdout, here.stderr) == (there.stdout, there.stderr)


def test_warnings_logs_and_tracebacks_reach_stderr(monkeypatch):
    def load(path):
        warnings.warn("a warning", RuntimeWarning, stacklevel=1)
        logging.getLogger("monitor").warning("a log line")
        raise KeyError("a bug")

    monkeypatch.setattr(Calibration, "load", load)
    done = probe_monitor("thresholds", "any.json")
    assert done.returncode == 3
    for text in ("RuntimeWarning: a warning", "a log line", "KeyError: 'a bug'"):
        assert text in done.stderr


def test_ctrl_c_stops_the_tests_and_not_only_the_command(monkeypatch):
    monkeypatch.setattr(Calibration, "load", lambda path: signal.default_int_handler(2, None))
    with pytest.raises(KeyboardInterrupt):
        probe_monitor("thresholds", "any.json")


@pytest.mark.parametrize(
    "arguments", [["score", "normal.json", "--fpr=0.1"], ["run", "--config=absent.yaml"]]
)
def test_it_leaves_this_process_as_it_was(normal_path, arguments):
    def state():
        return (
            Path.cwd(),
            [sys.stdin, sys.stdout, sys.stderr, sys.excepthook, *sys.argv],
            [os.fstat(number).st_ino for number in range(3)],
            [signal.getsignal(number) for number in signal.Signals],
            [*logging.root.handlers, logging.getLogger("monitor").level],
            [gc.get_threshold(), gc.get_freeze_count()],
        )

    before = state()
    probe_monitor(*arguments, stdin="0.5\n", cwd=normal_path.parent)
    assert state() == before
