"""What other services build on: the schemas and the ADWIN example. And the benchmark still runs."""

import json
import runpy
import subprocess
import sys

import jsonschema
import numpy as np
import pytest
from pydantic import ValidationError
from scipy import stats

from benchmarks.drift import compare, detectors, streams
from monitor import DriftMonitor, MarginRecord
from tests.support.cli import probe_monitor
from tests.support.samples import ROOT, margins, rows

EXAMPLE = ROOT / "examples" / "adwin.py"


def validator(name):
    schema = json.loads((ROOT / "schemas" / f"{name}.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def claims_of(calibration_path, records):
    stdin = "\n".join(map(json.dumps, records))
    return probe_monitor("score", calibration_path, "--fpr", 0.01, stdin=stdin, check=True).stdout


def test_the_schemas_are_current():
    generated = runpy.run_path(str(ROOT / "schemas" / "generate.py"))["documents"]()
    committed = {path.name: path.read_text() for path in (ROOT / "schemas").glob("*.json")}
    assert committed == generated, "run `make schemas`"


def test_what_we_write_fits_the_schemas(calibration, calibration_path):
    full = {"id": 7, "label": True, "segment": "de", "timestamp": 1.5, "metadata": {"a": [1]}}
    lines = claims_of(calibration_path, [{"margin": 1}, {"margin": 9, **full}]).splitlines()
    events = DriftMonitor(calibration).update([9] * 50 + margins("live.csv", label=0), 0)
    for name, documents in {
        "verified-claim": list(map(json.loads, lines)),
        "drift-event": [json.loads(event.model_dump_json()) for event in events],
    }.items():
        assert all(map(validator(name).is_valid, documents))
        assert not validator(name).is_valid(documents[0] | {"calibration_id": "x"})


@pytest.mark.parametrize(
    "record",
    [
        {},
        *({name: value} for name in ("margin", "margins") for value in (1, "1e3", [1], [], True)),
        *({"margin": 1, "label": label} for label in (0, 1.0, True, None, 2, "1")),
        *({"margin": 1, "id": name} for name in (7, "x" * 512, "x" * 513, 0.5)),
        {"margin": 1, "unknown": 1},
    ],
    ids=lambda record: str(record)[:40],
)
def test_the_margin_schema_accepts_what_the_model_does(record):
    if validator("margin-record").is_valid(record):
        assert MarginRecord.model_validate(record).margin
    else:
        with pytest.raises(ValidationError):
            MarginRecord.model_validate(record)


@pytest.mark.slow
def test_the_adwin_example_finds_the_shifted_sample(calibration_path):
    assert len(EXAMPLE.read_text().splitlines()) < 40
    claims = claims_of(calibration_path, rows("live.csv") + rows("shift_negated.csv"))
    done = subprocess.run(
        [sys.executable, EXAMPLE], input=claims, capture_output=True, text=True, check=True
    )
    first = json.loads(done.stdout.splitlines()[0])
    assert 5000 < int(first["origin"].removeprefix("-:")) < 5300


def test_the_benchmarks_ks_test_is_scipys():
    negatives, stream = streams.make(0, (lambda *size: streams.bfloat16(*size) + 0.1875, 20_000))
    expected = [
        (number + 1) * detectors.KS_WINDOW
        for number, window in enumerate(stream.reshape(-1, detectors.KS_WINDOW))
        if stats.ks_2samp(negatives, window, method="asymp").pvalue < detectors.KS_LEVEL
    ]
    assert 0 < len(expected) < 40
    assert list(detectors.windowed_ks(negatives, stream)) == expected


def test_the_benchmarks_ties_are_bfloat16():
    values = streams.bfloat16(np.random.default_rng(0), 1000).astype(np.float32)
    assert not (values.view(np.uint32) & 0xFFFF).any()


@pytest.mark.long
def test_the_benchmark_reports_a_missed_target(monkeypatch, capsys):
    monkeypatch.setitem(compare.MOST_DELAY, "spread ×1.5", 1)
    monkeypatch.setattr(compare, "MOST_SLOWDOWN", np.inf)  # One stream has no median to speak of.
    benchmark = compare.Benchmark(stream_count=1, length=5000)
    benchmark.run()
    assert "| median delay, mean +0.5σ |" in capsys.readouterr().out
    (miss,) = [miss for miss in benchmark.misses if "CPU" not in miss]
    assert miss.startswith("median delay, spread ×1.5")
