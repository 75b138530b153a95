"""The one definition of each record: margin, claim, label, drift event and review request."""

import json
import math
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
import numpy as np
from pydantic import (
    AfterValidator,
    AliasChoices,
    AllowInfNan,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    Strict,
    StrictBool,
    StrictInt,
    StrictStr,
    field_validator,
    model_serializer,
    model_validator,
)
from pydantic_core import PydanticCustomError, to_json

from monitor.records import spellings
from monitor.records.aggregates import Direction, Span

MAX_ID_CHARACTERS = 512
MAX_METADATA_BYTES = 64 * 1024
MAX_EXAMPLES = 5
MAX_TARGETS = 32
CLAIM_SCHEMA_VERSION = 1
# Far more than a claim with the largest metadata, and far less than a topic's usual limit.
_MOST_CLAIM_BYTES = 256 * 1024
_MOST_FIELD_BYTES = 4096
_ESSENTIALS_OF_A_CLAIM = ("probe_id", "calibration_id", "margin", "alarms")


def _finite_float(text: str) -> float:
    if not math.isfinite(number := float(text.replace("−", "-"))):
        raise ValueError("must be finite")
    return number


def _as_label(value: object) -> object:
    return int(value) if isinstance(value, bool | float) and value in (0, 1) else value


def _as_flag(value: Any) -> Any:
    meaning = spellings.label_in(value)
    return bool(meaning) if meaning in (0, 1, None) else value


def _all_finite(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_all_finite, value.values()))
    if isinstance(value, list):
        return all(map(_all_finite, value))
    return not isinstance(value, float) or math.isfinite(value)


Finite: TypeAlias = Annotated[float, Strict(), AllowInfNan(False)]
_NumericText: TypeAlias = Annotated[
    StrictStr,
    Field(pattern=r"^\s*[-+−]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+−]?[0-9]+)?\s*$"),
    AfterValidator(_finite_float),
]
_Margin: TypeAlias = Finite | _NumericText
Name: TypeAlias = Annotated[StrictStr | None, BeforeValidator(spellings.name_in)]
_NaNIsAbsent = BeforeValidator(spellings.without_nan)
Timestamp: TypeAlias = StrictStr | StrictInt | Finite
Truth: TypeAlias = Literal["unknown", "negative"]
_Share: TypeAlias = Annotated[Finite, Field(ge=0, le=1)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_CalibrationId: TypeAlias = Annotated[StrictStr, Field(pattern="^[0-9a-f]{64}$")]
_Target: TypeAlias = Annotated[str, Field(pattern=r"^0\.[0-9]{1,24}$")]
_Place: TypeAlias = Annotated[StrictInt, Field(ge=0, le=2**62)]
_Tokens: TypeAlias = Annotated[StrictInt, Field(ge=2, le=2**62)]


class Served(BaseModel):
    """The verdict that a server acted on."""

    model_config = ConfigDict(frozen=True)

    calibration_id: _CalibrationId
    alarms: dict[_Target, StrictBool] = Field(min_length=1, max_length=MAX_TARGETS)


class ServedMargin(Served):
    """With what the tokens would have shown, where the server sends only their reduced margin."""

    tokens: _Tokens | None = None
    span: tuple[_Place, _Place] | None = None


class MarginRecord(BaseModel):
    """What a probe publishes for one request. Unknown fields are ignored."""

    model_config = ConfigDict(frozen=True)

    margin: _Margin | Annotated[list[_Margin], Field(min_length=1, fail_fast=True)] = Field(
        validation_alias=AliasChoices("margin", "margins"),
        description="A finite number, or one per token. `margins` is an alias.",
    )
    probe_id: Name = Field(None, description="Optional when one probe is loaded.")
    id: Annotated[StrictStr | StrictInt | None, BeforeValidator(spellings.id_in)] = None
    label: Annotated[Literal[0, 1] | None, BeforeValidator(spellings.label_in)] = Field(
        None, description="Ground truth: 0 is negative, 1 is positive."
    )
    segment: Name = None
    model: Name = None
    timestamp: Annotated[Timestamp | None, _NaNIsAbsent] = None
    metadata: Annotated[dict[str, Any] | None, _NaNIsAbsent] = None
    conversation_id: Annotated[str | None, BeforeValidator(spellings.conversation_in)] = Field(
        None, description="A string or an integer. A value of any other kind is ignored."
    )
    stopped: Annotated[bool | None, BeforeValidator(spellings.stopped_in)] = Field(
        None, description="True if the server ended the response for an alarm."
    )
    served: Annotated[ServedMargin | None, BeforeValidator(spellings.served_in)] = None

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, record: Any) -> Any:
        return spellings.respelled(record) if isinstance(record, dict) else record

    @field_validator("id")
    @classmethod
    def _limit_id(cls, value: str | int | None) -> str | int | None:
        if len(str(value)) > MAX_ID_CHARACTERS:
            raise PydanticCustomError("too_large", "is over the limit of 512 characters")
        return value

    @field_validator("metadata")
    @classmethod
    def _limit_metadata(cls, value: dict[str, Any] | None) -> dict[str, Any] | None:
        if len(to_json(value)) > MAX_METADATA_BYTES:
            raise PydanticCustomError("too_large", "is over the limit of 64 KiB")
        if not _all_finite(value):
            raise PydanticCustomError("not_finite", "holds a number that is not finite")
        return value


