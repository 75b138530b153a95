"""What the plug-in costs in vLLM, beside plain compiled vLLM and vllm-lens, with two probes."""

import argparse
import os
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from scipy import stats

from tests.support.daemon import configuration
from tests.support.kafka import Broker, Kafka
from tests.support.samples import ROOT
from tests.support.vllm_server import SMOL, Reference, Server

LAYERS = {"low": 12, "high": 20}
SIZES = {"max_model_len": 256, "max_num_batched_tokens": 256, "max_num_seqs": 32}
TOKENS = {1: 20, 32: 12}
"""For each response, by the number of requests at once. Short rounds see like noise."""
PLAIN, OURS, LENS = "plain", "probe-monitor", "vllm-lens"
LEAST_THROUGHPUT, MOST_OWN_TIME = 0.97, 0.02


@contextmanager
def alone(server: Server) -> Iterator[None]:
    """The others stay frozen, as an idle worker spins for a while."""
    os.killpg(server.process.pid, signal.SIGCONT)
    yield
    os.killpg(server.process.pid, signal.SIGSTOP)


def ask(name: str, server: Server, prompts: list[str], tokens: int) -> tuple[float, list[str]]:
    """The seconds that it took, and the texts."""
    blocks = [layer - 1 for layer in LAYERS.values()]
    lens = {"vllm_xargs": {"output_residual_stream": blocks}} if name == LENS else {}
    body = {"model": SMOL, "prompt": prompts, "max_tokens": tokens, "temperature": 0}
    started = time.perf_counter()
    reply = server.client.post(
        "/completions", body=body | {"ignore_eos": True} | lens, cast_to=object
    )
    seconds = time.perf_counter() - started
    assert name != LENS or "activations" in str(reply), "vllm-lens captured nothing"
    return seconds, [choice["text"] for choice in reply["choices"]]


def throughput(servers: dict[str, Server], at_once: int, rounds: int) -> float:
    seconds: dict[str, dict[int, float]] = defaultdict(dict)
    same_text = 0
    for number in range(-1, rounds):  # The first warms up.
        prompts, texts = [f"{number} {each}" for each in range(at_once)], {}
        order = [PLAIN, OURS] if number % 2 else [OURS, PLAIN]
        for name in order + [LENS] * (number % 8 == 7):
            with alone(servers[name]):
                seconds[name][number], texts[name] = ask(
                    name, servers[name], prompts, TOKENS[at_once]
                )
        same_text += number >= 0 and texts[PLAIN] == texts[OURS]
    rate = at_once * TOKENS[at_once] / np.median(list(seconds[PLAIN].values()))
    print(f"{at_once} at once: plain gives {rate:.0f} tokens a second")
    ratios = {}
    for name in (OURS, LENS):
        logs = [np.log(seconds[PLAIN][at] / own) for at, own in seconds[name].items() if at >= 0]
        low, high = np.exp(stats.ttest_1samp(logs, 0).confidence_interval())
        ratios[name] = float(np.exp(np.mean(logs)))
        print(f"  {name}: {ratios[name]:.3f} of that ({low:.3f} to {high:.3f}; {len(logs)} rounds)")
    print(f"  {OURS} gave plain's text in {same_text} of {rounds} rounds", flush=True)
    return ratios[OURS]


def memory(server: Server, requests: int) -> None:
    with alone(server):
        for batch in range(requests // 25 + 1):
            if batch % 20 == 0:
                sizes = [each.memory_info().rss / 2**20 for each in server.processes()]
                shown = ", ".join(f"{size:,.1f}" for size in sizes if size > 100)
                print(f"after {25 * batch:,} more requests, MiB of each process: {shown}")
            ask(OURS, server, [str(each) for each in range(25)], 3)
        time.sleep(1)  # For the last records to leave before it is frozen.


def own_time(config: Path) -> float:
    """In one process: the time in our methods, less that in the ones which they override."""
    os.environ |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_LOGGING_LEVEL": "ERROR"}
    import vllm

    from monitor.serving.vllm import tap

    model = vllm.LLM(SMOL, additional_config={"probe_monitor": str(config)}, **SIZES)
    core, spent = model.llm_engine.engine_core.engine_core, Counter[str]()
    worker = core.model_executor.driver_worker.worker

    def timed(kind: type, name: str, sign: int) -> None:
        method: Callable[..., Any] = getattr(kind, name)

        def call(*args: Any, **kwargs: Any) -> Any:
            started = time.perf_counter()
            result = method(*args, **kwargs)
            spent["ours"] += sign * (time.perf_counter() - started)
            return result

        setattr(kind, name, call)

    ours, _, base = type(core.scheduler).__mro__[:3]
    names = "add_request", "update_from_output", "_update_request_with_output", "_free_request"
    overridden = [(ours, base, name) for name in names]
    for kind, parent, name in [*overridden, (*type(worker).__mro__[:2], "sample_tokens")]:
        timed(kind, name, 1)
        timed(parent, name, -1)

    shares, steps = [], 64
    blocks = [each for each in worker.get_model().modules() if hasattr(each, "probe_taps")]
    params = vllm.SamplingParams(max_tokens=steps, ignore_eos=True)
    for at_once in (2, *TOKENS):  # The first warms up.
        spent.clear()
        started = time.perf_counter()
        model.generate([str(each) for each in range(at_once)], params, use_tqdm=False)
        step = (time.perf_counter() - started) / steps
        # The compiled hook cannot be timed apart from the model. Uncompiled, it is slower.
        stream = torch.ones(at_once, len(blocks[0].probe_taps[0].weight), dtype=torch.bfloat16)
        started = time.perf_counter()
        for block in blocks * steps:
            tap._write_margins(block, (), (stream, stream))
        own = (time.perf_counter() - started + spent["ours"]) / steps
        if at_once in TOKENS:
            shares.append(own / step)
            print(f"{at_once} at once: {own * 1e6:.0f} µs of its own, {own / step:.2%} of a step")
    core.shutdown()
    return max(shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=64)
    parser.add_argument("--requests", type=int, default=2000, help="to watch the memory over")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder, reference = Path(name), Reference(SMOL)
        stack.callback((broker := Broker(folder / "kafka")).kill)
        kafka = Kafka(broker.start())
        topics, config = kafka.create_topics(), folder / "monitor.yaml"
        probes = {
            name: reference.save_probe(folder, name, layer) | {"stop_at": 0.01}
            for name, layer in LAYERS.items()
        }
        config.write_text(yaml.dump(configuration(kafka.address, topics, "") | {"probes": probes}))
        options = [f"--{key.replace('_', '-')}={value}" for key, value in SIZES.items()]
        lens = {"environment": {"PYTHONPATH": str(ROOT / ".cache/vllm-lens")}}
        with ExitStack() as running:
            servers = {
                name: running.enter_context(Server(folder, SMOL, *options, **more))
                for name, more in {PLAIN: {}, OURS: {"config": config}, LENS: lens}.items()
            }
            for server in servers.values():
                os.killpg(server.wait_until_ready().process.pid, signal.SIGSTOP)
            ratios = [throughput(servers, at_once, arguments.rounds) for at_once in TOKENS]
            memory(servers[OURS], arguments.requests)
        print(f"{len(kafka.read(topics.margins_topic)):,} margin records reached Kafka")
        share = own_time(config)
    if min(ratios) < LEAST_THROUGHPUT or share > MOST_OWN_TIME:
        sys.exit(f"The goals are {LEAST_THROUGHPUT} of plain, and {MOST_OWN_TIME:.0%} of a step.")


if __name__ == "__main__":
    main()
