"""The one order in which a file's claims are reviewed.

Each stratum is sorted by a hash of its claims' identities, and the strata take turns: the first of
each, then the second of each, and so on. A sheet is the start of that order. So a budget is shared
equally, what a small stratum cannot use passes on, and any prefix is a random sample of each.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b
from itertools import chain, islice, zip_longest
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from monitor.arrays import Flags, Ints
from monitor.calibration.thresholds import parse_target

Hashes: TypeAlias = NDArray[np.uint64]

_ROW_KEY = re.compile(r"(row|top)-([0-9]{1,9})-of-([0-9]{1,9})-([0-9a-f]{16})")


class Claim(msgspec.Struct, omit_defaults=True, gc=False):
    """What sheets, audits and recalibration need of a `VerifiedClaim`, which is not its `label`."""

    id: str
    probe_id: str
    calibration_id: str
    margin: float
    alarms: dict[str, bool]
    origin: str
    schema_version: Literal[1] = 1
    tokens: int | None = None
    span: tuple[int, int] | None = None


class SheetStratum(NamedTuple):
    """Sorts a calibration's strata from the quietest."""

    probe_id: str
    calibration_id: str
    alarms_raised: int
    alarms: tuple[tuple[str, bool], ...]


class HashedClaims(NamedTuple):
    """A run of claims, with what decides their places."""

    claims: Sequence[Claim]
    hashes: Hashes
    strata: dict[SheetStratum, list[int]]
    """The indices of each one's claims."""

    @classmethod
    def of(cls, claims: Sequence[Claim]) -> Self:
        """Raises InputError for an alarm whose name is no target."""
        spelled = defaultdict[Any, list[int]](list)
        for index, claim in enumerate(claims):
            spelled[claim.probe_id, claim.calibration_id, *claim.alarms.items()].append(index)
        strata: dict[SheetStratum, list[int]] = {}
        for spelling, indices in spelled.items():
            strata.setdefault(_stratum(*spelling), []).extend(indices)
        return cls(claims, hashes_of(claims), strata)


@lru_cache(maxsize=4096)
def _stratum(probe_id: str, calibration_id: str, *alarms: tuple[str, bool]) -> SheetStratum:
    ordered = tuple(sorted((parse_target(target), raised) for target, raised in alarms))
    return SheetStratum(probe_id, calibration_id, sum(raised for _, raised in ordered), ordered)


def hashes_of(claims: Iterable[Claim]) -> Hashes:
    """Of all that a sheet shows, since ids repeat, and so do the origins of two runs of `score`.

    Sheets that are out for review depend on it, so it can never change.
    """
    texts = [f"{each.probe_id}\0{each.id}\0{each.origin}\0{each.margin.hex()}" for each in claims]
    digests = [blake2b(text.encode(), digest_size=8).digest() for text in texts]
    return np.frombuffer(b"".join(digests), ">u8").astype(np.uint64)


def is_among(hashes: Hashes, ordered: Hashes) -> Flags:
    if not len(ordered):
        return np.zeros(len(hashes), bool)
    return np.asarray(ordered[ordered.searchsorted(hashes) % len(ordered)] == hashes)


def row_keys(claims: Sequence[Claim], *, is_sample: bool) -> list[str]:
    """Each row's place, the sheet's length and its claim, in a text that no spreadsheet changes."""
    kind, hashes = "row" if is_sample else "top", enumerate(hashes_of(claims).tolist(), 1)
    return [f"{kind}-{place}-of-{len(claims)}-{hashed:016x}" for place, hashed in hashes]


def read_row_key(cell: str) -> tuple[int, int, int]:
    """The hash, place and length; 0 for each that it does not give. Only a sample has a place."""
    if not (key := _ROW_KEY.fullmatch(cell.strip().lower())):
        return 0, 0, 0
    place, length = (int(key[2]), int(key[3])) if key[1] == "row" else (0, 0)
    return int(key[4], 16), place, length


class Order:
    """The first `length` rows of the order, and after them any of the `wanted` claims.

    A claim has a *turn* in its stratum. A margin that two calibrations scored has two turns, and
    one row. `len` counts the rows.
    """

    def __init__(
        self, hashes: "Mapping[SheetStratum, array[int]]", length: int, wanted: Hashes
    ) -> None:
        self.strata = sorted(hashes)
        self.sizes: list[int] = []
        """Each stratum's claims, of which one that was read twice counts once."""
        kept = []
        for stratum in self.strata:
            own = np.sort(np.frombuffer(hashes[stratum], np.uint64))
            own = own[np.append(True, own[1:] != own[:-1])]
            self.sizes.append(len(own))
            kept.append(np.append(own[:length], own[length:][is_among(own[length:], wanted)]))
        turns = np.concatenate([np.arange(len(own)) for own in kept]).argsort(kind="stable")
        self._hashes, firsts = np.unique(np.concatenate(kept)[turns], return_index=True)
        self._first_turns = np.sort(firsts)
        self._places = self._first_turns.searchsorted(firsts)
        self.numbers = np.arange(len(kept)).repeat(list(map(len, kept)))[turns]
        """For each turn, its stratum's index."""
        self.places = self.places_of(np.concatenate(kept))[turns]
        """For each turn, its row."""

    def __len__(self) -> int:
        return len(self._hashes)

    def places_of(self, hashes: Hashes) -> Ints:
        return np.asarray(self._places[self._hashes.searchsorted(hashes)])

    def turns_of(self, length: int) -> Flags:
        """Those that a sheet of this length went through."""
        return np.arange(len(self.places)) <= (self._first_turns[length - 1] if length else -1)


def choose(runs: Iterable[HashedClaims], budget: int) -> list[Claim]:
    """The first `budget` rows of the order. A margin that two calibrations scored is one row."""
    lowest = defaultdict[SheetStratum, dict[int, Claim]](dict)
    limits: dict[SheetStratum, int] = {}  # A claim with a higher hash has missed the sheet.
    for run in runs:
        for stratum, indices in run.strata.items():
            is_low = run.hashes[indices] <= limits.get(stratum, np.iinfo(np.uint64).max)
            for index in np.compress(is_low, indices).tolist():
                lowest[stratum][int(run.hashes[index])] = run.claims[index]
            if len(lowest[stratum]) > 2 * budget:
                lowest[stratum] = dict(sorted(lowest[stratum].items())[:budget])
                limits[stratum] = max(lowest[stratum])
    turns = zip_longest(*(sorted(lowest[stratum].items())[:budget] for stratum in sorted(lowest)))
    rows = dict(filter(None, chain.from_iterable(turns)))
    return list(islice(rows.values(), budget))
