"""One response's verdict while it streams, and its claim."""

import math
from typing import Any

import numpy as np

from monitor.calibration import conformal
from monitor.errors import InputError
from monitor.records.aggregates import NEEDS_AGGREGATE, Reduced, RunningMargin, sign_of
from monitor.records.batch import Reject
from monitor.records.decoding.values import read_field
from monitor.records.models import MarginRecord, Served, VerifiedClaim
from monitor.records.spellings import INLINE
from monitor.records.tensors import tokens_in
from monitor.scoring.probes import Route
from monitor.serving.messages import Margin, refusal


class Stream:
    """Make one with `Scorer.stream`, for each response. It holds no more than a window's tokens.

    An alarm that `add` gives is one that the whole response raises, however it goes on. So looking
    after every token costs no extra false alarm.
    """

    def __init__(self, record: MarginRecord, route: Route) -> None:
        if route.calibration.aggregate is None:
            raise refusal(Reject("invalid_margin", NEEDS_AGGREGATE))
        self._record, self._route = record, route
        self._running, self._alarms = RunningMargin(route.calibration._reduction), route.alarms(0)

    def add(self, margins: Margin) -> dict[str, bool]:
        """Take the next token's margin, or the next few. Gives the alarms so far, by target.

        None is raised before `peak` has a whole window, and none by `mean` or `last`. Raises
        InputError, and takes none of them, if a margin is not finite.
        """
        if isinstance(margins, float | np.float32) and math.isfinite(margins):
            has_changed = self._running.add(float(margins))
        else:
            has_changed = any(list(map(self._running.add, _finite_tokens(margins))))
        if has_changed and (margin := self._running.settled) is not None:
            self._alarms = self._route.alarms(_count_below(self._route, margin))
        return self._alarms.copy()

    def claim(self) -> VerifiedClaim:
        """What `Scorer.claim` gives for the tokens so far. Raises InputError if there is none."""
        if not self._running.end:
            raise refusal(Reject("invalid_margin", "the stream has had no token"))
        return claim_of(self._record, self._route, self._running.reduced())


def claim_of(record: MarginRecord, route: Route, reduced: Reduced) -> VerifiedClaim:
    """The batch scorer gives the same figures, at a fixed cost that only a batch repays."""
    calibration, served = route.calibration, record.served
    oriented: Any = reduced.margin * sign_of(calibration.direction)
    below: Any = _count_below(route, reduced.margin)
    return VerifiedClaim(
        id=INLINE if record.id is None else f"{record.id}",
        probe_id=route.probe_id,
        calibration_id=calibration.calibration_id,
        margin=reduced.margin,
        score=float(conformal.scores(oriented, calibration.scale)),
        p_value=float(conformal.p_values(below, len(calibration.negatives))),
        alarms=route.alarms(below),
        origin=INLINE if record.id is None else f"{INLINE}:{record.id}",
        label=record.label,
        segment=record.segment,
        model=record.model,
        timestamp=record.timestamp,
        metadata=record.metadata,
        conversation_id=record.conversation_id,
        confidence=route.confidence,
        stopped=record.stopped,
        served=served and Served(calibration_id=served.calibration_id, alarms=served.alarms),
        tokens=reduced.tokens,
        span=reduced.span,
    )


def _count_below(route: Route, margin: float) -> int:
    calibration = route.calibration
    return int(calibration.negatives.searchsorted(margin * sign_of(calibration.direction)))


def _finite_tokens(margins: Margin) -> list[float]:
    try:
        tokens = tokens_in(margins)
    except InputError as error:
        raise refusal(Reject("invalid_margin", f"margin cannot be read: {error}")) from None
    if all(type(token) is float and math.isfinite(token) for token in tokens):
        return tokens
    [checked], problems = read_field("margin", [tokens])
    if problems:
        raise refusal(Reject("invalid_margin", "each token's margin must be a finite number"))
    return list(checked)
