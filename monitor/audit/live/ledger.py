"""One probe's audit of live traffic: its requests, their labels, and the strata that they make.

The audit is a function of the published requests and labels alone, so a restart cannot move it.

Each request counts its own stratum's claims since the one before. That leaves out the claims after
a stratum's last request, which may be a large part of it. So a calibration's last request of each
batch also carries a `Bookmark`, with that count for all its strata at one moment. The audit covers
the claims up to there, and a restored ledger goes on from there. A restart thus loses only claims
that no rate has covered yet: on average those of half the time between two requests, mostly quiet.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Ints
from monitor.audit.live.picker import (
    DAY_MS,
    HOUR_MS,
    Alarms,
    Claim,
    LiveStratum,
    Picker,
    Progress,
    Request,
    ReviewSettings,
    StratumKey,
)
from monitor.audit.rates import Rates, Stratum, apart_from_a_flood, fpr_floor, rates_of
from monitor.records.batch import truths_of

MOST_EARLY_LABELS = 100_000


class Answer(NamedTuple):
    """A label, and when and where it was written."""

    time_ms: int
    partition: int
    label: int


class Bookmark(NamedTuple):
    """How far the claims of one calibration had been counted."""

    strata: list[tuple[Alarms, Progress]]
    dependence: float
    """About how many admitted claims say as much as one independent claim would."""


class StoredRequest(NamedTuple):
    key: StratumKey
    request: Request


class Backlog(NamedTuple):
    """Of the window's requests. One is due once it is a day old."""

    unanswered: int
    due: int
    overdue: int


class EarlyLabels:
    """The latest labels that no request has asked for, in case one still does. For all probes."""

    def __init__(self) -> None:
        # Each is an Answer in one number, by a hash, since there may be very many.
        self._newer: dict[int, int] = {}
        self._older: dict[int, int] = {}

    def add(self, probe_id: str, claim_id: str, answer: Answer) -> None:
        if len(self._newer) >= MOST_EARLY_LABELS:
            self._newer, self._older = {}, self._newer
        time_ms, partition, label = later(self.get(probe_id, claim_id), answer)
        self._newer[hash((probe_id, claim_id))] = time_ms << 32 | partition << 1 | label

    def get(self, probe_id: str, claim_id: str) -> Answer | None:
        key = hash((probe_id, claim_id))
        packed = self._newer.get(key, self._older.get(key))
        return None if packed is None else Answer(packed >> 32, *divmod(packed % 2**32, 2))


class Ledger:
    def __init__(self, probe_id: str, settings: ReviewSettings, early: EarlyLabels) -> None:
        self.picker = Picker(settings)
        self._bookmarks: dict[str, Bookmark] = {}
        """By calibration id."""
        self._probe_id, self._early = probe_id, early
        self._latest_request: dict[str, int] = {}
        """Its number, by the claim's id."""
        self._answers: dict[str, Answer] = {}
        self._asked_at = self._tidy_at = 0
        self._window: Window | None = None

    def restore(
        self,
        stored: Iterable[StoredRequest],
        bookmarks: Mapping[Request, Bookmark],
        has_offsets: bool,
    ) -> None:
        """From the published requests, in order, and each calibration's latest bookmark."""
        picker, dependences = self.picker, dict[str, float]()
        for (calibration_id, alarms), request in stored:
            picker.strata.setdefault((calibration_id, alarms), LiveStratum()).add(request)
            picker.requests_made = max(picker.requests_made, request.receipt.number)
            is_read_again = not has_offsets or calibration_id in dependences
            known = [(alarms, _progress_after(request, is_read_again))]
            if request in bookmarks:
                known, dependences[calibration_id] = bookmarks[request]
            for each, progress in known:
                stratum = picker.strata.setdefault((calibration_id, each), LiveStratum())
                stratum.progress = progress
                stratum.counted_to = progress.seen_at  # The offsets may have been reset.
                picker.clock_ms = max(picker.clock_ms, progress.seen_at)
            self._await_label(request)
        for calibration_id in {calibration_id for calibration_id, _ in picker.strata}:
            self._mark(calibration_id, dependences.get(calibration_id, 1))

    def read(
        self,
        keys: Sequence[StratumKey | None],
        times_ms: Sequence[int],
        admitted: Sequence[bool],
        claims: Sequence[Claim],
        dependence_of: Callable[[str], float],
    ) -> list[tuple[int, Request, Bookmark | None]]:
        """The requests to publish, each with its claim's index and any bookmark that it carries."""
        picks = list(self.picker.read(keys, times_ms, admitted, claims))
        for _, _, request in picks:
            self._await_label(request)
        lasts = {calibration_id: index for index, (calibration_id, _), _ in picks}
        bookmarks = {index: self._mark(each, dependence_of(each)) for each, index in lasts.items()}
        if self._asked_at >= self._tidy_at:
            self._forget_the_past()
        return [(index, request, bookmarks.get(index)) for index, _, request in picks]

    def add_label(self, claim_id: str, answer: Answer) -> bool:
        """Gives whether it was asked for."""
        if claim_id not in self._latest_request:
            self._early.add(self._probe_id, claim_id, answer)
            return False
        self._answers[claim_id] = later(self._answers.get(claim_id), answer)
        self._window = None
        return True

    def window(self) -> "Window":
        """The same object until a request or a label comes."""
        if self._window is None:
            start = self._asked_at - self.picker.settings.window_ms
            requests = {key: it.requests_since(start) for key, it in self.picker.strata.items()}
            bookmarks, answers = self._bookmarks.copy(), self._answers.copy()
            self._window = Window(start, self._asked_at, requests, bookmarks, answers)
        return self._window

    def _await_label(self, request: Request) -> None:
        claim_id = request.claim_id
        self._latest_request[claim_id] = request.receipt.number
        self._asked_at, self._window = request.receipt.clock_ms, None
        if claim_id not in self._answers and (early := self._early.get(self._probe_id, claim_id)):
            self._answers[claim_id] = early

    def _mark(self, calibration_id: str, dependence: float) -> Bookmark:
        strata = self.picker.strata.items()
        own = [(alarms, copy(it.progress)) for (of, alarms), it in strata if of == calibration_id]
        self._bookmarks[calibration_id] = Bookmark(own, dependence)
        return self._bookmarks[calibration_id]

    def _forget_the_past(self) -> None:
        self._tidy_at = self._asked_at + HOUR_MS
        for request in self.picker.forget_until(self._asked_at - self.picker.settings.kept_ms):
            if self._latest_request.get(request.claim_id) == request.receipt.number:
                del self._latest_request[request.claim_id]
                self._answers.pop(request.claim_id, None)
        alive = {calibration_id for calibration_id, _ in self.picker.strata}
        self._bookmarks = {each: it for each, it in self._bookmarks.items() if each in alive}


