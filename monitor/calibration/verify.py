"""Recomputing claims from their calibrations alone.

This goes through the plain methods of `Calibration` and the `VerifiedClaim` model, and shares none
of the scorer's fast path, so it checks that too. It shows that a claim is consistent with a
calibration. It cannot show who wrote the claim: anyone with the file can write one that passes.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

from pydantic import ValidationError

from monitor.calibration.calibration import Calibration
from monitor.calibration.file import stated_id
from monitor.calibration.thresholds import parse_confidence, parse_target, rank_for
from monitor.errors import CalibrationError, InputError
from monitor.records.aggregates import sign_of
from monitor.records.models import CLAIM_SCHEMA_VERSION, MAX_TARGETS, VerifiedClaim

Claim: TypeAlias = VerifiedClaim | Mapping[str, Any] | str | bytes
Lookup: TypeAlias = Callable[[str], Sequence[Calibration]]
"""The calibrations that have an id; none if it is not here."""
_Fault: TypeAlias = tuple[str, str]

# exp() and a long sum may differ in their last digits from one machine to the next.
_SCORE_TOLERANCE = 1e-12
_CLAIMS_AT_ONCE = 5000
_SHOWN_CHARACTERS = 80
# A larger file is loaded only if a claim needs it, since that can take seconds.
_SMALL_FILE_BYTES = 1024 * 1024
_MOST_NEGATIVES_HELD = 50_000_000


@dataclass(frozen=True, kw_only=True)
class Difference:
    index: int
    """Of the claim among those given, from 0."""
    id: str | None
    """The claim's, if it has one."""
    field: str
    """Such as `p_value` or `alarms.0.01`; empty when the claim cannot be read at all."""
    detail: str


@dataclass(frozen=True, kw_only=True)
class NotHere:
    """A well-formed claim that could not be recomputed, for want of its calibration."""

    index: int
    id: str
    calibration_id: str


def verify(calibration: Calibration, claims: Iterable[Claim]) -> list[Difference]:
    """Recompute claims, given as models, dicts or JSON. An empty list means that all agree.

    Unknown fields are ignored. So is `probe_id`, which a deployment may choose freely.
    """
    if isinstance(claims, VerifiedClaim | Mapping | str | bytes):
        raise InputError("verify takes a list of claims; put a single claim in a list")
    differences = []
    for each in check(only(calibration), claims):
        if isinstance(each, NotHere):
            detail = _differs(each.calibration_id, calibration.calibration_id)
            each = Difference(index=each.index, id=each.id, field="calibration_id", detail=detail)
        differences.append(each)
    return differences


def only(calibration: Calibration) -> Lookup:
    return lambda wanted: [calibration] if wanted == calibration.calibration_id else []


class CalibrationFolder:
    """The calibrations in a folder by id, whatever the files are called. Not its subfolders."""

    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        """`warn` is told, once, of each file that may be a calibration and cannot be used."""
        self.other_json: list[str] = []
        """The names of .json files that bear no mark of a calibration."""
        self._warn = warn
        self._files: defaultdict[str, list[Path]] = defaultdict(list)
        self._never_loaded: dict[Path, None] = {}
        self._refused: set[Path] = set()
        self._held: dict[str, list[Calibration]] = {}
        try:
            entries = sorted(folder.iterdir())
        except OSError as error:
            raise InputError(f"cannot read {folder}: {error.strerror}") from error
        for entry in entries:
            try:
                self._add(entry)
            except OSError as error:
                warn(f"not used: cannot read {entry}: {error.strerror}")

    def with_id(self, calibration_id: str) -> list[Calibration]:
        """Several if they differ in direction, say, which the id does not cover."""
        found = self._held.pop(calibration_id, None)
        if found is None:
            loaded = map(self._load, self._files.get(calibration_id, ()))
            found = [each for each in loaded if each and each.calibration_id == calibration_id]
            self._make_room()
        if found:
            self._held[calibration_id] = found  # Last, as the most recently used.
        return found

    def check_the_rest(self) -> None:
        """For when a calibration is missing: it may be in a file whose id was edited."""
        for file in list(self._never_loaded):
            self._load(file)

    def _add(self, entry: Path) -> None:
        size = entry.stat().st_size
        if not entry.is_file() or entry.match(".*.tmp"):  # That is a save under way.
            return
        if (stated := stated_id(entry)) is None:
            if entry.suffix.lower() == ".json":
                self.other_json.append(entry.name)
        elif stated and size > _SMALL_FILE_BYTES:
            self._files[stated].append(entry)
            self._never_loaded[entry] = None
        elif calibration := self._load(entry):
            self._files[calibration.calibration_id].append(entry)

    def _load(self, file: Path) -> Calibration | None:
        self._never_loaded.pop(file, None)
        if file in self._refused:
            return None
        try:
            return Calibration.load(file)
        except CalibrationError as error:
            self._refused.add(file)
            self._warn(f"not used: {error}")
            return None

    def _make_room(self) -> None:
        held = sum(len(each.negatives) for group in self._held.values() for each in group)
        while held > _MOST_NEGATIVES_HELD:
            held -= sum(len(each.negatives) for each in self._held.pop(next(iter(self._held))))


