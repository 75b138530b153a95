"""The two topics of live reviews, for a command: the requests that are open, and their labels."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import TypeAlias

import numpy as np

from monitor.audit.live.ledger import Answer, later
from monitor.audit.sheets.audit import LabelFile, audit_of
from monitor.audit.sheets.order import Claim, HashedClaims, is_among
from monitor.config.settings import Settings
from monitor.daemon.job import GROUP_HEADER
from monitor.daemon.jobs.review import label_in_message
from monitor.errors import ConfigError, InputError, RunError
from monitor.files.claims import decode_claim
from monitor.files.formats.json_values import DECODE_ERRORS
from monitor.kafka.client.appender import Appender, Entry
from monitor.kafka.client.errors import MisconfiguredError
from monitor.kafka.read_range import Scan
from monitor.records.batch import POSITIVE, UNKNOWN
from monitor.records.models import Label, Receipt, request_in
from monitor.waiting import first_of

Labels: TypeAlias = dict[tuple[str, str], Label]
"""By probe and claim's id."""
_SECONDS_TO_SEND = 60


class Reviews:
    """Its methods raise ConfigError and RunError."""

    def __init__(self, settings: Settings, warn: Callable[[str], None]) -> None:
        self._kafka, self._warn = settings.kafka, warn
        self.probes = {name: it.review for name, it in settings.probes.items() if it.review}
        if not self.probes:
            raise ConfigError("no probe has `review`, so `watch` asks for no labels")

    def open_requests(self, probe_id: str | None) -> list[Claim]:
        """Those of the window that have no label, the oldest first, as `watch` counts them."""
        if probe_id is not None and probe_id not in self.probes:
            raise InputError(f"--probe: those that have `review` are {', '.join(self.probes)}")
        requests, labels = self._requests(), self.labels()
        latest = {claim.probe_id: receipt.clock_ms for receipt, claim in requests}
        found = {
            (claim.probe_id, claim.id): claim
            for receipt, claim in requests
            if receipt.clock_ms > latest[claim.probe_id] - self.probes[claim.probe_id].window_ms
        }
        return [it for key, it in found.items() if key not in labels and probe_id in (None, key[0])]

    def labels(self) -> Labels:
        """The latest for each claim of these probes."""
        answers: dict[tuple[str, str], Answer] = {}
        labels: Labels = {}
        only, unreadable = next(iter(self.probes)) if len(self.probes) == 1 else None, []
        for partition, time_ms, value in self._read(self._kafka.labels_topic):
            if isinstance(label := label_in_message(value), str):
                unreadable.append(label)
            elif (probe_id := label.probe_id or only) is None:
                unreadable.append("probe_id is required, as several probes have `review`")
            elif probe_id in self.probes:
                key, answer = (probe_id, label.id), Answer(time_ms, partition, label.label)
                answers[key] = later(answers.get(key), answer)
                if answers[key] is answer:
                    labels[key] = label.model_copy(update={"probe_id": probe_id})
        if unreadable:
            self._warn(f"messages that are no label: {len(unreadable):,} (first: {unreadable[0]})")
        return labels

    def answers_in(self, sheets: Sequence[LabelFile]) -> Labels:
        """With the requests' own ids, which a spreadsheet may have changed. Raises InputError."""
        if not (claims := [claim for _, claim in self._requests()]):
            raise InputError(f"{self._kafka.review_topic} has no request that a sheet could answer")
        run = HashedClaims.of(claims)
        audit, hashes = audit_of([run], sheets), run.hashes
        for file, is_unmatched, is_ambiguous, *_ in audit.files:
            if (is_stray := (is_unmatched | is_ambiguous) & (file.rows["truth"] != UNKNOWN)).any():
                raise InputError(
                    f"{file.name}: {file.row_name(int(is_stray.argmax()))} answers no single "
                    "request of `watch`, so nothing was sent; use a sheet from `review --config`, "
                    "and empty the label of a row whose request has expired"
                )
        labels = {}
        for at in np.flatnonzero(is_among(hashes, audit.labelled)):
            claim, truth = claims[at], audit.truths[audit.labelled.searchsorted(hashes[at])]
            fields = {"id": claim.id, "probe_id": claim.probe_id, "label": int(truth == POSITIVE)}
            labels[claim.probe_id, claim.id] = Label.model_validate(fields)
        return labels

    def send(self, labels: Mapping[tuple[str, str], Label]) -> int:
        """Only those that the topic lacks or has otherwise. Gives their number."""
        known, now = self.labels(), time.time_ns() // 10**6
        entries = [
            Entry(now, label.id.encode(), label.model_dump_json().encode(), 0)
            for key, label in labels.items()
            if key not in known or known[key].label != label.label
        ]
        if entries:
            asyncio.run(self._deliver(entries))
        return len(entries)

    async def _deliver(self, entries: list[Entry]) -> None:
        delivery, topic = _Delivery(entries), self._kafka.labels_topic
        appender = Appender(self._kafka, topic, delivery)
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_SEND):
                await first_of(appender.run(), delivery.has_ended.wait())
        if delivery.left:
            problem = f"{delivery.left:,} labels may not be in {topic}: {delivery.cause}"
            if delivery.has_ended.is_set():
                raise ConfigError(f"{problem}; sending them takes Write on that topic")
            raise RunError(f"{problem}; send the sheet again")

    def _requests(self) -> list[tuple[Receipt, Claim]]:
        ours, found = (GROUP_HEADER, self._kafka.group_id.encode()), []
        for *_, value in self._read(self._kafka.review_topic, ours):
            if (request := request_in(value)) and request.probe_id in self.probes:
                with suppress(*DECODE_ERRORS):
                    found.append((request.review, decode_claim(value)))
        return sorted(found, key=lambda each: (each[0].clock_ms, each[0].number))

    def _read(
        self, topic: str, header: tuple[str, bytes] | None = None
    ) -> Iterator[tuple[int, int, bytes]]:
        """Each message's partition, time and value. That old ones expire needs no warning."""
        try:
            with closing(Scan(self._kafka, topic, None, None, warn=lambda _: None)) as scan:
                scan.open()
                for partition, _, messages in scan.read(header=header):
                    yield from ((partition.number, *message) for message in messages)
        except ConfigError as error:
            needs = f"; this takes Read on {topic}" if "not authorised" in str(error) else ""
            raise ConfigError(f"{error}{needs}") from None


class _Delivery:
    """An appender's source of a fixed list, which ends at the first error that would last."""

    def __init__(self, entries: list[Entry]) -> None:
        self._untaken, self.left = entries, len(entries)
        self.has_ended, self.cause = asyncio.Event(), "Kafka has not answered"

    def take(self) -> list[Entry]:
        taken, self._untaken = self._untaken, []
        return taken

    def with_report(self, entry: Entry) -> Entry:
        return entry

    def written(self, entries: Sequence[Entry]) -> None:
        self.left -= len(entries)
        if not self.left:
            self.has_ended.set()

    def refused(self, entries: Sequence[Entry], cause: str) -> None:
        self.delayed(MisconfiguredError(cause), is_routine=False)

    def delayed(self, error: Exception, is_routine: bool) -> None:
        self.cause = str(error)
        if isinstance(error, MisconfiguredError):
            self.has_ended.set()
