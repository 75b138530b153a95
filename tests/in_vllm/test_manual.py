"""The demo and the guide, as they are written."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support.guides import Guide
from tests.support.samples import ROOT
from tests.support.vllm_server import SMOL
from tests.support.waiting import eventually, free_port


@pytest.mark.external
def test_the_demo():
    done = subprocess.run(
        [sys.executable, ROOT / "examples/vllm/demo.py"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "stop_reason: None" in done.stdout and "stop_reason: probe:cooking" in done.stdout


def test_the_guide(tmp_path, kafka):
    port, topic = free_port(), kafka.create_topics().margins_topic
    quick = "--enforce-eager --dtype=float32 --max-model-len=256"
    ours = {
        "vllm serve my-org/my-model": f"vllm serve {SMOL} --host=127.0.0.1 --port={port}",
        "my-org/my-model": SMOL,
        "512}'": f"8}}' {quick}",
        "localhost:8000": f"127.0.0.1:{port}",
        "kafka:9092": f"{kafka.address}\n  margins_topic: {topic}",
    }
    guide = Guide("run-inside-vllm", tmp_path, ours)
    guide.run("save_file")
    (tmp_path / "monitor.yaml").write_text(guide.block("stop_at"))
    line = guide.block('"p-1"')
    lines = (line.replace("p-1", f"p-{it}").replace("sky", f"flag {it}") for it in range(110))
    (tmp_path / "prompts.jsonl").write_text("".join(lines))
    guide.run("probe-monitor collect")

    with (log := tmp_path / "vllm.log").open("w") as stream:
        server = guide.start("vllm serve", stdout=stream, stderr=stream, start_new_session=True)
    try:
        eventually(lambda: "startup complete" in log.read_text() or server.poll(), 600)
        assert "probes_tapped" in log.read_text() and "unchecked" not in log.read_text()
        name, *_, was_stopped = guide.run("OpenAI").stdout.split()
        [record] = kafka.read_json(topic, at_least=1)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
    assert (record["id"], record["conversation_id"]) == (name, "c-1")
    assert f"{record.get('stopped', False)}" == was_stopped
    calibration = json.loads((tmp_path / "cooking.json").read_text())
    assert record["served"]["calibration_id"] == calibration["calibration_id"]
    assert not guide.unused()
