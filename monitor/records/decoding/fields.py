"""Which records a message holds, and where their fields are: in its value, key or headers."""

from base64 import b64encode
from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from typing import Any, TypeAlias

import msgspec

from monitor.records.batch import FIELDS, Batch
from monitor.records.decoding.paths import ABSENT, Keys, PathsRead, Wanted, first_present, places_of
from monitor.records.decoding.values import TYPES
from monitor.records.spellings import (
    MARGIN_KEYS,
    OTHER_LABEL_KEYS,
    is_label,
    name_in,
    segment_in,
    without_nan,
)

Columns: TypeAlias = dict[Any, list[Any]]
IN_METADATA = "metadata."
_KEY, _HEADER = "key:", "header:"
# Where a format cannot tell 0 from nothing, 0 would make every record a known negative, or a turn
# of one conversation.
_ZERO_IS_UNSET = ("label", *OTHER_LABEL_KEYS, "conversation_id", "timestamp", "stopped")


class FieldMap:
    """A message holds one record for each claim that it should give.

    `paths` maps a field of `MarginRecord` to a dotted path; a field left out is read from its usual
    place. `margin_fields` has each probe's path, or None for a *plain* probe, which messages name.
    A message need not have the margins of the `optional` probes among the former. Those in
    `segment_fields` have their own path for the segment, where `metadata` is the record's.
    """

    def __init__(
        self,
        paths: Mapping[str, str],
        margin_fields: Mapping[str, str | None],
        optional: Collection[str] = (),
        segment_fields: Mapping[str, str] | None = None,
    ) -> None:
        self._paths = {name: paths.get(name, name) for name in FIELDS}
        self._margin_paths = {probe_id: path for probe_id, path in margin_fields.items() if path}
        self._plain_probes = [probe_id for probe_id, path in margin_fields.items() if not path]
        self._optional = self._margin_paths.keys() & optional
        self._routes_by_name = bool(self._plain_probes) or not margin_fields
        # As with `margin_field: margin.truth`. Such a list or object is not the plain probe's.
        plain_keys = [paths["margin"]] if "margin" in paths else MARGIN_KEYS
        self._others_are_in_margin = any(
            f"{path}.".startswith(f"{key}.") and path != plain_keys[0]
            for path in self._margin_paths.values()
            for key in plain_keys
        )
        self._has_margin_alias = (
            self._routes_by_name
            and "margin" not in paths
            and "margin" not in self._margin_paths.values()
        )
        self.wanted: dict[tuple[Any, int], Wanted] = {}
        """By column and preference. A column is a field, or a field and a probe's id."""
        self._in_envelope: dict[Any, tuple[str, Any]] = {}
        for name, path in self._paths.items():
            if name == "margin" and self._routes_by_name:
                self._want(name, plain_keys, TYPES[name], ABSENT)
            elif name != "margin" and (name != "probe_id" or self._routes_by_name):
                self._want(name, [path], TYPES[name], None)  # Null means the same as nothing.
        for key in () if "label" in paths else OTHER_LABEL_KEYS:
            self._want(key, [key], msgspec.Raw, ABSENT)
        for probe_id, path in self._margin_paths.items():
            kind = TYPES["margin"] | None if probe_id in self._optional else TYPES["margin"]
            self._want(("margin", probe_id), [path], kind, ABSENT)
        self._segmented = set(segment_fields or ())
        self._only_probe = next(iter(margin_fields)) if len(margin_fields) == 1 else None
        for probe_id, path in (segment_fields or {}).items():
            if path.startswith(IN_METADATA):
                path = f"{self._paths['metadata']}.{path.removeprefix(IN_METADATA)}"
            self._want(("segment", probe_id), [path], Any, None)

    def _want(self, column: Any, paths: Sequence[str], kind: Any, default: Any) -> None:
        if is_in_envelope(paths[0]):
            self._in_envelope[column] = paths[0], default
            return
        for rank, steps in enumerate(steps for path in paths for steps in places_of(path)):
            self.wanted[column, rank] = Wanted(steps, kind, default)

    def paths_read(self, others: Collection[Keys]) -> PathsRead:
        """Those of these fields, and the others."""
        margin_columns = ["margin", *(("margin", probe_id) for probe_id in self._margin_paths)]
        paths = [(column, wanted.steps) for (column, _), wanted in self.wanted.items()]
        return PathsRead(
            [*others, *(path for _, path in paths)],
            margins={path for column, path in paths if column in margin_columns},
            zero_is_unset={path for column, path in paths if column in _ZERO_IS_UNSET},
            has_margin_alias=self._has_margin_alias,
        )

    def gather(self, found: Columns) -> Columns:
        """From the values at each of `wanted` to each column's first choice."""
        columns: Columns = {}
        for (column, rank), wanted in self.wanted.items():
            values = found[column, rank]
            columns[column] = (
                first_present(columns[column], values, wanted.default) if rank else values
            )
        return columns

    def in_envelopes(self, batch: Batch) -> Columns:
        """The columns that come from keys and headers, and so not from `wanted`."""
        columns = {
            column: texts_at(path, batch, default)
            for column, (path, default) in self._in_envelope.items()
        }
        if conversations := columns.get("conversation_id"):  # Any bytes tell them apart.
            columns["conversation_id"] = [
                b64encode(each).decode() if type(each) is bytes else each for each in conversations
            ]
        return columns

    def perhaps_misspelt(self, columns: Columns) -> set[int]:
        """The messages that may have their margin or label under a key in another letter case."""
        indices = set()
        for key in OTHER_LABEL_KEYS:
            if (labels := columns.get(key, [])).count(ABSENT) < len(labels):
                indices |= {index for index, label in enumerate(labels) if _may_be_a_label(label)}
        # An absent margin is falsy, and `all` is far quicker than a search.
        margins = [columns["margin", probe_id] for probe_id in self._margin_paths]
        margins += [columns["margin"]] if self._routes_by_name else []
        if not all(margins[0]):
            lacking = [index for index, margin in enumerate(margins[0]) if margin is ABSENT]
            indices |= {at for at in lacking if all(each[at] is ABSENT for each in margins)}
        return indices

    def records(self, found: Columns) -> tuple[Sequence[int], Columns]:
        """From gathered columns to each record's message, and a column for each field."""
        sources, columns = self._by_probe(found)
        if self._segmented:
            columns["segment"] = segments = columns["segment"].copy()
            for row, (source, named) in enumerate(zip(sources, columns["probe_id"], strict=True)):
                probe_id = name_in(named) or self._only_probe
                if type(probe_id) is str and probe_id in self._segmented:
                    segments[row] = segment_in(found["segment", probe_id][source])
        return sources, columns

    def _by_probe(self, found: Columns) -> tuple[Sequence[int], Columns]:
        count = len(found["id"])
        for column in (("margin", probe_id) for probe_id in self._optional):
            found = found | {column: [ABSENT if each is None else each for each in found[column]]}
        candidates = [
            found | {"margin": found["margin", probe_id], "probe_id": [probe_id] * count}
            for probe_id in self._margin_paths
        ]
        if self._routes_by_name:
            found = found | {"probe_id": self._named(found)} if candidates else found
            candidates.append(found)
        if len(candidates) == 1:
            return range(count), {name: candidates[0][name] for name in FIELDS}
        sources = _interleaved([range(count)] * len(candidates))
        columns = {name: _interleaved([each[name] for each in candidates]) for name in FIELDS}
        if not self._routes_by_name and not self._optional:
            return sources, columns
        kept = self._which_are_meant(found)
        columns = {name: list(compress(column, kept)) for name, column in columns.items()}
        return list(compress(sources, kept)), columns

    def _named(self, found: Columns) -> list[Any]:
        """The probe that each message names. A margin alone names the only plain probe."""
        only = self._plain_probes[0] if len(self._plain_probes) == 1 else None
        margins = found["margin"]
        if self._others_are_in_margin:
            margins = [None if isinstance(each, list | dict) else each for each in margins]
        names = [name if type(name) is str else name_in(name) for name in found["probe_id"]]
        return [
            only if name is None and without_nan(margin) not in (ABSENT, None) else name
            for name, margin in zip(names, margins, strict=True)
        ]

    def _which_are_meant(self, found: Columns) -> list[bool]:
        """A message that names a plain probe is scored for that one too.

        It is scored for that one alone if it has none of the others' margins. A message with no
        margin at all keeps the records of its optional probes, and so is rejected.
        """
        margins = [found["margin", probe_id] for probe_id in self._margin_paths]
        nothing = (ABSENT,) * len(margins)
        has_any = [own != nothing for own in zip(*margins, strict=True)]
        by_name = [
            named is not None and str(named) not in self._margin_paths
            for named in found.get("probe_id", [None] * len(has_any))
        ]
        by_field = [has or not is_named for has, is_named in zip(has_any, by_name, strict=True)]
        is_bare = [not (has or is_named) for has, is_named in zip(has_any, by_name, strict=True)]
        if len(self._optional) < len(margins):  # The reject names a margin that is required.
            is_bare = [False] * len(is_bare)
        kept = [
            [margin is not ABSENT or bare for margin, bare in zip(own, is_bare, strict=True)]
            if probe_id in self._optional
            else by_field
            for probe_id, own in zip(self._margin_paths, margins, strict=True)
        ]
        return _interleaved([*kept, by_name] if self._routes_by_name else kept)

    def path_of(self, name: str, probe_id: str) -> str:
        """Where a field was looked for, to name it in a reject."""
        own = self._margin_paths.get(probe_id) if name == "margin" else None
        return own or self._paths[name]


def is_in_envelope(path: str) -> bool:
    return path.startswith((_KEY, _HEADER))


def checked_path(path: str) -> str:
    if path == _HEADER or (path.startswith(_KEY) and path != _KEY):
        raise ValueError('write "header:NAME" for a header, and "key:" alone for the whole key')
    return path


def texts_at(path: str, batch: Batch, default: Any = None) -> list[Any]:
    """For each message, the text in its key or header."""
    if path == _KEY and batch.envelopes:
        found: Sequence[bytes | None] = [each.key for each in batch.envelopes]
    else:
        found = batch.headers_named(path.removeprefix(_HEADER))
    return [default if each is None else as_text(each) for each in found]


def as_text(value: bytes) -> str | bytes:
    """What is not UTF-8 stays bytes, which no field takes."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value


def _may_be_a_label(value: Any) -> bool:
    if not isinstance(value, msgspec.Raw):
        return value is not ABSENT
    text = str(value, "utf-8")
    return "\\" in text or is_label(text.strip('"'))


def _interleaved(columns: Sequence[Sequence[Any]]) -> list[Any]:
    merged = [None] * sum(map(len, columns))
    for index, column in enumerate(columns):
        merged[index :: len(columns)] = column
    return merged
