"""From a language model's activations to margins on Kafka.

`train` fits a linear probe that tells false comparisons ("Twelve is larger than forty.") from true
ones, and calibrates it on held-out true ones. `publish` plays the inference server: it probes
statements that neither step saw, and sends one margin for each.
"""

import argparse
import asyncio
import itertools
import random
from pathlib import Path
from typing import NamedTuple

import torch
from aiokafka import AIOKafkaProducer
from transformers import AutoModel, AutoTokenizer

from monitor import Calibration, MarginRecord

PROBE_ID = "truthfulness"
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRAINING, CALIBRATION, LIVE_TRUE, LIVE_FALSE = 1000, 1200, 900, 100
BATCH_SIZE = 64
WEIGHT_DECAY = 0.05

UNITS = "one two three four five six seven eight nine".split()  # noqa: SIM905
TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()  # noqa: SIM905


class Statement(NamedTuple):
    text: str
    is_false: bool


def splits() -> dict[str, list[Statement]]:
    """Disjoint, random parts of one pool, which is what makes the guarantee hold."""
    numbers = [f"{tens}-{unit}" if unit else tens for tens in TENS for unit in ["", *UNITS]]
    pool = [
        Statement(f"{numbers[a].capitalize()} is larger than {numbers[b]}.", is_false=a < b)
        for a, b in itertools.permutations(range(len(numbers)), 2)
    ]
    shuffle = random.Random(0).shuffle
    shuffle(pool)
    true = [each for each in pool[TRAINING:] if not each.is_false]
    false = [each for each in pool[TRAINING:] if each.is_false]
    live = true[CALIBRATION : CALIBRATION + LIVE_TRUE] + false[:LIVE_FALSE]
    shuffle(live)
    return {"training": pool[:TRAINING], "calibration": true[:CALIBRATION], "live": live}


class Activations:
    """The residual stream two thirds of the way up, at each statement's last token."""

    def __init__(self, model: str) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(model, padding_side="right")
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        self._model = AutoModel.from_pretrained(model, dtype=torch.float32).eval()
        self._layer = self._model.config.num_hidden_layers * 2 // 3

    @torch.no_grad()
    def __call__(self, statements: list[Statement]) -> torch.Tensor:
        found = []
        for start in range(0, len(statements), BATCH_SIZE):
            texts = [each.text for each in statements[start : start + BATCH_SIZE]]
            inputs = self._tokenizer(texts, padding=True, return_tensors="pt")
            hidden = self._model(**inputs, output_hidden_states=True).hidden_states[self._layer]
            found.append(hidden[range(len(texts)), inputs["attention_mask"].sum(dim=1) - 1])
        return torch.cat(found).double()


def fit_probe(hidden: torch.Tensor, is_false: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Logistic regression on standardised features, with the scaling folded into w and b."""
    mean, spread = hidden.mean(dim=0), hidden.std(dim=0) + 1e-6
    features = (hidden - mean) / spread
    w = torch.zeros(hidden.shape[1], dtype=torch.float64, requires_grad=True)
    b = torch.zeros((), dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([w, b], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        value = torch.nn.functional.binary_cross_entropy_with_logits(features @ w + b, is_false)
        value = value + WEIGHT_DECAY * w.square().sum() / 2
        value.backward()
        return value

    optimiser.step(loss)
    return (w / spread).detach(), (b - mean @ (w / spread)).detach()


def train(folder: Path, model: str) -> None:
    activations, parts = Activations(model), splits()
    print(f"Training a probe on {TRAINING:,} statements", flush=True)
    labels = torch.tensor([each.is_false for each in parts["training"]], dtype=torch.float64)
    w, b = fit_probe(activations(parts["training"]), labels)

    # Never calibrate on training data: its margins look better than live ones will.
    print(f"Calibrating it on {CALIBRATION:,} other true statements", flush=True)
    negatives = activations(parts["calibration"]) @ w + b
    calibration = Calibration.fit(negatives.numpy(), probe_id=PROBE_ID, model=model)

    folder.mkdir(parents=True, exist_ok=True)
    torch.save({"model": model, "w": w, "b": b}, folder / "probe.pt")
    calibration.save(folder / f"{PROBE_ID}.json")
    print(f"calibration_id {calibration.calibration_id}", flush=True)


async def publish(folder: Path, servers: str, topic: str) -> None:
    probe, statements = torch.load(folder / "probe.pt", weights_only=True), splits()["live"]
    print(f"Publishing the margins of {len(statements):,} new statements", flush=True)
    margins = Activations(probe["model"])(statements) @ probe["w"] + probe["b"]
    async with AIOKafkaProducer(bootstrap_servers=servers, enable_idempotence=True) as producer:
        sent = []
        for number, (statement, margin) in enumerate(zip(statements, margins, strict=True)):
            record = MarginRecord(
                id=f"request-{number}",
                probe_id=PROBE_ID,
                model=probe["model"],
                margin=margin.item(),
                label=int(statement.is_false),  # In production, only canaries and audits have one.
                metadata={"text": statement.text},
            )
            value = record.model_dump_json(exclude_none=True).encode()
            sent.append(await producer.send(topic, value))
        await asyncio.gather(*sent)


def main(command_line: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    steps = parser.add_subparsers(dest="step", required=True)
    training = steps.add_parser("train", help="write the probe and its calibration into FOLDER")
    training.add_argument("folder", type=Path, metavar="FOLDER")
    training.add_argument("--model", default=DEFAULT_MODEL, help="a model's name or folder")
    publishing = steps.add_parser("publish", help="send margins of the probe in FOLDER to Kafka")
    publishing.add_argument("folder", type=Path, metavar="FOLDER")
    publishing.add_argument("--bootstrap-servers", default="127.0.0.1:9092")
    publishing.add_argument("--topic", default="probe-margins")
    arguments = parser.parse_args(command_line)
    if arguments.step == "train":
        train(arguments.folder, arguments.model)
    else:
        asyncio.run(publish(arguments.folder, arguments.bootstrap_servers, arguments.topic))


if __name__ == "__main__":
    main()
