"""Choosing one probe's claims for review, as they come, within a daily budget.

Each stratum's claims are cut into *blocks*, and one claim of each block is picked. The block's size
is fixed before it starts, and the pick's place comes from a hash of its first claim's identity, so
every claim has a known chance that its truth cannot change. Unlike a coin for each claim, this
gives the number of requests no noise, so that even a small budget can be kept.

The strata have equal shares of the budget, and one rule sizes every block:

    size = the claims of a span of time / (the requests that the span earned + an advance)

The span is the last day, so weights are about equal all day long, which makes the most of the
answers. A stratum that is ahead of its share also tries the spans in which it got ahead, and takes
the largest size. The advance is a part of what the limit still allows. So at a cold start or in a
flood, when no time has passed, blocks grow by a steady factor, and no height exhausts the budget.

Time is the claims' own, so a backlog gives what live traffic would have, however it is batched.
"""

import hashlib
import math
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, Protocol, TypeAlias

import msgspec
import numpy as np
from pydantic import Field

from monitor.calibration.thresholds import parse_target
from monitor.errors import InputError
from monitor.records.models import MAX_TARGETS, Receipt
from monitor.validation import Section

DAY_MS = 86_400_000
HOUR_MS = DAY_MS // 24
MOST_OF_BUDGET = 1.25
"""No 24 hours hold more requests than this many times the budget."""
_MOST_STRATA_A_CALIBRATION, _LONGEST_NAME = 100, 250
# The advances of all strata together, as a part of the room under the limit. More measures a first
# burst better, and the first day of steady traffic worse.
_ADVANCE = 1 / 12
# A block is at most this many times the claims of its span, however little room there is.
_MOST_GROWTH = 3
# Strata that are a tenth of the budget ahead earn this many tenths less, down to _SLOWEST_PACE.
_PAYBACK, _SLOWEST_PACE = 2.0, 0.5
# As parts of the budget: with less room, every stratum counts as ahead, and then earns less too.
_LOW_ROOM, _TIGHT_ROOM = 0.2, 0.1
# In days: a younger calibration's daily volume is reckoned as if it were this old.
_LEAST_AGE = 0.02

Alarms: TypeAlias = tuple[tuple[str, bool], ...]
"""A claim's, in the order of their names."""
StratumKey: TypeAlias = tuple[str, Alarms]
"""With the calibration's id."""
_Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class ReviewSettings(Section):
    per_day: int = Field(200, ge=1, le=1_000_000)
    window_days: float = Field(7, gt=0, le=366)

    @property
    def window_ms(self) -> int:
        return int(self.window_days * DAY_MS)

    @property
    def kept_ms(self) -> int:
        """For how long a request matters: to the audit, or to the budget."""
        return max(self.window_ms, 2 * DAY_MS)


class Claim(Protocol):
    id: str | None
    origin: str | None
    segment: str | None
    model: str | None


class Request(NamedTuple):
    claim_id: str
    receipt: Receipt
    segment: str | None
    model: str | None

    @classmethod
    def of(cls, claim_id: str, receipt: Receipt, segment: object, model: object) -> "Request":
        """A claim's text may be of any length, and only needs to match a configured name or not."""
        names = (
            each[:_LONGEST_NAME] if isinstance(each, str) else None for each in (segment, model)
        )
        return cls(claim_id, receipt, *names)

    @property
    def order(self) -> tuple[int, int]:
        return self.receipt.clock_ms, self.receipt.number


class Progress(msgspec.Struct, array_like=True, gc=False):
    """A stratum's claims since its last request, and the block that it is in."""

    claims: _Count = 0
    admitted: _Count = 0
    seen_at: _Count = 0
    block_size: _Count = 0
    left_in_block: _Count = 0
    pick_when_left: _Count = 0
    resize_at: _Count = 0


class Span(NamedTuple):
    claims: float
    days: float


