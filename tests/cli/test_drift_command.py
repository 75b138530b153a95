import json
import re
import signal
import subprocess

import numpy as np
import pandas as pd
import pytest

from monitor import Calibration, DriftMonitor
from monitor.drift.claim_batch import claim_in, slices_in
from tests.support.cli import COMMAND, probe_monitor
from tests.support.samples import rows, sample


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def events(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_the_live_sample_raises_nothing(calibration_path):
    done = probe_monitor("drift", calibration_path, sample("live.csv"))
    assert (done.returncode, done.stdout) == (0, "")
    assert "5,000; no drift found" in done.stderr
    bare = "\n".join(str(row["margin"]) for row in rows("live.csv"))
    assert probe_monitor("drift", calibration_path, stdin=bare).returncode == 1
    allowing = probe_monitor("drift", calibration_path, "--max-positive-rate", 0.2, stdin=bare)
    assert allowing.returncode == 0


def test_margins_their_claims_and_the_library_agree(calibration, calibration_path):
    records = rows("live.csv") + rows("shift_german.csv") + rows("live.csv")
    stdin = lines(record | {"timestamp": number} for number, record in enumerate(records, 1))
    done = probe_monitor("drift", calibration_path, stdin=stdin)
    claims = probe_monitor("score", calibration_path, "--fpr", 0.1, stdin=stdin).stdout
    assert probe_monitor("drift", calibration_path, "-", stdin=claims).stdout == done.stdout
    expected = DriftMonitor(calibration).update(
        [record["margin"] for record in records], [record["label"] for record in records]
    )
    assert (done.returncode, len(expected)) == (1, 2)
    for found, event in zip(events(done), expected, strict=True):
        place = {"origin": f"-:{event.records_seen}", "timestamp": event.records_seen}
        own = {name: found[name] for name in ("incident_id", "onset", "examples")}
        assert found == event.model_dump() | place | own


def test_bad_rows_and_other_calibrations_are_told_and_not_counted(
    normal_path, make_claims, calibration
):
    foreign = b"\n".join(make_claims(40, 9, calibration)).decode() + "\n"
    renamed = b"\n".join(make_claims(25, 9, probe_id="as-deployed")).decode()
    done = probe_monitor("drift", normal_path, stdin=foreign + '{"margin": NaN}\n{\n' + renamed)
    (event,) = events(done)
    assert (event["records_seen"], event["probe_id"]) == (25, "as-deployed")
    rejects = [json.loads(line) for line in done.stderr.splitlines() if line.startswith("{")]
    assert [each["origin"] for each in rejects] == ["-:41", "-:42"]
    assert "another calibration scored them: 40" in done.stderr
    assert probe_monitor("drift", normal_path, stdin=foreign).returncode == 2


def test_tokens_direction_low_and_model(tmp_path):
    random, path = np.random.default_rng(0), tmp_path / "cal.json"
    options = {"aggregate": "max", "direction": "low", "model": "m1"}
    Calibration.fit(random.normal(size=(2000, 5)), **options).save(path)
    records = [{"margins": row} for row in random.normal(size=(2000, 5)).tolist()]
    records += [{"margins": [-9], "model": "m2"}] * 100
    records += [{"margins": [9, -9], "model": "m1"}] * 100
    done = probe_monitor("drift", path, stdin=lines(records))
    (event,) = events(done)
    assert (event["direction"], event["truth"], event["origin"]) == ("high", "unknown", "-:2125")
    assert done.stderr.count("model_mismatch") == 100


@pytest.mark.slow
def test_an_event_comes_out_while_the_pipe_is_open(calibration_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "drift", calibration_path], **pipes) as process:
        process.stdin.write(lines([{"margin": 9, "label": 0}] * 25))
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["state"] == "started"
        process.terminate()
        assert process.wait() == -signal.SIGTERM


def test_by_names_the_slice_in_a_table_and_in_claims(calibration_path, write):
    records, value = rows("live.csv"), "german"
    for number, german in enumerate(rows("shift_german.csv")):
        records += [german | {"source": value}, *records[2 * number : 2 * number + 2]]
    table = write(pd.DataFrame(records).to_csv(index=False))
    stdin = lines(each | {"metadata": {"source": each["source"]}} for each in records)
    claims = probe_monitor("score", calibration_path, "--fpr=0.1", stdin=stdin).stdout
    german = {each["id"] for each in rows("shift_german.csv")}

    for field, file in {"Source": table, "metadata.source": write(claims, "claims")}.items():
        done = probe_monitor("drift", calibration_path, file, "--by", field)
        suspect = events(done)[0]["suspect"]
        assert (suspect["field"], suspect["value"]) == (field, value)
        assert re.search(r"traffic: 0.0% before the onset, 3\d.\d% since", done.stderr)
        assert f"suspect: {field}={value}, with " in done.stderr
        examples = re.search("examples: (.*)", done.stderr)[1].split(", ")
        assert len(examples) == 5 and set(examples) <= german
        assert 0 <= int(re.search(r"onset: \S+:(\d+);", done.stderr)[1]) - 5001 < 30
        worst = done.stderr.splitlines()[2].split()
        assert worst[:2] == [f"{field}={value}", f"{len(german):,}"]
        without = probe_monitor("drift", calibration_path, file, f"--where={field}!={value}")
        assert (without.returncode, without.stdout) == (0, "")
        assert f"left out by --where: {len(german):,}" in without.stderr


def test_a_field_that_is_not_there_is_named_and_a_value_stays_text(calibration_path, write):
    table = write("margin,tenant\n" + "0.5,\x1b[2J[bold]x\n" * 10)
    for option in ("--by=lang", "--where=lang=de"):
        done = probe_monitor("drift", calibration_path, table, option)
        assert done.returncode == 2 and "no column 'lang'" in done.stderr
    done = probe_monitor("drift", calibration_path, "--by=lang", stdin='{"margin": 1}')
    assert "--by: no row has 'lang'" in done.stderr
    done = probe_monitor("drift", calibration_path, table, "--by=tenant")
    assert r"tenant=\x1b[2J[bold]x" in done.stderr


