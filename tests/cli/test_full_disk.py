"""Exit 3, with one line of cause. /dev/full and a limit on the size of files stand for the disk."""

import os
import resource
import subprocess
from contextlib import contextmanager
from importlib import import_module

import pytest

from monitor import samples
from monitor.cli import app
from tests.support.cli import COMMAND, probe_monitor

CALIBRATION = "truthfulness.json"
GATE = f"gate {CALIBRATION} live.csv --fpr=0.1"
REPORT = f"report {CALIBRATION} --fpr=0.1 -o"
SCORE = f"score {CALIBRATION} --fpr=0.1"


@pytest.fixture
def folder(calibration_path):
    folder = calibration_path.parent
    (folder / "negatives.csv").symlink_to(samples.CALIBRATION)
    (folder / "live.csv").symlink_to(samples.LIVE)
    (folder / "high.jsonl").write_text('{"margin": 50, "label": 0}\n' * 300)
    (folder / "bad.jsonl").write_text('{"margin": "x"}\n' * 300)
    (folder / "few.txt").write_text("\n".join(map(str, range(20))))  # It fits, and no copy does.
    (folder / "old").write_text("worth keeping\n")
    (folder / "monitor.yaml").write_text(
        "kafka: {bootstrap_servers: 'b:1'}\n"
        f"probes: {{p: {{calibration: {CALIBRATION}, target_fprs: [0.1]}}}}"
    )
    return folder


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def full():
    with open("/dev/full", "w") as device:  # noqa: PTH123
        yield device


@pytest.fixture
def run_with_full(folder, full, monkeypatch):
    """In this process, with one descriptor on the full device."""

    def run(descriptor, arguments, main=app.main):
        monkeypatch.setattr(app, "main", lambda: (os.dup2(full.fileno(), descriptor), main()))
        return probe_monitor(*arguments.split(), cwd=folder)

    return run


def run_process(arguments, unbuffered="", **streams):
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"}
    streams = {"stderr": subprocess.PIPE} | streams
    return subprocess.run([*COMMAND, arguments], env=environment, text=True, **streams)


def assert_failed(done, cause):
    assert (done.returncode, done.stderr.splitlines()[-1]) == (3, f"error: cannot write {cause}")
    assert "Traceback" not in done.stderr and "Exception" not in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "--help",
        "--version",
        "calibrate negatives.csv -o new.json",
        f"thresholds {CALIBRATION}",
        f"thresholds {CALIBRATION} --json",
        f"{SCORE} high.jsonl --rejects=old",
        f"verify {CALIBRATION} high.jsonl",
        f"drift {CALIBRATION} high.jsonl",
        GATE,
        "demo --exit --port=0",
    ],
)
def test_stdout(folder, run_with_full, arguments):
    assert_failed(run_with_full(1, arguments), "stdout: No space left on device")
    assert (folder / "old").read_text() == "worth keeping\n"


@pytest.mark.slow
def test_python_does_not_try_again_as_it_ends(full):
    assert_failed(run_process("--version", stdout=full), "stdout: No space left on device")
    assert run_process("--wrong", stderr=full).returncode == 3


@pytest.mark.slow
def test_unbuffered_stdout_that_is_cut_short(tmp_path):
    with (tmp_path / "out").open("w") as out, room_for(100):
        done = run_process("--help", unbuffered="1", stdout=out)
    assert_failed(done, "stdout: File too large")


@pytest.mark.parametrize(
    "arguments", ["check-config monitor.yaml", f"{SCORE} bad.jsonl", "thresholds absent", "--wrong"]
)
def test_stderr(run_with_full, arguments):
    assert run_with_full(2, arguments).returncode == 3


@pytest.mark.parametrize(
    ("arguments", "output"),
    [
        ("calibrate negatives.csv -o old", "calibration old"),
        (f"calibrate few.txt -o {CALIBRATION}", f"calibration {CALIBRATION}"),
        (f"{GATE} --record", f"calibration {CALIBRATION}"),
        (f"{REPORT} old", "old"),
        (f"{SCORE} bad.jsonl --rejects=old", "old"),
        (f"{SCORE} bad.jsonl --rejects=new", "new"),
    ],
)
def test_files_stay_as_they_were(folder, arguments, output):
    import_module("monitor.render.report")  # Matplotlib writes its cache of fonts as it loads.
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with room_for(1000):
        done = probe_monitor(*arguments.split(), cwd=folder)
    assert_failed(done, f"{output}: File too large")
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(("arguments", "code"), [(REPORT, 0), (f"{SCORE} bad.jsonl --rejects", 1)])
def test_with_room_a_link_and_a_mode_stay_and_no_draft_is_left(folder, arguments, code):
    (folder / "link").symlink_to("old")
    (folder / "old").chmod(0o640)
    before = set(folder.iterdir())
    assert probe_monitor(*arguments.split(), "link", cwd=folder).returncode == code
    assert (folder / "old").stat().st_size > 1000
    assert (folder / "old").stat().st_mode & 0o777 == 0o640
    assert set(folder.iterdir()) == before and (folder / "link").is_symlink()


def test_a_device_is_written_and_not_replaced(folder):
    done = probe_monitor(*f"{REPORT} /dev/stdout".split(), cwd=folder, check=True)
    assert "</html>" in done.stdout
