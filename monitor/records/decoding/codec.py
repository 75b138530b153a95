"""The codec: every message gives its rows or one reject, unless `only` skips it.

It works a column at a time, so that the loops run in C:

1. Keys and headers rule messages out, whatever their values are.
2. A value behind a Schema Registry is written as JSON, so that it means what that JSON would.
3. Values rule messages out.
4. msgspec parses the rest, and `paths` takes a column from each wanted place.
5. `fields` arranges those columns as records, of which a message may hold several.
6. `values` checks each field's column. A file's format joins in here, at `rows_of`.

What counts as JSON is for pydantic's parser to say. msgspec is quicker, but skips the fields that
it is not asked for without checking their UTF-8, and has other limits on depth and digits. So a
message that could tell the two apart goes to pydantic's, like any that msgspec declines.
"""

import codecs
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import msgspec
import numpy as np
from pydantic_core import from_json

from monitor.records.batch import FIELDS, Batch, Reject, Rows, too_large
from monitor.records.decoding.fields import FieldMap, as_text, is_in_envelope, texts_at
from monitor.records.decoding.paths import PathsRead, Shape, Wanted, first_present, places_of
from monitor.records.decoding.values import compact_metadata, read_field
from monitor.records.registry.framing import as_json, with_registry_hints
from monitor.records.spellings import number_in, respelled

NOT_JSON = "not valid UTF-8 JSON"
NOT_AN_OBJECT = Reject("malformed", "the message must be a JSON object")
# JSON is longer than the record that it stands for. And another kind of event may be over our
# limit, but must be read to be known for one.
_JSON_BYTES = 16 << 20
# pydantic's parser stops at 200 levels, and at integers of 4,300 digits.
_SAFE_DEPTH = 190
_DIGITS_APART = 2000
_RUN_OF_DIGITS = re.compile(rb"[0-9]{%d}" % _DIGITS_APART)
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_ESCAPE = re.compile(
    rb"\\(?:\\|u(?i:d[89ab]..)\\u(?i:d[c-f]..)|(?P<half>u(?i:d[89a-f][0-9a-f]{2})))"
)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_BRACKETS_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


class Decoder:
    """Never raises on bad input. A reject's `probe` is as the message had it, so is not trusted."""

    def __init__(self, fields: FieldMap, only: Mapping[str, Sequence[str]], max_bytes: int) -> None:
        self._fields, self._only = fields, _Filter(only)
        self._paths = fields.paths_read(self._only.paths)
        self._max_bytes, self._json_bytes = max_bytes, max(max_bytes, _JSON_BYTES)
        self._shape = Shape(fields.wanted)
        self._json = msgspec.json.Decoder(self._shape.object_type, dec_hook=compact_metadata)

    def decode(self, batch: Batch) -> tuple[Rows, int]:
        """The rows, and the number of messages that were skipped. Raises SchemasNeededError."""
        indices = self._only.by_envelope(batch)
        sent = in_json = batch.subset(indices)
        if batch.schemas is not None:
            in_json = as_json(sent, self._paths, self._max_bytes, self._max_bytes)
        if self._only.paths:
            kept = self._kept_by_value(sent, in_json)
            indices, in_json = [indices[at] for at in kept], in_json.subset(kept)
        rows = self._rows(in_json, self._max_bytes if batch.schemas is None else self._json_bytes)
        if skipped := len(batch.values) - len(indices):
            rows.sources = [indices[at] for at in rows.sources]
            rows.rejects = {indices[at]: reject for at, reject in rows.rejects.items()}
        return rows, skipped

    def _kept_by_value(self, sent: Batch, in_json: Batch) -> list[int]:
        kept = self._only.by_value(in_json, self._json_bytes)
        # Another kind of event may be too large for us, or have what we cannot convert.
        if failed := sorted(in_json.refused.keys() - sent.refused.keys()):
            paths = PathsRead(self._only.paths)
            again = as_json(sent.subset(failed), paths, self._max_bytes, self._json_bytes)
            kept -= set(failed)
            kept |= {failed[at] for at in self._only.by_value(again, self._json_bytes)}
        return sorted(kept)

    def _rows(self, batch: Batch, max_bytes: int) -> Rows:
        decoded, declined = parse_all(batch.values, self._json.decode, max_bytes)
        found = self._fields.gather(self._shape.columns(decoded))
        beside = self._fields.in_envelopes(batch)
        found |= beside
        for index in self._fields.perhaps_misspelt(found) - declined.keys():
            declined[index] = parse(batch.values[index], max_bytes)
        objects = {at: respelled(each) for at, each in declined.items() if isinstance(each, dict)}
        if objects:  # They take their places among the rest, but nothing has checked their types.
            followed = self._shape.follow(list(objects.values()))
            for key, column in self._fields.gather(followed).items():
                for index, value in zip(objects, column, strict=True):
                    found[key][index] = value
        unreadable = {
            index: value if isinstance(value, Reject) else NOT_AN_OBJECT
            for index, value in declined.items()
            if index not in objects
        }
        if unreadable and batch.schemas is None:
            unreadable = with_registry_hints(unreadable, batch)
        sources, columns = self._fields.records(found)
        is_typed = self._shape.is_typed and not objects and not beside
        rows = rows_of(sources, columns, unreadable, self._fields.path_of, is_typed)
        return rows.rejecting(_with_probes(batch.refused, rows)) if batch.refused else rows


