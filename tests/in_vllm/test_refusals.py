"""What stops the server at its start. vLLM makes its configuration here as in `vllm serve`."""

import os
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
import vllm
import yaml
from safetensors.torch import save_file
from vllm.engine.arg_utils import EngineArgs

from monitor import InputError
from monitor.serving.vllm import tap
from tests.support.vllm_server import GPT2, Server, save_calibration

WEIGHT, BIAS = torch.linspace(-1, 1, 768), torch.tensor(0.5)
OWN = tap.LinearProbe(3, WEIGHT, BIAS.reshape(1)).description


@pytest.fixture
def deploy(tmp_path):
    def deploy(tensors=None, collected_with=OWN, calibration=None, **keys):
        save_file(tensors or {"weight": WEIGHT, "bias": BIAS}, tmp_path / "p.safetensors")
        made = save_calibration(tmp_path / "p.json", 3, **{"model": GPT2} | (calibration or {}))
        replace(made, _collected_with=collected_with).save(tmp_path / "p.json")
        probe = {"calibration": "p.json", "target_fprs": [0.1, 0.01], "stop_at": "1%"}
        probe |= {"weights": "p.safetensors", "layer": 3} | keys
        config = {"kafka": {"bootstrap_servers": "127.0.0.1:9"}, "probes": {"p": probe}}
        (tmp_path / "monitor.yaml").write_text(yaml.safe_dump(config))
        return str(tmp_path / "monitor.yaml")

    with patch.dict(os.environ):
        yield deploy


def configure(path, key="probe_monitor", **options):
    return EngineArgs(GPT2, additional_config={key: path}, **options).create_engine_config()


def test_without_the_key_nothing_changes():
    config = configure("anything", key="other")
    assert config.additional_config == {"other": "anything"} and config.shutdown_timeout == 0
    assert config.parallel_config.worker_cls.startswith("vllm.")
    assert config.scheduler_config.scheduler_cls is None


def test_vllm_can_copy_the_configuration(deploy):
    """As it does on some GPUs, and for a multimodal model."""
    config = configure(deploy())
    for copy in (vllm.config.replace(config), config.with_hf_config(config.model_config.hf_config)):
        assert copy.additional_config == config.additional_config


def test_other_weights_or_layers_compile_another_graph(deploy):
    same = {"weight": WEIGHT.double().reshape(1, -1), "bias": BIAS.reshape(1)}
    other = {"weight": -WEIGHT, "bias": BIAS}
    changes = [{}, {"tensors": same}, {"tensors": other}, {"layer": 4}]
    keys = [configure(deploy(collected_with=None, **each)).compute_hash() for each in changes]
    assert keys[0] == keys[1] and len(set(keys)) == 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"layer": 4}, f"collected with {OWN}, and the server has layer 4"),
        ({"tensors": {"weight": WEIGHT * 2, "bias": BIAS}}, f"collected with {OWN}, and the"),
        ({"calibration": {"model": "other"}}, "the calibration is for 'other'"),
        ({"calibration": {"aggregate": "mean"}}, "with the aggregate mean, the verdict comes only"),
        ({"tensors": {"weight": WEIGHT[:576], "bias": BIAS}}, "576 numbers, and .* size is 768"),
        ({"tensors": {"w": WEIGHT, "b": BIAS}}, "`weight` and `bias`, and has b, w"),
        ({"tensors": {"weight": WEIGHT.reshape(2, -1), "bias": BIAS}}, r"shapes are \[2, 384\]"),
        ({"tensors": {"weight": WEIGHT / 0, "bias": BIAS}}, "not finite"),
        ({"weights": "p.json"}, "p.json is not a safetensors file"),
        ({"weights": "gone"}, "gone cannot be read"),
        ({"layer": 0}, "layer must be from 1 to 5"),
        ({"layer": 6}, "layer must be from 1 to 5"),
    ],
)
def test_files_that_do_not_suit_the_server(deploy, change, cause):
    with pytest.raises(InputError, match=cause):
        configure(deploy(**change))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"speculative_config": {"method": "ngram", "num_speculative_tokens": 3}}, "speculative"),
        ({"pipeline_parallel_size": 2}, "pipeline parallelism"),
        ({"data_parallel_size": 2}, "data parallelism"),
        ({"enable_lora": True}, "LoRA"),
        ({"runner": "pooling"}, "does not generate"),
        ({"scheduler_cls": "other.Scheduler"}, "another worker or scheduler"),
        ({"revision": "main"}, "and the server has .* revision main"),
        ({"key": "probe-monitor"}, "write --additional-config"),
    ],
)
def test_modes_that_it_cannot_tap(deploy, options, cause):
    with pytest.raises(InputError, match=cause):
        configure(deploy(), **options)


def test_another_version(deploy, monkeypatch):
    monkeypatch.setattr(vllm, "__version__", "0.33.0")
    with pytest.raises(InputError, match=r"only vLLM 0\.32, and this is 0\.33\.0"):
        configure(deploy())
    assert configure("anything", key="other")


def test_the_command_exits_and_its_last_line_is_the_cause(deploy, tmp_path):
    with Server(tmp_path, GPT2, config=deploy(layer=4)) as server:
        assert server.process.wait(300) != 0
        assert "collected with layer 3" in server.log.splitlines()[-1]
