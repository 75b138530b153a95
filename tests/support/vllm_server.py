"""Real `vllm serve` as a child process, and Transformers to hold its margins to."""

import json
import os
import signal
import subprocess
import urllib.request
from contextlib import suppress

import numpy as np
import openai
import psutil
import torch
from prometheus_client.parser import text_string_to_metric_families
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from monitor import Calibration
from tests.support.waiting import eventually, free_port, is_listening

SMOL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
TEXT = (
    "The harbour was quiet that morning, and the ferry left on time. She read the timetable twice, "
    "bought a coffee, and wondered whether the weather would hold until they reached the island."
)


class Server:
    def __init__(self, folder, model, *options, config=None, environment=None):
        self.port, self.model = free_port(), model
        self._log_path = folder / f"vllm-{self.port}.log"
        command = ["vllm", "serve", model, "--host=127.0.0.1", f"--port={self.port}", *options]
        if config:
            command += ["--additional-config", json.dumps({"probe_monitor": str(config)})]
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen(
                command,
                stdout=log,
                stderr=log,
                start_new_session=True,
                env=os.environ | (environment or {}),
            )
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key="unused", max_retries=0)

    @property
    def log(self):
        return self._log_path.read_text()

    def wait_until_ready(self):
        def is_ready():
            assert self.process.poll() is None, f"vLLM exited:\n{self.log[-6000:]}"
            return is_listening(self.port) and "Application startup complete" in self.log

        eventually(is_ready, 1000, "vLLM to start")
        return self

    def metric(self, name):
        with urllib.request.urlopen(f"{self.url}/metrics") as reply:
            families = text_string_to_metric_families(reply.read().decode())
        return sum(it.value for each in families for it in each.samples if it.name == name)

    def processes(self):
        own = psutil.Process(self.process.pid)
        return [own, *own.children(recursive=True)]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Reference:
    """The model in Transformers, in float32, with random probes whose margins spread by 1."""

    def __init__(self, model, tokenizer=None):
        self.tokenizer = AutoTokenizer.from_pretrained(tokenizer or model)
        self._model = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
        self._probes = {}

    def save_probe(self, folder, name, layer):
        """Gives the probe's keys in the configuration."""
        stream = self._stream(self.tokenizer.encode(TEXT), layer)[1:]
        weight = torch.randn(stream.shape[1], generator=torch.Generator().manual_seed(layer))
        weight /= (stream @ weight).std()
        bias = -(stream @ weight).mean()
        self._probes[name] = layer, weight, bias
        save_file({"weight": weight, "bias": bias}, folder / f"{name}.safetensors")
        save_calibration(folder / f"{name}.json", threshold=100)
        return {
            "calibration": f"{name}.json",
            "target_fprs": [0.1, 0.01],
            "weights": f"{name}.safetensors",
            "layer": layer,
        }

    def margins(self, name, prompt, response):
        layer, weight, bias = self._probes[name]
        return (self._stream([*prompt, *response], layer)[len(prompt) :] @ weight + bias).numpy()

    @torch.no_grad()
    def _stream(self, tokens, layer):
        found = self._model.base_model(torch.tensor([tokens]), output_hidden_states=True)
        return found.hidden_states[layer][0]


def save_calibration(path, threshold, aggregate="peak", **options):
    """Its threshold for 0.01 is this."""
    negatives = np.sort(np.random.default_rng(0).normal(size=1999))
    margins = (negatives - negatives[-20] + threshold)[:, None]
    calibration = Calibration.fit(margins, path.stem, aggregate=aggregate, **options)
    calibration.save(path)
    return calibration
