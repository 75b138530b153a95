"""A *slice* is one value of one field: the fields, their values' names, and the busiest values.

A name is the same in a metric, an event and a table. It is the value itself, unless that is too
long, is not Unicode, or could be taken for a name of ours. Then it is cut short and given a digest
of the whole value, so that different values keep different names.
"""

import hashlib
import heapq
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from monitor.arrays import Flags, Ints

LENGTH = "tokens"
ALWAYS_SOUGHT = ("segment", "model", LENGTH)
"""Attributes of a claim, in which a suspect is sought with no configuration."""
MAX_FIELDS = 8
MAX_NAME_CHARACTERS = 100
NO_VALUE = ""
STOPPED = "stopped"
"""The length of a response that was ended for an alarm. It follows from the margin."""
OTHER = "(other)"
"""Stands for all the values that have no place of their own."""

_FIELD = re.compile(r"segment|model|tokens|metadata(\.[^.]+)+")
_DIGEST_CHARACTERS = 16
_DIGEST_MARK = "…"
_NEEDS_A_DIGEST = re.compile(rf"[\ud800-\udfff]|{_DIGEST_MARK}[0-9a-f]{{{_DIGEST_CHARACTERS}}}\Z")

MOST_VALUES = 100
# How busy a value is: its records, with this half-life in records of all values.
_HALF_LIFE = 10_000
_RECORDS_A_STEP = 500
_LOWEST_BAR, _BAR_RISE, _BAR_HALF_LIFE = 10.0, 1.03, 500_000


def checked_fields(fields: Iterable[str]) -> tuple[str, ...]:
    """Without repeats. Raises ValueError for a field that no claim can carry, or for too many."""
    distinct = tuple(dict.fromkeys(fields))
    for field in distinct:
        if len(field) > MAX_NAME_CHARACTERS:
            raise ValueError(f"a field's name may have {MAX_NAME_CHARACTERS} characters at most")
        if not _FIELD.fullmatch(field) or not field.isprintable():
            raise ValueError(
                f"{field!r} is not a field of a claim that can be sliced; "
                "use segment, model, tokens, or a path under metadata, such as metadata.tenant"
            )
    if len(distinct) > MAX_FIELDS:
        raise ValueError(f"{len(distinct)} fields given; a probe takes at most {MAX_FIELDS}")
    return distinct


def range_of_lengths(tokens: int | None, is_stopped: bool | None) -> str:
    """Such as `256-1023`. Each is four times as long as the one before."""
    if is_stopped or tokens is None or tokens < 1:
        return STOPPED if is_stopped else NO_VALUE
    first = 4 ** ((tokens.bit_length() - 1) // 2)
    return f"{first}-{4 * first - 1}"


class Column(NamedTuple):
    """One field of some records."""

    names: list[str]
    """Of the values that occur, each once."""
    codes: Ints
    """For each record, the index of its value's name."""

    @classmethod
    def of(cls, values: Sequence[Any]) -> "Column":
        """From JSON values. None is no value, and what is not a string is named by its JSON."""
        if values and values[-1] is None and values.count(None) == len(values):
            return cls([NO_VALUE], np.zeros(len(values), np.intp))
        # Others cannot be told apart by a dictionary, to which 1, 1.0 and true are one value.
        if not set(map(type, values)) <= {str, int, type(None)}:
            values = list(map(_as_text, values))
        distinct, codes = cls.of_names(values)
        names, renumbered = cls.of_names(list(map(_name_of, distinct)))
        return cls(names, renumbered[codes])

    @classmethod
    def of_names(cls, names: Sequence[str]) -> "Column":
        numbers: dict[str, int] = defaultdict(count().__next__)
        codes = np.fromiter(map(numbers.__getitem__, names), np.intp, len(names))
        return cls(list(numbers), codes)

    def has(self, name: str) -> Flags:
        return np.asarray(self.codes == self.names.index(name))

    def at(self, indices: Ints) -> list[str]:
        return list(map(self.names.__getitem__, self.codes[indices].tolist()))


class TopValues:
    """Which values of a field have a place of their own, where there are more values than places.

    Values take the free places as they come. After that, a value takes the place of the quietest
    one once it is more than twice as busy, and clears a *bar*. The bar rises with each replacement
    and sinks with the traffic. So values that are busy for a moment, such as sessions, soon stop
    replacing each other, while one that stays busy gets in whenever it arrives.
    """

    def __init__(self, places: int = MOST_VALUES) -> None:
        self.placed: frozenset[str] = frozenset()
        """Replaced, never changed."""
        self._places = places
        self._weights: dict[str, float] = {}
        self._bar, self._undecayed = _LOWEST_BAR, 0

    def see(self, counts: Mapping[str, int]) -> None:
        """Take in each value's new records."""
        self._decay(sum(counts.values()))
        weights, placed = self._weights, self.placed
        for value, seen in counts.items():
            weights[value] = weights.get(value, 0) + seen
        if waiting := [value for value in counts if value not in placed]:
            self._place(sorted(waiting, key=weights.__getitem__, reverse=True))
        if len(weights) > 3 * self._places:
            # Among the waiting alone, or placed values would leave a newcomer no time to grow.
            unplaced = (value for value in weights if value not in self.placed)
            top = heapq.nlargest(self._places, unplaced, key=weights.__getitem__)
            self._weights = {value: weights[value] for value in (*top, *sorted(self.placed))}

    def _decay(self, records: int) -> None:
        self._undecayed += records
        if self._undecayed >= _RECORDS_A_STEP:
            kept = 0.5 ** (self._undecayed / _HALF_LIFE)
            self._weights = {value: weight * kept for value, weight in self._weights.items()}
            self._bar = max(self._bar * 0.5 ** (self._undecayed / _BAR_HALF_LIFE), _LOWEST_BAR)
            self._undecayed = 0

    def _place(self, waiting: list[str]) -> None:
        """`waiting` has the busiest first."""
        weights = self._weights
        if free := self._places - len(self.placed):
            self.placed, waiting = self.placed.union(waiting[:free]), waiting[free:]
        if not waiting or weights[waiting[0]] <= self._bar:
            return
        quietest = sorted(self.placed, key=lambda value: (weights[value], value))
        for value, quiet in zip(waiting, quietest, strict=False):
            if weights[value] <= 2 * weights[quiet] + self._bar:
                return
            self.placed = self.placed - {quiet} | {value}
            self._bar *= _BAR_RISE


def _name_of(value: Any) -> str:
    text = _as_text(value)
    is_odd = text == OTHER or (not text.isascii() and _NEEDS_A_DIGEST.search(text))
    if len(text) <= MAX_NAME_CHARACTERS and not is_odd:
        return text
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
    ending = _DIGEST_MARK + digest[:_DIGEST_CHARACTERS]
    return text[: MAX_NAME_CHARACTERS - len(ending)].encode(errors="replace").decode() + ending


def _as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or NO_VALUE
    if isinstance(value, bool):
        return "true" if value else "false"
    try:
        return str(value) if isinstance(value, int) else json.dumps(value)
    except RecursionError:
        return NO_VALUE
