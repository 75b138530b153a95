import pytest
from hypothesis import HealthCheck, settings

from monitor import Calibration
from tests.support.daemon import Daemon
from tests.support.kafka import Broker, Kafka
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


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """A broker that tests share, each with topics of its own. Never stop it."""
    broker = Broker(tmp_path_factory.mktemp("kafka"))
    try:
        yield Kafka(broker.start())
    finally:
        broker.kill()


@pytest.fixture
def own_broker(tmp_path):
    """A broker for one test, which starts and stops it as it likes."""
    broker = Broker(tmp_path / "kafka")
    yield broker
    broker.kill()


@pytest.fixture
def start_daemon(tmp_path):
    """Takes Daemon's arguments. Daemons are killed afterwards, and a failure shows their logs."""
    daemons = []

    def start(config, *arguments, **options):
        daemons.append(Daemon(tmp_path, config, *arguments, **options))
        return daemons[-1]

    yield start
    for daemon in daemons:
        daemon.kill()
        print(daemon.log[-6000:])
