import json

import numpy as np
import pytest

from monitor import Calibration


@pytest.fixture(scope="session")
def normal_calibration():
    return Calibration.fit(np.random.default_rng(0).normal(size=4000), "truthfulness")


@pytest.fixture
def normal_path(normal_calibration, tmp_path):
    normal_calibration.save(tmp_path / "normal.json")
    return tmp_path / "normal.json"


@pytest.fixture
def make_claims(normal_calibration):
    """Claims as bytes, labelled negative, with margins around `mean`. Each has its own origin."""
    random, made = np.random.default_rng(1), iter(range(10**9))

    def make(count, mean=0.0, calibration=normal_calibration, **fields):
        margins = random.normal(mean, size=count)
        columns = (calibration.score(margins), calibration.p_value(margins))
        shared = {"probe_id": "truthfulness", "calibration_id": calibration.calibration_id}
        return [
            json.dumps(
                {"schema_version": 1, "id": str(number), **shared, "margin": margin}
                | {"score": score, "p_value": p_value, "alarms": {"0.1": bool(alarm)}}
                | {"origin": f"margins:0:{number}", "label": 0, **fields}
            ).encode()
            for margin, score, p_value, alarm, number in zip(
                margins, *columns, calibration.alarms(margins, 0.1), made, strict=False
            )
        ]

    return make
