"""What each further row costs. At these bounds, the largest inputs take under 1 GB."""

import tracemalloc

import numpy as np
import pytest

from monitor.drift.explaining import suspects
from tests.support.cli import probe_monitor
from tests.support.drifted import json_lines


@pytest.mark.parametrize(
    ("command", "most_bytes"),
    [
        ("audit claims.jsonl labels.jsonl", 600),
        ("recalibrate cal.json claims.jsonl --fpr=1% -o new.json --sheet=next.csv", 160),
    ],
)
@pytest.mark.slow
def test_rows_are_held_as_columns(tmp_path, calibration, monkeypatch, command, most_bytes):
    monkeypatch.setattr(suspects, "_MOST_TESTED", 2000)  # As the largest inputs are past it.
    calibration.save(tmp_path / "cal.json")

    def peak(count):
        margins = np.random.default_rng(0).normal(size=count).tolist()
        same = {"probe_id": calibration.probe_id, "calibration_id": calibration.calibration_id}
        claims = [
            {"id": f"r{at}", "origin": f"t:0:{at}", "conversation_id": f"c{at}", **same}
            | {"margin": margin, "alarms": {"0.01": margin > 2}}
            for at, margin in enumerate(margins)
        ]
        (tmp_path / "claims.jsonl").write_text(json_lines(claims))
        labels = ({"id": claim["id"], "label": 0} for claim in claims)
        (tmp_path / "labels.jsonl").write_text(json_lines(labels))
        (tmp_path / "new.json").unlink(missing_ok=True)
        tracemalloc.start()
        try:
            probe_monitor(*command.split(), cwd=tmp_path, check=True)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(200)  # Imports.
    assert (peak(16_000) - peak(8000)) / 8000 < most_bytes
