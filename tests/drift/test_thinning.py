"""Which turns are admitted, and what the tracker says of the ids."""

import os
import pickle
import subprocess
import sys
import zlib
from collections import Counter

import numpy as np
import pytest

from benchmarks.drift import traffic
from monitor.drift.detection.dependence import Thinner, hashes_of
from monitor.drift.incidents import IncidentTracker, Trigger, Watched
from monitor.records.batch import NEGATIVE, POSITIVE, UNKNOWN


@pytest.fixture
def tracker(normal_calibration):
    return IncidentTracker(Watched("probe", "", normal_calibration))


def admitted(tracker, ids, truths=UNKNOWN):
    margins = np.random.default_rng(0).normal(size=len(ids))
    truths = np.broadcast_to(np.asarray(truths, np.int8), len(ids))
    return tracker.update(margins, truths, ids, lambda index: Trigger("probe", index)).admitted


def runs(count, turns):
    return [f"chat-{number}" for number in range(count) for _ in range(turns)]


def test_it_is_the_plain_rule_in_batches_of_any_size():
    random = np.random.default_rng(0)
    ids = traffic.WITH_BOT.draw(random, 120_000).ids
    lengths, measured, turns, expected = 0, 0, Counter(), []
    for seen, name in enumerate(ids):
        if seen % 10_000 == 0:
            lengths, measured = lengths // 2, measured // 2
        if seen % 100_000 == 0:
            turns.clear()
        turn, turns[name] = turns[name], turns[name] + 1
        if turn < 256:
            lengths, measured = lengths + 2 * turn + 1, measured + 1
        stride = round(lengths / measured)
        offset = zlib.crc32(name.encode()) * 0x9E3779B1 % 2**32 >> 8
        expected.append(stride if (turn + offset) % stride == 0 and turn < 4 * stride else 0)
    for cuts in (
        [],
        [0, 1, 2, 10_000, 10_000, 100_000],
        np.sort(random.integers(len(ids), size=99)),
    ):
        thinner = Thinner()
        found = [thinner.admit(part) for part in np.split(hashes_of(ids), cuts)]
        assert np.concatenate(found).tolist() == expected


def test_the_benchmark_admits_what_the_tracker_does(tracker):
    stream = traffic.WITH_BOT.draw(np.random.default_rng(0), 30_000)
    assert (admitted(tracker, stream.ids) == stream.admitted()).all()


def test_each_conversation_counts_once_and_each_turn_as_often(tracker):
    chosen = admitted(tracker, runs(6000, 20)).reshape(-1, 20)[100:]
    assert (chosen.sum(axis=1) == 1).all()
    assert np.abs(chosen.mean(axis=0) - 0.05).max() < 0.012


def test_distinct_ids_and_no_ids_are_all_admitted(tracker):
    assert admitted(tracker, runs(150_000, 1)).all()
    ids = [each for name in runs(500, 20) for each in (name, None, "")]
    chosen = admitted(tracker, ids).reshape(-1, 3)
    assert chosen[:, 1:].all()
    assert chosen[:, 0].mean() < 0.3
    assert tracker.oversized_id_share() is None


def test_a_few_labelled_turns_are_not_thinned_like_the_rest(tracker):
    truths = np.tile([NEGATIVE, *[POSITIVE] * 9, *[UNKNOWN] * 10], 1000)
    chosen = admitted(tracker, runs(1000, 20), truths)
    counts = [chosen[truths == truth].sum() for truth in (NEGATIVE, POSITIVE, UNKNOWN)]
    assert counts == pytest.approx([1000] * 3, rel=0.02)


def test_a_bot_counts_four_times_and_leaves_the_others_alone(tracker):
    stream = traffic.WITH_BOT.draw(np.random.default_rng(0), 90_000)
    chosen, is_bot = admitted(tracker, stream.ids), np.array(stream.ids) == "bot"
    assert chosen[is_bot].sum() <= 6  # Four, but for changes of the stride.
    assert chosen[~is_bot].mean() > 1 / 60
    assert tracker.oversized_id_share() is None


@pytest.mark.parametrize("tenants", [1, 20, 100])
def test_an_id_that_names_more_than_a_conversation_shows_until_it_is_mended(tracker, tenants):
    ids = [f"tenant-{number % tenants}" for number in range(10_000)]
    shares = []
    for _ in range(22):
        admitted(tracker, ids)
        shares.append(tracker.oversized_id_share())
    assert all(shares[1 + tenants // 20 :])
    admitted(tracker, runs(6000, 20))
    assert tracker.oversized_id_share() is None


def test_memory_is_bounded_however_long_and_many_the_ids():
    thinner = Thinner()
    for first in range(0, 300_000, 50_000):
        thinner.admit(hashes_of([f"{number:0200}" for number in range(first, first + 50_000)]))
        assert len(pickle.dumps(thinner)) < 801_000


def test_any_text_hashes_alike_in_every_process():
    ids = ["chat", "größe", "\ud800", None]
    program = (
        f"from monitor.drift.detection.dependence import *; print(hashes_of({ids!a}).tolist())"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed.strip() == str(hashes_of(ids).tolist())
    assert hashes_of(ids)[:2].tolist() == hashes_of(ids[:2]).tolist()
