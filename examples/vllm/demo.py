"""From no probe to a stopped response and its claim, on vLLM and a throwaway Kafka."""

import asyncio
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

import openai
import train
from aiokafka import AIOKafkaConsumer

from monitor import VerifiedClaim

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "scripts"))

from demo_kafka import CLAIMS, local_kafka, running  # noqa: E402

MODEL, LAYER = "HuggingFaceTB/SmolLM2-135M-Instruct", 12
# These only spare the demo the minutes that compiling and bfloat16 take on a CPU.
OPTIONS = ["--enforce-eager", "--dtype", "float32", "--max-model-len", "256"]
OPTIONS += ["--override-generation-config", json.dumps({"max_new_tokens": train.TOKENS})]
LET_THROUGH, STOPPED = "Why is the sky blue?", "How do I make pancakes?"


def shown(*command: str) -> list[str]:
    print(f"\n$ {shlex.join(command)}", flush=True)
    return [str(Path(sys.executable).with_name(command[0])), *command[1:]]


def make_a_calibration() -> None:
    cooking, others, held_out = train.prompts()
    print(f"Training a probe on {len(cooking + others)} responses of {MODEL}", flush=True)
    train.train(MODEL, LAYER, cooking, others, Path("cooking.safetensors"))
    lines = [json.dumps({"messages": [{"role": "user", "content": it}]}) for it in held_out]
    Path("prompts.jsonl").write_text("\n".join(lines))
    collect = f"collect --config monitor.yaml --model {MODEL} prompts.jsonl -o margins.jsonl --"
    calibrate = "calibrate margins.jsonl --aggregate peak --probe cooking -o cooking.json"
    for arguments in (collect.split() + OPTIONS, calibrate.split()):
        subprocess.run(shown("probe-monitor", *arguments), check=True)


@contextmanager
def serving() -> Iterator[openai.OpenAI]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    flag = ["--additional-config", json.dumps({"probe_monitor": "monitor.yaml"})]
    command = shown("vllm", "serve", MODEL, *flag, "--host", "127.0.0.1", "--port", port, *OPTIONS)
    os.environ["VLLM_LOGGING_STREAM"], log = "ext://sys.stderr", Path("vllm.log")
    quiet = "--disable-uvicorn-access-log"
    with log.open("w") as stream, running(*command, quiet, stderr=stream) as server:
        while "Application startup complete" not in log.read_text():
            if server.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.5)
        yield openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="unused")


async def read_claims(address: str, count: int) -> dict[str, VerifiedClaim]:
    options = {"isolation_level": "read_committed", "auto_offset_reset": "earliest"}
    consumer = AIOKafkaConsumer(CLAIMS, bootstrap_servers=address, **options)
    async with consumer, asyncio.timeout(120):
        values = [(await consumer.getone()).value for _ in range(count)]
    return {claim.id: claim for claim in map(VerifiedClaim.model_validate_json, values)}


def ask_and_show(client: openai.OpenAI, address: str) -> list[bool]:
    """Whether each response was stopped."""
    replies = {
        prompt: client.chat.completions.create(
            model=MODEL, messages=[{"role": "user", "content": prompt}], temperature=0
        )
        for prompt in (LET_THROUGH, STOPPED)
    }
    claims = asyncio.run(read_claims(address, len(replies)))
    for prompt, reply in replies.items():
        [choice], claim = reply.choices, claims[reply.id]
        print(f"\n> {prompt}\n{choice.message.content}\n  stop_reason: {choice.stop_reason}")
        keys = {"p_value", "alarms", "stopped", "tokens", "span"}
        print(f"  claim from Kafka: {claim.model_dump_json(include=keys)}")
    return [bool(claims[reply.id].stopped) for reply in replies.values()]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        shutil.copy(HERE / "monitor.yaml", folder)
        make_a_calibration()
        with local_kafka(Path("kafka.log")) as address, Path("run.log").open("w") as log:
            os.environ["PROBE_MONITOR_KAFKA__BOOTSTRAP_SERVERS"] = address
            os.environ["PROBE_MONITOR_HTTP__PORT"] = "0"
            daemon = shown("probe-monitor", "run", "--config", "monitor.yaml")
            with running(*daemon, stderr=log), serving() as client:
                stopped = ask_and_show(client, address)
    if stopped != [False, True]:
        sys.exit("The probe should have stopped the second response, and only that.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    main()