def rows_of(
    sources: Sequence[int],
    columns: Mapping[str, list[Any]],
    unreadable: Mapping[int, Reject],
    path_of: Callable[[str, str], str] = lambda name, _: name,
    is_typed: bool = False,
) -> Rows:
    """Check records that are given as a column of JSON values for each field.

    A message's reject is the one in `unreadable`, else the first problem of its first bad record.
    """
    checked = {}
    problems: dict[int, tuple[str, Reject]] = {}
    for name in FIELDS:
        checked[name], found = read_field(name, columns[name], is_typed=is_typed)
        for row, problem in found.items():
            problems.setdefault(row, (name, problem))
    rejects = dict(unreadable)
    for row, (name, problem) in sorted(problems.items()):
        probe_id = checked["probe_id"][row] or ""
        detail = f"{path_of(name, probe_id)} {problem.detail}"
        rejects.setdefault(sources[row], Reject(problem.reason, detail, probe_id))
    return Rows(sources, {}, **checked).rejecting(rejects)


def _with_probes(refused: Mapping[int, Reject], rows: Rows) -> dict[int, Reject]:
    """A message that the transport refused still counts against its probe, if it has just one."""
    probes: dict[int, str] = {}
    for source, probe_id in zip(rows.sources, rows.probe_id, strict=True):
        probes[source] = "" if source in probes else probe_id or ""
    return {
        index: replace(reject, probe=probes.get(index, reject.probe))
        for index, reject in refused.items()
    }


class _Filter:
    """The setting `only`: a message is ours if it has, at every path, one of that path's values."""

    def __init__(self, values: Mapping[str, Sequence[str]]) -> None:
        choices = {path: _choices_by_type(texts) for path, texts in values.items()}
        self._of_envelope = {path: each for path, each in choices.items() if is_in_envelope(path)}
        self._of_value = {path: each for path, each in choices.items() if not is_in_envelope(path)}
        self.paths = [steps for path in self._of_value for steps in places_of(path)]
        """Those that are read of a value."""
        if self.paths:
            self._shape = Shape({steps: Wanted(steps, Any, None) for steps in self.paths})
            self._decode = msgspec.json.Decoder(self._shape.type).decode

    def by_envelope(self, batch: Batch) -> Sequence[int]:
        """The messages that their keys and headers do not rule out."""
        kept: Sequence[int] = range(len(batch.values))
        for path, choices in self._of_envelope.items():
            texts = texts_at(path, batch)
            kept = [index for index in kept if texts[index] in choices[str]]
        return kept

    def by_value(self, batch: Batch, max_bytes: int) -> set[int]:
        """The messages that their values do not rule out. One that cannot be read may be ours."""
        kept: Sequence[int] = range(len(batch.values))
        decoded, declined = parse_all(batch.values, self._decode, max_bytes)
        found = self._shape.columns(decoded)
        self._shape.fill_in(found, declined)
        for path, choices in self._of_value.items():
            columns = [found[steps] for steps in places_of(path)]
            values = reduce(lambda first, other: first_present(first, other, None), columns)
            kept = [at for at in kept if values[at] in choices.get(type(values[at]), ())]
        unreadable = [
            index
            for index, value in declined.items()
            if isinstance(value, Reject) and batch.values[index] is not None
        ]
        return {*kept, *unreadable, *batch.refused}


