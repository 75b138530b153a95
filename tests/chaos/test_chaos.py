import json

import pytest

from monitor import Calibration
from tests.chaos.audit import Audit, audit
from tests.chaos.rig import run_chaos

# Between them, tests/kafka/ and these cover every fault of `make chaos`.
SCHEDULE = [
    "kill_a_replica",
    "freeze_before_begin",
    "lose_the_coordinator",
    "fail_a_produce",
    "add_a_partition",
    "freeze_after_fence",
    "restart_a_broker",
    "scale_one_three_one",
    "kill_a_replica",
]


@pytest.mark.timeout(600)
def test_a_short_run_loses_and_doubles_nothing(tmp_path):
    result = run_chaos(tmp_path, SCHEDULE, margin_count=100_000, seed=1)
    assert result.is_clean, result
    assert result.margins >= 100_000 and result.rejects > 0


def test_the_audit_finds_each_kind_of_harm(kafka):
    topics, negatives = kafka.create_topics(), list(range(99))
    p_value = Calibration.fit(negatives).p_value(5)
    _, doubled, altered = kafka.produce(topics.margins_topic, [{"margin": 5}] * 3)
    claims = [(doubled, 5), (doubled, 5), (altered, 4.5), (f"{topics.margins_topic}:0:9", 5)]
    values = [{"origin": at, "margin": margin, "p_value": p_value} for at, margin in claims]
    kafka.produce(topics.claims_topic, [json.dumps(value).encode() for value in values])

    assert audit(kafka, topics, negatives) == Audit(
        margins=3, claims=4, rejects=0, lost=1, doubled=1, invented=1, wrong=1
    )