def check(lookup: Lookup, claims: Iterable[Claim]) -> Iterator[Difference | NotHere]:
    """What is amiss with each claim, in their order, by the calibration that it names."""
    numbered = enumerate(claims)
    while chunk := list(islice(numbered, _CLAIMS_AT_ONCE)):
        yield from sorted(_check_chunk(lookup, chunk), key=lambda found: found.index)


def _check_chunk(lookup: Lookup, chunk: list[tuple[int, Claim]]) -> Iterator[Difference | NotHere]:
    by_calibration: defaultdict[str, dict[int, VerifiedClaim]] = defaultdict(dict)
    for index, given in chunk:
        document, faults = _parse(given)
        claim = None if faults else _validate(document, faults)
        if claim is not None:
            by_calibration[claim.calibration_id][index] = claim
        claim_id = document.get("id") if isinstance(document.get("id"), str) else None
        for field, detail in faults:
            yield Difference(index=index, id=claim_id, field=field, detail=detail)
    for calibration_id, claims in by_calibration.items():
        if candidates := lookup(calibration_id):
            for index, faults in _fewest_faults(candidates, claims).items():
                for field, detail in faults:
                    yield Difference(index=index, id=claims[index].id, field=field, detail=detail)
        else:
            for index, claim in claims.items():
                yield NotHere(index=index, id=claim.id, calibration_id=calibration_id)
        for index, claim in claims.items():
            for field, detail in _served_faults(lookup, candidates, claim):
                yield Difference(index=index, id=claim.id, field=field, detail=detail)


def _served_faults(
    lookup: Lookup, own: Sequence[Calibration], claim: VerifiedClaim
) -> list[_Fault]:
    """A calibration that reduces tokens otherwise than the claim's own judged another margin.

    The verdict does not say at which confidence it was given, and the daemon's may be newer.
    """
    if not (served := claim.served):
        return []
    faults = [
        list(_alarm_faults(each, claim.margin, served.alarms, confidence, "served.alarms"))
        for confidence in dict.fromkeys((claim.confidence, None))
        for each in lookup(served.calibration_id)
        if not claim.tokens or any(each._reduction == it._reduction for it in own)
    ]
    return min(faults, key=len, default=[])


def _fewest_faults(
    candidates: Sequence[Calibration], claims: Mapping[int, VerifiedClaim]
) -> dict[int, list[_Fault]]:
    """Of each claim that agrees with no candidate, by the one that it comes nearest to."""
    fewest = _faults(candidates[0], claims)
    for calibration in candidates[1:]:
        faults = _faults(calibration, {index: claims[index] for index in fewest})
        fewest = {index: min(fewest[index], faults[index], key=len) for index in faults}
    return fewest


def _faults(
    calibration: Calibration, claims: Mapping[int, VerifiedClaim]
) -> dict[int, list[_Fault]]:
    faults: defaultdict[int, list[_Fault]] = defaultdict(list)
    for index, claim in claims.items():
        if claim.model and calibration.model and claim.model != calibration.model:
            faults[index].append(("model", _differs(claim.model, calibration.model)))
        if not 0 < (count := len(claim.alarms)) <= MAX_TARGETS:
            faults[index].append(("alarms", f"has {count} targets; a claim has 1 to {MAX_TARGETS}"))
        if claim.tokens and not _has_a_possible_span(claim, calibration._reduction.width):
            faults[index].append(("span", f"cannot be that of {claim.tokens:,} tokens"))
    for index, field, detail in _recompute(calibration, claims):
        faults[index].append((field, detail))
    return faults


def _has_a_possible_span(claim: VerifiedClaim, width: int | None) -> bool:
    """A server that sent only the margin may have reduced the tokens by another calibration."""
    if claim.served and claim.served.calibration_id != claim.calibration_id:
        return True
    (first, end), tokens = claim.span or (0, 0), claim.tokens or 0
    return end <= tokens and end - first == min(width or 0, tokens)


