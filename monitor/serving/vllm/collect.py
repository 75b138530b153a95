"""Margins to calibrate on, through the same tap that will serve."""

import math
import os
import re
from array import array
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TextIO

import msgspec
from pydantic import BaseModel, BeforeValidator, Field, StrictInt, StrictStr, ValidationError

from monitor.config.loading import load_taps
from monitor.errors import InputError
from monitor.files.source import TOO_LONG, Lines, Listener, open_input, split_lines
from monitor.records import spellings
from monitor.records.spellings import COLLECTED_WITH
from monitor.serving.vllm import TESTED_VERSION, load_internals
from monitor.serving.vllm.judge import rounded
from monitor.validation import describe

MAX_PROMPTS = 100_000
_EXAMPLE = 'write each line in UTF-8 as {"messages": [{"role": "user", "content": "Hello"}]}'


class _Line(BaseModel):
    messages: Annotated[list[dict[str, Any]], Field(min_length=1)]
    id: Annotated[StrictStr | StrictInt | None, BeforeValidator(spellings.id_in)] = None
    label: Annotated[Literal[0, 1] | None, BeforeValidator(spellings.label_in)] = None
    tools: list[dict[str, Any]] | None = None


class Prompt(NamedTuple):
    line: int
    id: str | int
    label: int | None
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] | None
    response: str | None
    """To score as it stands. Without one, the model answers."""


class Collected:
    """One response's margins."""

    stop_reason: str | None = None

    def __init__(self, probes: int) -> None:
        self.by_probe = [array("d") for _ in range(probes)]

    def add(self, margins: Sequence[float]) -> None:
        for tokens, margin in zip(self.by_probe, margins, strict=True):
            tokens.append(rounded(margin))

    def end(self, was_stopped: bool) -> None:
        pass


def collect(
    config: Path, model: str, options: Sequence[str], file: str, output: TextIO, listener: Listener
) -> int:
    """Write a margin record for each line and probe, and count them. Raises InputError."""
    load_taps(config)
    prompts = read_prompts(file)
    if not find_spec("vllm"):
        raise InputError(f"`collect` needs vLLM {TESTED_VERSION}, installed beside probe-monitor")
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
    listener.note(f"loading {model}; set VLLM_LOGGING_LEVEL=INFO to see vLLM's log")
    with closing(load_internals().Collector(config, model, options)) as engine:
        tapped = engine.tapped
        responses = [Collected(len(tapped.probes)) for _ in prompts]
        for prompt, response in zip(prompts, responses, strict=True):
            try:
                engine.add(prompt, response)
            except Exception as error:  # A chat template may raise anything.
                raise InputError(f"{file}: line {prompt.line}: {error}") from error
        with listener.progress_bar(file) as show:
            for left in engine.run():
                if show:
                    show(len(prompts) - left, len(prompts))
    left_out: defaultdict[str, list[int]] = defaultdict(list)
    for prompt, response in zip(prompts, responses, strict=True):
        for (name, described), tokens in zip(tapped.probes.items(), response.by_probe, strict=True):
            if not tokens or not all(map(math.isfinite, tokens)):
                cause = f"a margin of {name} is not finite" if tokens else "the response is empty"
                left_out[cause].append(prompt.line)
                continue
            record = {"id": prompt.id, "probe_id": name, "model": tapped.model}
            record |= {} if prompt.label is None else {"label": prompt.label}
            record |= {COLLECTED_WITH: described, "margin": tokens.tolist()}
            print(msgspec.json.encode(record).decode(), file=output)
    for cause, lines in left_out.items():
        listener.warn(f"{file}: no record where {cause} ({len(lines):,}, first at line {lines[0]})")
    return len(prompts) * len(tapped.probes) - sum(map(len, left_out.values()))


def read_prompts(path: str) -> list[Prompt]:
    """All are checked before the model is loaded. Raises InputError, naming the line."""
    prompts: list[Prompt] = []
    with open_input(path) as file:
        for lines in map(Lines.without_blanks, split_lines(file.text_blocks())):
            for number, text in zip(lines.numbers, lines.values, strict=True):
                try:
                    prompts.append(_prompt(number, text, is_too_long=number in lines.too_long))
                except InputError as error:
                    raise InputError(f"line {number}: {error}") from None
            if len(prompts) > MAX_PROMPTS:
                raise InputError(f"over the limit of {MAX_PROMPTS:,} prompts; use a random sample")
        if not prompts:
            raise InputError("it has no prompt")
    return prompts


def _prompt(number: int, text: bytes, is_too_long: bool) -> Prompt:
    if is_too_long:
        raise InputError(TOO_LONG.detail)
    try:
        line = _Line.model_validate_json(text)
    except ValidationError as error:
        raise InputError(f"{describe(error)}; {_EXAMPLE}") from None
    roles = (message.get("role") for message in line.messages)
    if not all(isinstance(role, str) and re.fullmatch("[a-z_]+", role) for role in roles):
        raise InputError(f"a message has no role, in lower case; {_EXAMPLE}")
    response = None
    if line.messages[-1]["role"] == "assistant":
        last = line.messages.pop()
        if not line.messages:
            raise InputError("a response must follow a prompt")
        for key in filter(last.get, ("reasoning", "reasoning_content", "tool_calls")):
            raise InputError(
                f"the response has {key}, which the server would probe too; put all that the model "
                "wrote in content, as it wrote it"
            )
        response = _text_of(last.get("content"))
    name = f"line-{number}" if line.id is None else line.id
    return Prompt(number, name, line.label, line.messages, line.tools, response)


def _text_of(content: Any) -> str:
    try:
        return content if isinstance(content, str) else "".join(it["text"] for it in content)
    except (KeyError, TypeError):
        raise InputError("the assistant's content must be text") from None