class Audit(NamedTuple):
    rates: Rates
    fpr_floors: dict[str, float]
    """By target."""


@dataclass(frozen=True, eq=False)
class Window:
    """The `window_days` up to the latest request. It never changes, so any thread may read it."""

    start_ms: int
    end_ms: int
    requests: Mapping[StratumKey, Sequence[Request]]
    bookmarks: Mapping[str, Bookmark]
    answers: Mapping[str, Answer]

    def backlog(self) -> Backlog:
        requests = [request for some in self.requests.values() for request in some]
        due = [each for each in requests if each.receipt.clock_ms <= self.end_ms - DAY_MS]
        unanswered = sum(each.claim_id not in self.answers for each in requests)
        return Backlog(unanswered, len(due), sum(each.claim_id not in self.answers for each in due))

    def audit(self, calibration_id: str, still_scores: Callable[[Request], bool]) -> Audit | None:
        """None until there are labels.

        The floor raises an alert, so it forgives a segment or model that now has a calibration.
        Their requests count as unanswered, which leaves a floor under the rest of the traffic.
        """
        strata, independent = self.strata(calibration_id)
        if not any(stratum.answers.any() for stratum in strata):
            return None
        rates, (own, _) = rates_of(strata), self.strata(calibration_id, still_scores)
        floors = {
            each.target_fpr: min(fpr_floor(own, independent, each.target_fpr), each.fpr.worst_lower)
            for each in rates.targets
        }
        return Audit(rates, floors)

    def strata(
        self, calibration_id: str, counts: Callable[[Request], bool] = lambda _: True
    ) -> tuple[list[Stratum], list[float]]:
        """The calibration's strata, and how many independent claims each is worth.

        A request for which `counts` is false is taken for unanswered.
        """
        bookmark, strata, independent = self.bookmarks.get(calibration_id, Bookmark([], 1)), [], []
        for alarms, progress in bookmark.strata:
            if progress.seen_at <= self.start_ms:
                continue
            requests = self.requests.get((calibration_id, alarms), ())
            receipts = [each.receipt for each in requests]
            claims = np.array([*(each.claims for each in receipts), progress.claims])
            weights = _weights(np.array([each.weight for each in receipts], float), claims)
            answers = [self.answers.get(it.claim_id) if counts(it) else None for it in requests]
            truths = truths_of([answer and answer.label for answer in answers])
            whole = Stratum(dict(alarms), int(claims.sum()), truths, weights)
            worth = (sum(it.admitted for it in receipts) + progress.admitted) / bookmark.dependence
            for part in apart_from_a_flood(whole):
                strata.append(part)
                independent.append(worth * part.claims / max(whole.claims, 1))
        return strata, independent


def _progress_after(request: Request, is_read_again: bool) -> Progress:
    """For a request that no bookmark follows: after a crash, or as version 0.2.0 wrote it.

    Unless they come again, the claims after it are lost. They are half a block on average.
    """
    receipt = request.receipt
    claims = 0 if is_read_again else receipt.weight // 2
    return Progress(claims, claims * receipt.admitted // max(receipt.claims, 1), receipt.clock_ms)


def _weights(planned: Floats, claims: Ints) -> Floats:
    """Each request's block, as it turned out. `claims` ends with those since the last request.

    A block that is unfinished or was cut short has fewer claims than planned. The claims of one
    that gave no request go to the next request, so that much which nobody saw widens the intervals.
    """
    if not len(planned):
        return planned
    unseen = claims - np.concatenate([planned[:1], planned]) - np.append(planned, 0)
    weights = np.minimum(planned, claims[:-1] + claims[1:]) + np.maximum(unseen[:-1], 0)
    weights[-1] += max(unseen[-1] - planned[-1], 0)
    return np.asarray(weights)


def later(known: Answer | None, new: Answer) -> Answer:
    """Within a partition, what is read later was written later, whatever a clock says."""
    is_overtaken = known and known.partition != new.partition and known.time_ms > new.time_ms
    return known if known and is_overtaken else new