class LiveStratum:
    def __init__(self) -> None:
        self.progress = Progress()
        self.counted_to = 0
        """Claims up to this timestamp are being read for a second time."""
        self._requests: list[Request] = []
        self._times: list[int] = []
        self._totals = [0]
        """The claims before each request's, and last those of all of them."""

    def add(self, request: Request) -> None:
        self._requests.append(request)
        self._times.append(request.receipt.clock_ms)
        self._totals.append(self._totals[-1] + request.receipt.claims)

    def requests_since(self, time_ms: int) -> list[Request]:
        return self._requests[bisect_right(self._times, time_ms) :]

    def asked_since(self, time_ms: int) -> int:
        return len(self._times) - bisect_right(self._times, time_ms)

    def first_asked_since(self, time_ms: int) -> int | None:
        first = bisect_right(self._times, time_ms)
        return self._times[first] if first < len(self._times) else None

    def claims_since(self, time_ms: int) -> int:
        """Claims are dated by the request that follows them."""
        recent = self.progress.claims if self.progress.seen_at > time_ms else 0
        return self._totals[-1] - self._totals[bisect_right(self._times, time_ms)] + recent

    def daily_claims(self, now_ms: int) -> float:
        """The day before counts too, or a nightly job that comes late would find no volume."""
        return max(self.claims_since(now_ms - DAY_MS), self.claims_since(now_ms - 2 * DAY_MS) / 2)

    def span_of(self, requests: int, now_ms: int) -> Span:
        """What came with the last so many requests, and since."""
        claims = self._totals[-1] - self._totals[-1 - requests] + self.progress.claims
        before = max(len(self._times) - 1 - requests, bisect_right(self._times, now_ms - DAY_MS))
        return Span(claims, (now_ms - self._times[before]) / DAY_MS)

    def forget_until(self, time_ms: int) -> list[Request]:
        count = bisect_right(self._times, time_ms)
        forgotten = self._requests[:count]
        del self._requests[:count], self._times[:count], self._totals[:count]
        return forgotten


