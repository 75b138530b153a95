"""What holds for every command: no signal or closed pipe fakes an answer, and no value is lost."""

import os
import signal
import subprocess
import sys

import pytest
from typer.main import get_command

from monitor.cli import app as entry_point
from monitor.cli.command_line import app
from tests.support.cli import COMMAND, probe_monitor
from tests.support.samples import ROOT, sample

MISTAKES = ROOT / "tests/data/mistakes"
COMMANDS = get_command(app).commands


def options_of(name):
    return [each for each in COMMANDS[name].params if each.param_type_name == "option"]


@pytest.mark.parametrize("name", COMMANDS)
def test_no_option_drops_a_value(name):
    assert not any(option.secondary_opts for option in options_of(name))  # As in --x --no-x.
    for option in (each for each in options_of(name) if not each.is_flag):
        arguments = [option.opts[0], "1", option.opts[-1], "2"]
        if option.multiple:
            context = COMMANDS[name].make_context(name, arguments, resilient_parsing=True)
            assert list(map(str, context.params[option.name])) == ["1", "2"]
        else:
            done = probe_monitor(name, *arguments)
            assert done.returncode == 2
            assert f"{option.opts[-1]} takes one value, but has 2" in done.stderr


def test_a_flag_may_be_repeated_and_a_value_may_look_like_its_option(calibration_path, write):
    assert probe_monitor("thresholds", calibration_path, "--json", "--json").returncode == 0
    table = write("--column,other\n1,2\n")
    done = probe_monitor("score", calibration_path, table, "--fpr=0.1", "--column", "--column")
    assert done.returncode == 0


@pytest.fixture
def closed_pipe():
    """Its reader has left."""
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as pipe:
        yield pipe


@pytest.fixture
def unread(closed_pipe, monkeypatch):
    """Runs a command in this process, with these descriptors on that pipe. SIGPIPE gives 141."""

    def run(*arguments, descriptors=(1,), main=entry_point.main):
        def redirected():
            for descriptor in descriptors:
                os.dup2(closed_pipe.fileno(), descriptor)
            sys.stdout = os.fdopen(1, "w", closefd=False)  # The old one takes itself for a file.
            main()

        monkeypatch.setattr(entry_point, "main", redirected)
        monkeypatch.setattr(signal, "raise_signal", lambda it: signal.signal(it, signal.SIG_IGN))
        return probe_monitor(*arguments)

    return run


@pytest.mark.parametrize("form", [[], ["--json"]])
@pytest.mark.parametrize(("file", "code"), [("live.csv", 0), ("shift_negated.csv", 1)])
def test_a_closed_pipe_changes_no_verdict(calibration_path, file, code, form, unread):
    command = ["gate", calibration_path, sample(file), "--fpr=0.01", *form]
    assert probe_monitor(*command).returncode == code
    done = unread(*command)
    assert done.returncode in (code, 141) and "Error" not in done.stderr


def test_an_audit_into_a_closed_pipe_has_not_failed(tmp_path, write, unread):
    calibration = tmp_path / "ref.json"
    probe_monitor("calibrate", MISTAKES / "ref.csv", "-o", calibration, check=True)
    claims = probe_monitor("score", calibration, "live.csv", "--fpr=0.1", cwd=MISTAKES).stdout
    command = ["audit", write(claims, "claims.jsonl"), MISTAKES / "sheet.csv"]
    assert probe_monitor(*command).returncode == 0
    assert unread(*command).returncode in (0, 141)


@pytest.mark.parametrize(
    ("arguments", "code"), [(["--help"], 0), (["nonsense"], 2), (["thresholds", "absent.json"], 2)]
)
def test_nor_does_a_closed_stderr_change_the_code(arguments, code, unread):
    assert unread(*arguments, descriptors=(1, 2)).returncode in (code, 141)


@pytest.mark.slow
def test_a_daemon_outlives_its_reader(closed_pipe):
    command = [*COMMAND, "demo", "--exit", "--port=0", "--host=127.0.0.1"]
    assert subprocess.run(command, stdout=closed_pipe).returncode == 0


@pytest.mark.parametrize("name", ["verify", "drift"])
@pytest.mark.slow
def test_sigterm_in_mid_input_gives_no_verdict(name, normal_path, make_claims):
    claims = b"\n".join(make_claims(2000)) + b"\n"  # More than a pipe holds, so it has begun.
    with subprocess.Popen([*COMMAND, name, normal_path, "-"], stdin=subprocess.PIPE) as process:
        process.stdin.write(claims)
        process.stdin.flush()
        process.terminate()
        assert process.wait() == -signal.SIGTERM
