"""A probe's held-out negatives, and everything that follows from them."""

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Self, get_args

from numpy.typing import ArrayLike

from monitor.arrays import Flags, Floats
from monitor.calibration import conformal
from monitor.calibration import file as calibration_file
from monitor.calibration.file import CalibrationFile, RecordedGateResult
from monitor.calibration.refusals import CHECKS, Check, Negatives, TokenLists, check_negatives
from monitor.calibration.thresholds import (
    RateLike,
    Threshold,
    find_threshold,
    parse_confidence,
    parse_targets,
)
from monitor.errors import CalibrationError, CalibrationWarning, InputError
from monitor.records.aggregates import (
    DEFAULT_WINDOW,
    MAX_WINDOW,
    Aggregate,
    Direction,
    Reduction,
    sign_of,
)
from monitor.records.batch import POSITIVE
from monitor.records.tensors import Margins, is_flat, margins_in, truths_in

MIN_NEGATIVES = 20
MAX_NEGATIVES = 10_000_000
USE_WHOLE_RESPONSES = (
    "use margins of whole responses, from a time when none was stopped or from `collect`. Leaving "
    "the stopped ones out would hide just the false alarms"
)
CUT_SHORT = (
    "responses were stopped ({:,}), so their margins are short of where they would have gone; "
    + USE_WHOLE_RESPONSES
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Calibration:
    """Make one with `fit` or `load`. It serves any target, with no refitting.

    Methods take margins in the producer's sign: a number, an array, or, when the calibration has
    an `aggregate`, one list of per-token margins a row. A flat list then needs `reduced=True`, as
    it may be one request's tokens. They raise InputError for a margin that is not finite, which is
    neither an alarm nor a pass.

    An array may be a tensor. Masked values are left out, and the result for a row that is all
    masked is masked too.
    """

    probe_id: str
    calibration_id: str
    negatives: Floats = field(repr=False)
    """Sorted and read-only; negated when `direction` is low."""
    scale: float
    aggregate: Aggregate | None
    direction: Direction
    model: str | None
    window: int | None = None
    """With `peak`, how many consecutive tokens are averaged."""
    max_positive_rate: float | None = None
    """Set by `recalibrate`, whose `negatives` come from live traffic with up to this share of
    positives. The FPR is then at most the target / (1 − this), and its bounds are wider."""
    _collected_with: str | None = field(default=None, repr=False)
    """The layer and weights with which `collect` made its margins, in words."""
    _gate: tuple[RecordedGateResult, ...] = field(default=(), repr=False)
    _has_check: bool = field(default=True, repr=False)

    @classmethod
    def fit(
        cls,
        negatives: ArrayLike,
        probe_id: str = "probe",
        *,
        labels: ArrayLike | Sequence[int | None] | None = None,
        aggregate: Aggregate | None = None,
        window: int | None = None,
        direction: Direction = "high",
        model: str | None = None,
        accept: Iterable[Check] = (),
    ) -> Self:
        """Calibrate on margins of held-out negatives, in any order. Raises CalibrationError.

        With `labels`, rows labelled 1 are left out; 0, None and NaN count as negatives. `accept`
        names the checks on them that are not to refuse.
        """
        reduction = reduction_for(aggregate, direction, window)
        if not probe_id or not isinstance(probe_id, str):
            raise CalibrationError("probe_id must be a non-empty string")
        tokens = TokenLists()
        try:
            margins = margins_in(negatives, reduction, tokens.add)
            is_positive = margins.unmasked(truths_in(labels, margins.values.size)) == POSITIVE
        except InputError as error:
            raise CalibrationError(str(error)) from None
        values, positives = margins.present[~is_positive], margins.present[is_positive]
        if len(values) < MIN_NEGATIVES:
            raise CalibrationError(
                f"a calibration needs {MIN_NEGATIVES} negatives or more, and got {len(values)}; "
                "hold out more"
            )
        if len(values) > MAX_NEGATIVES:
            raise CalibrationError(
                f"{len(values):,} negatives is over the limit of {MAX_NEGATIVES:,}; "
                "calibrate on a random sample"
            )
        values += 0.0  # Turns −0.0 into 0.0.
        values.sort()
        values.flags.writeable = False
        scale = conformal.scale(values)
        if values[0] == values[-1] or scale == 0:
            raise CalibrationError(
                "all negatives are equal, so they say nothing about the probe; "
                "check that these are its margins"
            )
        check_given(values, positives, tokens, reduction, accept)
        return cls(
            probe_id=probe_id,
            calibration_id=conformal.fingerprint(values),
            negatives=values,
            scale=scale,
            aggregate=aggregate,
            direction=direction,
            model=model,
            window=reduction.window,
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a calibration file, and refuse an edited one. Raises CalibrationError."""
        stored = calibration_file.read(Path(path))
        try:
            fitted = cls.fit(stored.negatives, accept=CHECKS)  # They are reduced and oriented.
        except CalibrationError as error:
            raise CalibrationError(f"{path}: {error}") from None
        if fitted.calibration_id != stored.calibration_id:
            raise CalibrationError(
                f"{path}: calibration_id does not match the negatives, so the file was edited or "
                "damaged; restore it or calibrate again"
            )
        return replace(
            fitted,
            probe_id=stored.probe_id,
            aggregate=stored.aggregate,
            direction=stored.direction,
            model=stored.model,
            window=stored.window,
            max_positive_rate=stored.max_positive_rate,
            _collected_with=stored.collected_with,
            _gate=stored.gate,
            _has_check=stored.check is not None,
        )

    def save(self, path: str | os.PathLike[str]) -> Path | None:
        """Write the calibration file atomically. Raises CalibrationError.

        A different calibration at `path` is kept beside it, and the copy's path is returned.
        """
        contents = CalibrationFile.model_construct(
            format_version=calibration_file.version_for(self.max_positive_rate, self.window),
            probe_id=self.probe_id,
            calibration_id=self.calibration_id,
            aggregate=self.aggregate,
            direction=self.direction,
            model=self.model,
            window=self.window,
            max_positive_rate=self.max_positive_rate,
            collected_with=self._collected_with,
            gate=self._gate,
            negatives=self.negatives.tolist(),
        )
        if self._has_check:
            contents.check = calibration_file.check_of(contents)
        return calibration_file.write(Path(path), contents)

    @cached_property
    def _reduction(self) -> Reduction:
        return Reduction(self.aggregate, self.direction, self.window)

    def score(self, margins: ArrayLike, *, reduced: bool = False) -> Floats:
        """Margins squashed into [0, 1], for display. Not a probability; never alarm on it."""
        given = self._read(margins, reduced)
        scores: Floats = given.remasked(conformal.scores(given.values, self.scale))
        return scores

    def p_value(self, margins: ArrayLike, *, reduced: bool = False) -> Floats:
        """(1 + the number of negatives at least as suspicious) / (N + 1)."""
        given = self._read(margins, reduced)
        below = self.negatives.searchsorted(given.values)
        p_values: Floats = given.remasked(conformal.p_values(below, len(self.negatives)), 1)
        return p_values

    def threshold(self, target_fpr: RateLike, confidence: RateLike | None = None) -> Threshold:
        """Raises UnreachableTargetError; issues a CalibrationWarning for a weak threshold."""
        threshold = threshold_of(self, target_fpr, confidence)
        for message in threshold.warnings:
            warnings.warn(message, CalibrationWarning, stacklevel=2)
        return threshold

    def alarms(
        self,
        margins: ArrayLike,
        target_fpr: RateLike,
        confidence: RateLike | None = None,
        *,
        reduced: bool = False,
    ) -> Flags:
        """Whether each margin lies strictly beyond the threshold for this target."""
        threshold = threshold_of(self, target_fpr, confidence)
        given = self._read(margins, reduced)
        alarms: Flags = given.remasked(alarms_at(self, threshold, given.values))
        return alarms

    def _read(self, margins: ArrayLike, reduced: bool) -> Margins:
        if self.aggregate and not reduced and is_flat(margins):
            raise InputError(
                f"this calibration is of each request's {self.aggregate} token margin, so a flat "
                "list is ambiguous; give one request's tokens as [tokens], or add reduced=True if "
                "each number is a whole request's"
            )
        return margins_in(margins, self._reduction)


def reduction_for(aggregate: Aggregate | None, direction: Direction, window: object) -> Reduction:
    """From a user's options. Raises CalibrationError."""
    if aggregate not in (None, *get_args(Aggregate)):
        raise CalibrationError(f"aggregate is {aggregate!r}; use peak, mean, max or last")
    if direction not in get_args(Direction):
        raise CalibrationError(f"direction is {direction!r}; use high or low")
    if window is None:
        return Reduction(aggregate, direction, DEFAULT_WINDOW if aggregate == "peak" else None)
    if aggregate != "peak":
        raise CalibrationError("a window goes only with the aggregate peak")
    if (
        type(window) is bool
        or not isinstance(window, Integral)
        or not 0 < int(window) <= MAX_WINDOW
    ):
        raise CalibrationError(f"window must be a whole number of tokens, from 1 to {MAX_WINDOW:,}")
    return Reduction(aggregate, direction, int(window))


def check_given(
    negatives: Floats,
    positives: Floats,
    tokens: TokenLists,
    reduction: Reduction,
    accept: Iterable[Check],
) -> None:
    """The checks on oriented margins from a program, whose refusals name keywords and not flags."""
    if accept is CHECKS:
        return
    found = Negatives(
        margins=sign_of(reduction.direction) * negatives,
        positives=sign_of(reduction.direction) * positives,
        direction=reduction.direction,
        aggregate=reduction.aggregate,
        tokens=tokens,
        option="{}={!r}".format,
    )
    check_negatives(found, accept)


def alarms_at(calibration: Calibration, threshold: Threshold, oriented: Floats) -> Flags:
    """The rule for an alarm, on margins that are reduced, and negated if the direction is low."""
    alarms: Flags = oriented > calibration.negatives[threshold.rank - 1]
    return alarms


def hidden_verdicts(
    calibration: Calibration, thresholds: Iterable[Threshold], stopped: Floats
) -> str | None:
    """A stopped response's margin might have gone on rising, so only an alarm is certain of it."""
    oriented = stopped * sign_of(calibration.direction)
    for each in thresholds:
        if hidden := int((~alarms_at(calibration, each, oriented)).sum()):
            return (
                f"responses were stopped short of the threshold for {each.target_fpr} "
                f"({hidden:,}), so its rates would be too low; {USE_WHOLE_RESPONSES}"
            )
    return None


def threshold_of(
    calibration: Calibration, target_fpr: RateLike, confidence: RateLike | None = None
) -> Threshold:
    """`Calibration.threshold` for callers that show `Threshold.warnings` themselves."""
    return find_threshold(
        calibration.negatives,
        calibration.scale,
        sign_of(calibration.direction),
        target_fpr,
        confidence,
        calibration.max_positive_rate,
    )


def fpr_bounds_of(
    calibration: Calibration, rank: int, tail: float = conformal.BOUND_TAIL
) -> tuple[float, float]:
    return conformal.fpr_bounds(calibration.negatives, rank, tail, calibration.max_positive_rate)


def thresholds_of(
    calibration: Calibration, target_fprs: Iterable[RateLike], confidence: RateLike | None
) -> tuple[Threshold, ...]:
    targets, level = parse_targets(target_fprs), parse_confidence(confidence)
    return tuple(threshold_of(calibration, target, level) for target in targets)