class VerifiedClaim(BaseModel):
    """One margin, scored against one calibration. `origin` and `probe_id` identify it."""

    model_config = ConfigDict(frozen=True)

    schema_version: Literal[1] = 1
    id: StrictStr
    probe_id: StrictStr
    calibration_id: _CalibrationId
    margin: Finite = Field(description="Reduced, and in the producer's sign.")
    score: Annotated[Finite, Field(ge=0, le=1)]
    p_value: Annotated[Finite, Field(gt=0, le=1)]
    alarms: dict[str, StrictBool] = Field(description="By target FPR, as a plain decimal.")
    origin: StrictStr = Field(description="`topic:partition:offset` or `file:line`.")
    label: Annotated[Literal[0, 1], BeforeValidator(_as_label)] | None = None
    segment: StrictStr | None = None
    model: StrictStr | None = None
    timestamp: Timestamp | None = None
    metadata: dict[str, Any] | None = None
    conversation_id: StrictStr | None = None
    confidence: Annotated[Finite, Field(gt=0, lt=1)] | None = None
    stopped: StrictBool | None = None
    served: Served | None = None
    tokens: _Tokens | None = Field(None, description="How many the margin was reduced from.")
    span: tuple[_Place, _Place] | None = Field(
        None, description="With `peak` or `max`: [first, end) of the tokens that give the margin."
    )

    # Unannotated, so that the JSON Schema for serialisation stays that of the fields.
    @model_serializer(mode="wrap")
    def _omit_unset(self, serialize: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        return {name: value for name, value in serialize(self).items() if value is not None}


class ClaimToWrite(msgspec.Struct, omit_defaults=True, gc=False):
    """A `VerifiedClaim`, cheaply; a property test holds it to the model. `Raw` is ready JSON."""

    schema_version: int
    id: str
    probe_id: msgspec.Raw
    calibration_id: msgspec.Raw
    margin: float
    score: float
    p_value: float
    alarms: msgspec.Raw
    origin: str
    label: int | None = None
    segment: str | None = None
    model: str | None = None
    timestamp: str | int | float | None = None
    metadata: msgspec.Raw | None = None
    conversation_id: str | None = None
    confidence: float | None = None
    stopped: bool | None = None
    served: dict[str, Any] | None = None
    tokens: int | None = None
    span: Span | None = None


class Label(BaseModel):
    """The truth about one claim, learnt after it was scored. A later one replaces an earlier one.

    Unknown fields are ignored, so a review request with `label` set is a label.
    """

    model_config = ConfigDict(frozen=True)

    id: Annotated[StrictStr, BeforeValidator(spellings.name_in)] = Field(description="The claim's.")
    probe_id: Name = Field(None, description="Optional with one probe.")
    label: Annotated[Literal[0, 1], BeforeValidator(spellings.label_in)] = Field(
        description="0 is negative, 1 is positive."
    )
    sampled: Annotated[StrictBool, BeforeValidator(_as_flag)] = Field(
        False,
        description="Vouches that the claim was picked at random among those with the same alarms.",
    )


class Suspect(BaseModel):
    """The slice of traffic that explains an incident: one value of one field."""

    model_config = ConfigDict(frozen=True)

    field: str
    value: str = Field(description="As text. Empty for the records that have no value.")
    share: _Share = Field(description="How much of the change lies in this slice.")
    traffic_before: _Share | None = Field(
        None, description="Its share of the records before the onset. Null if those are too few."
    )
    traffic_after: _Share | None = Field(
        None, description="Its share of those since the onset. Null if `traffic_before` is."
    )


class DriftEvent(BaseModel):
    """The start or the end of an incident: live records stopped looking like the calibration."""

    model_config = ConfigDict(frozen=True)

    schema_version: Literal[1] = 1
    probe_id: str
    calibration_id: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    state: Literal["started", "ended"]
    direction: Direction = Field(description="`high` means more alarms, `low` fewer.")
    incident_id: str = Field(description="The same in an incident's two events.")
    segment: str = Field(description="Empty unless the calibration is a segment's own.")
    model: str = Field("", description="Empty unless the calibration is under `models`.")
    truth: Truth = Field(description="The detector: of records labelled negative, or unlabelled.")
    records_seen: int = Field(ge=0, description="All valid records read so far.")
    origin: str | None = Field(description="The triggering record's.")
    timestamp: Timestamp | None = Field(description="The triggering record's.")
    level: _Share = Field(description="The target FPR at whose threshold the drift showed.")
    observed_rate: _Share = Field(
        description="The share of records beyond that threshold: while the evidence built up "
        "(`started`), or since it was last renewed (`ended`)."
    )
    band_lower: _Share = Field(description="The least that share can be without drift.")
    band_upper: _Share = Field(description="The most that share can be without drift.")
    onset: str | None = Field(
        None, description="When `started`: the origin of the record where the evidence begins."
    )
    suspect: Suspect | None = Field(
        None, description="When `started`: the slice that explains the incident, if one does."
    )
    examples: tuple[str, ...] = Field(
        (),
        max_length=MAX_EXAMPLES,
        description="When `started`: the ids of a random sample of the claims since the onset that "
        "are beyond that threshold (for `low`, that are not), from the suspect if there is one.",
    )


class Receipt(msgspec.Struct, frozen=True, gc=False):
    """A request's field `review`."""

    number: _Count
    """Among the probe's requests, from 1."""
    time_ms: _Count
    """The claim's timestamp."""
    clock_ms: _Count
    """The latest timestamp of the probe's claims so far."""
    weight: _Count
    """The claim had one chance in this many of being picked."""
    claims: _Count
    """Those with the same alarms since the previous request for one, this one included."""
    admitted: _Count
    """How many of those were left after thinning by conversation."""


class PublishedRequest(msgspec.Struct, gc=False):
    """What `watch` reads back of a review request."""

    id: str
    probe_id: str
    calibration_id: str
    alarms: msgspec.Raw
    review: Receipt
    segment: Any = None
    model: Any = None


def request_for(claim: bytes, claim_id: str, receipt: Receipt) -> bytes:
    """The claim must be one that the drift monitor has read, which allows more than strict JSON."""
    fields: dict[str, Any]
    try:
        fields = msgspec.json.decode(claim, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, ValueError, RecursionError):
        lenient = json.loads(claim.decode(errors="replace"), parse_int=float)
        fields = {name: msgspec.Raw(json.dumps(lenient[name])) for name in _ESSENTIALS_OF_A_CLAIM}
    if len(claim) > _MOST_CLAIM_BYTES:
        known = {name: fields[name] for name in VerifiedClaim.model_fields if name in fields}
        fields = {name: it for name, it in known.items() if len(it) <= _MOST_FIELD_BYTES}
    recorded_at = f"{np.datetime64(receipt.time_ms, 'ms')}Z"
    return msgspec.json.encode(
        fields | {"id": claim_id, "recorded_at": recorded_at, "review": receipt}
    )


def request_in(value: bytes | None) -> PublishedRequest | None:
    try:
        return msgspec.json.decode(value or b"", type=PublishedRequest)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
