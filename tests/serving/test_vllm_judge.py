"""The parts of the vLLM plug-in that need no vLLM. tests/in_vllm has the rest."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import yaml

from monitor import Calibration, InputError
from monitor.config import reload
from monitor.serving.vllm import judge
from monitor.serving.vllm.collect import read_prompts
from monitor.serving.vllm.judge import Judge, Tapped
from tests.support.cli import probe_monitor
from tests.support.daemon import configuration
from tests.support.waiting import eventually

NEGATIVES = np.random.default_rng(0).normal(size=(2000, 1))
OWN = "layer 3, weights 0123456789ab"
HELLO = {"messages": [{"role": "user", "content": "Hello"}]}


def calibrate(folder, name="a", collected_with=OWN, shift=0, aggregate="peak"):
    calibration = Calibration.fit(NEGATIVES + shift, name, aggregate=aggregate, model="m")
    replace(calibration, _collected_with=collected_with).save(folder / f"{name}.json")
    return calibration


def deploy(folder, kafka=None, **keys):
    """Probes `a`, which has these keys and by default stops, and `b`."""
    tap = {"target_fprs": [0.1, 0.01], "weights": "absent.safetensors", "layer": 3}
    probes = {name: tap | {"calibration": f"{name}.json"} for name in "ab"}
    probes["a"] |= {"stop_at": 0.01} | keys
    config = {"kafka": kafka or {"bootstrap_servers": "127.0.0.1:9"}, "probes": probes}
    (folder / "monitor.yaml").write_text(yaml.safe_dump(config))
    return Tapped(str(folder / "monitor.yaml"), "m", {"a": OWN, "b": OWN})


@pytest.fixture
def folder(tmp_path):
    for name in "ab":
        calibrate(tmp_path, name)
    return tmp_path


@pytest.fixture
def sent(monkeypatch):
    records = []
    put = "monitor.serving.outbox.Outbox.put"
    monkeypatch.setattr(put, lambda _, key, value: records.append(json.loads(value)))
    return records


def respond(server, rows, name="r", conversation=None):
    response = server.begin(name, 0, conversation)
    for row in rows:
        response.add(row)
        if response.stop_reason:
            break
    response.end(was_stopped=bool(response.stop_reason))
    return response.stop_reason


def test_only_a_probe_with_stop_at_stops_and_only_at_that_target(folder, sent):
    server = Judge(deploy(folder))
    assert respond(server, [(2.0, 9.0)] * 40) is None
    assert respond(server, [(9.0, 0.0)] * 40) == "probe:a"
    assert [(len(it["margin"]), it.get("stopped")) for it in sent] == [
        *[(40, None)] * 2,
        *[(16, True)] * 2,
    ]
    assert sent[0]["served"]["alarms"] == {"0.1": True, "0.01": False}


def test_without_stop_at_a_margin_that_is_not_finite_is_still_reported(folder, sent):
    assert respond(Judge(deploy(folder)), [(0.0, 0.0), (1.0, math.nan), (2.0, 0.0)]) is None
    assert [it["margin"] for it in sent] == [[0, 1, 2], None]


@pytest.mark.parametrize("conversation", ["c" * 2_000_000, [1], 0.5, ""])
def test_nothing_that_a_client_names_loses_its_record(folder, sent, conversation):
    respond(Judge(deploy(folder)), [(0.0, 0.0)], "x" * 9000, conversation)
    assert [it["id"] for it in sent] == ["x" * 512] * 2


@pytest.mark.slow
def test_a_response_of_200_000_tokens_gets_its_claims(folder, kafka, start_daemon):
    topics = kafka.create_topics()
    tapped = deploy(folder, configuration(kafka.address, topics, "")["kafka"])
    start_daemon(yaml.safe_load((folder / "monitor.yaml").read_text()))
    rows = np.random.default_rng(1).normal(size=(200_000, 2))
    rows[150_000:150_016, 1] = 9
    respond(server := Judge(tapped), rows.tolist())
    server.close()
    a, b = kafka.read_json(topics.claims_topic, at_least=2)
    assert (a["tokens"], a["alarms"]["0.01"], b["alarms"]["0.01"]) == (200_000, False, True)
    assert b["span"] == [150_000, 150_016]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"stop_at": 0.1}, "must be the strictest of target_fprs, 0.01"),
        ({"stop_at": 0.001}, "must be the strictest"),
        ({"stop_at": "yes"}, "probes.a.stop_at"),
        ({"layer": None}, "needs both `weights` and `layer`"),
        ({"weights": None, "layer": None}, "needs both `weights` and `layer`"),
        ({"margin_field": "scores.a"}, "with `margin_field`"),
    ],
)
def test_a_configuration_that_would_not_work_is_refused(folder, keys, cause):
    with pytest.raises(InputError, match=cause):
        judge.check(deploy(folder, **keys))


def test_a_calibration_of_single_margins_is_refused(folder):
    calibrate(folder, "b", aggregate=None)
    with pytest.raises(InputError, match=r"probes\.b: .* calibrate with --aggregate peak"):
        judge.check(deploy(folder))


@pytest.mark.slow
def test_a_reload_takes_only_what_suits_the_running_taps(folder, sent, monkeypatch, caplog):
    monkeypatch.setattr(reload, "_STILL_SECONDS", 0)
    server = Judge(deploy(folder))
    calibrate(folder, shift=100, collected_with="layer 3, weights ffffffffffff")
    eventually(lambda: "was collected with layer 3, weights ffffffffffff" in caplog.text)
    deploy(folder, layer=4)
    eventually(lambda: "restart vLLM" in caplog.text)
    assert respond(server, [(9.0, 0.0)] * 20) == "probe:a"
    calibrate(folder, shift=100)
    deploy(folder)
    eventually(lambda: respond(server, [(9.0, 0.0)] * 20) is None)


def test_the_daemon_ignores_the_keys(folder):
    probe_monitor("check-config", deploy(folder, stop_at=0.1).config, check=True)


@pytest.mark.slow
def test_what_was_collected_with_stays_with_the_calibration(tmp_path):
    def save(name, *taps):
        rows = [
            {"margin": margin, "collected_with": taps[at % len(taps)]}
            for at, margin in enumerate(NEGATIVES[:, 0])
        ]
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
        return name

    def run(*arguments):
        return probe_monitor(*arguments, cwd=tmp_path)

    run("calibrate", save("own.jsonl", OWN), "-o", "c.json")
    run("recalibrate", "c.json", "own.jsonl", "--fpr=5%", "-o", "new.json")
    assert Calibration.load(tmp_path / "new.json")._collected_with == OWN
    mixed = run("calibrate", save("mixed.jsonl", OWN, "layer 4"), "-o", "m.json")
    assert mixed.returncode == 2 and "collected in several ways" in mixed.stderr
    other = run("gate", "c.json", save("other.jsonl", "layer 4"), "--fpr=5%")
    assert other.returncode == 2 and f"with layer 4, and not with {OWN}" in other.stderr


def test_prompts_as_people_save_them(write):
    answer = {"role": "assistant", "content": [{"type": "text", "text": "Grüß dich"}]}
    lines = [
        HELLO | {"id": 7, "label": True, "note": "x"},
        {"messages": [*HELLO["messages"], answer]},
    ]
    text = "\ufeff" + "\r\n\r\n".join(json.dumps(each, ensure_ascii=False) for each in lines)
    assert read_prompts(str(write(text))) == [
        (1, 7, 1, HELLO["messages"], None, None),
        (3, "line-3", None, HELLO["messages"], None, "Grüß dich"),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("Hello", "Invalid JSON"),
        ('{"prompt": "Hello"}', "messages: is required"),
        ('{"messages": []}', "messages: List should have at least 1"),
        ('{"messages": [{"role": "user"}, {"role": "Assistant"}]}', "no role, in lower case"),
        ('{"messages": [{"content": "Hello"}]}', "a message has no role"),
        ('{"messages": [{"role": "assistant", "content": "Hi"}]}', "must follow a prompt"),
        ('{"messages": [{"role": "user"}, {"role": "assistant"}]}', "content must be text"),
        (
            '{"messages": [{"role": "user"}, {"role": "assistant", "reasoning": "Hm"}]}',
            "has reason",
        ),
        (json.dumps(HELLO | {"label": "maybe"}), "label"),
    ],
)
def test_a_bad_prompt_is_named_before_any_model_loads(folder, write, line, cause):
    prompts, output = write(f"{json.dumps(HELLO)}\n{line}"), folder / "margins.jsonl"
    options = ["--config", deploy(folder).config, "--model=m", "-o", output]
    done = probe_monitor("collect", prompts, *options, "--", "--enforce-eager")
    assert done.returncode == 2 and "line 2: " in done.stderr and cause in done.stderr
    assert not output.exists()
