"""The job in Quix Streams, exactly-once, on plain dicts."""

import math
import sys
from bisect import bisect_left
from collections import Counter
from typing import Any

from quixstreams import Application, message_context
from reference import Reference

servers, group, source, sink, calibration_path = sys.argv[1:]
reference = Reference(calibration_path)
count = len(reference.negatives)
alarm_counts: Counter[str] = Counter()


def is_valid(record: dict[str, Any]) -> bool:
    margin = record.get("margin")
    is_finite = isinstance(margin, float | int) and math.isfinite(margin)
    return is_finite and record.get("probe_id") == reference.probe_id


def to_claim(record: dict[str, Any]) -> dict[str, Any]:
    margin, context = record["margin"], message_context()
    alarms = {target: margin > limit for target, limit in reference.thresholds.items()}
    for target, is_alarm in alarms.items():
        if is_alarm:
            alarm_counts[target] += 1
    return {
        "schema_version": 1,
        "id": record["id"],
        "probe_id": reference.probe_id,
        "calibration_id": reference.calibration_id,
        "margin": margin,
        "score": 1 / (1 + math.exp(-margin / reference.scale)),
        "p_value": (1 + count - bisect_left(reference.negatives, margin)) / (count + 1),
        "alarms": alarms,
        "origin": f"{context.topic}:{context.partition}:{context.offset}",
        "timestamp": record["timestamp"],
    }


app = Application(
    broker_address=servers,
    consumer_group=group,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=1.0,
    auto_create_topics=False,
    loglevel="WARNING",
)
app.dataframe(app.topic(source)).filter(is_valid).apply(to_claim).to_topic(app.topic(sink))
app.run()