@pytest.mark.slow
def test_conversations_are_quiet_with_ids_and_pointed_out_without(normal_path, write):
    random = np.random.default_rng(0)
    margins = (random.normal(size=(3000, 1)) + random.normal(size=(3000, 20))) / 2**0.5
    frame = pd.DataFrame({"margin": margins.ravel(), "label": 0})
    bare = write(frame.to_csv(index=False))
    named = write(frame.assign(conversation_id=frame.index // 20).to_csv(index=False), "named")

    done = probe_monitor("drift", normal_path, named)
    assert done.returncode == 0 and "after thinning" in done.stderr and "warning" not in done.stderr
    done = probe_monitor("drift", normal_path, bare, "--run-length=auto")
    assert done.stderr.count("look dependent") == 1 and "conversation_id" in done.stderr
    assert done.returncode == 0
    assert probe_monitor("drift", normal_path, bare, "--run-length=1").returncode == 1
    assert probe_monitor("drift", normal_path, bare, "--run-length=soon").returncode == 2


@pytest.mark.parametrize(
    "stdin",
    [
        "",
        "\n\n",
        "margin,label\n",
        "margin,label\n" + "9,1\n" * 100,
        "margin,label\n" + "9,0\n9,\n" * 24,
        "margin,segment\n" + "9,de\n" * 100,
    ],
    ids=["empty", "blank", "a header", "positives", "too few", "left out"],
)
def test_input_that_was_never_judged_is_refused(calibration_path, stdin):
    where = ["--where=segment=en"] * ("segment" in stdin)
    done = probe_monitor("drift", calibration_path, *where, stdin=stdin)
    assert (done.returncode, done.stdout) == (2, "")
    assert "a verdict takes 25" in done.stderr and "no drift" not in done.stderr


def test_ids_that_hide_most_records_are_refused(normal_path, write):
    margins = np.random.default_rng(0).normal(size=8000)
    margins[6000:] += 3
    frame = pd.DataFrame({"margin": margins, "conversation_id": np.arange(8000) % 4})
    done = probe_monitor("drift", normal_path, write(frame.to_csv(index=False)))
    assert done.returncode == 2 and "remove conversation_id" in done.stderr
    assert "no drift" not in done.stderr
    bare = write(frame[["margin"]].to_csv(index=False))
    assert probe_monitor("drift", normal_path, bare).returncode == 1


def test_one_block_is_enough_for_a_verdict(normal_path, make_claims):
    done = probe_monitor("drift", normal_path, stdin=b"\n".join(make_claims(25)).decode())
    assert done.returncode == 0 and "no drift found" in done.stderr


@pytest.mark.parametrize("is_short", [True, False])
def test_evidence_that_is_held_back_is_not_called_free_of_drift(normal_path, write, is_short):
    random = np.random.default_rng(0)
    if is_short:
        margins = 2 * random.normal(size=190)
    else:
        margins = (random.normal(size=(500, 1)) + random.normal(size=(500, 20))).ravel() / 2**0.5
        margins[-600:] += 0.7
    frame = pd.DataFrame({"margin": margins, "label": 0})
    bare = write(frame.to_csv(index=False))
    done = probe_monitor("drift", normal_path, bare)
    assert (done.returncode, done.stdout) == (0, "")
    assert "undecided" in done.stderr and "no drift found" not in done.stderr
    assert re.search("labelled negatives .* --run-length 1 .* conversation_id", done.stderr)

    done = probe_monitor("drift", normal_path, bare, "--run-length=1")
    assert done.returncode == 1 and "--run-length" not in done.stderr
    assert "no drift found" in probe_monitor("drift", normal_path, bare, "--run-length=500").stderr


def test_by_names_values_as_watch_does_and_strips_only_a_tables_cells(
    normal_path, make_claims, write
):
    def table_of(file, field):
        lines = probe_monitor("drift", normal_path, file, "--by", field).stderr.splitlines()
        return [re.match(rf" *{field}=( ?\w+) +(\d+)", line).groups() for line in lines[2:-2]]

    field, nested = "metadata.a.b.c", {"a": {"b": {"c": "v"}}}
    places = [nested, {"a.b": {"c": "v"}}, {"a": {"b.c": "v"}}, {"a.b.c": "other"} | nested]
    places += [{"a.b.c": " v"}, {"a.b.c": " v"}, {"a.b.c": float("nan")}]
    claims = [json.loads(make_claims(1)[0]) | {"metadata": each} for each in places]
    watched = slices_in([claim_in(json.dumps(each).encode()) for each in claims], [field])[field]
    assert watched.at(np.arange(7)) == ["v"] * 4 + [" v"] * 2 + ["NaN"]
    expected = {("v", "4"), (" v", "2"), ("NaN", "1")}
    assert set(table_of(write(lines(claims), "claims"), field)) == expected
    assert table_of(write("margin,tenant\n0, v\n0,v\n"), "tenant") == [("v", "2")]


def test_slices_are_shown_for_a_stored_calibration_that_saturates(tmp_path):
    margins = np.random.default_rng(0).normal(size=2000).clip(max=1)
    Calibration.fit(margins[:1000], accept=["filler"]).save(path := tmp_path / "clipped.json")
    rows = "".join(f"{margin},de\n" for margin in margins[1000:])
    done = probe_monitor("drift", path, "--by=segment", stdin=f"margin,segment\n{rows}")
    assert done.returncode == 0 and "alarm rate at 0.1" in done.stderr
