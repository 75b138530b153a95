"""`thresholds --per-conversation` and `--probes`."""

import json
import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from monitor import Calibration
from monitor.calibration import per_conversation
from monitor.calibration.calibration import threshold_of
from tests.support.cli import probe_monitor


def conversations(random, count, turns=10):
    return (random.normal(size=(count, 1)) + random.normal(size=(count, turns))) / 2**0.5


def table(margins, **columns):
    ids = np.repeat(np.arange(len(margins)), margins.shape[1])
    frame = pd.DataFrame({"margin": margins.ravel(), "conversation_id": ids, **columns})
    return frame.sample(frac=1, random_state=0).to_csv(index=False)


def entries(path, *options):
    done = probe_monitor("thresholds", path, "--json", *options, check=True)
    return json.loads(done.stdout)["thresholds"]


@pytest.mark.parametrize(("direction", "sign"), [("high", 1), ("low", -1)])
@pytest.mark.parametrize("probes", [1, 3])
def test_the_threshold_is_the_lowest_that_holds_the_conversations(write, direction, sign, probes):
    random = np.random.default_rng(0)
    calibration = Calibration.fit(random.normal(size=20_000), direction=direction)
    calibration.save(path := write("", "calibration.json"))
    margins, labels = conversations(random, 1200), np.zeros((1200, 10), int)
    margins[:200] += 3 * sign
    labels[:200, 4] = 1
    file = write(table(margins, label=labels.ravel()))

    [entry] = entries(path, "--fpr=6%", f"--per-conversation={file}", f"--probes={probes}")

    maxima = np.sort((sign * margins[200:]).max(axis=1))
    limit = maxima[math.ceil(1001 * (1 - Fraction(6, 100 * probes))) - 1]
    expected = sign * calibration.negatives[calibration.negatives >= limit][0]
    assert (entry["target_fpr"], entry["margin"]) == ("0.06", expected)
    assert calibration.threshold(entry["deploy_fpr"]).margin == expected
    looser = Fraction(entry["deploy_fpr"]) * Fraction(101, 100)
    assert sign * calibration.threshold(float(looser)).margin < limit


@pytest.mark.parametrize("confidence", [None, 0.9])
@pytest.mark.slow
def test_the_share_of_clean_conversations_that_alarm_keeps_to_the_target(confidence):
    random = np.random.default_rng(1)
    live = np.sort(conversations(random, 200_000).max(axis=1))
    shares = []
    for _ in range(200):
        calibration = Calibration.fit(random.normal(size=5000))
        maxima = np.sort(conversations(random, 300).max(axis=1))
        target = per_conversation.target_per_turn(calibration, maxima, Fraction("0.1"), confidence)
        limit = threshold_of(calibration, target, confidence).margin
        shares.append(1 - live.searchsorted(limit, "right") / len(live))
    if confidence:
        assert 0.02 < np.mean(np.array(shares) > 0.1) < 0.14
    else:
        assert 0.09 < np.mean(shares) < 0.103


def test_probes_share_the_target(calibration_path):
    shared = entries(calibration_path, "--fpr=0.1", "--fpr=0.03", "--probes=3")
    assert [each["deploy_fpr"] for each in shared] == ["0.0333333", "0.01"]
    [plain] = entries(calibration_path, "--fpr=0.01")
    assert shared[1] == plain | {"target_fpr": "0.03", "deploy_fpr": "0.01"}
    shown = probe_monitor("thresholds", calibration_path, "--probes=10").stdout
    assert "deploy_fpr" in shown and "needs 9,999 negatives" in shown


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (table(np.zeros((50, 2))), "target 0.01 needs 99 clean conversations and there are 50"),
        (table(np.full((200, 2), 99.0)), "threshold of 99, which is beyond all 4,000 negatives"),
        ("margin\n1.5\n", "no row has a conversation_id"),
        (table(np.zeros((200, 2)), label=1), "there are 0"),
    ],
    ids=["few", "beyond", "no ids", "no clean one"],
)
def test_what_is_out_of_reach_is_refused(calibration_path, write, contents, message):
    options = ["--fpr=0.01", "--per-conversation", write(contents)]
    done = probe_monitor("thresholds", calibration_path, *options)
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr


def test_a_row_with_no_id_is_a_conversation_of_its_own():
    maxima, lengths = per_conversation.clean_maxima(
        np.array([1.0, 5, 2, 3, 4]), np.array([7, 0, 7, 0, 0]), np.arange(5) == 4
    )
    assert (maxima.tolist(), sorted(lengths)) == ([2, 3, 5], [1, 1, 2])