class Picker:
    def __init__(self, settings: ReviewSettings) -> None:
        self.settings = settings
        self.calibration_ids: Collection[str] = ()
        """Those in use, which share the budget."""
        self.strata: dict[StratumKey, LiveStratum] = {}
        self.clock_ms = self.requests_made = 0

    def read(
        self,
        keys: Sequence[StratumKey | None],
        times_ms: Sequence[int],
        admitted: Sequence[bool],
        claims: Sequence[Claim],
    ) -> Iterator[tuple[int, StratumKey, Request]]:
        """The picks among these claims, each with its index. One with no key is left out."""
        # By identity, as hashing a key for each claim would cost more than all the rest.
        distinct = dict(zip(map(id, keys), keys, strict=True))
        strata = {identity: self._stratum_of(key) for identity, key in distinct.items() if key}
        for index, (key, time_ms) in enumerate(zip(keys, times_ms, strict=True)):
            if not key or not (stratum := strata[id(key)]) or time_ms <= stratum.counted_to:
                continue
            if time_ms > self.clock_ms:
                self.clock_ms = time_ms
            progress = stratum.progress
            if not progress.left_in_block or self.clock_ms >= progress.resize_at:
                self._plan_block(key, claims[index])
            progress.seen_at = self.clock_ms
            progress.claims += 1
            progress.admitted += admitted[index]
            progress.left_in_block -= 1
            if progress.left_in_block == progress.pick_when_left and self._has_room_at(time_ms):
                yield index, key, self._ask(stratum, claims[index], time_ms)

    def forget_until(self, time_ms: int) -> list[Request]:
        forgotten = [it for each in self.strata.values() for it in each.forget_until(time_ms)]
        self.strata = {key: it for key, it in self.strata.items() if it.progress.seen_at > time_ms}
        return forgotten

    def _stratum_of(self, key: StratumKey) -> LiveStratum | None:
        """None if there are too many, as anyone may write claims with any alarms."""
        has_room = len(self.strata) < _MOST_STRATA_A_CALIBRATION * len(self.calibration_ids)
        if key not in self.strata and has_room:
            self.strata[key] = LiveStratum()
        return self.strata.get(key)

    def _plan_block(self, key: StratumKey, first: Claim) -> None:
        """Start one, unless that in hand still suits. Cutting one short changes nobody's chance."""
        progress = self.strata[key].progress
        if progress.seen_at <= self.clock_ms - self.settings.window_ms:
            progress.claims = progress.admitted = progress.left_in_block = 0
        progress.seen_at = self.clock_ms
        size, share = self._size_and_share(key)
        progress.resize_at = self.clock_ms + int(min(DAY_MS / share, HOUR_MS)) + 1
        if not progress.left_in_block or size < progress.block_size / 2:
            identity = ascii((key, first.origin, first.id))
            digest = hashlib.blake2b(identity.encode(), digest_size=16)
            place, rounding = divmod(int.from_bytes(digest.digest()), 2**32)
            progress.block_size = progress.left_in_block = int(size + rounding / 2**32)
            progress.pick_when_left = place % progress.block_size

    def _size_and_share(self, key: StratumKey) -> tuple[float, float]:
        """The claims that the stratum's next request should stand for, and its requests a day."""
        now, budget, ages = self.clock_ms, self.settings.per_day, self._ages()
        in_use = {
            each: stratum
            for each, stratum in self.strata.items()
            if each[0] in self.calibration_ids and stratum.progress.seen_at > now - 2 * DAY_MS
        }
        days = {
            each: Span(it.daily_claims(now), ages.get(each[0], 0)) for each, it in in_use.items()
        }
        share = _share_of(budget, [day.claims / max(day.days, _LEAST_AGE) for day in days.values()])
        asked = {each: stratum.asked_since(now - DAY_MS) for each, stratum in in_use.items()}
        leads = {each: max(math.floor(asked[each] - share * days[each].days), 0) for each in in_use}
        room = max(self._room() - len(in_use) / 2, 0.5)  # Half of the blocks have yet to pick.
        payback = max(1 - _PAYBACK * sum(leads.values()) / budget, _SLOWEST_PACE)
        earned_a_day = share * min(payback, room / (_TIGHT_ROOM * budget))
        advance = _ADVANCE * room / len(in_use)
        # A small stratum can flood, and use up the room, long before it is ahead of its share.
        lead = min(max(leads[key], int(_LOW_ROOM * budget - room)), asked[key])
        # It may have got ahead with only the latest few of those requests.
        lengths = {lead, *(2**power for power in range(lead.bit_length()))} - {0}
        spans = [days[key], *(in_use[key].span_of(each, now) for each in lengths)]
        size = max(
            it.claims / max(earned_a_day * it.days + advance, 1 / _MOST_GROWTH) for it in spans
        )
        return max(size, 1), share

    def _ages(self) -> dict[str, float]:
        """By calibration, the days since its first request of the last two, but at most one."""
        ages: dict[str, float] = {}
        for (calibration_id, _), stratum in self.strata.items():
            if (first := stratum.first_asked_since(self.clock_ms - 2 * DAY_MS)) is not None:
                age = min((self.clock_ms - first) / DAY_MS, 1)
                ages[calibration_id] = max(ages.get(calibration_id, 0), age)
        return ages

    def _room(self) -> float:
        """The requests that the limit still allows."""
        asked = sum(each.asked_since(self.clock_ms - DAY_MS - 1) for each in self.strata.values())
        return MOST_OF_BUDGET * self.settings.per_day - asked

    def _has_room_at(self, time_ms: int) -> bool:
        """A claim that comes late must fit the limit on its own day too."""
        limit, since = MOST_OF_BUDGET * self.settings.per_day, time_ms - DAY_MS
        if self._room() < 1:
            return False
        if sum(each.asked_since(since - 1) for each in self.strata.values()) + 1 <= limit:
            return True
        requests = (it for each in self.strata.values() for it in each.requests_since(since - 1))
        times = np.sort([time_ms, *(request.receipt.time_ms for request in requests)])
        ends = times[(times >= time_ms) & (times <= time_ms + DAY_MS)]
        fullest = (times.searchsorted(ends, "right") - times.searchsorted(ends - DAY_MS)).max()
        return bool(fullest <= limit)

    def _ask(self, stratum: LiveStratum, claim: Claim, time_ms: int) -> Request:
        progress = stratum.progress
        self.requests_made += 1
        counts = progress.block_size, progress.claims, progress.admitted
        receipt = Receipt(self.requests_made, time_ms, self.clock_ms, *counts)
        progress.claims = progress.admitted = 0
        stratum.add(request := Request.of(claim.id or "", receipt, claim.segment, claim.model))
        return request


def alarms_in(value: Any) -> Alarms | None:
    """From a claim's `alarms`. None unless they are as the scorer writes them."""
    if not isinstance(value, dict) or not 0 < len(value) <= MAX_TARGETS:
        return None
    with suppress(InputError):
        if all(type(alarm) is bool and parse_target(each) == each for each, alarm in value.items()):
            return tuple(sorted(value.items()))
    return None


def _share_of(budget: float, volumes: Sequence[float]) -> float:
    """A stratum's daily requests: equal shares, with what a small one cannot use passed on."""
    left = float(budget)
    for count, volume in zip(range(len(volumes), 1, -1), sorted(volumes), strict=False):
        if volume > left / count:
            return left / count
        left -= volume
    return left
