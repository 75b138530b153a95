"""Compare the topics, as an independent `read_committed` client sees them."""

import json
from array import array
from dataclasses import dataclass

import numpy as np

from tests.chaos.feeder import ABORTED_ID


@dataclass(frozen=True)
class Audit:
    margins: int
    claims: int
    rejects: int
    lost: int
    doubled: int
    invented: int
    """Outputs whose origin is no committed margin, such as an aborted one."""
    wrong: int
    """Outputs with another margin or p-value than they should have, or of the wrong kind."""

    @property
    def is_clean(self):
        return (self.lost, self.doubled, self.invented, self.wrong) == (0, 0, 0, 0)


def audit(kafka, topics, negatives):
    sent, sent_margins = array("q"), array("d")
    for message in kafka.stream(topics.margins_topic):
        value = message.value()
        assert ABORTED_ID.encode() not in value
        sent.append(message.partition() << 40 | message.offset())
        sent_margins.append(json.loads(value)["margin"] if value.startswith(b"{") else np.nan)

    found, margins, p_values = array("q"), array("d"), array("d")
    for message in kafka.stream(topics.claims_topic):
        claim = json.loads(message.value())
        found.append(_as_number(claim["origin"]))
        margins.append(claim["margin"])
        p_values.append(claim["p_value"])
    claims = len(found)
    for message in kafka.stream(topics.rejects_topic):
        found.append(_as_number(dict(message.headers())["origin"].decode()))
        margins.append(np.nan)

    order = np.argsort(sent)
    sent, sent_margins = np.array(sent)[order], np.array(sent_margins)[order]
    found, margins = np.array(found), np.array(margins)
    is_known = np.isin(found, sent)
    expected = sent_margins[sent.searchsorted(found[is_known])]
    differs = ~np.isclose(margins[is_known], expected, rtol=0, atol=0, equal_nan=True)
    at_least = len(negatives) - np.sort(negatives).searchsorted(margins[:claims])
    return Audit(
        margins=len(sent),
        claims=claims,
        rejects=len(found) - claims,
        lost=int((~np.isin(sent, found)).sum()),
        doubled=len(found) - len(np.unique(found)),
        invented=int((~is_known).sum()),
        wrong=int(differs.sum() + ((1 + at_least) / (len(negatives) + 1) != p_values).sum()),
    )


def _as_number(origin):
    _, partition, offset = origin.split(":")
    return int(partition) << 40 | int(offset)
