"""From a call's arguments to a margin's message, read back by the daemon's rules."""

import dataclasses
import json
from collections.abc import Mapping, Set
from contextlib import suppress
from datetime import date
from enum import Enum
from typing import Any, SupportsFloat, SupportsIndex, TypeAlias, TypedDict, cast
from uuid import UUID

import msgspec
import numpy as np
from pydantic import BaseModel, ValidationError

from monitor.errors import InputError
from monitor.records.batch import Reject
from monitor.records.decoding.codec import parse
from monitor.records.decoding.values import read_field
from monitor.records.models import MarginRecord, Served, VerifiedClaim
from monitor.records.spellings import INLINE, served_in
from monitor.records.tensors import SCALARS, array_of, is_opaque, tokens_in

Margin: TypeAlias = Any
"""Tensors have no type in common."""
_Id: TypeAlias = str | bytes | SupportsIndex | UUID | None
_GAPS_IN_PANDAS = ("NAType", "NaTType")
# msgspec is ten times quicker on tokens, and its null for NaN is refused in a margin as NaN is.
# Elsewhere that null would pass, and half an emoji would stop it.
_encode_margin = msgspec.json.Encoder().encode
_encode_fields = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Fields(TypedDict, total=False):
    """A margin record's other fields, as the keywords of `claim` and `publish`."""

    probe_id: _Id
    id: _Id
    label: int | None
    segment: _Id
    model: _Id
    timestamp: str | date | SupportsFloat | None
    metadata: Mapping[Any, Any] | BaseModel | None
    conversation_id: _Id
    stopped: bool | None
    served: VerifiedClaim | Mapping[str, Any] | None


def message_of(margin: Margin, fields: Fields) -> bytes:
    """JSON, without the fields that are None. Raises InputError for what JSON cannot hold."""
    for name in fields.keys() - Fields.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {name!r}")
    try:
        tokens = tokens_in(margin)
        message = b'{"margin":' + _encode_margin(tokens[0] if len(tokens) == 1 else tokens)
    except Exception as error:  # The caller's objects may raise anything.
        raise refusal(Reject("invalid_margin", f"margin cannot be read: {error}")) from None
    plain = {}
    for name, value in fields.items():
        if name == "served" and isinstance(value, VerifiedClaim):
            of_the_tokens = ("tokens", "span") if len(tokens) == 1 else ()
            value = value.model_dump(include={*Served.model_fields, *of_the_tokens})
        try:
            if value is not None:
                plain[name] = _plain(value)
        except Exception as error:
            if name != "conversation_id":  # The daemon ignores one of any other kind.
                raise _unwritable(name, error) from None
    if type(plain.get("stopped", False)) is not bool:
        raise refusal(Reject("malformed", "stopped must be True or False"))
    if "served" in plain and not served_in(plain["served"]):
        raise refusal(Reject("malformed", "served must be the claim that Scorer gave"))
    try:
        return message + (b"," + _encode_fields(plain)[1:].encode() if plain else b"}")
    except (ValueError, RecursionError) as error:  # Too many digits, or too deep.
        raise _unwritable("a field", error) from None


def fields_of(claim: VerifiedClaim) -> Fields:
    """Those with which `Scorer` was called, so that the daemon picks the same calibration."""
    fields = {name: getattr(claim, name) for name in Fields.__annotations__}
    return cast("Fields", fields | {"id": None if claim.origin == INLINE else claim.id})


def record_in(message: bytes, max_bytes: int) -> MarginRecord:
    """Raises InputError where the daemon would reject the message, whatever its probes."""
    parsed = parse(message, max_bytes)
    if isinstance(parsed, Reject):
        raise refusal(parsed)
    try:
        return MarginRecord.model_validate(parsed)
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
    _, problems = read_field(name, [parsed[name]])
    raise refusal(Reject(problems[0].reason, f"{name} {problems[0].detail}"))


def refusal(reject: Reject) -> InputError:
    return InputError(f"{reject.reason}: {reject.detail}")


def _unwritable(name: str, error: Exception) -> InputError:
    return refusal(Reject("malformed", f"{name} cannot be written as JSON: {error}"))


def _plain(value: Any) -> Any:
    """Raises TypeError for an object that has neither contents nor a text of its own."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, Mapping):
        return {_plain_key(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | Set):
        return list(map(_plain, value))
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value).decode(errors="backslashreplace")
    return _plain_object(value)


def _plain_key(key: Any) -> Any:
    plain = _plain(key)
    return str(plain) if isinstance(plain, list | dict) else plain


def _plain_object(value: Any) -> Any:
    kind: Any = type(value)
    if kind.__name__ in _GAPS_IN_PANDAS:
        return None
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, BaseModel):
        return _plain(value.model_dump())
    if dataclasses.is_dataclass(kind):
        return _plain({it.name: getattr(value, it.name) for it in dataclasses.fields(kind)})
    with suppress(TypeError):  # It knows a UUID, a time and a decimal, but no subclass of one.
        return msgspec.to_builtins(value)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if not is_opaque(array := array_of(value)):
        return array.tolist() if array.dtype.kind in "fiub" else _plain(array.tolist())
    if not any("__str__" in vars(each) for each in type(value).__mro__[:-1]):
        raise TypeError(f"it holds a value of type {kind.__name__}")
    return str(value)
