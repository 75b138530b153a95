"""Probes' weights, and the hook that applies them inside the model's compiled graph."""

import hashlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load

from monitor.config.settings import TapSettings
from monitor.errors import ConfigError

# Each of these returns the residual stream, whole or as two parts to add, and a test holds it to
# Transformers. Some others return a part that is scaled, or not yet summed over the GPUs.
KNOWN_BLOCKS = (
    "Gemma2DecoderLayer",
    "Gemma3DecoderLayer",
    "GemmaDecoderLayer",
    "Glm4DecoderLayer",
    "GPT2Block",
    "GraniteDecoderLayer",
    "LlamaDecoderLayer",
    "MistralDecoderLayer",
    "MixtralDecoderLayer",
    "OPTDecoderLayer",
    "Qwen2DecoderLayer",
    "Qwen2MoeDecoderLayer",
    "Qwen3DecoderLayer",
    "Qwen3MoeDecoderLayer",
)
_MOST_BYTES = 16 * 1024 * 1024
_UNWRITTEN = math.inf


class LinearProbe(NamedTuple):
    layer: int
    weight: torch.Tensor
    bias: torch.Tensor

    @property
    def description(self) -> str:
        """The same for the same numbers, however they were saved."""
        digest = hashlib.sha256(torch.cat([self.weight, self.bias]).numpy().tobytes())
        return f"layer {self.layer}, weights {digest.hexdigest()[:12]}"


def load_probes(taps: Mapping[str, TapSettings]) -> dict[str, LinearProbe]:
    """Raises ConfigError, naming the key."""
    probes = {}
    for name, tap in taps.items():
        assert tap.weights and tap.layer is not None
        try:
            probes[name] = LinearProbe(tap.layer, *_read(tap.weights))
        except ConfigError as error:
            raise ConfigError(f"probes.{name}.weights: {tap.weights} {error}") from None
    return probes


def check_fit(probes: Mapping[str, LinearProbe], hidden_size: int, blocks: int) -> None:
    for name, probe in probes.items():
        if len(probe.weight) != hidden_size:
            raise ConfigError(
                f"probes.{name}.weights: `weight` has {len(probe.weight):,} numbers, and this "
                f"model's hidden size is {hidden_size:,}; was it trained on another model?"
            )
        if not 0 < probe.layer < blocks:
            raise ConfigError(
                f"probes.{name}.layer must be from 1 to {blocks - 1} for this model. In "
                f"Transformers, hidden_states[0] is the embeddings, and hidden_states[{blocks}] "
                "is not the residual stream but its norm"
            )


def _read(path: Path) -> tuple[torch.Tensor, torch.Tensor]:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ConfigError(f"is over {_MOST_BYTES >> 20} MiB, too large for a linear probe")
        tensors = load(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}") from None
    except SafetensorError as error:
        raise ConfigError(f"is not a safetensors file: {error}") from None
    if tensors.keys() != {"weight", "bias"}:
        found = ", ".join(sorted(tensors)[:10]) or "none"
        raise ConfigError(f"must have just the tensors `weight` and `bias`, and has {found}")
    weight, bias = tensors["weight"].float().squeeze(), tensors["bias"].float().flatten()
    if weight.ndim != 1 or len(bias) != 1:
        shapes = " and ".join(str(list(tensors[name].shape)) for name in ("weight", "bias"))
        raise ConfigError(f"must hold one vector and one bias, and its shapes are {shapes}")
    if not (weight.isfinite().all() and bias.isfinite().all()):
        raise ConfigError("holds a number that is not finite")
    return weight, bias


class Tap(torch.nn.Module):  # type: ignore[misc]
    """One probe. It writes to a buffer that never moves, which a compiled graph can do too."""

    def __init__(self, probe: LinearProbe, most_tokens: int) -> None:
        super().__init__()
        # One to spare, or the graph that is traced on the largest batch would assume that size.
        margins = torch.full([most_tokens + 1], _UNWRITTEN, dtype=torch.float32)
        for name, tensor in (("weight", probe.weight), ("bias", probe.bias), ("margins", margins)):
            self.register_buffer(name, tensor, persistent=False)

    def take(self, tokens: int) -> list[float]:
        """The last batch's margins. Should a later one pass the tap by, its own are not finite."""
        written = self.margins[:tokens]
        margins: list[float] = written.tolist()
        written.fill_(_UNWRITTEN)
        return margins

    def was_written(self) -> bool:
        return self.take(1) != [_UNWRITTEN]


def attach(
    model: torch.nn.Module,
    probes: Mapping[str, LinearProbe],
    blocks: int,
    most_tokens: int,
    device: torch.device,
) -> list[Tap]:
    """Before the model first runs, so that the hooks are traced with it. Raises ConfigError."""
    lists = (each for each in model.modules() if isinstance(each, torch.nn.ModuleList))
    stacks = [each for each in lists if len(each) == blocks and _are_known(each)]
    if len(stacks) != 1:
        families = ", ".join(it.removesuffix("DecoderLayer") for it in KNOWN_BLOCKS)
        raise ConfigError(
            f"probe-monitor does not know where {type(model).__name__} has its residual stream. "
            f"It taps models that vLLM builds from these blocks: {families}"
        )
    taps = []
    for probe in probes.values():
        block = stacks[0][probe.layer - 1]
        if not hasattr(block, "probe_taps"):
            block.probe_taps = torch.nn.ModuleList()
            block.register_forward_hook(_write_margins)
        taps.append(Tap(probe, most_tokens).to(device))
        block.probe_taps.append(taps[-1])
    return taps


def _are_known(blocks: torch.nn.ModuleList) -> bool:
    return all(type(block).__name__ in KNOWN_BLOCKS for block in blocks)


def _write_margins(block: torch.nn.Module, _inputs: object, output: Any) -> None:
    stream = output[0].float() + output[1].float() if isinstance(output, tuple) else output.float()
    for tap in block.probe_taps:
        tap.margins[: stream.shape[0]] = (stream * tap.weight).sum(-1) + tap.bias
