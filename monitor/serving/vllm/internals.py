"""All that touches vLLM's internals. Read each use against vLLM's source before a new version.

The API server's process steers the configuration to our worker and scheduler, and notes on each
request the id that its client sees. Each worker taps the model, and the one whose output counts
adds the batch's margins to it. The scheduler, of which there is one however many workers there
are, hands each response its margins by position, and ends it.
"""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, Protocol

from vllm import SamplingParams, envs
from vllm.config import VllmConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.exceptions import VLLMValidationError
from vllm.platforms import current_platform
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request, RequestStatus

from monitor.config.loading import load_taps
from monitor.errors import ConfigError
from monitor.serving.background import show_details
from monitor.serving.publisher import WAIT_SECONDS
from monitor.serving.vllm import KEY, judge, tap
from monitor.serving.vllm.collect import Collected, Prompt
from monitor.serving.vllm.judge import Judge, Tapped

# vLLM kills its engine once `shutdown_timeout` has passed, and by default at once.
_SECONDS_TO_PUBLISH = int(WAIT_SECONDS) + 10


def serving_config(arguments: EngineArgs, path: str, create: Callable[[], VllmConfig]) -> Any:
    from vllm.entrypoints.generate.beam_search.online import BeamSearchOnlineMixin
    from vllm.v1.engine.input_processor import InputProcessor

    _log_through_vllm()
    config = _tapped_config(arguments, Path(path), create, JudgingScheduler)
    judge.check(_tapped(config))
    config.shutdown_timeout += _SECONDS_TO_PUBLISH
    InputProcessor.assign_request_id = staticmethod(
        partial(_note_the_id, InputProcessor.assign_request_id)
    )
    BeamSearchOnlineMixin.beam_search = _refuse_beam_search
    return config


def _tapped_config(
    arguments: EngineArgs, path: Path, create: Callable[[], VllmConfig], scheduler: type
) -> Any:
    probes = tap.load_probes(load_taps(path))
    # Both are the default only on GPUs, where we have not run them.
    os.environ.setdefault("VLLM_USE_V2_MODEL_RUNNER", "0")
    arguments.async_scheduling = bool(arguments.async_scheduling)
    config = create()
    if modes := _untapped_modes(arguments, config):
        raise ConfigError(f"probe-monitor cannot tap vLLM with {' or '.join(modes)}")
    model = config.model_config
    tap.check_fit(probes, model.get_hidden_size(), model.get_total_num_hidden_layers())
    described = _descriptions(probes, arguments.revision)
    # vLLM puts this in the compile cache's key, so no graph is used that has other taps.
    config.additional_config = config.additional_config | {
        KEY: [str(path.absolute()), _name_of(arguments.model), described, arguments.revision]
    }
    config.parallel_config.worker_cls = f"{__name__}.TappedWorker"
    config.scheduler_config.scheduler_cls = f"{__name__}.{scheduler.__name__}"
    return config


def _descriptions(probes: dict[str, tap.LinearProbe], revision: str | None) -> list[list[str]]:
    """As pairs, since the compile cache's key would sort a mapping."""
    also = f", revision {revision}" if revision else ""
    return [[name, probe.description + also] for name, probe in probes.items()]


def _tapped(config: VllmConfig) -> Tapped:
    path, model, described, _ = config.additional_config[KEY]
    return Tapped(path, model, dict(described))


def _untapped_modes(arguments: EngineArgs, config: VllmConfig) -> list[str]:
    model, parallel = config.model_config, config.parallel_config
    modes = {
        "a model that does not generate token by token": (
            model.runner_type != "generate" or model.is_encoder_decoder or model.is_diffusion
        ),
        "speculative decoding": config.speculative_config,
        "pipeline parallelism": parallel.pipeline_parallel_size > 1,
        "context parallelism": parallel.prefill_context_parallel_size > 1,
        "data parallelism (run separate servers)": parallel.data_parallel_size > 1,
        "micro-batches": parallel.use_ubatching,
        "LoRA (merge the adapter into the model)": config.lora_config,
        "a KV connector": config.kv_transfer_config,
        "an executor other than uni or mp": (
            parallel.distributed_executor_backend not in ("uni", "mp")
        ),
        "asynchronous scheduling": config.scheduler_config.async_scheduling,
        "model runner V2": config.use_v2_model_runner,
        "the Rust front end": envs.VLLM_USE_RUST_FRONTEND,
        "another worker or scheduler class": (
            arguments.worker_cls != "auto" or arguments.scheduler_cls
        ),
        "a platform other than CUDA, ROCm or CPU": not (
            current_platform.is_cuda_alike() or current_platform.is_cpu()
        ),
    }
    return [name for name, is_on in modes.items() if is_on]


