import pytest
from vllm.model_executor.models import registry


@pytest.fixture(autouse=True)
def _inspect_models_here(monkeypatch):
    """vLLM would start another Python to look at each model's class, at 12 seconds a time."""
    monkeypatch.setattr(registry, "_run_in_subprocess", lambda function: function())