def _parse(given: Claim) -> tuple[Mapping[str, Any], list[_Fault]]:
    if isinstance(given, VerifiedClaim):
        return given.__dict__, []
    document: object = given
    if isinstance(given, str | bytes):
        try:
            document = _parse_json(given.decode() if isinstance(given, bytes) else given)
        except (ValueError, RecursionError) as error:
            return {}, [("", f"is not valid UTF-8 JSON: {error}")]
    if not isinstance(document, Mapping):
        return {}, [("", "is not a JSON object")]
    # Parsers disagree on which of two values counts, so such a claim says two things.
    fields = [key for key in getattr(document, "repeated", ()) if key in VerifiedClaim.model_fields]
    fields += [f"alarms.{key}" for key in getattr(document.get("alarms"), "repeated", ())]
    return document, [(field, "appears more than once") for field in fields]


class _JsonObject(dict[str, Any]):
    """It remembers the keys that came more than once."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        counts = Counter(key for key, _ in pairs).items() if len(self) < len(pairs) else ()
        self.repeated = [key for key, count in counts if count > 1]


_parse_json = json.JSONDecoder(object_pairs_hook=_JsonObject).decode


def _validate(document: Mapping[str, Any], faults: list[_Fault]) -> VerifiedClaim | None:
    version = document.get("schema_version")
    if version is None:
        faults.append(("schema_version", "is missing"))
    elif version is True or version != CLAIM_SCHEMA_VERSION:
        faults.append(("schema_version", f"is {_shown(version)}; only version 1 can be checked"))
        return None
    try:
        return VerifiedClaim.model_validate({**document, "schema_version": CLAIM_SCHEMA_VERSION})
    except ValidationError as error:
        found: dict[str, str] = {}
        for problem in error.errors(include_url=False):
            path = (
                problem["loc"] if problem["loc"][0] in ("alarms", "served") else problem["loc"][:1]
            )
            wrong = f"is {_shown(problem['input'])}: {problem['msg'].removeprefix('Input ')}"
            detail = "is missing" if problem["type"] == "missing" else wrong
            found.setdefault(".".join(map(str, path)), detail)
        faults += found.items()
        return None


def _recompute(
    calibration: Calibration, claims: Mapping[int, VerifiedClaim]
) -> Iterator[tuple[int, str, str]]:
    margins = [claim.margin for claim in claims.values()]
    scores = calibration.score(margins, reduced=True).tolist()
    p_values = calibration.p_value(margins, reduced=True).tolist()
    for (index, claim), score, p_value in zip(claims.items(), scores, p_values, strict=True):
        if not math.isclose(claim.score, score, rel_tol=_SCORE_TOLERANCE):
            yield index, "score", _differs(claim.score, score)
        if claim.p_value != p_value:
            yield index, "p_value", _differs(claim.p_value, p_value)
        for field, detail in _alarm_faults(
            calibration, claim.margin, claim.alarms, claim.confidence, "alarms"
        ):
            yield index, field, detail


def _alarm_faults(
    calibration: Calibration,
    margin: float,
    alarms: Mapping[str, bool],
    confidence: float | None,
    field: str,
) -> Iterator[_Fault]:
    negatives, positives = calibration.negatives, calibration.max_positive_rate
    for target, claimed in islice(alarms.items(), MAX_TARGETS):
        try:
            rank = _rank(len(negatives), target, confidence, positives)
        except InputError as error:
            yield f"{field}.{target}", f"cannot be right: {error}"
            continue
        if claimed != (sign_of(calibration.direction) * margin > negatives[rank - 1]):
            yield f"{field}.{target}", _differs(claimed, not claimed)


@lru_cache(maxsize=1024)
def _rank(count: int, target: str, confidence: float | None, positives: float | None) -> int:
    """Not by `threshold`, which refuses a saturated target: such a claim is useless, yet true."""
    if (plain := parse_target(target)) != target:
        raise InputError(f"a claim writes this target as {plain}")
    return rank_for(count, target, parse_confidence(confidence), positives)


def _differs(claimed: object, expected: object) -> str:
    return f"is {_shown(claimed)}, but the calibration gives {_shown(expected)}"


def _shown(value: object) -> str:
    if isinstance(value, Mapping | list):
        return "an object" if isinstance(value, Mapping) else "a list"
    text = json.dumps(value, default=str)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."
