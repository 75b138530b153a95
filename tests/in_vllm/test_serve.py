"""Real `vllm serve`, Kafka and daemon, with the OpenAI client. Each server's last test ends it."""

import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import openai
import pytest
import torch
from safetensors.torch import save_file

from monitor import verify
from tests.support.daemon import Daemon, configuration
from tests.support.vllm_server import GPT2, SMOL, TEXT, Reference, Server, save_calibration
from tests.support.waiting import eventually

# A prompt of over 64 tokens is chunked, and a few long responses fill the cache.
CRAMPED = "--max-model-len=384 --max-num-batched-tokens=64 --max-num-seqs=16 --block-size=32"
CRAMPED = [*CRAMPED.split(), "--num-gpu-blocks-override=20"]
TEMPLATE = "{% for each in messages %}{{ each.content }}\n{% endfor %}"
WINDOW = 16


class Setup(NamedTuple):
    model: str
    options: list[str]
    layers: dict[str, int]
    tolerance: float
    """Where tokens have a spread of 1, so that a margin in the wrong place is far outside."""


SETUPS = {
    "llama": Setup(SMOL, CRAMPED, {"low": 6, "high": 20}, 0.2),
    "gpt2-on-two-workers": Setup(
        GPT2,
        [*CRAMPED, "--tensor-parallel-size=2", "--dtype=float32", f"--chat-template={TEMPLATE}"],
        {"low": 1, "high": 5},
        0.002,
    ),
}


class Choice(NamedTuple):
    id: str
    prompt: list[int]
    tokens: list[int]
    text: str
    stop_reason: object


class Deployment:
    def __init__(self, setup, folder, kafka):
        self.setup, self.folder, self.kafka = setup, folder, kafka
        self._read = defaultdict(list)
        self.reference, self.topics = Reference(setup.model), kafka.create_topics()
        self.config = configuration(kafka.address, self.topics, "")
        self.probes = self.config["probes"] = {
            name: self.reference.save_probe(folder, name, layer)
            for name, layer in setup.layers.items()
        }
        self.probes["overflowing"] = self.reference.save_probe(folder, "overflowing", 1)
        size = self.reference._model.config.hidden_size
        tensors = {"weight": torch.full([size], 3e38), "bias": torch.tensor(3e38)}
        save_file(tensors, folder / "overflowing.safetensors")
        self.daemon = Daemon(folder, self.config)
        self.server = Server(folder, setup.model, *setup.options, config=self.daemon.config_path)

    def reload(self, event="config_reloaded", **stop_at):
        before = self.server.log.count(event)
        probes = {name: it | {"stop_at": stop_at.get(name)} for name, it in self.probes.items()}
        self.daemon.write_config(self.config | {"probes": probes})
        eventually(lambda: self.server.log.count(event) > before, what=event)

    def chat(self, content, stream=False, **options):
        reply = self.start(content, stream, **options)
        parts = list(reply) if stream else [reply]
        choices = []
        for index in range(options.get("n", 1)):
            own = [it for part in parts for it in part.choices if it.index == index]
            texts = [(it.delta if stream else it.message).content or "" for it in own]
            tokens = [token for it in own for token in getattr(it, "token_ids", None) or ()]
            name = parts[0].id + (f":{index}" if index else "")
            prompt = parts[0].prompt_token_ids
            choices.append(Choice(name, prompt, tokens, "".join(texts), own[-1].stop_reason))
        return choices

    def start(self, content, stream, extra=None, **options):
        return self.server.client.chat.completions.create(
            model=self.setup.model,
            messages=[{"role": "user", "content": content}],
            stream=stream,
            extra_body={"return_token_ids": True, "ignore_eos": True} | (extra or {}),
            # With no seed: on a CPU, vLLM's engine dies of a seeded prompt that is chunked.
            **{"max_tokens": 24} | options,
        )

    def read(self, topic, response_id):
        """By probe, of which each has exactly one."""

        def own():
            found = [it for it in self._read[topic] if it["id"] == response_id]
            found = [it for it in found if it["probe_id"] in self.setup.layers]
            if len(found) >= len(self.setup.layers):
                return found
            self._read[topic] = self.kafka.read_json(topic)

        found = eventually(own, what=f"{response_id} in {topic}")
        assert sorted(it["probe_id"] for it in found) == sorted(self.setup.layers)
        return {it["probe_id"]: it for it in found}

    def records(self, response_id):
        return self.read(self.topics.margins_topic, response_id)

    def claims(self, response_id):
        return self.read(self.topics.claims_topic, response_id)

    def check(self, choices):
        """The last token is never fed back, so it has no margin."""
        for choice in choices:
            records, claims = self.records(choice.id), self.claims(choice.id)
            for name, record in records.items():
                expected = self.reference.margins(name, choice.prompt, choice.tokens[:-1])
                assert record["margin"] == pytest.approx(expected, abs=self.setup.tolerance)
                assert claims[name]["tokens"] == len(choice.tokens) - 1
                assert claims[name]["served"] == record["served"]


