"""What the JSON values of one field mean, a column at a time.

`MarginRecord` decides, but a model for each record is too slow. So a column is first offered to
msgspec, with a type that takes only what the model would take, to the same value. Whatever it
declines goes to the model, which reads it or says what is wrong. A property test holds both ways to
the same answer.
"""

import sys
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from pydantic import ValidationError
from pydantic_core import to_json

from monitor.records.batch import Reject, map_distinct
from monitor.records.models import MAX_ID_CHARACTERS, MAX_METADATA_BYTES, MarginRecord, ServedMargin
from monitor.records.spellings import label_in, name_in, served_in, stopped_in


class _Metadata(bytes):
    """Compact JSON. msgspec hands each object to `compact_metadata` at once, so few are held."""

    __slots__ = ()  # Keeps it from the garbage collector.


# msgspec parses no NaN or infinity, but a value from elsewhere may be one.
_Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
_Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
_Name = str | _Int64 | None
TYPES: dict[str, Any] = {
    "margin": _Finite | Annotated[list[_Finite], Meta(min_length=1)],
    "probe_id": _Name,
    "id": Annotated[str, Meta(max_length=MAX_ID_CHARACTERS)] | _Int64 | None,
    "label": _Int64 | _Finite | bool | str | None,
    "segment": _Name,
    "model": _Name,
    "timestamp": str | int | _Finite | None,
    "metadata": _Metadata | None,
    "conversation_id": _Name,
    "stopped": Any,
    "served": Any,
}
# msgspec prepares a struct's types once, and a bare type on every call.
_COLUMNS: dict[str, Any] = {
    name: msgspec.defstruct("Column", [("values", list[each])])  # type: ignore[valid-type]
    for name, each in TYPES.items()
}
_EXPECTED = {
    "margin": "must be a finite number, or a non-empty list of them",
    "probe_id": "must be a string or a number",
    "id": "must be a string or an integer",
    "label": "must be 0, 1, true or false",
    "segment": "must be a string or a number",
    "model": "must be a string or a number",
    "timestamp": "must be a string or a finite number",
    "metadata": "must be an object whose numbers are finite",
    "served": "must have a calibration_id, and alarms as a claim's are",
}
_TO_FINISH = {"probe_id", "segment", "model", "metadata", "conversation_id", "stopped", "served"}
# msgspec writes 1e16 where the limit counts 1e+16: four bytes for five.
_SURELY_SMALL_METADATA = MAX_METADATA_BYTES * 4 // 5
_encode = msgspec.json.Encoder().encode


def read_field(
    name: str, values: list[Any], *, is_typed: bool = False
) -> tuple[list[Any], dict[int, Reject]]:
    """The column as `Rows` has it, and its problems by index, worded to follow the field's name.

    A value that has a problem becomes None. `is_typed` vouches that msgspec decoded each value from
    JSON as the field's type, or found none.
    """
    with suppress(msgspec.ValidationError, ValueError):
        return _read_quickly(name, values, is_typed), {}
    column: list[Any] = []
    problems: dict[int, Reject] = {}
    # In ever shorter runs, so that one bad value costs its neighbours little.
    for start in range(0, len(values), size := len(values) // 8 or 1):
        run = values[start : start + size]
        part, found = read_field(name, run) if size > 1 else _read_by_model(name, *run)
        column += part
        problems |= {start + index: problem for index, problem in found.items()}
    return column, problems


def _read_quickly(name: str, values: list[Any], is_typed: bool) -> list[Any]:
    """Raises ValueError for a column that takes the model to judge."""
    # An absent margin is falsy, and `all` is far quicker than `in`.
    if not is_typed or (name == "margin" and not all(values) and msgspec.UNSET in values):
        hook = partial(compact_metadata, may_hold_nan=True)
        values = msgspec.convert({"values": values}, _COLUMNS[name], dec_hook=hook).values
    if name == "label":
        return map_distinct(_checked_label, values)
    if name not in _TO_FINISH or (values[:1] == [None] and values.count(None) == len(values)):
        return values
    if name == "metadata":
        return [each and msgspec.Raw(each) for each in values]
    if name == "conversation_id":
        return [None if each is None else f"{each}" or None for each in values]
    if name == "stopped":
        return list(map(stopped_in, values))
    if name == "served":
        return [each and ServedMargin.model_validate(each) for each in map(served_in, values)]
    return list(map(name_in, values)) if int in set(map(type, values)) else values


def _checked_label(value: Any) -> int | None:
    label: int | None = label_in(value)
    if label not in (0, 1, None):
        raise ValueError("not a label")
    return label


def compact_metadata(_: type, metadata: Any, may_hold_nan: bool = False) -> _Metadata:
    """The `dec_hook` that TYPES needs. Raises ValueError for what takes the model to judge."""
    if type(metadata) is _Metadata:
        return metadata
    if type(metadata) is not dict:
        raise ValueError("not an object")
    text = _encode(metadata)
    # msgspec writes NaN as null.
    if len(text) > _SURELY_SMALL_METADATA or (may_hold_nan and b"null" in text):
        counted = to_json(metadata)
        if len(counted) > MAX_METADATA_BYTES or b"NaN" in counted or b"Infinity" in counted:
            raise ValueError("perhaps too large, or not finite")
    return _Metadata(text)


def _read_by_model(name: str, value: Any) -> tuple[list[Any], dict[int, Reject]]:
    if isinstance(value, _Metadata):
        return [msgspec.Raw(value)], {}
    given = {} if value is msgspec.UNSET else {name: value}
    try:
        record = MarginRecord.model_validate(given if name == "margin" else {"margin": 0, **given})
    except ValidationError as error:
        problem = error.errors(include_url=False, include_input=False)[0]
        if problem["type"] == "too_large":
            return [None], {0: Reject("too_large", problem["msg"])}
        detail = "is missing" if value is msgspec.UNSET else _EXPECTED[name]
        detail = "is not UTF-8 text" if isinstance(value, bytes) else detail
        return [None], {0: Reject("invalid_margin" if name == "margin" else "malformed", detail)}
    read = getattr(record, name)
    return [msgspec.Raw(_encode(read)) if isinstance(read, dict) else read], {}