def _choices_by_type(texts: Sequence[str]) -> dict[type, set[Any]]:
    """A configuration's values are text, so `2` stands for the number too, and `true` likewise."""
    flags = {text.lower() == "true" for text in texts if text.lower() in ("false", "true")}
    # An integer may have more digits than a float keeps.
    numbers = {int(it) if it.removeprefix("-").isdecimal() else number_in(it) for it in texts}
    return {str: set(texts), bool: flags, int: numbers, float: numbers}


def parse_all(
    values: Sequence[Any], decode: Callable[[bytes], Any], max_bytes: int
) -> tuple[list[Any], dict[int, Any]]:
    """What `decode` gives for each message, and None for the rest.

    The rest are returned by index too, each as its JSON value, which may hold NaN, or its Reject.
    """
    decoded: list[Any] = []
    declined: dict[int, Any] = {}
    remaining = map(decode, _safe_for_msgspec(values, max_bytes))
    while len(decoded) < len(values):
        try:
            decoded.extend(remaining)
        except (msgspec.DecodeError, ValueError):  # What came before it is in the list by now.
            declined[len(decoded)] = parse(values[len(decoded)], max_bytes)
            decoded.append(None)
    return decoded, declined


def parse(value: bytes | None, max_bytes: int) -> Any:
    """The JSON value, which may hold NaN, or a Reject."""
    if value is None:
        return Reject("malformed", "the message has no value (a tombstone)")
    if len(value) > max_bytes:
        return too_large(value, max_bytes)
    try:
        return from_json(_mended(value))
    except ValueError as error:
        return Reject("malformed", f"{NOT_JSON}: {error}")


def _safe_for_msgspec(values: Sequence[Any], max_bytes: int) -> Sequence[bytes]:
    """The messages, with an empty one, which msgspec declines, for each that it must not see."""
    short = min(2 * _SAFE_DEPTH, max_bytes)  # Each level takes two bytes.
    are_short = all(values) and max(map(len, values), default=0) <= short
    if are_short and b"".join(values).isascii():
        return values
    return [
        value
        if value
        and (len(value) <= short or _is_within_limits(value, max_bytes))
        and (value.isascii() or isinstance(as_text(value), str))
        else b""
        for value in values
    ]


def _mended(value: bytes) -> bytes:
    """Without a byte-order mark, and with U+FFFD for half an emoji, as cutting a text leaves."""
    value = value.removeprefix(codecs.BOM_UTF8)
    if not _SURROGATE.search(value):
        return value
    return _ESCAPE.sub(lambda escape: rb"\ufffd" if escape["half"] else escape[0], value)


def _is_within_limits(value: bytes, max_bytes: int) -> bool:
    if len(value) > max_bytes:
        return False
    # A run of twice this many digits must cover one of these stretches whole.
    for start in range(0, len(value) - _DIGITS_APART, _DIGITS_APART):
        if _RUN_OF_DIGITS.match(value, start):
            return False
    # Removing a rare byte is several times quicker than `count`.
    unbracketed = value.replace(b"[", b"", _SAFE_DEPTH).replace(b"{", b"", _SAFE_DEPTH)
    return len(value) - len(unbracketed) < _SAFE_DEPTH or _depth(value) <= _SAFE_DEPTH


def _depth(value: bytes) -> int:
    if b"\\" in value:
        value = value.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = value.translate(_BRACKETS_AS_STEPS, _NOT_STRUCTURE).replace(b'""', b"")
    outside_strings = b"".join(structure.split(b'"')[::2])
    return int(np.frombuffer(outside_strings, np.int8).cumsum().max(initial=0))