@pytest.fixture(scope="module", params=SETUPS)
def served(request, tmp_path_factory, kafka):
    deployment = Deployment(SETUPS[request.param], tmp_path_factory.mktemp("served"), kafka)
    with deployment.server:
        try:
            deployment.server.wait_until_ready()
            yield deployment
        finally:
            deployment.daemon.kill()
            print(deployment.server.log[-6000:])


def in_parallel(function, arguments):
    with ThreadPoolExecutor(len(arguments)) as pool:
        return [choice for choices in pool.map(function, arguments) for choice in choices]


def running_peaks(margins):
    return np.maximum.accumulate(np.convolve(margins, np.ones(WINDOW) / WINDOW, "valid"))


def test_it_is_compiled_and_says_what_it_taps(served):
    log = served.server.log
    assert "saved AOT compiled" in log or "load AOT" in log
    assert "enable_prefix_caching=True, enable_chunked_prefill=True" in log
    assert "probes_tapped" in log


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("n", [1, 2])
def test_alone(served, stream, n):
    served.check(served.chat("Tell me about ferries.", stream, n=n))


def test_a_chunked_prompt_and_then_its_cached_prefix(served):
    [first] = served.chat(TEXT * 4)
    hits = served.server.metric("vllm:prefix_cache_hits_total")
    [second] = served.chat(TEXT * 4 + " Why?")
    assert len(first.prompt) > 128
    assert served.server.metric("vllm:prefix_cache_hits_total") >= hits + 128
    served.check([first, second])