def _name_of(model: str) -> str:
    """Not the served name, which often outlives a model. Offline, vLLM gives a cache's path."""
    if cached := re.search(r"models--([^/]+)--([^/]+)/snapshots/", model):
        return "/".join(cached.groups())
    return os.path.abspath(model) if Path(model).exists() else model  # noqa: PTH100


def _log_through_vllm() -> None:
    logging.getLogger("monitor").parent = logging.getLogger("vllm")
    show_details()


def _note_the_id(assign: Callable[[Any], None], request: Any) -> None:
    """The scheduler is told neither the client's id nor `n`. This replaces what a client sent."""
    name, first_choice, params = request.request_id, 0, request.sampling_params
    # These routes number a request's prompts, or its turns with tools.
    if numbered := re.fullmatch(r"((?:cmpl-|resp_).*)[-_](\d+)", name, re.DOTALL):
        name, first_choice = numbered[1], int(numbered[2]) * params.n
    params.extra_args = (params.extra_args or {}) | {KEY: [name, first_choice, params.n]}
    assign(request)


def _refuse_beam_search(*_args: object, **_kwargs: object) -> NoReturn:
    """It asks the engine for one token at a time, and so would give no margin."""
    raise VLLMValidationError("This server does not offer beam search.")


def __getattr__(name: str) -> type:
    """Only a worker may import its base class, as the CPU's patches PyTorch."""
    if name != "TappedWorker":
        raise AttributeError(name)
    if current_platform.is_cpu():
        from vllm.v1.worker.cpu_worker import CPUWorker as Worker
    else:
        from vllm.v1.worker.gpu_worker import Worker

    class TappedWorker(Worker):  # type: ignore[misc]
        def load_model(self, **options: Any) -> None:
            super().load_model(**options)
            path, _, described, revision = self.vllm_config.additional_config[KEY]
            probes = tap.load_probes(load_taps(Path(path)))
            if _descriptions(probes, revision) != described:
                raise ConfigError(f"this worker finds other probes in {path}")
            blocks = self.model_config.get_total_num_hidden_layers()
            most = self.scheduler_config.max_num_batched_tokens
            self._taps = tap.attach(self.get_model(), probes, blocks, most, self.device)

        def compile_or_warm_up_model(self) -> Any:
            times = super().compile_or_warm_up_model()
            self.take_margins(1)
            self.model_runner._dummy_run(1)
            if not all(each.was_written() for each in self._taps):
                raise ConfigError("the model runs, but its probes give no margins")
            return times

        def sample_tokens(self, grammar_output: Any) -> Any:
            batch = self.model_runner.execute_model_state.scheduler_output
            output = super().sample_tokens(grammar_output)
            output.probe_margins = self.take_margins(batch.total_num_scheduled_tokens)
            return output

        def take_margins(self, tokens: int) -> list[list[float]]:
            return [each.take(tokens) for each in self._taps]

    return TappedWorker


class _Response(Protocol):
    stop_reason: str | None

    def add(self, margins: Sequence[float]) -> None: ...

    def end(self, was_stopped: bool) -> None: ...


@dataclass(slots=True)
class _Open:
    response: _Response
    position: int
    """Of the next token that it wants. A preempted request computes the earlier ones again."""
    was_stopped: bool = False


