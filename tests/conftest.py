import pytest
from hypothesis import HealthCheck, settings

from monitor import Calibration
from tests.support.samples import margins

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def calibration():
    return Calibration.fit(margins("calibration.csv"), probe_id="truthfulness")


@pytest.fixture
def calibration_path(calibration, tmp_path):
    path = tmp_path / "truthfulness.json"
    calibration.save(path)
    return path