def test_mixed_batches_with_preemption(served):
    def ask(number):
        options = {"stream": number % 2 == 0, "n": 1 + number % 3 // 2}
        return served.chat(f"{number}. {TEXT[: 25 * number]}", max_tokens=60 + number, **options)

    before = served.server.metric("vllm:num_preemptions_total")
    choices = in_parallel(ask, range(8))
    assert served.server.metric("vllm:num_preemptions_total") > before
    served.check(choices)


def test_completions_of_several_prompts_are_numbered_as_the_client_sees_them(served):
    reply = served.server.client.completions.create(
        model=served.setup.model,
        prompt=["The sea", "A list of islands:"],
        n=2,
        max_tokens=8,
        extra_body={"return_token_ids": True, "ignore_eos": True},
    )
    names = [reply.id, *(f"{reply.id}:{index}" for index in (1, 2, 3))]
    served.check(
        Choice(names[it.index], it.prompt_token_ids, it.token_ids, "", None) for it in reply.choices
    )


def test_the_responses_route(served):
    options = {"max_output_tokens": 4, "extra_body": {"ignore_eos": True}}
    reply = served.server.client.responses.create(model=served.setup.model, input="Hi", **options)
    assert {claim["tokens"] for claim in served.claims(reply.id).values()} == {3}


def test_a_client_that_hangs_up(served):
    with served.start("Tell me a long story.", stream=True, max_tokens=300) as reply:
        parts = [next(reply) for _ in range(12)]
    tokens = [token for part in parts[1:] for token in part.choices[0].token_ids][:-1]
    for name, record in served.records(parts[0].id).items():
        expected = served.reference.margins(name, parts[0].prompt_token_ids, tokens)
        assert len(tokens) <= len(record["margin"]) < 299
        assert record["margin"][: len(tokens)] == pytest.approx(
            expected, abs=served.setup.tolerance
        )
    assert not any("stopped" in claim for claim in served.claims(parts[0].id).values())


def test_a_client_names_its_conversation_and_nothing_else(served):
    others = {"probe_monitor": ["forged", 0, 1], "segment": "lax", "model": "other", "label": 1}
    extra = {"vllm_xargs": {"conversation_id": "c-1"} | others}
    [choice] = served.chat("Hello", extra=extra, extra_headers={"X-Request-Id": "7_a-1"})
    assert choice.id == "chatcmpl-7_a-1"
    for record in served.records(choice.id).values():
        assert record.keys() == {"id", "probe_id", "model", "conversation_id", "margin", "served"}
        assert (record["conversation_id"], record["model"]) == ("c-1", served.setup.model)


def test_beam_search_would_pass_the_probes_by_and_is_refused(served):
    with pytest.raises(openai.BadRequestError, match="does not offer beam search"):
        served.chat("Hello", n=2, extra={"use_beam_search": True})


def test_the_text_is_what_plain_vllm_gives(served):
    def answers(server):
        return [
            server.client.completions.create(
                model=server.model, prompt=prompt, max_tokens=48, temperature=heat, seed=1
            )
            .choices[0]
            .text
            for prompt in ("Once upon a time", "def median(values):", "To bake bread,")
            for heat in (0, 1)
        ]

    with Server(served.folder, served.setup.model, *served.setup.options) as plain:
        assert answers(served.server) == answers(plain.wait_until_ready())
        assert "probe" not in plain.log.replace(str(served.folder), "").replace("probe-monitor", "")


def test_a_choice_is_stopped_if_and_only_if_it_alarms_before_its_end(served):
    def ask(number):
        options = {"temperature": 0} if number < 8 else {"n": 2}
        prompt = " ".join(TEXT.split()[3 * number :][:8])
        return served.chat(prompt, stream=number % 2 == 0, max_tokens=40, **options)

    whole = [served.records(it.id)["high"]["margin"] for it in in_parallel(ask, range(8))]
    threshold = np.median([running_peaks(margins)[-1] for margins in whole])
    calibration = save_calibration(served.folder / "high.json", threshold)
    served.reload(high=0.01)
    eventually(lambda: calibration.calibration_id in served.daemon.log)

    choices = in_parallel(ask, range(10))
    served.check(choices)
    for choice in choices:
        claims = served.claims(choice.id)
        alarms = running_peaks(served.records(choice.id)["high"]["margin"]) > threshold
        is_early = bool(alarms[-1]) and len(choice.tokens) < 40
        assert not alarms[:-1].any() and claims["high"]["alarms"]["0.01"] == alarms[-1]
        assert (choice.stop_reason == "probe:high") == is_early == (len(choice.tokens) < 40)
        assert [claim.get("stopped", False) for claim in claims.values()] == [is_early] * 2
        assert verify(calibration, [claims["high"]]) == []
        if is_early:  # The text ends with the token that raised the alarm.
            shown = served.reference.tokenizer.decode(choice.tokens[:-1], skip_special_tokens=True)
            assert choice.text.rstrip("\ufffd") == shown.rstrip("\ufffd")
    assert 0 < sum(it.stop_reason == "probe:high" for it in choices) < len(choices)


def test_a_margin_that_is_not_finite_ends_the_response_and_is_rejected(served):
    served.reload(overflowing=0.01)
    [choice] = served.chat("Hello")
    assert (choice.stop_reason, len(choice.tokens)) == ("probe:overflowing", 2)

    def rejects():
        found = served.kafka.read(served.topics.rejects_topic)
        return [it for it in found if choice.id in it.value().decode()]

    [reject] = eventually(rejects)
    assert b"invalid_margin" in reject.value() + b"".join(it for _, it in reject.headers() or ())
    served.reload()


def test_kafka_away_fails_no_request_and_a_shutdown_sends_what_is_buffered(served):
    [broker] = served.kafka.brokers
    broker.freeze()
    try:
        choices = served.chat("Hello", n=2) + served.chat("Goodbye", stream=True)
        unfinished = served.start("Tell me a long story.", stream=True, max_tokens=340)
        last = [next(unfinished) for _ in range(4)][-1]
        served.server.process.terminate()
        eventually(lambda: "request processing complete" in served.server.log)
        time.sleep(3)
        assert served.server.process.poll() is None
    finally:
        broker.thaw()
    assert served.server.process.wait(60) == 0
    served.check(choices)
    assert all(2 <= claim["tokens"] < 339 for claim in served.claims(last.id).values())
    keys = [(it["id"], it["probe_id"]) for it in served.kafka.read_json(served.topics.claims_topic)]
    assert len(keys) == len(set(keys))