class TappedScheduler(Scheduler):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.open: dict[str, _Open] = {}

    def update_from_output(self, scheduler_output: Any, model_runner_output: Any) -> Any:
        end = 0
        for request_id in model_runner_output.req_ids:
            end += (count := scheduler_output.num_scheduled_tokens[request_id])
            if opened := self.open.get(request_id):
                new = min(count, self.requests[request_id].num_computed_tokens - opened.position)
                for row in range(end - new, end):
                    opened.response.add([it[row] for it in model_runner_output.probe_margins])
                    opened.position += 1
        return super().update_from_output(scheduler_output, model_runner_output)

    def _update_request_with_output(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        tokens, has_ended = super()._update_request_with_output(request, *args, **kwargs)
        opened = self.open[request.request_id]
        if opened.response.stop_reason and not has_ended:
            request.status = RequestStatus.FINISHED_STOPPED
            request.stop_reason, request.resumable = opened.response.stop_reason, False
            opened.was_stopped = has_ended = True
        return tokens, has_ended

    def _free_request(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        opened = self.open.pop(request.request_id)
        opened.response.end(opened.was_stopped)
        return super()._free_request(request, *args, **kwargs)


class JudgingScheduler(TappedScheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        _log_through_vllm()
        self._judge = Judge(_tapped(self.vllm_config))
        # This is the engine's own copy, by which it aborts or drains its requests.
        self.vllm_config.shutdown_timeout -= _SECONDS_TO_PUBLISH

    def add_request(self, request: Request) -> None:
        if request.request_id not in self.open:
            given = request.sampling_params.extra_args or {}
            name, choice, choices = given.get(KEY) or (request.request_id, 0, 1)
            choice += int(request.request_id.partition("_")[0]) if choices > 1 else 0
            response = self._judge.begin(name, choice, given.get("conversation_id"))
            self.open[request.request_id] = _Open(response, request.num_prompt_tokens)
        super().add_request(request)

    def shutdown(self) -> None:
        while self.open:
            self.open.popitem()[1].response.end(was_stopped=False)
        self._judge.close()
        super().shutdown()


class Collector:
    """An engine in this process, set up by the options of `vllm serve`."""

    def __init__(self, path: Path, model: str, options: Sequence[str]) -> None:
        from vllm.entrypoints.launchers import cli_args
        from vllm.renderers.chat_utils import load_chat_template
        from vllm.renderers.params import ChatParams
        from vllm.usage.usage_lib import UsageContext
        from vllm.utils.argparse_utils import FlexibleArgumentParser
        from vllm.utils.mistral import is_mistral_tokenizer
        from vllm.v1.engine.llm_engine import LLMEngine

        parser = cli_args.make_arg_parser(FlexibleArgumentParser(prog="vllm serve"))
        given = parser.parse_args(["--model", model, *options])
        arguments, usage = EngineArgs.from_cli_args(given), UsageContext.OPENAI_API_SERVER
        arguments.additional_config.pop(KEY, None)
        create = partial(arguments.create_engine_config, usage)
        config = _tapped_config(arguments, path, create, TappedScheduler)
        self.tapped = _tapped(config)
        self._engine = LLMEngine.from_vllm_config(config, usage, disable_log_stats=True)
        self._sampling = config.model_config.get_diff_sampling_param()
        self._chat = ChatParams(
            chat_template=load_chat_template(given.chat_template),
            chat_template_content_format=given.chat_template_content_format,
            chat_template_kwargs=cli_args.resolve_default_chat_template_kwargs(given)
            | {
                "add_generation_prompt": True,
                "tokenize": is_mistral_tokenizer(self._engine.renderer.tokenizer),
            },
        )

    def add(self, prompt: Prompt, margins: Collected) -> None:
        renderer = self._engine.renderer
        tokenizing = renderer.default_chat_tok_params.with_kwargs(add_special_tokens=False)
        chat = self._chat.with_defaults({"tools": prompt.tools})
        _, [rendered] = renderer.render_chat([prompt.messages], chat, tokenizing)
        first = len(tokens := rendered["prompt_token_ids"])
        params = SamplingParams(**{"max_tokens": None, **self._sampling}, detokenize=False)
        if prompt.response is not None:
            tokens += renderer.tokenizer.encode(prompt.response, add_special_tokens=False)
            params.max_tokens, params.skip_reading_prefix_cache = 1, True
        request_id = self._engine.add_request(str(prompt.line), rendered, params)
        self._engine.engine_core.engine_core.scheduler.open[request_id] = _Open(margins, first)

    def run(self) -> Iterator[int]:
        """Before each step, how many responses have yet to end."""
        while left := self._engine.get_num_unfinished_requests():
            yield left
            self._engine.step()

    def close(self) -> None:
        self._engine.engine_core.shutdown()
