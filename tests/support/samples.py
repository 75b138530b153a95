"""The truthfulness sample, read with nothing of ours."""

import csv
import gzip
import json
from pathlib import Path

ROOT = Path(__file__).parents[2]


def sample(name):
    """The path of a sample file, whether it ships in the package or only serves the tests."""
    packaged = ROOT / "monitor" / "samples" / name
    return packaged if packaged.exists() else ROOT / "tests" / "data" / name


def rows(name):
    with sample(name).open(newline="") as stream:
        return [
            {**row, "margin": float(row["margin"]), "label": int(row["label"])}
            for row in csv.DictReader(stream)
        ]


def margins(name, label=None):
    return [row["margin"] for row in rows(name) if label in (None, row["label"])]


def responses_path(name):
    return ROOT / "tests" / "data" / "responses" / f"{name}.jsonl.gz"


def responses(name, label=None):
    """Long responses, each with its tokens' `margins`."""
    with gzip.open(responses_path(name)) as stream:
        return [each for each in map(json.loads, stream) if label in (None, each["label"])]
