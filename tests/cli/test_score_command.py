"""`score`, run as a user runs it."""

import json
import signal
import subprocess
from contextlib import contextmanager
from itertools import repeat
from threading import Thread

import psutil
import pytest

from tests.support.cli import COMMAND, probe_monitor
from tests.support.samples import margins, rows, sample
from tests.support.terminal import on_a_terminal


def parsed(text):
    return [json.loads(line) for line in text.splitlines()]


@contextmanager
def piped(calibration_path, *options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*COMMAND, "score", calibration_path, "--fpr=0.1", *options]
    with subprocess.Popen(command, bufsize=0, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_sample_gives_the_claims_of_a_recomputation(calibration_path):
    targets = {"0.1": 3601, "0.01": 3961, "0.001": 3997}
    arguments = [f"--fpr={target}" for target in targets]
    done = probe_monitor(
        "score", calibration_path, "live.csv", *arguments, cwd=sample("live.csv").parent
    )
    negatives, claims = sorted(margins("calibration.csv")), parsed(done.stdout)
    assert done.returncode == 0
    for line, (row, claim) in enumerate(zip(rows("live.csv"), claims, strict=True), start=2):
        assert (claim["id"], claim["origin"]) == (row["id"], f"live.csv:{line}")
        assert (claim["margin"], claim["label"]) == (row["margin"], row["label"])
        assert claim["alarms"] == {t: row["margin"] > negatives[k - 1] for t, k in targets.items()}
    false_alarms = [sum(c["alarms"][t] for c in claims if not c["label"]) for t in targets]
    assert false_alarms == [397, 27, 2]


def test_rejects_go_to_stderr_or_a_file_and_exit_1(calibration_path, tmp_path):
    lines = ['{"margin": NaN}', '{"margin": 1}', "\x1b[31m", "x" * 2**21, '{"margin": 2}']
    command = ["score", calibration_path, "-", "--fpr=0.1"]
    done = probe_monitor(*command, "--rejects", tmp_path / "rejects", stdin="\n".join(lines))
    rejects = parsed(written := (tmp_path / "rejects").read_text())
    assert done.returncode == 1
    assert [claim["origin"] for claim in parsed(done.stdout)] == ["-:2", "-:5"]
    assert [(each["origin"], each["reason"], each.get("truncated")) for each in rejects] == [
        ("-:1", "invalid_margin", None),
        ("-:3", "malformed", None),
        ("-:4", "too_large", True),
    ]
    assert [each["value"] for each in rejects[:2]] == [lines[0], lines[2]]
    assert "scored 2 and rejected 3" in done.stderr
    assert written in probe_monitor(*command, stdin="\n".join(lines)).stderr


@pytest.mark.parametrize(
    ("header", "row"),
    [("", '{{"margin": {}}}\n'), ("", "{}\n"), ("id,margin\r\n", "a,{}\r\n"), ("logit\n", "{}\n")],
    ids=["json lines", "numbers", "csv", "other name"],
)
@pytest.mark.slow
def test_a_claim_comes_out_as_soon_as_its_line_is_in(calibration_path, header, row):
    with piped(calibration_path) as process:
        process.stdin.write(header.encode())
        for margin in (0, 2.5):
            process.stdin.write(row.format(margin).encode())
            assert json.loads(process.stdout.readline())["margin"] == margin
        process.stdin.write(b"1")  # Half a line, which must not be scored.
        process.terminate()
        assert (process.wait(), process.stdout.read()) == (-signal.SIGTERM, b"")


def test_rejects_can_be_read_at_once_and_a_closed_pipe_ends_it_quietly(calibration_path, write):
    rejects = write("old\n", "rejects")
    with piped(calibration_path, "--rejects", rejects) as process:
        process.stdin.write(b'{"margin": "x"}\n{"margin": 1}\n')
        process.stdout.readline()
        assert [each["origin"] for each in parsed(rejects.read_text())] == ["-:1"]
        process.stdout.close()
        process.stdin.write(b'{"margin": 1.5}\n')
        assert (process.wait(), process.stderr.read()) == (-signal.SIGPIPE, b"")


@pytest.mark.long
def test_memory_does_not_grow_with_the_input(calibration_path):
    thousand = b'{"id": "request", "margin": 1.5}\n' * 1000

    def memory_after(process, thousands):
        feeder = Thread(target=process.stdin.writelines, args=[repeat(thousand, thousands)])
        feeder.start()
        awaited = 1000 * thousands
        while awaited:
            awaited -= process.stdout.read(2**20).count(b"\n")
        feeder.join()
        return psutil.Process(process.pid).memory_info().rss

    with piped(calibration_path) as process:
        early = memory_after(process, 50)
        assert memory_after(process, 500) - early < 250 * len(thousand)


@pytest.mark.slow
def test_no_output_may_be_an_input(calibration_path, write):
    path, before = write("1.5\n"), calibration_path.read_bytes()
    command = ["score", calibration_path, path, "--fpr=0.1"]
    assert probe_monitor(*command, "--rejects", path).returncode == 2
    assert probe_monitor(*command, "--rejects", calibration_path).returncode == 2
    with path.open("a") as appended:
        assert subprocess.run([*COMMAND, *command], stdout=appended).returncode == 2
    assert (path.read_text(), calibration_path.read_bytes()) == ("1.5\n", before)


@pytest.mark.slow
def test_a_terminal_shows_progress(calibration_path):
    done, screen = on_a_terminal("score", calibration_path, sample("live.csv"), "--fpr=0.1")
    assert "100%" in screen
    assert len(parsed(done.stdout)) == 5000


def test_old_rejects_are_kept_if_nothing_is_scored(calibration_path, write):
    old, options = write("worth keeping\n", "old.jsonl"), ["--fpr=0.1", "--column=absent"]
    done = probe_monitor(
        "score", calibration_path, write("margin\n1\n"), *options, "--rejects", old
    )
    assert (done.returncode, old.read_text()) == (2, "worth keeping\n")
