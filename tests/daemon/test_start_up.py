"""A daemon that is stopped as it starts or ends exits 0, quietly, and leaves nothing behind."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

import monitor
from tests.support.cli import COMMAND
from tests.support.samples import ROOT
from tests.support.waiting import eventually, free_port

SIGNALS = pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["TERM", "INT"])
DAEMONS = pytest.mark.parametrize("command", ["run", "watch"])

# For sitecustomize.py: the process signals itself at the first import of a library.
SIGNAL_AT_FIRST_LIBRARY = """
import os, sys

class Finder:
    def find_spec(name, *_):
        if name in {{"numpy", "pydantic", "typer"}}:
            sys.meta_path.remove(Finder)
            os.kill(os.getpid(), {number})

sys.meta_path.insert(0, Finder)
"""
# The child that loads a large calibration never finishes.
STALL_THE_LOADER = """
import pathlib, sys, time

if "--multiprocessing-fork" in sys.argv:
    pathlib.Path(__file__).with_name("loading").touch()
    time.sleep(100)
"""


def config(calibration_path, port=1):
    probe = {"calibration": str(calibration_path), "target_fprs": [0.1]}
    return {"kafka": {"bootstrap_servers": f"127.0.0.1:{port}"}, "probes": {"p": probe}}


def customised(folder, program):
    (folder / "sitecustomize.py").write_text(program)
    return {"PYTHONPATH": f"{folder}{os.pathsep}{ROOT}"}


@SIGNALS
@pytest.mark.parametrize("arguments", ["run --config=x", "watch --config=x", "demo --port=0"])
def test_during_the_imports(tmp_path, arguments, number):
    environment = customised(tmp_path, SIGNAL_AT_FIRST_LIBRARY.format(number=int(number)))
    done = subprocess.run([*COMMAND, *arguments.split()], env=environment, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


@pytest.mark.parametrize(("command", "number"), [("run", signal.SIGTERM), ("watch", signal.SIGINT)])
@pytest.mark.slow
def test_during_a_long_load(start_daemon, calibration_path, tmp_path, command, number):
    calibration_path.write_text(calibration_path.read_text() + " " * 5_000_000)
    environment = customised(tmp_path, STALL_THE_LOADER)
    daemon = start_daemon(config(calibration_path), command, environment)
    eventually((tmp_path / "loading").exists)
    children = psutil.Process(daemon.process.pid).children()

    daemon.process.send_signal(number)

    try:
        assert (daemon.process.wait(20), daemon.log) == (0, "")
        eventually(lambda: not any(map(is_alive, children)), 20)
    finally:
        for child in filter(is_alive, children):
            child.kill()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def no_broker(is_listening):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        yield silent.getsockname()[1] if is_listening else free_port()


@DAEMONS
@pytest.mark.parametrize("is_listening", [False, True], ids=["refused", "silent"])
@pytest.mark.slow
def test_while_kafka_is_out_of_reach(start_daemon, calibration_path, command, is_listening):
    with no_broker(is_listening) as port:
        daemon = start_daemon(config(calibration_path, port), command)
        eventually(lambda: daemon.get("/-/ready")[0] == 503)
        assert daemon.stop() == 0
    assert "Traceback" not in daemon.log


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
@pytest.mark.slow
def test_a_signal_while_it_ends_leaves_the_exit_code_alone(tmp_path, number):
    program = f"import atexit, os; atexit.register(os.kill, os.getpid(), {int(number)})"
    command = [*COMMAND, "demo", "--port=0", "--exit"]
    done = subprocess.run(command, env=customised(tmp_path, program), capture_output=True)
    assert done.returncode == 0 and b"KeyboardInterrupt" not in done.stderr


def test_importing_the_library_leaves_signals_and_streams_alone():
    program = """
import signal, sys
state = lambda: [*map(signal.getsignal, signal.Signals), sys.stdout, sys.stderr]
before = state()
from monitor import *
import monitor.cli.app
assert state() == before
"""
    subprocess.run([sys.executable, "-c", program, "run"], cwd=ROOT, check=True)


def test_the_exports_that_load_on_first_use_are_all_there_and_no_others():
    assert [getattr(monitor, name).__name__ for name in monitor.__all__] == monitor.__all__
    assert set(monitor.__all__) <= set(dir(monitor))
    assert not hasattr(monitor, "ConfigError")
