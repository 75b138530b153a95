"""The other ways in which producers write a record's values and keys.

Data frames turn a missing value into NaN, and with it a column of integers into floats.
Spreadsheets keep their headers' letter case, and turn numbers into text.
"""

import math
import re
from typing import Any

MARGIN_KEYS = ("margin", "margins")
TABLE_FIELDS = ("id", "label", "segment", "model", "probe_id", "timestamp", "conversation_id")
"""The optional fields that fit in a table's cell."""
OTHER_LABEL_KEYS = ("Label", "LABEL")
INLINE = "inline"
"""The origin of a claim from `Scorer`, and its id if it was given none."""
COLLECTED_WITH = "collected_with"
"""The field in which `collect` names the layer and weights that gave a margin."""
NO_VALUE_WORDS = ("", "nan", "na", "n/a", "<na>", "#n/a", "null", "none")

_NUMBER = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_LABELS: dict[object, int | None] = {"false": 0, 0: 0, "true": 1, 1: 1}
_LABELS |= dict.fromkeys(NO_VALUE_WORDS)


def number_in(text: str) -> float | None:
    """The float nearest to a decimal with either mark, or None. It may be infinite."""
    text = text.strip().replace("−", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def without_nan(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value


def label_in(value: Any) -> Any:
    """0, 1, or None for no label. What is no label at all comes back as it is."""
    if isinstance(value, str):
        number = number_in(value)
        return _LABELS.get(value.strip().casefold() if number is None else number, value)
    return _LABELS.get(value, without_nan(value)) if isinstance(value, int | float) else value


def is_label(value: Any) -> bool:
    return label_in(value) in (0, 1)


def id_in(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else without_nan(value)


def name_in(value: Any) -> Any:
    """A number as its text, as a configuration's keys are. Other values come back as they are."""
    value = id_in(value)
    is_number = type(value) is int or (isinstance(value, float) and math.isfinite(value))
    return f"{value}" if is_number else value


def segment_in(value: Any) -> str | None:
    """At a `segment_field`. A list or an object is ignored, as the record was good without it."""
    name = str(value).lower() if type(value) is bool else name_in(value)
    return name if isinstance(name, str) else None


def conversation_in(value: Any) -> str | None:
    """A value of any other kind is ignored: a producer may use the key for something else."""
    value = id_in(value)
    return f"{value}" or None if isinstance(value, str) or type(value) is int else None


def stopped_in(value: Any) -> bool | None:
    """A value of any other kind is ignored, as for a conversation."""
    return value if type(value) is bool else None


def served_in(value: Any) -> Any:
    """What names no calibration is ignored likewise."""
    is_a_verdict = hasattr(value, "calibration_id") or (
        isinstance(value, dict) and "calibration_id" in value
    )
    return value if is_a_verdict else None


def respelled(record: dict[str, Any]) -> dict[str, Any]:
    """The record, with the usual key added for each field that it has in another letter case.

    A record whose margin's key is in another case is a table's row, and all its keys may be.
    In any other, such a key is the producer's own, unless it is `Label` and holds a label.
    """
    if record.keys().isdisjoint(MARGIN_KEYS):
        lowered = {key.lower(): value for key, value in record.items() if isinstance(key, str)}
        if not lowered.keys().isdisjoint(MARGIN_KEYS):
            names = lowered.keys() & {*MARGIN_KEYS, *TABLE_FIELDS}
            record = {name: lowered[name] for name in names} | record
    for key in OTHER_LABEL_KEYS:
        if key in record and is_label(record[key]) and label_in(record.get("label")) is None:
            return record | {"label": record[key]}
    return record
