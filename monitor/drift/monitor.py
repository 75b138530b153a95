"""The drift monitor, for margins that are already in memory."""

import warnings
from collections.abc import Sequence
from typing import TypeAlias
from uuid import UUID

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError

from monitor.calibration.calibration import Calibration
from monitor.drift.incidents import IncidentTracker, OneTimeWarnings, TrafficCheck, Trigger, Watched
from monitor.drift.settings import DriftSettings, RunLength
from monitor.errors import InputError
from monitor.records.batch import POSITIVE
from monitor.records.models import DriftEvent
from monitor.records.tensors import margins_in, truths_in
from monitor.validation import describe

DEFAULTS = DriftSettings()
TRAFFIC_WARNINGS: dict[TrafficCheck, str] = {
    IncidentTracker.dependence: "the records look dependent: about {:.0f} of them say as much as "
    "one independent record. If they are turns of conversations, pass {ids} with the margins, or "
    "false alerts are possible",
    IncidentTracker.oversized_id_share: "{:.0%} of recent records came too late in their "
    "conversation to count, and drift in them goes unseen; {ids} should name nothing larger than "
    "a conversation",
}
"""Each takes its figure, and as `ids` the name under which the user gives conversation ids."""

_ConversationIds: TypeAlias = ArrayLike | UUID | Sequence[str | int | UUID | None] | None


class DriftMonitor:
    """Tells when live margins stop looking like the calibration's negatives, and when they resume.

    Unlabelled traffic may hold true positives up to `max_positive_rate`. `run_length` is how many
    consecutive records may be alike, as in a conversation; "auto" estimates that for records with
    no conversation id. `tolerance` is an odds ratio: a smaller change in a rate is not drift. For a
    given order, batch sizes make no difference.
    """

    def __init__(
        self,
        calibration: Calibration,
        *,
        max_positive_rate: float = DEFAULTS.max_positive_rate,
        run_length: RunLength = DEFAULTS.run_length,
        tolerance: float = DEFAULTS.tolerance,
    ) -> None:
        settings = drift_settings(max_positive_rate, run_length, tolerance)
        self._calibration = calibration
        self._tracker = IncidentTracker(Watched(calibration.probe_id, "", calibration, settings))
        self._records_seen = 0
        words = dict(TRAFFIC_WARNINGS)
        if settings.run_length not in ("auto", 1):  # Whoever sets one knows that records are alike.
            del words[IncidentTracker.dependence]
        self._warnings = OneTimeWarnings(words)

    def update(
        self,
        margins: ArrayLike,
        labels: ArrayLike | Sequence[int | None] | None = None,
        conversation_ids: _ConversationIds = None,
        *,
        stopped: ArrayLike | None = None,
    ) -> list[DriftEvent]:
        """Read the next margins, given as to `Calibration.fit`; return the events they cause.

        `labels` is one label for all, or one each: 0 for a negative, 1 for a positive, None (or
        NaN) when not known. `conversation_ids` is likewise one for all or one each: a string, an
        integer or a UUID, and None (or NaN) for none. About one turn of each conversation counts.
        `stopped` is likewise true for a response that was ended at this probe's alarm.

        Raises InputError for a bad margin, label or id, having read nothing. Warns, once each, if
        records with no id look dependent, and if the ids name more than a conversation.
        """
        calibration, seen = self._calibration, self._records_seen
        given = margins_in(margins, calibration._reduction)
        values, count = given.present, given.values.size
        ids = _conversation_ids(conversation_ids, count)
        if ids is not None and given.masked is not None:
            ids = given.unmasked(np.array(ids, object)).tolist()
        try:
            is_stopped = None if stopped is None else truths_in(stopped, count) == POSITIVE
        except InputError:
            raise InputError("stopped must be one flag for all margins, or one for each") from None
        tracked = self._tracker.update(
            values,
            given.unmasked(truths_in(labels, count)),
            ids,
            lambda index: Trigger(calibration.probe_id, seen + index + 1),
            None if is_stopped is None else given.unmasked(is_stopped),
        )
        self._records_seen += len(values)
        for words, figure in self._warnings.take(self._tracker):
            warnings.warn(words.format(figure, ids="conversation_ids"), stacklevel=2)
        return [resumable.event for _, resumable in tracked.events]


def drift_settings(
    max_positive_rate: float, run_length: float | str, tolerance: float
) -> DriftSettings:
    """Raises InputError, naming the setting that is out of range. A number may come as text."""
    try:
        return DriftSettings(
            max_positive_rate=max_positive_rate, run_length=run_length, tolerance=tolerance
        )
    except ValidationError as error:
        raise InputError(describe(error)) from None


def _conversation_ids(given: object, count: int) -> list[str | None] | None:
    # Arrays, series and tensors give Python's own values, which are quicker to read.
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, str | bytes) or not isinstance(given, Sequence):
        name = _conversation_id(given)
        return [name] * count if name else None
    if len(given) != count:
        raise InputError(
            f"conversation_ids must be one id for all margins, or one for each of the {count}; "
            f"there are {len(given)}"
        )
    return [
        each if type(each) is str else str(each) if type(each) is int else _conversation_id(each)
        for each in given
    ]


def _conversation_id(value: object) -> str | None:
    if isinstance(value, str):
        return value
    if isinstance(value, int | np.integer | UUID) and not isinstance(value, bool):
        return str(value)
    # A column of integers with gaps becomes floats with NaN, or holds pandas' NA.
    if isinstance(value, float | np.floating) and (np.isnan(value) or value.is_integer()):
        return None if np.isnan(value) else str(int(value))
    if value is None or type(value).__name__ == "NAType":
        return None
    raise InputError(
        f"conversation_ids must be strings, integers or None, and one is a {type(value).__name__}"
    )
