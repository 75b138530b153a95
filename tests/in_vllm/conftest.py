import pytest
from vllm.model_executor.models import registry

from tests.support.kafka import Broker, Kafka


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """Not the shared broker, since a test freezes it."""
    broker = Broker(tmp_path_factory.mktemp("kafka"))
    yield Kafka(broker.start())
    broker.kill()


@pytest.fixture(autouse=True)
def _inspect_models_here(monkeypatch):
    """vLLM would start another Python to look at each model's class, at 12 seconds a time."""
    monkeypatch.setattr(registry, "_run_in_subprocess", lambda function: function())
