"""The daemon's verdict on one request, inside the serving process."""

import asyncio
import os
import weakref
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, Self, Unpack, cast

from monitor.config.loading import ProbeLoader
from monitor.config.reload import ConfigurationFile
from monitor.config.settings import Settings
from monitor.errors import ConfigError
from monitor.records.batch import Reject
from monitor.records.decoding.fields import IN_METADATA
from monitor.records.decoding.paths import follow, places_of
from monitor.records.models import MarginRecord, VerifiedClaim
from monitor.records.spellings import segment_in
from monitor.scoring.probes import Probe, Route
from monitor.serving.background import Background, show_details
from monitor.serving.messages import Fields, Margin, message_of, record_in, refusal
from monitor.serving.stream import Stream, claim_of

_scorers: "weakref.WeakSet[Scorer]" = weakref.WeakSet()


class ServingLoader(ProbeLoader):
    """Refuses a configuration under which the daemon might choose another calibration."""

    def __init__(self) -> None:
        super().__init__(may_spawn=False)

    def load(self, settings: Settings) -> tuple[Probe, ...]:
        for name, probe in settings.probes.items():
            if probe.segment_field and not probe.segment_field.startswith(IN_METADATA):
                raise ConfigError(
                    f"probes.{name}.segment_field: in a server, a record has no "
                    f"{probe.segment_field!r}; use a path under metadata"
                )
        return super().load(settings)


class Scorer:
    """Make one with `from_config`. Threads may share it, and it goes on working after a fork."""

    def __init__(self, configuration: ConfigurationFile) -> None:
        self._configuration = configuration
        self._follow_the_files()
        _scorers.add(self)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str]) -> Self:
        """Load the daemon's configuration and its calibrations. Raises InputError.

        It follows the files from then on, and keeps the last good ones if new ones do not load.
        It contacts no broker, and reads no certificate or password file.
        """
        show_details()
        return cls(ConfigurationFile(Path(path).absolute(), ServingLoader()))

    def claim(self, margin: Margin, **fields: Unpack[Fields]) -> VerifiedClaim:
        """The claim that the daemon would write for this margin record, but for its `origin`.

        `margin` is one request's: a number, or its tokens' margins as a list, array or tensor.
        Raises InputError, starting with the reject's reason, where the daemon would reject.
        """
        record, route = self._route(margin, fields)
        reduced = route.reduce(cast("float | list[float]", record.margin), record.served)
        if isinstance(reduced, Reject):
            raise refusal(reduced)
        return claim_of(record, route, reduced)

    def stream(self, **fields: Unpack[Fields]) -> Stream:
        """Judge one response as its tokens come, by the calibration that is loaded now.

        Raises InputError as `claim` does, and if that calibration has no aggregate.
        """
        return Stream(*self._route(0.0, fields))

    def _route(self, margin: Margin, fields: Fields) -> tuple[MarginRecord, Route]:
        deployment = self._configuration.current
        record = record_in(message_of(margin, fields), deployment.settings.kafka.max_message_bytes)
        probe_id = _only_reader(deployment.probes) if record.probe_id is None else record.probe_id
        probe = deployment.settings.probes.get(probe_id or "")
        if probe and probe.segment_field:
            record = _with_segment(record, probe.segment_field)
        route = deployment.router.find_route(probe_id, record.segment, record.model)
        if isinstance(route, Reject):
            raise refusal(route)
        return record, deployment.router.routes[route]

    def __reduce__(self) -> tuple[Any, ...]:
        """Its thread cannot be copied, so the copy loads the files and follows them itself."""
        return _copy_from, (self._configuration.path,)

    def _follow_the_files(self) -> None:
        reload = partial(self._configuration.follow, asyncio.Event(), apply=lambda _: None)
        weakref.finalize(self, Background("reload", reload).stop).atexit = False


@cache
def _copy_from(path: Path) -> Scorer:
    """One for a process, as a pool sends its arguments with each task."""
    return Scorer.from_config(path)


def _with_segment(record: MarginRecord, path: str) -> MarginRecord:
    places = (follow([{"metadata": record.metadata}], steps, None) for steps in places_of(path))
    value = next((each for [each] in places if each is not None), None)
    return record.model_copy(update={"segment": segment_in(value)})


def _only_reader(probes: Sequence[Probe]) -> str | None:
    """The probe of the daemon's claim for a record that names none, if it gives exactly one."""
    plain = [probe for probe in probes if not probe.margin_field]
    by_field = [probe for probe in probes if probe.margin_field == "margin"]
    elsewhere = [probe for probe in probes if probe.margin_field not in (None, "margin")]
    if by_field and any(probe.margin_required for probe in elsewhere):
        return None
    readers = by_field + plain if len(plain) == 1 else by_field
    return readers[0].probe_id if len(readers) == 1 else None


def _follow_after_a_fork() -> None:
    """At once, or a worker that was idle through a change would next score with the old files."""
    for scorer in list(_scorers):
        scorer._configuration.mark_stale()  # The fork may have cut a load short.
        scorer._follow_the_files()


os.register_at_fork(after_in_child=_follow_after_a_fork)
